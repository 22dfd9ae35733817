//! A SQL service that refuses dangerous joins, hears of each one, and lets no user turn that off.
//!
//! Run it with `cargo run --release --example watchdog_listener`.

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_joins::join_watchdog::{
    Action, Finding, JoinWatchdogConfig, Watchdog, with_statement,
};

#[tokio::main]
async fn main() -> Result<()> {
    let mut policy = JoinWatchdogConfig::default();
    policy.action = Action::Reject;
    let watchdog = Watchdog::new()
        .with_config(policy.locked())
        .with_listener(|finding| println!("  audit: {}", finding.to_json()));

    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);
    watchdog.install(&ctx);

    for sql in [
        "CREATE TABLE customers AS SELECT value AS id FROM range(50000)",
        "CREATE TABLE orders AS SELECT value % 50000 AS customer_id FROM range(200000)",
        "SELECT * FROM customers, orders WHERE id = customer_id",
        "SELECT * FROM customers, orders",
        "SET join_watchdog.enabled = false",
    ] {
        println!("{sql}");
        let work = async { ctx.sql(sql).await?.collect().await };
        match with_statement(sql, work).await {
            Ok(_) => println!("  done"),
            Err(error) => match Finding::from_error(&error) {
                Some(finding) => println!("  refused: {}", finding.hint),
                None => println!("  failed: {error}"),
            },
        }
    }

    assert_eq!(watchdog.counters().rejected_queries, 1);
    Ok(())
}
