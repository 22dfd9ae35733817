//! The demo's section on the segmented hash join: TPC-H, beside stock.

use datafusion_joins_workloads::{Summary, tpch};

use super::{Demo, heading};
use crate::error::{Error, Result};
use crate::output::print_line;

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
    match summary.faults() {
        0 => Ok(()),
        faults => Err(Error::Failed(format!(
            "{faults} queries differ from stock DataFusion"
        ))),
    }
}
