//! Verdicts on dangerous and safe queries over TPC-H at scale 1. The labels are model-labelled.

use datafusion::physical_plan::displayable;
use datafusion_join_watchdog::Reason;
use serde::Deserialize;

use crate::session::{Checks, Watched};
use crate::tables::tpch;

#[derive(Deserialize)]
struct Case {
    sql: String,
    dangerous: bool,
    #[serde(default)]
    setup: Vec<String>,
}

fn cases() -> Vec<Case> {
    let mut cases: Vec<Case> = serde_json::from_str(include_str!("data/cases.json")).unwrap();
    let lists = [
        (include_str!("data/dangerous.sql"), true),
        (include_str!("data/safe.sql"), false),
    ];
    for (list, dangerous) in lists {
        let queries = list.lines().filter(|line| !line.starts_with("--"));
        cases.extend(queries.map(|sql| Case {
            sql: sql.to_owned(),
            dangerous,
            setup: Vec::new(),
        }));
    }
    cases
}

async fn tpch_session(checks: Checks, providers_report: bool) -> Watched {
    let session = Watched::new(checks);
    for (name, mut table) in tpch() {
        table.reported.take_if(|_| !providers_report);
        table.register(&session.ctx, name);
    }
    for statement in cases().iter().flat_map(|case| &case.setup) {
        session.run(statement).await;
    }
    session
}

async fn assert_verdicts(session: &Watched) {
    let mut wrong = Vec::new();
    for case in cases() {
        let findings = session.findings(&case.sql).await;
        if findings.len() != usize::from(case.dangerous) {
            let findings: Vec<_> = findings.iter().map(ToString::to_string).collect();
            wrong.push(format!("{}\n  gave {findings:?}", case.sql));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn verdicts_from_the_statistics_of_files() {
    assert_verdicts(&tpch_session(Checks::Both, false).await).await;
}

#[tokio::test]
async fn verdicts_of_the_analyzer_rule_alone() {
    assert_verdicts(&tpch_session(Checks::AnalyzerOnly, true).await).await;
}

#[tokio::test]
async fn verdicts_when_both_checks_know_the_sizes() {
    let session = tpch_session(Checks::Both, true).await;
    assert_verdicts(&session).await;
    session.set("action", "reject").await;
    assert_verdicts(&session).await;
}

#[tokio::test]
async fn no_plan_is_changed() {
    for checks in crate::session::EITHER {
        let session = tpch_session(checks, true).await;
        for case in cases().iter().step_by(3) {
            let mut plans = Vec::new();
            for enabled in [true, false] {
                session.set("enabled", enabled).await;
                let query = session.ctx.sql(&case.sql).await.unwrap();
                let plan = query.create_physical_plan().await.unwrap();
                plans.push(displayable(plan.as_ref()).indent(true).to_string());
            }
            assert_eq!(plans[0], plans[1]);
        }
    }
}

#[tokio::test]
async fn hints_name_the_tables_and_the_fix() {
    let session = tpch_session(Checks::Both, false).await;
    let hints = [
        ("orders, lineitem", "lineitem is not connected to orders"),
        (
            "customer, orders, lineitem WHERE c_custkey = o_custkey",
            "lineitem is not connected to (customer, orders)",
        ),
        (
            "lineitem JOIN orders ON l_orderkey = o_orderkey OR l_partkey = o_custkey",
            "split this OR into a UNION",
        ),
        ("part JOIN orders ON p_size < o_custkey", "add an equality"),
        (
            "orders a JOIN orders b USING (o_shippriority)",
            "the join key has a single value",
        ),
        (
            "orders WHERE nullif(o_custkey, 1) NOT IN (SELECT nullif(c_custkey, 1) FROM customer)",
            "use NOT EXISTS",
        ),
    ];
    for (from, hint) in hints {
        let findings = session.findings(&format!("SELECT * FROM {from}")).await;
        assert!(findings[0].hint.contains(hint), "{}", findings[0]);
    }
}

#[tokio::test]
async fn a_few_groups_that_datafusion_takes_for_many_leave_the_large_side_buffered() {
    let session = tpch_session(Checks::Both, false).await;
    let groups = "SELECT o_orderstatus, avg(o_totalprice) AS mean FROM orders GROUP BY 1";
    let sql = format!("SELECT * FROM customer LEFT JOIN ({groups}) ON c_acctbal < mean");
    assert_eq!(session.reasons(&sql).await, [Reason::SecondBNLJ]);
    let as_hinted =
        format!("SELECT * FROM ({groups} LIMIT 100) RIGHT JOIN customer ON c_acctbal < mean");
    assert_eq!(session.reasons(&as_hinted).await, []);
}
