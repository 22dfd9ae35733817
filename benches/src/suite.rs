//! Runs a list of queries on both engines and prints the table.

use std::path::PathBuf;

use datafusion_joins_workloads::{Answer, Dataset, Summary};

use crate::Result;

#[derive(clap::Args)]
#[group(id = "suite")]
pub struct Args {
    /// Folder for the generated Parquet files, which later runs reuse
    #[arg(long, value_name = "DIR")]
    data: PathBuf,

    /// Scale factor
    #[arg(long, default_value_t = 1.0)]
    pub scale: f64,

    /// Runs of each query on each engine; the shortest counts
    #[arg(long, default_value_t = 3)]
    runs: usize,

    /// Only these queries, such as q3,q18
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,

    /// A setting for both engines, such as datafusion.execution.target_partitions=8
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
}

pub struct Query {
    pub name: String,
    pub sql: String,
}

/// `check` may find a further fault in a query's answer.
pub async fn run(
    args: &Args,
    dataset: Dataset,
    mut queries: Vec<Query>,
    check: impl Fn(&Query, &Answer) -> Option<String>,
) -> Result<()> {
    let is_known = |name: &&String| queries.iter().any(|query| query.name == **name);
    if let Some(name) = args.only.iter().find(|name| !is_known(name)) {
        return Err(format!("there is no query {name}").into());
    }
    queries.retain(|query| args.only.is_empty() || args.only.contains(&query.name));

    dataset.write(&args.data)?;
    let engines = datafusion_joins_cli::engines_with_tables(&args.data, &[]).await?;
    for setting in &args.set {
        let (name, value) = setting.split_once('=').ok_or("--set takes NAME=VALUE")?;
        engines.prepare(&format!("SET {name} = '{value}'")).await?;
    }

    println!("{}", Summary::HEADER);
    let mut summary = Summary::default();
    let mut errors = 0;
    for query in &queries {
        match engines.compare(&query.sql, args.runs).await {
            Ok(mut comparison) => {
                comparison.fault = comparison
                    .fault
                    .or_else(|| check(query, &comparison.answer));
                println!("{}", summary.add(&query.name, &comparison));
            }
            Err(error) => {
                errors += 1;
                println!("{:<6} FAILED: {error}", query.name);
            }
        }
    }
    println!("\n{summary}");
    match (summary.faults(), errors) {
        (0, 0) => Ok(()),
        (wrong, failed) => Err(format!("{wrong} queries are wrong and {failed} failed").into()),
    }
}
