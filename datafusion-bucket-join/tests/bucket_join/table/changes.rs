//! What `INSERT OVERWRITE`, `DELETE`, `OPTIMIZE`, `VACUUM` and `COPY` do to a table.

use std::fs::{self, File};

use datafusion::prelude::{col, lit};

use super::lake::*;

const BY_DAY: &str = "SELECT day, count(*), sum(v) FROM t GROUP BY day ORDER BY day";

/// Days 1, 2 and NULL, with 20 rows each.
async fn days(lake: &Lake, clauses: &str) {
    let layout = options("k", 2, "spark");
    let columns = "(k BIGINT, v BIGINT, day INT) PARTITIONED BY (day)";
    lake.create("t", "t", &format!("{columns} {clauses} {layout}"))
        .await;
    lake.rows("INSERT INTO t SELECT value * 37 % 60, 1 AS v, nullif(value % 3, 0) FROM range(60)")
        .await;
}

#[tokio::test]
async fn an_overwrite_replaces_the_partitions_that_get_rows() {
    let lake = Lake::new();
    days(&lake, "").await;
    for _ in 0..2 {
        let sql = "INSERT OVERWRITE t VALUES (1, 5, 2), (2, 6, 3), (3, 7, NULL)";
        assert_eq!(lake.row(sql).await, "3");
        assert_eq!(
            lake.rows(BY_DAY).await,
            ["1|20|20", "2|1|5", "3|1|6", "NULL|1|7"]
        );
        assert_eq!(lake.data_files("t").len(), 5);
    }
    lake.rows("INSERT OVERWRITE t SELECT * FROM t WHERE false")
        .await;
    let doubled = lake
        .ctx
        .sql("SELECT day, k, v * 2 AS v FROM t WHERE day = 1")
        .await
        .unwrap();
    assert_eq!(lake.table("t").await.overwrite(doubled).await.unwrap(), 20);
    assert_eq!(
        lake.rows(BY_DAY).await,
        ["1|20|40", "2|1|5", "3|1|6", "NULL|1|7"]
    );
}

#[tokio::test]
async fn an_overwrite_replaces_the_whole_of_an_unpartitioned_table() {
    let lake = Lake::new();
    lake.open_fixture("hive2_a_b8").await;
    let name = format!("hive2_a_b8/{}", lake.data_files("hive2_a_b8")[0]);
    let theirs = fs::read(lake.path(&name)).unwrap();
    let (unique, name) = (name, "hive2_a_b8/000000_0");
    lake.put(name, &theirs);
    lake.rows("INSERT OVERWRITE hive2_a_b8 SELECT * FROM hive2_a_b8 LIMIT 1")
        .await;
    assert_eq!(lake.data_files("hive2_a_b8").len(), 1);
    lake.rows("INSERT OVERWRITE hive2_a_b8 SELECT * FROM hive2_a_b8 WHERE false")
        .await;
    lake.create("t", "hive2_a_b8", "").await;
    assert_eq!(lake.row("SELECT count(k) FROM t").await, "0");

    // Hive uses a name again. A unique name is the removed file, whatever its time.
    lake.put(name, &theirs);
    lake.put(&unique, &theirs);
    let rows = lines(&read_parquet(theirs.into())).len();
    assert_eq!(lake.rows("SELECT k FROM t").await.len(), rows);
    assert_eq!(lake.row("DELETE FROM t").await, rows.to_string());
    assert!(!lake.path(name).exists());
}

#[tokio::test]
async fn delete_drops_whole_partitions_and_nothing_else() {
    let lake = Lake::new();
    days(&lake, "").await;
    for filter in [
        "false",
        "day = 1 AND day = 2",
        "day = NULL",
        "day IN (SELECT 9)",
    ] {
        assert_eq!(
            lake.row(&format!("DELETE FROM t WHERE {filter}")).await,
            "0",
            "{filter}"
        );
    }
    for (rest, cause) in [
        ("k = 1", "'k' is no partition column"),
        ("day = 1 AND v > 0", "'v' is no partition column"),
        ("day = 1 OR k IN (SELECT 1)", "'k' is no partition column"),
        ("day = 1 LIMIT 1", "LIMIT"),
        ("random() < 0.5", "volatile"),
    ] {
        assert_mentions(
            &lake.error(&format!("DELETE FROM t WHERE {rest}")).await,
            &[cause],
        );
    }
    lake.rows("EXPLAIN DELETE FROM t").await;
    assert_eq!(lake.rows(BY_DAY).await.len(), 3);

    assert_eq!(
        lake.row("DELETE FROM t WHERE day IN (SELECT max(day) FROM t WHERE v = 1)")
            .await,
        "20"
    );
    assert_eq!(lake.rows(BY_DAY).await, ["1|20|20", "NULL|20|20"]);
    let table = lake.table("t").await;
    assert_eq!(
        table
            .delete(&lake.ctx.state(), col("day").is_null())
            .await
            .unwrap(),
        20
    );
    assert_eq!(lake.rows(BY_DAY).await, ["1|20|20"]);
    lake.rows("PREPARE drop_day(INT) AS DELETE FROM t WHERE day = $1")
        .await;
    assert_eq!(lake.row("EXECUTE drop_day(2)").await, "0");
    assert_eq!(lake.row("EXECUTE drop_day(1)").await, "20");
    assert_eq!(lake.data_files("t").len(), 0);
}

