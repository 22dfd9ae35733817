//! The demo's section on bucket joins: `lineitem JOIN orders`, bucketed, beside stock on the same files.

use datafusion::physical_plan::displayable;
use datafusion_joins_workloads::Summary;
use datafusion_joins_workloads::bucketed::{JOIN, Source, register};

use super::{Demo, heading};
use crate::error::{Error, Result};
use crate::output::print_line;

const BUCKETS: u32 = 64;

pub(super) async fn show(demo: &Demo) -> Result<()> {
    heading("Bucket joins: lineitem JOIN orders")?;
    let lineitem = Source::LINEITEM.copy(&demo.dir, BUCKETS).await?;
    let bucketed = Source::ORDERS.copy(&demo.dir, BUCKETS).await?;
    let plain = demo.dir.join("orders.parquet");
    let engines = crate::engines(&[]).await?;
    let [stock, ours] = engines.contexts();
    // At a small scale the cost check would keep the plain join.
    ours.sql("SET bucket_join.force = true").await?;

    let mut summary = Summary::default();
    for (name, orders, is_bucketed, title) in [
        ("both", &bucketed, true, "Both tables are"),
        ("one", &plain, false, "Only lineitem is"),
    ] {
        for (ctx, knows_buckets) in [(stock, false), (ours, true)] {
            register(ctx, "l", &lineitem, knows_buckets).await?;
            register(ctx, "o", orders, knows_buckets && is_bucketed).await?;
        }
        let plan = ours.sql(JOIN).await?.create_physical_plan().await?;
        let plan = displayable(plan.as_ref()).indent(false).to_string();
        let join = plan.lines().find(|line| line.contains("JoinExec"));
        let join = join.and_then(|line| line.trim().split(", join_type").next());
        print_line(format_args!(
            "{title} in {BUCKETS} buckets. {}",
            join.unwrap_or_default()
        ))?;
        print_line(Summary::HEADER)?;
        print_line(format_args!(
            "{}\n",
            summary.add(name, &engines.compare(JOIN, 3).await?)
        ))?;
    }
    match summary.faults() {
        0 => Ok(()),
        _ => Err(Error::Failed(
            "a bucket join differs from stock DataFusion".into(),
        )),
    }
}
