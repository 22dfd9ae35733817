//! The demo's section on the join watchdog: mistakes that it finds, and what they cost on stock.

use std::time::Instant;

use datafusion::common::human_readable_count;
use datafusion::prelude::SessionContext;
use datafusion_joins::join_watchdog::{JoinWatchdogConfig, review};

use super::{Demo, heading};
use crate::error::{Error, Result};
use crate::output::print_line;

const SELECT: &str = "SELECT max(l_extendedprice - o_totalprice) FROM lineitem";
const MISTAKES: [&str; 2] = [", orders", " JOIN orders ON l_orderkey <= o_orderkey"];
const MENDED: &str = " JOIN orders ON l_orderkey = o_orderkey";
/// Filters that leave few enough pairs for stock to finish: at most a million rows, and a hundred.
const SAMPLES: [(&str, &str); 2] = [
    ("lineitem", "l_orderkey <= 1000000"),
    ("orders", "o_orderkey <= 400"),
];

pub(super) async fn show(demo: &Demo) -> Result<()> {
    heading("Join watchdog: mistakes found before they run")?;
    let [stock, _] = demo.engines.contexts();
    let ours = scaled_session(demo).await?;
    let (mut all_pairs, mut sampled_pairs) = (1.0, 1.0);
    for (table, filter) in SAMPLES {
        let sample = format!("SELECT * FROM {table} WHERE {filter}");
        all_pairs *= stock.table(table).await?.count().await? as f64;
        sampled_pairs *= stock.sql(&sample).await?.count().await? as f64;
    }
    let filters = SAMPLES.map(|(_, filter)| filter).join(" AND ");

    for mistake in MISTAKES {
        let sql = format!("{SELECT}{mistake}");
        print_line(&sql)?;
        let started = Instant::now();
        let sample = stock.sql(&format!("{sql} WHERE {filters}")).await?;
        sample.collect().await?;
        let seconds = started.elapsed().as_secs_f64();
        print_line(format_args!(
            "  stock: compares {} pairs; a sample of {} took {seconds:.2} s, so all would take {}",
            human_readable_count(all_pairs as usize),
            human_readable_count(sampled_pairs as usize),
            duration(seconds * all_pairs / sampled_pairs),
        ))?;
        show_verdict(&ours, &sql, true).await?;
    }
    let sql = format!("{SELECT}{MENDED}");
    print_line(&sql)?;
    show_verdict(&ours, &sql, false).await?;
    print_line("A finding is a warning. SET join_watchdog.action = 'reject' makes it an error.")
}

/// Below scale 1 the mistakes are cheap, so the limit on pairs shrinks with the tables.
async fn scaled_session(demo: &Demo) -> Result<SessionContext> {
    let [_, ours] = demo.engines.contexts();
    let ctx = SessionContext::from(ours.state());
    if demo.scale < 1.0 {
        let pairs = JoinWatchdogConfig::default().max_pairs as f64 * demo.scale.powi(2);
        let setting = format!("SET join_watchdog.max_pairs = {pairs:.0}");
        print_line(format_args!("For these small tables: {setting}\n"))?;
        ctx.sql(&setting).await?;
    }
    Ok(ctx)
}

async fn show_verdict(ctx: &SessionContext, sql: &str, is_dangerous: bool) -> Result<()> {
    let started = Instant::now();
    let findings = review(&ctx.sql(sql).await?).await?;
    let time = started.elapsed();
    let verdict = match findings.first() {
        Some(finding) => format!("{}: {}", finding.reason, finding.hint),
        None => "no finding".to_owned(),
    };
    print_line(format_args!("  ours:  planned in {time:.1?}; {verdict}\n"))?;
    if findings.is_empty() == is_dangerous {
        return Err(Error::Failed(format!("the watchdog misjudged {sql}")));
    }
    Ok(())
}

fn duration(seconds: f64) -> String {
    let units = [("days", 86_400.0), ("hours", 3600.0), ("minutes", 60.0)];
    let unit = units
        .into_iter()
        .find(|(_, length)| seconds >= 2.0 * length);
    let (name, length) = unit.unwrap_or(("seconds", 1.0));
    format!("about {:.1} {name}", seconds / length)
}