#[tokio::test]
async fn optimize_leaves_one_sorted_file_in_each_bucket() {
    let lake = Lake::new();
    days(&lake, "WITH ORDER (k DESC)").await;
    lake.create("t", "t", "").await;
    for _ in 0..2 {
        lake.rows(
            "INSERT INTO t SELECT value * 37 % 60, 1 AS v, nullif(value % 3, 0) FROM range(60)",
        )
        .await;
    }
    let (table, state) = (lake.table("t").await, lake.ctx.state());
    assert_eq!(
        table.optimize(&state, col("day").eq(lit(1))).await.unwrap(),
        6
    );
    assert_eq!(lake.data_files("t").len(), 14);
    assert_eq!(table.optimize(&state, lit(true)).await.unwrap(), 12);
    assert_eq!(table.optimize(&state, lit(true)).await.unwrap(), 0);
    assert_eq!(lake.data_files("t").len(), 6);
    assert_eq!(
        lake.rows(BY_DAY).await,
        ["1|60|60", "2|60|60", "NULL|60|60"]
    );

    // The recorded order is relied on until a file comes that may not have it.
    let sql = "SELECT k FROM t WHERE day = 1 ORDER BY k DESC";
    let keys = async || -> Vec<i64> {
        lake.rows(sql)
            .await
            .iter()
            .map(|k| k.parse().unwrap())
            .collect()
    };
    assert!(!lake.explain(sql).await.contains("SortExec"));
    assert!(keys().await.iter().rev().is_sorted());
    lake.write_file(
        "t/day=1/part-00000-x_00000.parquet",
        "SELECT * FROM (VALUES (2, 1), (42, 1)) t(k, v)",
    )
    .await;
    assert!(keys().await.iter().rev().is_sorted());
}

#[tokio::test]
async fn optimize_refuses_to_lose_what_the_declaration_leaves_out() {
    let lake = Lake::new();
    let layout = options("k", 1, "spark");
    lake.create("t", "t", &format!("(k INT, at TIMESTAMP(6)) {layout}"))
        .await;
    for _ in 0..2 {
        lake.rows("INSERT INTO t VALUES (1, '2024-01-01 00:00:00.5')")
            .await;
    }
    for columns in ["(k INT)", "(k INT, at TIMESTAMP(0))"] {
        lake.create("t", "t", columns).await;
        let refusal = lake
            .table("t")
            .await
            .optimize(&lake.ctx.state(), lit(true))
            .await;
        assert_mentions(
            &refusal.unwrap_err().to_string(),
            &["would lose data", "'at'"],
        );
    }
    lake.open_fixture("iceberg_a_b8").await;
    assert_mentions(
        &lake.error("DELETE FROM iceberg_a_b8").await,
        &["metadata of an Iceberg table"],
    );
}

#[tokio::test]
async fn vacuum_on_a_local_disk_goes_by_the_writers_lock() {
    let lake = Lake::new();
    days(&lake, "").await;
    let own = "t/_bucket_staging/bd2d917f-558f-8008-89dd-26f1197d4d81";
    for file in ["lock", "day=1/a.parquet.staged", "day=1/b.parquet.staged#1"] {
        lake.put(&format!("{own}/{file}"), b"x");
    }
    let (table, state) = (lake.table("t").await, lake.ctx.state());
    let lock = File::open(lake.path(own).join("lock")).unwrap();
    lock.lock().unwrap();
    assert_eq!(table.vacuum(&state).await.unwrap(), 0);
    assert!(lake.path(own).join("day=1/a.parquet.staged").exists());
    drop(lock);
    assert_eq!(table.vacuum(&state).await.unwrap(), 1);
    assert!(!lake.path(own).exists());
    assert_eq!(lake.rows(BY_DAY).await.len(), 3);
}

#[tokio::test]
async fn copy_makes_a_table_of_a_query() {
    let lake = Lake::new();
    let copy = |format: &str, count: u32| {
        format!(
            "COPY (SELECT value % 2 AS day, value AS k, 1 AS v FROM range(100)) TO '{}/'
             STORED AS {format} PARTITIONED BY (day) {}",
            lake.path("t").display(),
            options("k", count, "spark")
        )
    };
    assert_mentions(&lake.error(&copy("CSV", 4)).await, &["stored as Parquet"]);
    lake.rows(&format!("EXPLAIN {}", copy("PARQUET", 4))).await;
    assert!(!lake.path("t").exists());
    assert_eq!(lake.row(&copy("PARQUET", 4)).await, "100");
    assert_mentions(&lake.error(&copy("PARQUET", 8)).await, &["into 4 buckets"]);

    lake.rows("SET bucket_join.verify = 'full'").await;
    lake.create("t", "t", "").await;
    assert_eq!(lake.rows(BY_DAY).await, ["0|50|50", "1|50|50"]);
    assert_eq!(lake.buckets_read("SELECT * FROM t WHERE k = 42").await, [0]);
}

