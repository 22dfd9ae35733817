//! Which buckets a filter reads. Bucket numbers are Spark's, Trino's and Iceberg's own.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::lake::*;

const ALL: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 7];

#[tokio::test]
async fn filters_read_only_the_buckets_that_they_can_select() {
    let lake = Lake::new();
    let cases: &[(&str, &str, &[usize])] = &[
        ("fact_b8", "k = 42", &[0]),
        ("fact_b8", "42 = k AND v > 3", &[0]),
        ("fact_b8", "k IN (7, -3, 100, 123456)", &[1, 2, 3, 7]),
        (
            "fact_b8",
            "k = 7 OR k IN (-3, 100) OR (k = 123456 AND g = 1)",
            &[1, 2, 3, 7],
        ),
        ("fact_b8", "k IS NOT DISTINCT FROM 42", &[0]),
        ("fact_b8", "k = 42 OR g = 1", &ALL),
        ("fact_b8", "k NOT IN (7, -3, 100, 123456)", &ALL),
        ("fact_b8", "k + 1 = 43", &ALL),
        ("fact_b8", "CAST(k AS VARCHAR) LIKE '42%'", &ALL),
        // Spark's hash of NULL is its seed, 42.
        ("nulls_a_b8", "k IS NULL", &[2]),
        ("nulls_a_b8", "k IS NULL OR k = 42", &[0, 2]),
        ("int_b8", "k = 42", &[5]),
        ("int_b8", "CAST(k AS DECIMAL(20, 2)) = 42", &[5]),
        ("str_a_b8", "k IN ('é', '', '中文')", &[4, 5, 6]),
        ("pair_a_b8", "a IN (7, 42) AND b = 'alpha'", &[1, 7]),
        (
            "pair_a_b8",
            "(a = 7 AND b = 'alpha') OR (b = 'alpha' AND a = 42)",
            &[1, 7],
        ),
        ("pair_a_b8", "a = 7", &ALL),
        ("part_b8", "p = 'east' AND k IN (7, 42, 0)", &[0, 3, 5]),
        ("hive2_a_b8", "k IN (42, -3)", &[2, 6]),
        ("iceberg_a_b8", "k IN (42, -3)", &[5, 6]),
        ("iceberg_a_b8", "k IS NULL", &[8]),
    ];
    lake.rows("SET bucket_join.enabled = false").await;
    for (table, filter, buckets) in cases {
        lake.open_fixture(table).await;
        lake.rows(&format!(
            "CREATE OR REPLACE TABLE copy AS SELECT * FROM {table}"
        ))
        .await;
        let sql = |table| format!("SELECT id FROM {table} WHERE {filter} ORDER BY id");
        assert_eq!(lake.buckets_read(&sql(*table)).await, *buckets, "{filter}");
        assert_eq!(lake.rows(&sql(table)).await, lake.rows(&sql("copy")).await);
    }
    let plan = lake.explain("SELECT * FROM fact_b8 WHERE k = 42").await;
    assert_mentions(&plan, &["BucketScanExec: buckets=1/8, hash=spark"]);
}

