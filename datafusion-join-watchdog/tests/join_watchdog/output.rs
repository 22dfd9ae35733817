//! The log line, the error and the counters.

use std::cell::RefCell;

use datafusion_join_watchdog::{Finding, LOG_TARGET, with_statement};
use serde_json::{Value, json};

use crate::session::{Checks, Watched};

const SQL: &str = "SELECT * FROM a JOIN b ON a.k < b.k";

thread_local! {
    static LINES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Keeps each test's warnings apart, as each test has its own thread.
struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target() == LOG_TARGET && metadata.level() == log::Level::Warn
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            LINES.with_borrow_mut(|lines| lines.push(record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

fn logging_session() -> Watched {
    // Only the first test to get here sets it.
    let _ = log::set_logger(&Logger);
    log::set_max_level(log::LevelFilter::Warn);
    LINES.take();
    Watched::with_rows(Checks::Both, 2_000_000, 3_000_000)
}

fn the_line(key: &str) -> (String, Value) {
    let [line] = <[String; 1]>::try_from(LINES.take()).unwrap();
    let json = line.strip_prefix(key).unwrap().strip_prefix('=').unwrap();
    (json.to_owned(), serde_json::from_str(json).unwrap())
}

#[tokio::test]
async fn a_warning_is_one_line_of_json() {
    let session = logging_session();
    with_statement(SQL, session.plan(SQL)).await.unwrap();
    let (text, json) = the_line("JOIN_WATCHDOG");
    assert!(text.starts_with(
        r#"{"sql":"SELECT * FROM a JOIN b ON a.k < b.k","joinType":"INNER","reason":"Cartesian","leftSize":16000000,"rightSize":24000000,"broadcastThreshold":10485760,"broadcastRatio":0.8,"tables":["a","b"],"condition":"left.k < right.k","hint":"#
    ), "{text}");
    assert_eq!(json["rightRows"], json!(3_000_000));
}

#[tokio::test]
async fn neither_a_statement_nor_a_plan_shows_a_secret() {
    let session = logging_session();
    let options = "'format.crypto.file_encryption.footer_key_as_hex' 'c0ffee'";
    let sql = format!("COPY (SELECT a.k FROM a, b) TO 'unwritten.parquet' OPTIONS ({options})");
    with_statement(&sql, session.plan(&sql)).await.unwrap();
    assert_eq!(
        the_line("JOIN_WATCHDOG").1["sql"],
        sql.replace("c0ffee", "***")
    );
    session.plan(&sql).await.unwrap();
    let (text, _) = the_line("JOIN_WATCHDOG");
    assert!(text.contains("footer_key_as_hex ***"), "{text}");
}

#[tokio::test]
async fn without_a_statement_the_plan_stands_in() {
    let session = logging_session();
    session.set("log_key", "Gateway.Joins").await;
    session.plan(SQL).await.unwrap();
    let (_, json) = the_line("Gateway.Joins");
    assert!(json["sql"].as_str().unwrap().contains("TableScan: a"));
}

#[tokio::test]
async fn any_text_stays_one_short_line() {
    let session = logging_session();
    let odd = "\"\\\n\r\t\0\u{1b}\u{85}\u{2028}\u{2029}'é🦀";
    with_statement(odd, session.plan(SQL)).await.unwrap();
    let (text, json) = the_line("JOIN_WATCHDOG");
    assert!(!text.contains(|c: char| c.is_control() || c == '\u{2028}' || c == '\u{2029}'));
    assert_eq!(json["sql"], odd);

    let long = "🦀".repeat(100_000);
    let sql = format!("SELECT * FROM a JOIN b ON concat(a.k, '{long}') < CAST(b.k AS VARCHAR)");
    with_statement(&long, session.plan(&sql)).await.unwrap();
    let (text, json) = the_line("JOIN_WATCHDOG");
    assert_eq!(json["sql"], format!("{}...", "🦀".repeat(4096)));
    assert!(text.chars().count() < 6000);
}

#[tokio::test]
async fn queries_planned_together_keep_their_own_statements() {
    let session = logging_session();
    let plan = |label: &'static str| {
        with_statement(label, async {
            tokio::task::yield_now().await;
            session.plan(SQL).await.unwrap();
        })
    };
    tokio::join!(plan("first"), plan("second"));
    let mut statements: Vec<_> = session.heard().into_iter().map(|it| it.sql).collect();
    statements.sort();
    assert_eq!(statements, ["first", "second"]);
}

#[tokio::test]
async fn a_rejection_carries_the_finding() {
    let session = logging_session();
    session.set("action", "reject").await;
    let error = session.plan(SQL).await.unwrap_err().context("wrapped");
    let finding = Finding::from_error(&error).unwrap();
    let message = "errorCode=41101 Query rejected due to dangerous join strategy: ";
    assert!(
        error
            .to_string()
            .contains(&format!("{message}{}", finding.to_json()))
    );
    assert!(LINES.take().is_empty());

    let other = session.plan("SELECT * FROM missing").await.unwrap_err();
    assert_eq!(Finding::from_error(&other), None);
}

#[tokio::test]
async fn counters_count_queries_and_joins() {
    let session = logging_session();
    session.plan("SELECT * FROM a, b, b c").await.unwrap();
    assert_eq!(LINES.take().len(), 2);
    session
        .plan("SELECT * FROM a JOIN b USING (k)")
        .await
        .unwrap();
    session.set("action", "reject").await;
    let not_in = "SELECT * FROM a WHERE k NOT IN (SELECT k FROM b)";
    session.plan(not_in).await.unwrap_err();

    let counters = session.watchdog.counters();
    assert_eq!((counters.warned_queries, counters.rejected_queries), (1, 1));
    assert_eq!(counters.cartesian, 2);
    assert_eq!(counters.oversized_broadcast_fallback, 1);
    assert_eq!(counters.second_bnlj, 0);
}