#[tokio::test]
async fn a_table_shows_its_definition_and_its_files() {
    let lake = Lake::new();
    lake.rows("SET datafusion.catalog.information_schema = true")
        .await;
    days(&lake, "WITH ORDER (k DESC)").await;
    lake.create("t", "t", "").await;
    let definition = format!(
        "CREATE EXTERNAL TABLE t (k BIGINT, v BIGINT, day INT) STORED AS PARQUET PARTITIONED BY (day) \
         WITH ORDER (k DESC NULLS FIRST) LOCATION '{}/' \
         OPTIONS ('bucket.columns' 'k', 'bucket.count' '2', 'bucket.hash' 'spark')",
        lake.path("t").display()
    );
    assert_eq!(
        lake.row("SHOW CREATE TABLE t").await,
        format!("datafusion|public|t|{definition}")
    );
    lake.rows("DROP TABLE t").await;
    lake.rows(&definition).await;
    let sql =
        "SELECT partition, sum(files), sum(rows) FROM bucket_files('t') GROUP BY 1 ORDER BY 1";
    assert_eq!(
        lake.rows(sql).await,
        ["day=1|2|20", "day=2|2|20", "day=NULL|2|20"]
    );

    lake.open_fixture("dim_b4").await;
    let size = |file: &String| fs::metadata(lake.path("dim_b4").join(file)).unwrap().len();
    let files = lake.data_files("dim_b4");
    let expected: Vec<_> = (files.iter().zip([154, 128, 150, 168]).enumerate())
        .map(|(bucket, (file, rows))| format!("|{bucket}|1|{rows}|{}", size(file)))
        .collect();
    assert_eq!(
        lake.rows("SELECT * FROM bucket_files('dim_b4')").await,
        expected
    );
    assert_mentions(
        &lake.error("SELECT * FROM bucket_files('u')").await,
        &["no bucketed table u"],
    );
}

#[tokio::test]
async fn an_empty_table_reopens_and_takes_a_new_column() {
    let lake = Lake::new();
    lake.create("t", "t", &format!("(k INT) {}", options("k", 2, "spark")))
        .await;
    lake.create("t", "t", "").await;
    lake.rows("INSERT INTO t VALUES (1)").await;
    lake.create("wide", "t", "(k INT, note VARCHAR)").await;
    lake.rows("INSERT INTO wide VALUES (2, 'new')").await;
    lake.rows("INSERT INTO t VALUES (3)").await;
    lake.create("t", "t", "").await;
    assert_eq!(
        lake.rows("SELECT * FROM t ORDER BY k").await,
        ["1|NULL", "2|new", "3|NULL"]
    );
}

#[tokio::test]
async fn decimals_int96_and_twin_columns_are_not_narrowed() {
    let lake = Lake::new();
    let layout = options("k", 1, "spark");
    let refusal = async |folder: &str, columns: &str| {
        lake.create("t", folder, &format!("{columns} {layout}"))
            .await;
        let refusal = lake
            .table("t")
            .await
            .optimize(&lake.ctx.state(), lit(true))
            .await;
        refusal.unwrap_err().to_string()
    };
    let int96 = fs::read(format!("{DATA}/int96_nanoseconds.parquet")).unwrap();
    for name in ["000000_0", "000000_0_copy_1"] {
        lake.write_file(
            &format!("a/{name}"),
            "SELECT 1 AS k, CAST(1.2345 AS DECIMAL(12, 4)) AS d",
        )
        .await;
        lake.write_file(&format!("b/{name}"), r#"SELECT 1 AS k, 2 AS a, 3 AS "A""#)
            .await;
        lake.put(&format!("c/{name}"), &int96);
    }
    assert_mentions(
        &refusal("a", "(k BIGINT, d DECIMAL(12, 2))").await,
        &["'d'"],
    );
    assert_mentions(
        &lake.error("INSERT INTO t VALUES (1, 1)").await,
        &["cannot write column 'd'"],
    );
    assert_mentions(
        &refusal("b", "(k BIGINT, a BIGINT)").await,
        &["would lose data", "'A'"],
    );
    assert_mentions(&refusal("c", "").await, &["would lose data", "INT96"]);
}

#[tokio::test]
async fn vacuum_spares_a_committed_file_that_was_moved() {
    let lake = Lake::new();
    days(&lake, "").await;
    fs::rename(lake.path("t/day=1"), lake.path("t/day=6")).unwrap();
    assert_eq!(
        lake.table("t")
            .await
            .vacuum(&lake.ctx.state())
            .await
            .unwrap(),
        0
    );
    assert_eq!(lake.data_files("t").len(), 6);
}
