//! The join watchdog as `dfjoin` shows it. The limits are lowered, so that the joins are harmless.

use crate::dfjoin::{Dfjoin, Outcome};

const SETUP: &str = "SET join_watchdog.broadcast_threshold = 10";
const REJECT: &str = "SET join_watchdog.action = 'REJECT'";
const PRODUCT: &str = "SELECT sum(x * y) AS s\nFROM 'a.csv', 'b.csv'";

fn with_tables() -> Dfjoin {
    let dfjoin = Dfjoin::new();
    dfjoin.write("a.csv", format!("x\n{}", "1\n".repeat(50)));
    dfjoin.write("b.csv", format!("y\n{}", "2\n".repeat(40)));
    dfjoin
}

#[test]
fn a_warning_is_readable_and_the_query_runs() {
    let outcome = with_tables().csv(&["-c", SETUP, PRODUCT]);
    let lines: Vec<_> = outcome.stderr.lines().collect();
    assert_eq!(
        lines[0],
        "Warning: dangerous join (Cartesian): a.csv is not connected to b.csv: add a join condition"
    );
    let logged: Vec<_> = lines
        .iter()
        .filter(|it| it.contains("JOIN_WATCHDOG="))
        .collect();
    assert_eq!(logged.len(), 1, "{lines:?}");
    assert!(logged[0].contains(r#"={"sql":"SELECT sum(x * y) AS s\nFROM 'a.csv', 'b.csv'","#));
    assert_eq!(outcome.ok().trim(), "s\n4000");
}

#[test]
fn a_rejection_fails_the_run_and_writes_nothing() {
    let dfjoin = with_tables();
    let copy = format!("COPY ({PRODUCT}) TO 'out.csv'");
    dfjoin
        .csv(&["-c", SETUP, REJECT, &copy])
        .fails_with("errorCode=41101 Query rejected due to dangerous join strategy: {");
    assert!(!dfjoin.dir().join("out.csv").exists());
}

#[test]
fn explain_shows_the_plan_and_the_rejection() {
    let explain = format!("EXPLAIN {PRODUCT}");
    let output = with_tables().csv(&["-c", SETUP, REJECT, &explain]).ok();
    assert!(output.contains("NestedLoop") && output.contains("errorCode=41101"));
}

#[test]
fn a_rejected_replacement_keeps_the_old_table() {
    let script = format!(
        "{SETUP};\n{REJECT};\nCREATE TABLE t AS SELECT 'kept' AS s;\n\
         CREATE OR REPLACE TABLE t AS {PRODUCT};\nSELECT * FROM t;\n"
    );
    let dfjoin = with_tables();
    let outcome = Outcome::of(&mut dfjoin.command(&["-q", "--format", "csv"]), &script);
    assert!(
        outcome.stderr.contains("errorCode=41101"),
        "{}",
        outcome.stderr
    );
    assert!(outcome.stdout.contains("s\nkept"), "{}", outcome.stderr);
}

#[test]
fn a_finding_does_not_log_a_stores_keys() {
    let sql = "SET join_watchdog.action = 'reject';
        COPY (SELECT * FROM range(100000) a, range(100000) b(other)) TO 'out.parquet'
        OPTIONS ('aws.secret_access_key' 'hunter2')";
    let outcome = Dfjoin::new().csv(&["-c", sql]);
    assert!(!outcome.stderr.contains("hunter2"), "{}", outcome.stderr);
    assert_eq!(outcome.code, Some(1));
}
