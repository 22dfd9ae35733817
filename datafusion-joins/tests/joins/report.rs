//! The join report, as a library.

use datafusion::common::JoinType;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use datafusion_joins::report::{
    Measured, Note, Strategy, analyze_joins, describe_joins, explain_joins,
};
use datafusion_joins::segmented_join::JoinMode;

const JOIN: &str = "SELECT id FROM few JOIN many ON id = k";

async fn session() -> SessionContext {
    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);
    for sql in [
        "CREATE TABLE few AS SELECT value AS id FROM range(10)",
        "CREATE TABLE many AS SELECT value % 20 AS k FROM range(900)",
        "SET segmented_join.runtime_filters = false",
        "SET datafusion.optimizer.join_reordering = false",
    ] {
        ctx.sql(sql).await.unwrap();
    }
    ctx
}

#[tokio::test]
async fn a_join_is_explained_without_running() {
    let query = session().await.sql(JOIN).await.unwrap();
    let report = explain_joins(&query).await.unwrap();
    let [join] = &report.joins[..] else {
        panic!("{report:?}")
    };
    assert_eq!(join.join_type, Some(JoinType::Inner));
    assert_eq!(join.keys, [("id".to_owned(), "k".to_owned())]);
    assert_eq!(join.strategy, Strategy::Segmented(JoinMode::Shared));
    assert_eq!(join.build.sources, ["few"]);
    assert_eq!(join.build.estimated_rows, Some(10));
    assert_eq!(join.probe.estimated_rows, Some(900));
    assert_eq!(join.measured, Measured::default());
    assert_eq!(join.notes, []);
}

#[tokio::test]
async fn an_insert_is_measured_and_writes_nothing() {
    let ctx = session().await;
    let insert = ctx.sql(&format!("INSERT INTO few {JOIN}")).await.unwrap();
    let report = analyze_joins(&insert).await.unwrap();
    let measured = &report.joins[0].measured;
    assert_eq!(
        [
            measured.build_rows,
            measured.probe_rows,
            measured.output_rows
        ],
        [10, 900, 450].map(Some)
    );
    assert_eq!(ctx.table("few").await.unwrap().count().await.unwrap(), 10);
}

#[tokio::test]
async fn a_plan_that_the_caller_ran_is_measured() {
    let ctx = session().await;
    let query = ctx.sql(JOIN).await.unwrap();
    let plan = query.create_physical_plan().await.unwrap();
    collect(plan.clone(), ctx.task_ctx()).await.unwrap();
    let joins = describe_joins(&plan, ctx.state().config_options()).unwrap();
    assert_eq!(joins[0].measured.output_rows, Some(450));
}

#[tokio::test]
async fn a_query_that_would_be_refused_is_explained_but_not_run() {
    let ctx = session().await;
    let reject = "SET join_watchdog.action = 'reject'";
    ctx.sql(reject).await.unwrap();
    let product = "SELECT * FROM range(100000) a, range(100000) b";
    let query = ctx.sql(product).await.unwrap();
    let report = explain_joins(&query).await.unwrap();
    assert!(matches!(
        report.joins[0].notes[..],
        [Note::Dangerous(_), ..]
    ));
    let error = analyze_joins(&query).await.unwrap_err();
    assert!(error.to_string().contains("errorCode=41101"), "{error}");
}

#[tokio::test]
async fn each_cost_gets_its_note() {
    let ctx = session().await;
    let notes = async |from: &str| {
        let query = ctx.sql(&format!("SELECT a.value FROM {from}")).await;
        let mut report = analyze_joins(&query.unwrap()).await.unwrap();
        report.joins.remove(0).notes
    };
    let notes_on = notes("range(1000) a JOIN range(1000) b ON a.value % 5 = b.value % 5").await;
    assert!(matches!(notes_on[..], [Note::FanOut { rows: 200_000, .. }]));
    let notes_on = notes("range(200000) a JOIN range(10) b ON a.value = b.value").await;
    assert!(matches!(notes_on[..], [Note::BuiltOnLargerSide { .. }]));
    let notes_on = notes("range(3200) a JOIN range(3200) b ON a.value * b.value = 7").await;
    assert!(matches!(
        notes_on[..],
        [Note::ManyPairs {
            compared: 10_240_000,
            ..
        }]
    ));
}
