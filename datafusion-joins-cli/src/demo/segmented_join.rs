//! The demo's section on the segmented hash join: TPC-H, beside stock.

use datafusion_joins_workloads::{Summary, tpch};

use super::{Demo, heading};
use crate::error::{Error, Result};
use crate::output::print_line;

/// Few enough rows for stock's nested loop to end in seconds.
const RANGE_JOIN: &str = "SELECT count(*) FROM customer JOIN orders \
    ON o_totalprice BETWEEN c_acctbal - 1 AND c_acctbal + 1 WHERE c_custkey <= 2000 AND o_orderkey <= 400000";

pub(super) async fn show(demo: &Demo) -> Result<()> {
    heading("Segmented hash join: the TPC-H queries")?;
    print_line("Times are for whole queries, so they include reading Parquet and aggregating.\n")?;
    print_line(Summary::HEADER)?;
    let mut summary = Summary::default();
    for (number, sql) in tpch::queries(demo.scale) {
        let comparison = demo.engines.compare(&sql, 1).await?;
        print_line(summary.add(&format!("q{number}"), &comparison))?;
    }
    print_line(format_args!("\n{summary}"))?;
    let range = demo.engines.compare(RANGE_JOIN, 1).await?;
    print_line(format_args!(
        "A range join, of each customer to the orders within a dollar of their balance: \
         stock {} ms, ours {} ms",
        range.stock.as_millis(),
        range.ours.as_millis()
    ))?;
    match summary.faults() + usize::from(range.fault.is_some()) {
        0 => Ok(()),
        faults => Err(Error::Failed(format!(
            "{faults} queries differ from stock DataFusion"
        ))),
    }
}
