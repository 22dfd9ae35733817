//! Each TPC-DS query on new sessions with an empty cache, and then again.

use std::path::PathBuf;

use datafusion_joins::replicated_read::DimensionCache;
use datafusion_joins_workloads::Summary;

use super::Lake;
use crate::Result;
use crate::tpcds::{dataset, read_queries};

#[derive(clap::Args)]
#[group(id = "replicated_tpcds")]
pub struct Args {
    /// Folder for the generated Parquet files, which later runs reuse
    #[arg(long, value_name = "DIR")]
    data: PathBuf,

    /// Folder of .sql files, each with one query
    #[arg(long, value_name = "DIR")]
    queries: PathBuf,

    /// Only these queries, such as q3,q18
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,
}

pub async fn run(mut lake: Lake, args: Args) -> Result<()> {
    let mut queries = read_queries(&args.queries)
        .map_err(|error| format!("cannot read {}: {error}", args.queries.display()))?;
    queries.retain(|query| args.only.is_empty() || args.only.contains(&query.name));
    if queries.len() < args.only.len() {
        return Err("--only names a query that is not there".into());
    }
    lake.upload(dataset(1.0)?, &args.data).await?;

    println!("      {}", Summary::HEADER);
    let mut summaries = [("cold", Summary::default()), ("warm", Summary::default())];
    for query in &queries {
        let sql = query.sql.to_lowercase();
        let cache = DimensionCache::builder().build();
        let engines = lake.open(&cache, |table| sql.contains(table)).await?;
        for (state, summary) in &mut summaries {
            let comparison = engines.compare(&query.sql, 1).await?;
            println!("{state}  {}", summary.add(&query.name, &comparison));
        }
    }
    for (state, summary) in &summaries {
        println!("\n{state}: {summary}");
    }
    match summaries.iter().map(|(_, summary)| summary.faults()).sum() {
        0 => Ok(()),
        faults => Err(format!("{faults} answers are wrong").into()),
    }
}
