//! Every way to hand DataFusion a query is checked, once.

use std::sync::atomic::Ordering;

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::common::JoinType;
use datafusion::prelude::col;
use datafusion_join_watchdog::{Finding, Reason, review};
use tempfile::TempDir;

use crate::session::{Checks, EITHER, Watched};
use crate::tables::Phantom;

/// Tables of 20 rows under a threshold of 100 bytes, so that their product is safe to run.
async fn small_tables(checks: Checks) -> Watched {
    let session = Watched::new(checks);
    for statement in [
        "CREATE TABLE a AS SELECT value AS x FROM range(20)",
        "CREATE TABLE b AS SELECT value AS y FROM range(20)",
        "CREATE TABLE sink (x BIGINT, y BIGINT)",
        "SET join_watchdog.broadcast_threshold = 100",
        "CREATE VIEW pairs AS SELECT * FROM a, b",
        "PREPARE prepared(BIGINT) AS SELECT * FROM a JOIN b ON x + y > $1",
    ] {
        session.run(statement).await;
    }
    assert_eq!(session.heard(), []);
    session
}

fn statements(dir: &TempDir) -> Vec<String> {
    let out = dir.path().join("out.csv");
    let statements = [
        "SELECT * FROM pairs",
        "WITH c AS (SELECT * FROM a, b) SELECT * FROM c",
        "SELECT (SELECT sum(x * y) FROM a, b)",
        "EXECUTE prepared(3)",
        "EXPLAIN ANALYZE SELECT * FROM a, b",
        "CREATE TABLE made AS SELECT * FROM a, b",
        "CREATE OR REPLACE TABLE sink AS SELECT * FROM a JOIN b ON x < y",
        "INSERT INTO sink SELECT * FROM a, b",
        &format!("COPY (SELECT * FROM a, b) TO '{}'", out.display()),
    ];
    statements.map(str::to_owned).into()
}

#[tokio::test]
async fn each_statement_warns_once_each_time() {
    for checks in EITHER {
        let (session, dir) = (small_tables(checks).await, TempDir::new().unwrap());
        for _ in 0..2 {
            for sql in statements(&dir) {
                session.run(&sql).await;
                assert_eq!(session.heard().len(), 1, "{checks:?} {sql}");
            }
            session.run("DROP TABLE made").await;
        }
        assert_eq!(session.watchdog.counters().warned_queries, 18);
    }
}

#[tokio::test]
async fn each_statement_is_rejected_before_it_writes() {
    for checks in EITHER {
        let (session, dir) = (small_tables(checks).await, TempDir::new().unwrap());
        session.set("action", "reject").await;
        for sql in statements(&dir) {
            let outcome = async { session.ctx.sql(&sql).await?.collect().await };
            let error = outcome.await.expect_err(&sql);
            assert_eq!(
                Finding::from_error(&error),
                session.heard().first(),
                "{sql}"
            );
            assert!(error.to_string().contains("errorCode=41101"), "{error}");
        }
        let sink = session.ctx.table("sink").await.unwrap();
        assert_eq!(sink.count().await.unwrap(), 0);
        assert!(!session.ctx.table_exist("made").unwrap());
        assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    }
}

#[tokio::test]
async fn dataframes() {
    for checks in EITHER {
        let session = small_tables(checks).await;
        let a = session.ctx.table("a").await.unwrap();
        let b = session.ctx.table("b").await.unwrap();
        for (condition, rows, found) in [
            (col("x").eq(col("y")), 20, 0),
            (col("x").lt(col("y")), 190, 1),
        ] {
            let join = a.clone().join_on(b.clone(), JoinType::Inner, [condition]);
            let batches = join.unwrap().collect().await.unwrap();
            assert_eq!(batches.iter().map(|it| it.num_rows()).sum::<usize>(), rows);
            let products = session
                .heard()
                .into_iter()
                .filter(|it| it.reason == Reason::Cartesian);
            assert_eq!(products.count(), found);
        }
    }
}

#[tokio::test]
async fn the_analyzer_rejects_before_a_table_is_asked_for_a_scan() {
    for checks in EITHER {
        let session = Watched::with_rows(checks, 1 << 30, 1 << 30);
        let table = Phantom::of_rows(1 << 30).register(&session.ctx, "c");
        session.set("action", "reject").await;
        let error = session.plan("SELECT * FROM a, c").await.unwrap_err();
        assert_eq!(Finding::from_error(&error).unwrap().tables, ["a", "c"]);
        assert_eq!(table.scans.load(Ordering::Relaxed), 0);
    }
}

#[tokio::test]
async fn explain_tells_why_a_query_would_be_rejected() {
    for provider_reports in [true, false] {
        let session = Watched::new(Checks::Both);
        let mut table = Phantom::of_rows(1 << 30);
        table.reported.take_if(|_| !provider_reports);
        table.register(&session.ctx, "t");
        session.set("action", "reject").await;
        for explain in ["EXPLAIN", "EXPLAIN VERBOSE", "EXPLAIN FORMAT TREE"] {
            let sql = format!("{explain} SELECT * FROM t a, t b");
            let rows = session.ctx.sql(&sql).await.unwrap().collect().await;
            let text = pretty_format_batches(&rows.unwrap()).unwrap().to_string();
            assert!(text.contains("errorCode=41101"), "{text}");
        }
    }
}

#[tokio::test]
async fn a_review_returns_findings_instead_of_acting_on_them() {
    for checks in EITHER {
        let session = Watched::with_rows(checks, 1 << 30, 1 << 30);
        session.set("action", "reject").await;
        let query = session.ctx.sql("SELECT * FROM a, b").await.unwrap();
        let findings = review(&query).await.unwrap();
        let reasons: Vec<_> = findings.iter().map(|it| it.reason).collect();
        assert_eq!(reasons, [Reason::Cartesian]);
        assert_eq!(session.heard(), []);
        assert_eq!(session.watchdog.counters(), Default::default());
    }
}
