//! Where sizes come from, and what happens without one.

use std::fmt::Write;
use std::path::Path;

use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::datasource::TableProvider;
use datafusion_join_watchdog::Reason::{Cartesian, SecondBNLJ};
use tempfile::TempDir;

use crate::session::{Checks, EITHER, Watched};
use crate::tables::Phantom;

const PRODUCT: &str = "SELECT * FROM a, b";

/// Writes and registers a table with a unique `id` and three values of `kind`. Returns its bytes.
async fn text_table(session: &Watched, dir: &Path, name: &str, format: &str, rows: usize) -> u64 {
    let mut text = String::from(if format == "csv" { "id,kind\n" } else { "" });
    for id in 0..rows {
        let kind = id % 3;
        match format {
            "csv" => writeln!(text, "{id},kind number {kind}"),
            _ => writeln!(text, r#"{{"id":{id},"kind":"kind number {kind}"}}"#),
        }
        .unwrap();
    }
    let path = dir.join(format!("{name}.{format}"));
    std::fs::write(&path, &text).unwrap();
    let location = path.display();
    let create = format!("CREATE EXTERNAL TABLE {name} STORED AS {format} LOCATION '{location}'");
    session.run(&create).await;
    text.len() as u64
}

#[tokio::test]
async fn csv_and_json_are_as_large_as_their_files() {
    for format in ["csv", "json"] {
        let (session, dir) = (Watched::new(Checks::Both), TempDir::new().unwrap());
        let a = text_table(&session, dir.path(), "a", format, 3000).await;
        let b = text_table(&session, dir.path(), "b", format, 2000).await;
        session.set("broadcast_threshold", b).await;
        assert_eq!(session.reasons(PRODUCT).await, []);
        session.set("broadcast_threshold", b - 1).await;
        let finding = session.findings("SELECT * FROM b, a").await.remove(0);
        assert_eq!((finding.left_size, finding.right_size), (Some(b), Some(a)));
        assert_eq!(finding.tables, ["b", "a"]);
    }
}

#[tokio::test]
async fn files_without_statistics_are_not_guessed_at() {
    let (session, dir) = (Watched::new(Checks::Both), TempDir::new().unwrap());
    text_table(&session, dir.path(), "a", "csv", 100_000).await;
    text_table(&session, dir.path(), "b", "csv", 100_000).await;
    assert_eq!(session.reasons(PRODUCT).await, [Cartesian]);
    session.set("max_pairs", 1).await;
    for sql in [
        "SELECT * FROM a, b WHERE b.id = 7",
        "SELECT * FROM a, b WHERE b.id < 10",
        "SELECT * FROM a, (SELECT kind, count(*) FROM b GROUP BY kind)",
        "SELECT * FROM a JOIN b USING (kind) WHERE a.kind = 'one of a kind'",
    ] {
        assert_eq!(session.reasons(sql).await, [], "{sql}");
    }
}

#[tokio::test]
async fn datafusion_cannot_tell_which_csv_file_to_build_on() {
    let (session, dir) = (Watched::new(Checks::Both), TempDir::new().unwrap());
    text_table(&session, dir.path(), "large", "csv", 10_000).await;
    text_table(&session, dir.path(), "small", "csv", 10).await;
    session.set("broadcast_threshold", "100K").await;
    let sql = "SELECT * FROM large LEFT JOIN small ON large.id < small.id";
    assert_eq!(session.reasons(sql).await, [SecondBNLJ]);
    let as_hinted = "SELECT * FROM small RIGHT JOIN large ON large.id < small.id";
    assert_eq!(session.reasons(as_hinted).await, []);
}

#[tokio::test]
async fn parquet_files_with_and_without_statistics() {
    let dir = TempDir::new().unwrap();
    let location = dir.path().join("t.parquet");
    let location = location.display();
    let rows = "SELECT value AS id, 'name ' || value AS name, 'kind ' || (value % 5) AS kind \
                FROM range(100000)";
    let copy = format!("COPY ({rows}) TO '{location}'");
    Watched::new(Checks::Both).run(&copy).await;

    for statistics in [true, false] {
        let session = Watched::new(Checks::Both);
        let setting = format!("SET datafusion.execution.collect_statistics = {statistics}");
        session.run(&setting).await;
        let create = format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{location}'");
        session.run(&create).await;
        session.set("max_pairs", 10_000_000).await;
        assert_eq!(session.reasons("SELECT * FROM t a, t b").await, [Cartesian]);
        if statistics {
            assert_filters_and_groups_are_sized(&session).await;
        }
    }
}

#[tokio::test]
async fn tables_in_memory_are_sampled() {
    for checks in EITHER {
        let session = Watched::new(checks);
        let create = "CREATE TABLE t AS SELECT value AS id, 'name ' || value AS name, \
                      'kind ' || (value % 5) AS kind FROM range(100000)";
        session.run(create).await;
        assert_filters_and_groups_are_sized(&session).await;
    }
}

/// Over a table `t` of 100,000 rows, with a unique `id` and `name`, and five values of `kind`.
async fn assert_filters_and_groups_are_sized(session: &Watched) {
    for (input, found) in [
        ("SELECT * FROM t WHERE id = 7", 0),
        ("SELECT * FROM t WHERE id < 500", 0),
        ("SELECT * FROM t WHERE id > 500", 1),
        ("SELECT * FROM t WHERE name = 'name 7'", 0),
        ("SELECT * FROM t WHERE kind = 'kind 1'", 1),
        ("SELECT DISTINCT kind FROM t", 0),
        ("SELECT DISTINCT name FROM t", 1),
    ] {
        let sql = format!("SELECT * FROM t, ({input}) other");
        assert_eq!(
            session.reasons(&sql).await,
            [Cartesian].repeat(found),
            "{input}"
        );
    }
}

#[tokio::test]
async fn a_series_has_its_length() {
    for checks in EITHER {
        for (series, rows) in [
            ("range(2000)", 2000),
            ("generate_series(1, 6000, 2)", 3000),
            ("generate_series(5000, 1, -1)", 5000),
            (
                "range(DATE '2000-01-01', DATE '2010-01-01', INTERVAL '1 day')",
                3653,
            ),
        ] {
            let sql = format!("SELECT * FROM {series} a, range(1000000) b");
            let findings = Watched::new(checks).findings(&sql).await;
            assert_eq!(findings[0].left_rows, Some(rows), "{series}");
        }
    }
}

#[tokio::test]
async fn partial_statistics_are_enough() {
    let changes: [fn(&mut Phantom); 3] = [
        |table| table.scanned = Statistics::new_unknown(&table.schema()),
        |table| {
            table.scanned.total_byte_size = Precision::Absent;
            table.reported = Some(table.scanned.clone());
        },
        |table| {
            table.scanned.num_rows = Precision::Absent;
            table.reported = Some(table.scanned.clone());
        },
    ];
    for checks in EITHER {
        for change in changes {
            let session = Watched::new(checks);
            let mut table = Phantom::of_rows(2_000_000);
            change(&mut table);
            table.register(&session.ctx, "t");
            let findings = session.findings("SELECT * FROM t a, t b").await;
            assert_eq!(findings[0].left_size, Some(16_000_000));
        }
    }
}

#[tokio::test]
async fn an_unknown_size_passes_no_limit() {
    let session = Watched::with_rows(Checks::AnalyzerOnly, 1 << 30, 1 << 30);
    let mut table = Phantom::of_rows(1 << 30);
    table.reported = None;
    table.register(&session.ctx, "unknown");
    assert_eq!(session.reasons("SELECT * FROM a, unknown").await, []);
    assert_eq!(session.reasons(PRODUCT).await, [Cartesian]);
}

#[tokio::test]
async fn a_stored_column_with_one_value_makes_no_key() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("t.parquet");
    let rows = "SELECT 7 AS number, 'EU' AS zone, CAST(NULL AS INT) AS nothing, value AS id \
                FROM range(100000)";
    let in_memory = [format!("CREATE TABLE t AS {rows}")];
    let in_parquet = [
        format!("COPY ({rows}) TO '{}'", file.display()),
        format!(
            "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}'",
            file.display()
        ),
    ];
    for (checks, setup) in [
        (Checks::Both, &in_memory[..]),
        (Checks::AnalyzerOnly, &in_memory),
        (Checks::Both, &in_parquet),
    ] {
        let session = Watched::new(checks);
        for statement in setup {
            session.run(statement).await;
        }
        for (keys, found) in [("number", 1), ("zone", 1), ("nothing", 0), ("zone, id", 0)] {
            let sql = format!("SELECT * FROM t a JOIN t b USING ({keys})");
            let reasons = session.reasons(&sql).await;
            assert_eq!(reasons, [Cartesian].repeat(found), "{setup:?} {keys}");
        }
    }
}
