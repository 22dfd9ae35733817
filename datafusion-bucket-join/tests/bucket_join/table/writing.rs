//! What `INSERT INTO` puts where.

use std::fs;
use std::sync::Arc;

use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::collect;
use datafusion_bucket_join::hash::HiveV2;
use datafusion_bucket_join::{BucketSpec, BucketedTable};

use super::lake::*;

/// The rows of each bucket, in any order.
async fn rows_by_bucket(lake: &Lake, table: &str) -> Vec<Vec<String>> {
    let scan = lake.scan(&format!("SELECT * FROM {table}")).await;
    let mut buckets = Vec::new();
    for bucket in 0..scan.spec().total_buckets() as u32 {
        let pinned = Arc::new(scan.pinned(vec![vec![bucket]]).unwrap());
        let mut rows = lines(&collect(pinned, lake.ctx.task_ctx()).await.unwrap());
        rows.sort();
        buckets.push(rows);
    }
    buckets
}

#[tokio::test]
async fn rows_land_in_the_buckets_in_which_the_engines_put_them() {
    let lake = Lake::new();
    for fixture in fixtures() {
        let name = fixture["name"].as_str().unwrap();
        lake.open_fixture(name).await;
        let rows = lake.ctx.table(name).await.unwrap();
        let spec = lake
            .scan(&format!("SELECT * FROM {name}"))
            .await
            .spec()
            .clone();
        let partitions = names(&fixture["partition_columns"]);
        let folder = format!("ours/{name}");
        let table = BucketedTable::builder(lake.path(&folder).to_str().unwrap())
            .with_spec(spec)
            .with_schema(rows.schema().inner().clone())
            .with_partition_columns(partitions.split_terminator(", "))
            .open(&lake.ctx.state())
            .await;
        assert_eq!(table.unwrap().append(rows).await.unwrap(), fixture["rows"]);

        lake.create("ours", &folder, "").await;
        assert!(
            rows_by_bucket(&lake, "ours").await == rows_by_bucket(&lake, name).await,
            "{name}"
        );
    }
}

#[tokio::test]
async fn files_are_named_as_their_engine_names_them() {
    let lake = Lake::new();
    // The buckets of 42 and NULL.
    for (hash, names) in [
        (
            "spark",
            [
                "part-00000-ID_00000.c000.parquet",
                "part-00000-ID_00002.c000.parquet",
            ],
        ),
        (
            "hive-v1",
            [
                "000000_0_part-00000-ID_00000.c000.parquet",
                "000002_0_part-00000-ID_00002.c000.parquet",
            ],
        ),
        (
            "iceberg",
            [
                "k_bucket=6/00000-0-ID.parquet",
                "k_bucket=null/00000-0-ID.parquet",
            ],
        ),
    ] {
        lake.create("t", hash, &format!("(k BIGINT) {}", options("k", 8, hash)))
            .await;
        assert_eq!(lake.row("INSERT INTO t VALUES (42), (NULL)").await, "2");
        let commit = lake
            .path(hash)
            .join("_bucket/log/00000000000000000001.json");
        let commit: serde_json::Value = serde_json::from_slice(&fs::read(commit).unwrap()).unwrap();
        let id = commit["writes"][0]["id"].as_str().unwrap();
        assert_eq!(
            lake.data_files(hash),
            names.map(|name| name.replace("ID", id))
        );
    }
}

