//! `EXPLAIN JOINS`, and the help that a mistyped name gets.

use crate::dfjoin::Dfjoin;

const TABLES: &str = "
    CREATE EXTERNAL TABLE orders (k BIGINT) STORED AS PARQUET LOCATION 'orders/'
        OPTIONS ('bucket.columns' 'k', 'bucket.count' '4', 'bucket.hash' 'spark');
    INSERT INTO orders SELECT * FROM range(900);
    CREATE TABLE few AS SELECT value AS id FROM range(10);";

/// The output with its line breaks and indents as single spaces.
fn report(statements: &str) -> String {
    let output = Dfjoin::new().csv(&["-c", TABLES, statements]).ok();
    output.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no '{part}' in {text}");
    }
}

#[test]
fn it_says_why_a_feature_was_not_used() {
    let text = report("-- why?\nexplain joins SELECT * FROM few JOIN orders ON id = k + 1");
    assert_mentions(
        &text,
        &[
            "join,strategy,build,probe,notes",
            "Shared",
            "few ~10 rows",
            "orders ~900 rows",
            "Buckets of orders unused: the join keys do not cover the bucket columns",
            "Join by equality on all of k",
        ],
    );
    assert!(!text.contains("Not replicated"), "{text}");
}

#[test]
fn analyze_adds_what_happened_and_writes_nothing() {
    let text = report(
        "SET bucket_join.force = true;
         EXPLAIN JOINS ANALYZE INSERT INTO few SELECT a.k FROM orders a JOIN orders b ON a.k = b.k;
         SELECT count(*) AS still FROM few",
    );
    assert_mentions(
        &text,
        &[
            "Colocated",
            "built 900 (est. 900) probed 900 (est. 900) emitted 900 (est. ",
            "no spill",
            "still 10",
        ],
    );
}

#[test]
fn a_query_that_would_be_refused_is_explained_but_not_run() {
    let reject = "SET join_watchdog.action = 'reject';";
    let product = "SELECT * FROM range(100000) a, range(100000) b";
    let text = report(&format!("{reject} EXPLAIN JOINS {product}"));
    assert_mentions(&text, &["index NestedLoop", "Dangerous (Cartesian)"]);
    let run = format!("{reject} EXPLAIN JOINS ANALYZE {product}");
    Dfjoin::new()
        .csv(&["-c", &run])
        .fails_with("errorCode=41101");
    Dfjoin::new()
        .csv(&["-c", "EXPLAIN JOINS DROP TABLE t"])
        .fails_with("takes a query");
}

#[test]
fn a_mistyped_setting_or_option_suggests_the_right_one() {
    for (sql, meant) in [
        (
            "SET segmented_join.enabeld = false",
            "segmented_join.enabled",
        ),
        ("SET bucket_joins.force = true", "bucket_join.force"),
        ("SET batch_size = 10", "datafusion.execution.batch_size"),
        ("SHOW join_watchdog.acton", "join_watchdog.action"),
        (
            "CREATE EXTERNAL TABLE t (k INT) STORED AS PARQUET LOCATION 't/' OPTIONS ('bucket.colums' 'k')",
            "bucket.columns",
        ),
        (
            "CREATE EXTERNAL TABLE t (k INT) STORED AS CSV LOCATION 't/' OPTIONS (has_heder true)",
            "format.has_header",
        ),
        (
            "COPY (VALUES (1)) TO 'a.parquet' OPTIONS ('format.compresion' 'snappy')",
            "format.compression",
        ),
        (
            "CREATE EXTERNAL TABLE t (k INT) STORED AS CSV LOCATION 't/' OPTIONS ('aws.regoin' 'x')",
            "aws.region",
        ),
    ] {
        Dfjoin::new()
            .csv(&["-c", sql])
            .fails_with(&format!("Did you mean {meant}?"));
    }
}

#[test]
fn analyze_measures_joins_on_workers() {
    let dfjoin = Dfjoin::new();
    dfjoin.csv(&["-c", TABLES]).ok();
    let sql = "SET distributed.file_scan_config_bytes_per_partition = 1;
        EXPLAIN JOINS ANALYZE SELECT * FROM orders a JOIN orders b ON a.k = b.k + 100";
    let outcome = dfjoin.csv(&["--local-workers", "2", "--tables", ".", "-c", sql]);
    assert_mentions(&outcome.ok(), &["emitted 800"]);
}
