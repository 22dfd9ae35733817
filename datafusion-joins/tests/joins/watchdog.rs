//! The watchdog, where our operator runs the joins.

use std::sync::{Arc, Mutex};

use datafusion::prelude::SessionContext;
use datafusion_joins::join_watchdog::{Finding, Reason, Watchdog, review};

/// 60,000 flights and 24,000 hourly reports at 3 airports. A third of the flights are of plane 0.
async fn airports(format: &str) -> (SessionContext, tempfile::TempDir) {
    let (ctx, folder) = (SessionContext::new(), tempfile::tempdir().unwrap());
    datafusion_joins::install(&ctx);
    let origin = "'airport ' || (value % 3) origin";
    for (name, rows) in [
        (
            "flights",
            format!(
                "nullif(value, 7) id, {origin}, value % 8000 AS hour, 2013 AS year, \
                 CASE WHEN value % 3 = 0 THEN 0 ELSE value END plane FROM range(60000)"
            ),
        ),
        (
            "weather",
            format!("{origin}, value / 3 AS hour, value % 40 wind FROM range(24000)"),
        ),
    ] {
        let path = folder.path().join(format!("{name}.{format}"));
        let path = path.display();
        run(&ctx, &format!("COPY (SELECT {rows}) TO '{path}'")).await;
        let create = format!("CREATE EXTERNAL TABLE {name} STORED AS {format} LOCATION '{path}'");
        run(&ctx, &create).await;
    }
    run(&ctx, "SET join_watchdog.max_pairs = 100000000").await;
    run(&ctx, "SET join_watchdog.broadcast_threshold = 1000").await;
    (ctx, folder)
}

async fn run(ctx: &SessionContext, sql: &str) {
    ctx.sql(sql).await.unwrap().collect().await.unwrap();
}

async fn findings(ctx: &SessionContext, from: &str) -> Vec<Finding> {
    let query = datafusion_joins::sql(ctx, &format!("SELECT * FROM {from}")).await;
    review(&query.unwrap()).await.unwrap()
}

#[tokio::test]
async fn a_blow_up_is_found_with_its_cause() {
    for format in ["csv", "parquet"] {
        let (ctx, _folder) = airports(format).await;
        for (from, reason, hint) in [
            (
                "flights JOIN weather USING (origin)",
                Reason::ExplodingJoin,
                "the key origin has only about 3 values",
            ),
            (
                "flights JOIN weather USING (origin)",
                Reason::ExplodingJoin,
                "both also have hour,",
            ),
            (
                "flights a JOIN flights b USING (plane)",
                Reason::ExplodingJoin,
                "frequent on both sides",
            ),
            (
                "flights f JOIN weather w ON f.hour BETWEEN w.hour - 3000 AND w.hour + 3000",
                Reason::ExplodingJoin,
                "the range is wide",
            ),
            (
                "flights f, weather WHERE f.year = 2013",
                Reason::Cartesian,
                "is not connected",
            ),
        ] {
            let found = findings(&ctx, from).await;
            let found: Vec<_> = found.iter().map(|it| (it.reason, &it.hint)).collect();
            let is_right = matches!(found[..], [it] if it.0 == reason && it.1.contains(hint));
            assert!(is_right, "{format}: {from}: {found:?}");
        }
    }
}

#[tokio::test]
async fn shapes_that_our_operator_runs_well_are_dangerous_only_without_it() {
    let (ctx, _folder) = airports("parquet").await;
    for from in [
        "flights JOIN weather USING (origin, hour)",
        "flights JOIN weather USING (origin) LIMIT 10",
    ] {
        assert_eq!(findings(&ctx, from).await, [], "{from}");
    }
    for from in [
        "flights f JOIN weather w ON f.hour BETWEEN w.hour AND w.hour + 1",
        "flights f JOIN weather w ON f.hour = w.hour OR f.id = w.wind",
        "flights WHERE id NOT IN (SELECT wind FROM weather WHERE hour < 5)",
    ] {
        for is_enabled in [true, false] {
            run(&ctx, &format!("SET segmented_join.enabled = {is_enabled}")).await;
            let found = findings(&ctx, from).await;
            assert_eq!(found.is_empty(), is_enabled, "{from}: {found:?}");
        }
    }
}

#[tokio::test]
async fn a_blow_up_that_no_estimate_shows_is_caught_while_it_runs() {
    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);
    let heard = Arc::new(Mutex::new(Vec::new()));
    let reasons = heard.clone();
    let watchdog = Watchdog::new().with_listener(move |it| reasons.lock().unwrap().push(it.reason));
    watchdog.install(&ctx);
    run(&ctx, "SET join_watchdog.max_pairs = 100000").await;
    let keys = "(SELECT value, ascii(value::TEXT) k FROM range(2000))";
    let sql = format!("SELECT * FROM {keys} a JOIN {keys} b USING (k)");
    assert_eq!(review(&ctx.sql(&sql).await.unwrap()).await.unwrap(), []);
    run(&ctx, &sql).await;
    assert_eq!(*heard.lock().unwrap(), [Reason::ExplodingJoin]);
    run(
        &ctx,
        "SELECT * FROM range(200000) a JOIN range(200000) b USING (value)",
    )
    .await;
    assert_eq!(watchdog.counters().warned_queries, 1);

    run(&ctx, "SET join_watchdog.action = 'reject'").await;
    let error = ctx.sql(&sql).await.unwrap().collect().await.unwrap_err();
    let finding = Finding::from_error(&error).unwrap();
    assert!(finding.hint.contains("pairs so far"), "{finding}");
}