#[tokio::test]
async fn partition_columns_are_named_as_other_columns_are() {
    let lake = Lake::new();
    let columns = r#"(k INT, "Größe cm" INT, Day INT) PARTITIONED BY ("Größe cm", Day)"#;
    let clauses = format!("{columns} {}", options("k", 1, "spark"));
    lake.create("t", "t", &clauses).await;
    lake.rows("INSERT INTO t VALUES (1, 2, 3)").await;
    assert!(lake.data_files("t")[0].starts_with("Größe cm=2/day=3/"));
    lake.create("t", "t", "").await;
    assert_eq!(lake.row(r#"SELECT "Größe cm", day FROM t"#).await, "2|3");
}

#[tokio::test]
async fn partition_values_read_back_in_their_types() {
    let lake = Lake::new();
    let columns = "(s VARCHAR, k INT NOT NULL, n INT DEFAULT 7, d DATE, t TIMESTAMP)";
    let clauses = format!(
        "{columns} PARTITIONED BY (s, d, t) {}",
        options("k", 1, "spark")
    );
    lake.create("t", "t", &clauses).await;
    lake.rows(
        "INSERT INTO t (k, s, d, t) VALUES (1, 'a/b=é 5%#1', '2024-02-29', '2024-01-01 10:00:00.5'),
           (2, NULL, NULL, NULL), (3, '..', '1969-12-31', '1969-12-31')",
    )
    .await;
    let escaped = "s=a%2Fb%3Dé 5%25%231/d=2024-02-29/t=2024-01-01 10%3A00%3A00.500/part-";
    assert!(lake.data_files("t")[2].starts_with(escaped));
    for (values, cause) in [
        ("4, ''", "cannot hold"),
        ("4, '__HIVE_DEFAULT_PARTITION__'", "cannot hold"),
        ("NULL, 'a'", "null"),
    ] {
        let error = lake
            .error(&format!("INSERT INTO t (k, s) VALUES ({values})"))
            .await;
        assert_mentions(&error, &[cause]);
    }

    lake.create("t", "t", "").await;
    let expected = [
        "1|7|a/b=é 5%#1|2024-02-29|2024-01-01T10:00:00.500",
        "2|7|NULL|NULL|NULL",
        "3|7|..|1969-12-31|1969-12-31T00:00:00",
    ];
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY k").await, expected);
    assert_eq!(
        lake.row("SELECT d + 1 FROM t WHERE d > '2000-01-01'").await,
        "2024-03-01"
    );
}

#[tokio::test]
async fn a_thousand_buckets_are_written_in_little_memory() {
    let limited = || RuntimeEnvBuilder::new().with_memory_limit(4 << 20, 1.0);
    let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    for (runtime, count, has_disk) in [
        (limited(), 1000, true),
        (limited().with_disk_manager_builder(no_disk), 10, false),
    ] {
        let lake = Lake::with_runtime(runtime);
        let clauses = format!("(k BIGINT, s VARCHAR) {}", options("k", count, "spark"));
        lake.create("t", "t", &clauses).await;
        let rows = "SELECT value AS k, concat(repeat('x', 40), value) AS s FROM range(100000)";
        let plan = lake.plan(&format!("INSERT INTO t {rows}")).await;
        collect(plan.clone(), lake.ctx.task_ctx()).await.unwrap();
        assert_eq!(plan.metrics().unwrap().spill_count().unwrap() > 1, has_disk);
        assert_eq!(lake.data_files("t").len() == count, has_disk);
        assert_eq!(lake.ctx.runtime_env().memory_pool.reserved(), 0);

        lake.rows("SET bucket_join.verify = 'full'").await;
        let check = "SELECT count(*), sum(k) FROM t WHERE s = concat(repeat('x', 40), k)";
        assert_eq!(lake.row(check).await, "100000|4999950000");
    }
}

#[tokio::test]
async fn more_runs_than_one_merge_takes_become_more_sorted_files() {
    let lake = Lake::with_runtime(RuntimeEnvBuilder::new().with_memory_limit(4 << 10, 1.0));
    lake.rows("SET datafusion.execution.batch_size = 200").await;
    let clauses = format!("(k BIGINT) {}", options("k", 2, "spark"));
    lake.create("t", "t", &clauses).await;
    lake.rows("INSERT INTO t SELECT * FROM range(20000)").await;
    let files = lake.data_files("t");
    assert_eq!(files.len(), 4);
    let mut all = Vec::new();
    for file in files {
        let path = lake.path("t").join(file);
        let rows = lake
            .ctx
            .read_parquet(path.to_str().unwrap(), Default::default());
        let rows = lines(&rows.await.unwrap().collect().await.unwrap());
        let keys: Vec<u32> = rows.iter().map(|key| key.parse().unwrap()).collect();
        assert!(keys.is_sorted());
        all.extend(keys);
    }
    all.sort();
    assert!(all.into_iter().eq(0..20000));
}

#[tokio::test]
async fn our_files_and_sparks_make_one_table() {
    let lake = Lake::new();
    lake.open_fixture("str_a_b8").await;
    let theirs: usize = lake
        .row("SELECT count(*) FROM str_a_b8")
        .await
        .parse()
        .unwrap();
    lake.rows("INSERT INTO str_a_b8 SELECT * FROM str_a_b8")
        .await;
    lake.copy("tables/str_b_b8", "str_a_b8");
    lake.open_fixture("str_b_b8").await;
    let later: usize = lake
        .row("SELECT count(*) FROM str_b_b8")
        .await
        .parse()
        .unwrap();
    let expected = (2 * theirs + later).to_string();
    assert_eq!(lake.row("SELECT count(*) FROM str_a_b8").await, expected);

    lake.create("t", "str_a_b8", "").await;
    assert_eq!(lake.row("SELECT count(*) FROM t").await, expected);
    let folder = lake.path("str_a_b8/");
    let stock = lake
        .ctx
        .read_parquet(folder.to_str().unwrap(), Default::default());
    assert_eq!(
        stock.await.unwrap().count().await.unwrap().to_string(),
        expected
    );
}

#[tokio::test]
async fn timestamps_are_stored_in_sparks_unit_or_refused() {
    let lake = Lake::new();
    let clauses = format!("(k INT, t TIMESTAMP) {}", options("k", 1, "spark"));
    lake.create("t", "t", &clauses).await;
    lake.rows("INSERT INTO t VALUES (1, '2024-01-01 00:00:00.000001'), (2, '2025-01-01')")
        .await;
    let error = lake
        .error("INSERT INTO t VALUES (3, '2024-01-01 00:00:00.0000001')")
        .await;
    assert_mentions(&error, &["'t'", "TIMESTAMP(6)"]);
    assert_eq!(
        lake.row("SELECT min(t), max(t) FROM t").await,
        "2024-01-01T00:00:00.000001|2025-01-01T00:00:00"
    );
    assert_eq!(
        lake.row("SELECT k FROM t WHERE t > '2024-06-01'").await,
        "2"
    );

    lake.create("t", "t", "").await;
    assert_eq!(
        lake.row("SELECT DISTINCT arrow_typeof(t) FROM t").await,
        "Timestamp(µs)"
    );

    // Another engine's file, in nanoseconds.
    let staged = lake.path("t/part-00000-x_00000.parquet");
    let row = "SELECT CAST(3 AS INT) AS k, TIMESTAMP '2026-01-01' AS t";
    lake.rows(&format!("COPY ({row}) TO '{}'", staged.display()))
        .await;
    lake.create("t", "t", "").await;
    assert_eq!(
        lake.row("SELECT min(t), max(t) FROM t").await,
        "2024-01-01T00:00:00.000001|2026-01-01T00:00:00"
    );
    assert_eq!(
        lake.row("SELECT k FROM t ORDER BY t DESC LIMIT 2").await,
        "3\n2"
    );
}

#[tokio::test]
async fn append_matches_columns_by_name_and_hashes_them_in_the_tables_types() {
    let lake = Lake::new();
    lake.open_fixture("hive2_a_b8").await;
    let table = BucketedTable::builder(lake.path("hive2_a_b8").to_str().unwrap())
        .with_spec(BucketSpec::try_new(["k"], 8, Arc::new(HiveV2)).unwrap())
        .open(&lake.ctx.state())
        .await
        .unwrap();
    let append = async |sql| table.append(lake.ctx.sql(sql).await.unwrap()).await;
    let row = "SELECT -1 AS v, 2 AS g, arrow_cast('42', 'Dictionary(Int8, Utf8)') AS k, 3 AS id";
    assert_eq!(append(row).await.unwrap(), 1);
    assert_eq!(
        lake.row("SELECT * FROM hive2_a_b8 WHERE k = 42 AND v = -1")
            .await,
        "42|3|2|-1"
    );
    assert_mentions(
        &append("SELECT 1 AS x").await.unwrap_err().to_string(),
        &["no column 'x'"],
    );
    assert_mentions(
        &append("SELECT 1 AS k").await.unwrap_err().to_string(),
        &["id"],
    );
}

#[tokio::test]
async fn writes_that_would_harm_the_table_are_refused() {
    let lake = Lake::new();
    lake.copy("tables/part_b8", "t");
    lake.create(
        "t",
        "t",
        &format!("(k BIGINT) {}", options("k", 8, "spark")),
    )
    .await;
    assert_mentions(
        &lake.error("INSERT INTO t VALUES (1)").await,
        &["PARTITIONED BY"],
    );
    assert_mentions(
        &lake.error("INSERT OVERWRITE t VALUES (1)").await,
        &["PARTITIONED BY"],
    );
    assert!(!lake.path("t/_bucket").exists());

    let iceberg = options("k", 2, "iceberg");
    let partitioned = |by| format!("(k INT, {by} VARCHAR) PARTITIONED BY ({by}) {iceberg}");
    let error = lake.refusal("u", &partitioned("k_bucket")).await;
    assert_mentions(&error, &["named like the folders"]);
    lake.create("u", "u", &partitioned("p")).await;
    let error = lake.error("INSERT INTO u VALUES (1, 'a._COPYING_')").await;
    assert_mentions(&error, &["hidden"]);
}
