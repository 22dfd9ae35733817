//! Tables that must read as the engine that wrote them reads them. Spark 4 wrote `spark_types/`.

use std::fs;

use super::lake::*;

async fn open(lake: &Lake, name: &str, columns: &str, count: u32) {
    lake.copy(&format!("spark_types/{name}"), name);
    lake.create(
        "t",
        name,
        &format!("{columns} {}", options("id", count, "spark")),
    )
    .await;
}

#[tokio::test]
async fn names_match_in_any_letter_case() {
    let lake = Lake::new();
    let columns = "(Id BIGINT, Amount BIGINT, Home STRUCT<street VARCHAR>, Lines STRUCT<qty BIGINT>[], Day INT)
                   PARTITIONED BY (Day)";
    open(&lake, "mixed_case", columns, 2).await;
    assert_eq!(
        lake.row("SELECT count(amount), min(amount), max(amount) FROM t")
            .await,
        "6|0|50"
    );
    for pushdown in [false, true] {
        lake.rows(&format!(
            "SET datafusion.execution.parquet.pushdown_filters = {pushdown}"
        ))
        .await;
        let row = lake
            .row("SELECT * FROM t WHERE amount > 40 AND id = 5 AND day = 5")
            .await;
        assert_eq!(row, "5|50|{street: s5}|[{qty: 5}]|5");
    }

    lake.create(
        "t",
        "mixed_case",
        &format!(
            "(id BIGINT, amount BIGINT, day INT) PARTITIONED BY (day) {}",
            options("id", 2, "spark")
        ),
    )
    .await;
    for _ in 0..2 {
        lake.rows("INSERT INTO t VALUES (6, 60, 5), (7, 70, 6)")
            .await;
    }
    assert!(
        lake.data_files("mixed_case")
            .iter()
            .all(|file| file.starts_with("Day="))
    );
    lake.create("t", "mixed_case", "").await;
    assert_eq!(lake.rows("DESCRIBE t").await.len(), 6);
    assert_eq!(
        lake.row(r#"SELECT sum("Amount"), count("Tags") FROM t"#)
            .await,
        "410|6"
    );

    lake.write_file("twins/000000_0", r#"SELECT 1 AS k, 2 AS "Ab", 3 AS "AB""#)
        .await;
    let layout = options("k", 1, "spark");
    lake.create("t", "twins", &layout).await;
    assert_eq!(lake.row("SELECT * FROM t").await, "1|2|3");
    assert_mentions(
        &lake
            .refusal("twins", &format!("(k BIGINT, ab BIGINT) {layout}"))
            .await,
        &["only in letter case"],
    );
}

#[tokio::test]
async fn int96_timestamps_keep_their_year() {
    let lake = Lake::new();
    let expected = [
        "0001-01-01T00:00:00",
        "2024-01-01T00:00:00.000001",
        "9999-12-31T00:00:00",
    ];
    for columns in ["", "(id BIGINT, t TIMESTAMP(6))"] {
        open(&lake, "int96", columns, 1).await;
        assert_eq!(lake.rows("SELECT t FROM t ORDER BY t").await, expected);
    }
    open(&lake, "int96", "(id BIGINT, t TIMESTAMP)", 1).await;
    assert_mentions(
        &lake.error("SELECT t FROM t").await.to_lowercase(),
        &["exceeds"],
    );
}

#[tokio::test]
async fn the_legacy_calendar_is_refused_where_it_differs() {
    let lake = Lake::new();
    for statistics in [true, false] {
        lake.rows(&format!(
            "SET datafusion.execution.collect_statistics = {statistics}"
        ))
        .await;
        open(&lake, "legacy_calendar", "", 1).await;
        assert_eq!(
            lake.row("SELECT new_date, new_time FROM t").await,
            "1582-10-15|1900-01-01T00:00:00"
        );
        for column in ["old_date", "old_time", "old_list"] {
            let error = lake.error(&format!("SELECT {column} FROM t")).await;
            assert_mentions(&error, &[column, "legacy calendar", "c000.snappy.parquet"]);
        }
    }
}

#[tokio::test]
async fn timestamp_folders_are_read_and_written_in_the_declared_zone() {
    let lake = Lake::new();
    lake.copy("spark_types/zoned", "t");
    let declare = |zone: &str| {
        let layout = options("id", 1, "spark")
            .replace(')', &format!(", 'bucket.partition_time_zone' '{zone}')"));
        format!("(id BIGINT, copy TIMESTAMP(6), at TIMESTAMP(6)) PARTITIONED BY (at) {layout}")
    };
    assert_mentions(
        &lake.refusal("t", &declare("Mars")).await,
        &["partition_time_zone", "'Mars'"],
    );
    lake.create("t", "t", &declare("America/Los_Angeles")).await;
    lake.rows("INSERT INTO t SELECT * FROM t").await;
    assert!(
        lake.data_files("t")
            .iter()
            .all(|it| it.starts_with("at=2024-06-30 17%3A00%3A00/"))
    );
    lake.create("t", "t", "").await;
    assert_eq!(
        lake.row("SELECT count(*) FROM t WHERE at = '2024-07-01' AND at = copy")
            .await,
        "2"
    );
    assert_mentions(
        &lake.refusal("t", &declare("UTC")).await,
        &["America/Los_Angeles"],
    );
}

#[tokio::test]
async fn hive_tables_store_microseconds_at_any_depth() {
    let lake = Lake::new();
    let columns = "(k INT, t TIMESTAMP, s STRUCT<t TIMESTAMP>)";
    lake.create(
        "t",
        "t",
        &format!("{columns} {}", options("k", 1, "hive-v2")),
    )
    .await;
    lake.rows("INSERT INTO t (k, t) VALUES (1, '2024-01-01')")
        .await;
    let file = fs::read(lake.path("t").join(&lake.data_files("t")[0])).unwrap();
    let schema = read_parquet(file.into())[0].schema();
    assert_eq!(format!("{schema:?}").matches("Microsecond").count(), 2);
    assert_eq!(
        lake.row("SELECT * FROM t").await,
        "1|2024-01-01T00:00:00|NULL"
    );
}

#[tokio::test]
async fn hive_hashes_varchar_and_string_apart() {
    let lake = Lake::new();
    // From Hive 2.3's ObjectInspectorUtils.hashCode.
    for (bucket, hash, other) in [
        (1, "hive-v1-varchar", "hive-v1"),
        (2, "hive-v1", "hive-v1-varchar"),
    ] {
        lake.write_file(&format!("{hash}/00000{bucket}_0"), "SELECT 'abc' AS k")
            .await;
        lake.create("t", hash, &options("k", 8, hash)).await;
        assert_eq!(lake.row("SELECT k FROM t WHERE k = 'abc'").await, "abc");
        let error = lake.refusal(hash, &options("k", 8, other)).await;
        assert_mentions(
            &error,
            &["VARCHAR(n) and STRING", &format!("bucket.hash '{hash}'")],
        );
    }
}

#[tokio::test]
async fn the_markers_of_databricks_are_honoured() {
    let lake = Lake::new();
    let name = |tid: u32, attempt: u32| {
        format!("part-00000-tid-{tid}-x-{attempt}-1_00000.c000.snappy.parquet")
    };
    for (tid, attempt) in [(1, 0), (2, 0), (2, 1), (3, 0), (4, 0)] {
        let rows = format!("SELECT {tid}{attempt} AS k");
        lake.write_file(&format!("t/p=1/{}", name(tid, attempt)), &rows)
            .await;
    }
    // The second overwrote the first at its second attempt. The third is running. The fourth's markers are vacuumed.
    for tid in 1..=3 {
        lake.put(&format!("t/p=1/_started_{tid}"), b"");
    }
    let first = format!(r#"{{"added":["{}"],"removed":[]}}"#, name(1, 0));
    let second = format!(
        r#"{{"added":["{}"],"removed":["{}"]}}"#,
        name(2, 1),
        name(1, 0)
    );
    lake.put("t/p=1/_committed_1", first.as_bytes());
    lake.put("t/p=1/_committed_2", second.as_bytes());
    lake.create("t", "t", &options("k", 1, "spark")).await;
    assert_eq!(
        lake.rows("SELECT k FROM t WHERE p = '1' ORDER BY k").await,
        ["21", "40"]
    );

    lake.put("t/p=1/_committed_3", b"{");
    assert_mentions(
        &lake.error("SELECT * FROM t").await,
        &["_committed_3", "Databricks"],
    );
}

#[tokio::test]
async fn hive_acid_folders_are_refused_whatever_the_settings() {
    let lake = Lake::new();
    lake.rows("SET datafusion.execution.listing_table_ignore_subdirectory = false")
        .await;
    for folder in [
        "base_0000005",
        "delta_0000006_0000006_0000",
        "delete_delta_0000007_0000007",
    ] {
        lake.write_file(&format!("{folder}/p=1/{folder}/000000_0"), "SELECT 1 AS k")
            .await;
        assert_mentions(
            &lake.refusal(folder, &options("k", 1, "hive-v2")).await,
            &["ACID"],
        );
    }
}

#[tokio::test]
async fn partition_folders_are_decoded_as_each_files_writer_encoded_them() {
    let lake = Lake::new();
    // Iceberg puts the key 34 in bucket 3 of 4.
    for (folder, id) in [("New+York", 1), ("null", 2), ("a%2Bb", 3)] {
        let query = format!("SELECT 34 AS k, {id} AS id");
        lake.write_file("scratch/a.parquet", &query).await;
        let file = std::fs::read(lake.path("scratch/a.parquet")).unwrap();
        lake.put(&format!("t/city={folder}/k_bucket=3/a.parquet"), &file);
    }
    lake.create("t", "t", &options("k", 4, "iceberg")).await;
    lake.rows("INSERT INTO t VALUES (34, 4, 'New+York'), (34, 5, 'null')")
        .await;
    for (filter, id) in [
        ("= 'New York'", "1"),
        ("IS NULL", "2"),
        ("= 'a+b'", "3"),
        ("= 'New+York'", "4"),
        ("= 'null'", "5"),
    ] {
        let sql = format!("SELECT id FROM t WHERE city {filter}");
        assert_eq!(lake.rows(&sql).await, [id], "{sql}");
    }
}

#[tokio::test]
async fn icebergs_data_folder_is_refused_unless_it_is_a_table_of_ours() {
    let lake = Lake::new();
    let layout = options("k", 8, "iceberg");
    lake.copy("tables/iceberg_a_b8", "theirs");
    lake.put("theirs/metadata/v1.metadata.json", b"{}");
    assert_mentions(
        &lake.refusal("theirs/data", &layout).await,
        &["STORED AS ICEBERG"],
    );

    let location = lake.path("ours/data").display().to_string();
    let create = format!(
        "CREATE EXTERNAL TABLE t (k BIGINT) STORED AS PARQUET LOCATION '{location}/' {layout}"
    );
    lake.rows(&create).await;
    lake.rows("INSERT INTO t VALUES (7)").await;
    lake.put("ours/metadata/v1.metadata.json", b"{}");
    lake.create("again", "ours/data", "").await;
    assert_eq!(lake.row("SELECT k FROM again").await, "7");
}
