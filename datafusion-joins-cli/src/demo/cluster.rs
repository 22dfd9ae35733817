//! The demo's section on clusters: what `lineitem JOIN orders` sends between worker processes.

use datafusion_joins_workloads::bucketed::JOIN;
use datafusion_joins_workloads::cluster::{Cost, lineitem_with_orders};

use super::{Demo, heading};
use crate::error::Result;
use crate::output::print_line;

const WORKERS: usize = 3;

pub(super) async fn show(demo: &Demo) -> Result<()> {
    heading("A cluster: lineitem JOIN orders on three worker processes")?;
    print_line("The shuffle is datafusion-distributed's own. All give stock DataFusion's rows.\n")?;
    print_line(Cost::HEADER)?;
    let mut baseline = None;
    for strategy in lineitem_with_orders(&demo.dir).await? {
        if ["shuffle", "bucket shuffle", "colocated"].contains(&strategy.name) {
            let cost = strategy.measure(crate::engines, WORKERS, JOIN, 1).await?;
            print_line(cost.line(strategy.name, *baseline.get_or_insert(cost.time))?)?;
        }
    }
    Ok(())
}