#[tokio::test]
async fn each_key_type_is_pruned_to_the_bucket_in_which_it_was_written() {
    let lake = Lake::new();
    for (folder, (sql_type, hash, value, literal)) in [
        ("BOOLEAN", "spark", "value % 2 = 0", "true"),
        ("BOOLEAN", "hive-v2", "value % 2 = 0", "false"),
        ("SMALLINT", "hive-v2", "value", "7"),
        ("INT UNSIGNED", "doris", "value", "7"),
        ("DOUBLE", "spark", "value / 2.0", "3.5"),
        ("DECIMAL(9, 2)", "iceberg", "value / 2.0", "3.5"),
        ("DECIMAL(25, 3)", "hive-v1", "value", "7"),
        ("DATE", "doris", "CAST(value AS INT)", "'1970-01-08'"),
        (
            "TIMESTAMP",
            "spark",
            "to_timestamp(value)",
            "'1970-01-01 00:00:07'",
        ),
        (
            "TIMESTAMP(3)",
            "iceberg",
            "to_timestamp(value)",
            "'1970-01-01 00:00:07'",
        ),
        ("BYTEA", "spark", "CAST(value AS VARCHAR)", "X'37'"),
    ]
    .into_iter()
    .enumerate()
    {
        let clauses = format!("(k {sql_type}, v BIGINT) {}", options("k", 7, hash));
        lake.create("t", &folder.to_string(), &clauses).await;
        lake.rows(&format!(
            "INSERT INTO t SELECT {value}, value AS v FROM range(40)"
        ))
        .await;
        lake.rows("SET bucket_join.verify = 'full'").await;
        lake.create("t", &folder.to_string(), "").await;
        let sql = format!("SELECT v FROM t WHERE k = {literal}");
        assert_eq!(lake.buckets_read(&sql).await.len(), 1, "{sql_type}");
        let expected = if sql_type == "BOOLEAN" { 20 } else { 1 };
        assert_eq!(lake.rows(&sql).await.len(), expected, "{sql_type}");
    }
}

fn random_filter(rng: &mut StdRng, depth: u32) -> String {
    let (column, values) = [
        ("a", ["0", "1", "2", "3", "2.5", "3000000000", "NULL"]),
        ("b", ["'0'", "'1'", "'2'", "'3'", "''", "'01'", "NULL"]),
        (
            "CAST(a AS BIGINT)",
            ["0", "1", "2", "3", "4", "3000000000", "NULL"],
        ),
        ("CAST(b AS INT)", ["0", "1", "2", "3", "4", "5", "NULL"]),
    ][rng.random_range(0..7) % 4];
    let [x, y, z, w] = [(); 4].map(|()| *values.choose(rng).unwrap());
    match rng.random_range(0..if depth == 0 { 6 } else { 18 }) {
        0 | 1 => format!("{column} = {x}"),
        2 => format!("{column} IN ({x}, {y}, {z}, {w})"),
        3 => format!("{column} IS NULL"),
        4 => format!("{column} IS NOT DISTINCT FROM {x}"),
        5 => format!("{column} > {x}"),
        6 => format!("NOT ({})", random_filter(rng, depth - 1)),
        choice => {
            let [left, right] = [(); 2].map(|()| random_filter(rng, depth - 1));
            format!(
                "({left}) {} ({right})",
                if choice < 14 { "AND" } else { "OR" }
            )
        }
    }
}

#[tokio::test]
async fn random_filters_give_the_rows_of_an_unbucketed_copy() {
    let lake = Lake::new();
    lake.rows(
        "CREATE TABLE copy AS SELECT CAST(nullif(value % 5, 4) AS INT) AS a,
           replace(CAST(nullif(value / 5, 4) AS VARCHAR), '5', '01') AS b, value AS id FROM range(30)",
    )
    .await;
    let layouts = [("a, b", "spark"), ("a", "iceberg"), ("b", "hive-v2")];
    for (table, (key, hash)) in layouts.iter().enumerate() {
        let clauses = format!("(a INT, b VARCHAR, id BIGINT) {}", options(key, 5, hash));
        lake.create(&format!("t{table}"), &table.to_string(), &clauses)
            .await;
        lake.rows(&format!("INSERT INTO t{table} SELECT * FROM copy"))
            .await;
    }
    let (mut rng, mut pruned) = (StdRng::seed_from_u64(4), 0);
    for case in 0..90 {
        let filter = random_filter(&mut rng, 2);
        let sql = |table: &str| format!("SELECT id FROM {table} WHERE {filter} ORDER BY id");
        let ours = sql(&format!("t{}", case % layouts.len()));
        assert_eq!(
            lake.rows(&ours).await,
            lake.rows(&sql("copy")).await,
            "{ours}"
        );
        let plan = lake.explain(&ours).await;
        pruned += usize::from(plan.contains("buckets=1/") || plan.contains("buckets=0/"));
    }
    assert!(pruned > 3, "{pruned}");
}
