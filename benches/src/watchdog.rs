//! What the join watchdog adds to planning, and whether it flags a benchmark's ordinary joins.
//! No query is run.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::datasource::TableType;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_joins::join_watchdog::{Action, JoinWatchdogConfig, Watchdog, review};
use datafusion_joins_workloads::tpch;

use crate::suite::Query;
use crate::{Result, tpcds};

#[derive(clap::Args)]
pub struct Args {
    /// Folder for the generated Parquet files, which later runs reuse
    #[arg(long, value_name = "DIR")]
    data: PathBuf,

    /// Scale factor
    #[arg(long, default_value_t = 1.0)]
    scale: f64,

    /// Use TPC-DS, with this folder of its queries, instead of TPC-H
    #[arg(long, value_name = "DIR")]
    tpcds_queries: Option<PathBuf>,

    /// Times that each query is planned in each session; the shortest counts
    #[arg(long, default_value_t = 5)]
    runs: usize,
}

const COLUMNS: [&str; 3] = ["warn", "reject", "analyzer"];

pub async fn run(args: Args) -> Result<()> {
    let (queries, dataset) = match &args.tpcds_queries {
        Some(dir) => (tpcds::read_queries(dir)?, tpcds::dataset(args.scale)?),
        None => (crate::tpch::queries(args.scale)?, tpch::dataset(args.scale)),
    };
    dataset.write(&args.data)?;
    let mut workloads = vec![("the benchmark's queries", queries)];
    if args.tpcds_queries.is_none() {
        let sql = "SELECT n_regionkey, count(*) FROM nation WHERE n_name > 'B' GROUP BY 1";
        workloads.push(("no join", one_query(sql.to_owned())));
        workloads.push(("10 tables", one_query(chain_of_joins(10))));
        workloads.push(("100 tables", one_query(chain_of_joins(100))));
    }

    let mut findings = 0;
    for (tables, report) in [
        ("Parquet files", false),
        ("providers with statistics", true),
    ] {
        let sessions = sessions(&args.data, report).await?;
        let [warn, reject, analyzer] = COLUMNS;
        println!(
            "{tables:<26}{:>10}{warn:>10}{reject:>10}{analyzer:>10}",
            "stock ms"
        );
        for (name, queries) in &workloads {
            let found = print_findings(&sessions, queries).await?;
            findings += found;
            let [stock, ours @ ..] = planning_times(&sessions, queries, args.runs).await?;
            let ratios = ours.map(|time| format!("{:>9.2}x", time.div_duration_f64(stock)));
            let stock = stock.as_secs_f64() * 1e3;
            println!("  {name:<24}{stock:>10.2}{}", ratios.concat());
        }
    }
    match findings {
        0 => println!("\nNo findings in {} queries.", workloads[0].1.len()),
        _ => return Err(format!("{findings} findings").into()),
    }
    Ok(())
}

fn one_query(sql: String) -> Vec<Query> {
    let name = "generated".to_owned();
    vec![Query { name, sql }]
}

fn chain_of_joins(tables: usize) -> String {
    let join = |n| {
        format!(
            " JOIN orders t{n} ON t{n}.o_orderkey = t{}.o_orderkey",
            n - 1
        )
    };
    let joins: String = (1..tables).map(join).collect();
    format!("SELECT t0.o_totalprice FROM orders t0{joins}")
}

/// Stock, then a session for each of [`COLUMNS`].
async fn sessions(data: &Path, report_statistics: bool) -> Result<[SessionContext; 4]> {
    // With one partition, the watchdog would excuse most collected build sides.
    let config = SessionConfig::new();
    let partitions = config.target_partitions().max(2);
    let config = config.with_target_partitions(partitions);
    let sessions = [(); 4].map(|()| SessionContext::new_with_config(config.clone()));
    let [stock, warn, reject, analyzer] = &sessions;
    let mut rejecting = JoinWatchdogConfig::default();
    rejecting.action = Action::Reject;
    Watchdog::new().install(warn);
    Watchdog::new().with_config(rejecting).install(reject);
    analyzer.add_analyzer_rule(Watchdog::new().analyzer_rule());

    for entry in std::fs::read_dir(data)? {
        let path = entry?.path();
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let Some(name) = file.strip_suffix(".parquet") else {
            continue;
        };
        let location = path.to_string_lossy();
        stock
            .register_parquet(name, location, Default::default())
            .await?;
        let mut table = stock
            .deregister_table(name)?
            .ok_or("a table has vanished")?;
        if report_statistics {
            let scan = table.scan(&stock.state(), None, &[], None).await?;
            let statistics = StatisticsContext::new().compute(&*scan, &StatisticsArgs::new())?;
            table = Arc::new(Reporting { table, statistics });
        }
        for session in &sessions {
            session.register_table(name, Arc::clone(&table))?;
        }
    }
    Ok(sessions)
}

async fn print_findings(sessions: &[SessionContext; 4], queries: &[Query]) -> Result<usize> {
    let [_, both_checks, _, analyzer] = sessions;
    let mut count = 0;
    for query in queries {
        for session in [both_checks, analyzer] {
            for finding in review(&session.sql(&query.sql).await?).await? {
                println!("{}: {finding}", query.name);
                count += 1;
            }
        }
    }
    Ok(count)
}

/// From SQL text to physical plan, summed over the queries. The sessions take turns.
async fn planning_times(
    sessions: &[SessionContext; 4],
    queries: &[Query],
    runs: usize,
) -> Result<[Duration; 4]> {
    let mut totals = [Duration::ZERO; 4];
    for query in queries {
        let mut shortest = [Duration::MAX; 4];
        for run in 0..runs.max(1) {
            for turn in 0..sessions.len() {
                let index = (run + turn) % sessions.len();
                let started = Instant::now();
                let logical = sessions[index].sql(&query.sql).await?;
                logical.create_physical_plan().await?;
                shortest[index] = shortest[index].min(started.elapsed());
            }
        }
        for (total, time) in totals.iter_mut().zip(shortest) {
            *total += time;
        }
    }
    Ok(totals)
}

/// A table whose size an analyzer can see, as a catalog's tables often are.
#[derive(Debug)]
struct Reporting {
    table: Arc<dyn TableProvider>,
    statistics: Arc<Statistics>,
}

#[async_trait]
impl TableProvider for Reporting {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::clone(&self.statistics))
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        self.table.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        self.table.scan(session, projection, filters, limit).await
    }
}
