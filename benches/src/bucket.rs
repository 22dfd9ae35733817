//! `lineitem JOIN orders` over bucketed files: beside stock, and beside the plain join.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use datafusion::execution::memory_pool::{PeakRecordingPool, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_joins_workloads::bucketed::{JOIN, Source, register};
use datafusion_joins_workloads::{Answer, tpch};

use crate::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Folder for the data, which later runs reuse
    #[arg(long)]
    dir: PathBuf,

    /// TPC-H scale factor
    #[arg(long, default_value_t = 5.0)]
    scale: f64,

    /// Runs of each join, of which the shortest counts; 0 only writes the data
    #[arg(long, default_value_t = 3)]
    runs: usize,

    /// Only the cases with these names
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,

    /// Another query over `l` and `o`
    #[arg(long, default_value = JOIN)]
    sql: String,
}

/// A name, the line items and their buckets, and the buckets of the orders. `None` is not bucketed.
type Case = (&'static str, Source, Option<u32>, Option<u32>);

const CASES: [Case; 9] = [
    ("colocated-64", Source::LINEITEM, Some(64), Some(64)),
    ("shuffle-64", Source::LINEITEM, Some(64), None),
    ("shuffle-lineitem", Source::LINEITEM, None, Some(64)),
    ("colocated-1", Source::LINEITEM, Some(1), Some(1)),
    ("colocated-4", Source::LINEITEM, Some(4), Some(4)),
    ("shuffle-4", Source::LINEITEM, Some(4), None),
    ("colocated-1024", Source::LINEITEM, Some(1024), Some(1024)),
    ("shuffle-1024", Source::LINEITEM, Some(1024), None),
    ("skewed-64", Source::SKEWED_LINEITEM, Some(64), Some(64)),
];

/// Stock, then ours with bucket joins off, by default, and forced.
const ENGINES: [Option<&str>; 4] = [
    None,
    Some("enabled = false"),
    Some("enabled = true"),
    Some("force = true"),
];

struct Engine {
    ctx: SessionContext,
    pool: Arc<PeakRecordingPool>,
    seconds: f64,
    mode: String,
}

impl Engine {
    async fn open(setting: Option<&str>, tables: &[(&str, PathBuf, bool)]) -> Result<Self> {
        let pool = Arc::new(PeakRecordingPool::new(Arc::new(
            UnboundedMemoryPool::default(),
        )));
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool.clone());
        let ctx = SessionContext::new_with_config_rt(SessionConfig::new(), runtime.build_arc()?);
        if let Some(setting) = setting {
            datafusion_joins::install(&ctx);
            ctx.sql(&format!("SET bucket_join.{setting}")).await?;
        }
        for (name, path, is_bucketed) in tables {
            register(&ctx, name, path, *is_bucketed && setting.is_some()).await?;
        }
        Ok(Self {
            ctx,
            pool,
            seconds: f64::INFINITY,
            mode: String::new(),
        })
    }

    async fn run(&mut self, sql: &str) -> Result<Answer> {
        let started = Instant::now();
        let plan = self.ctx.sql(sql).await?.create_physical_plan().await?;
        let batches = collect(plan.clone(), self.ctx.task_ctx()).await?;
        self.seconds = self.seconds.min(started.elapsed().as_secs_f64());
        let text = displayable(plan.as_ref()).indent(false).to_string();
        let mode = text
            .split("JoinExec: mode=")
            .nth(1)
            .and_then(|rest| rest.split(',').next());
        self.mode = mode.unwrap_or_default().to_owned();
        Ok(Answer::new(&batches)?)
    }

    fn peak_mib(&self) -> f64 {
        self.pool.peak_reserved() as f64 / f64::from(1 << 20)
    }
}

pub async fn run(args: Args) -> Result<()> {
    if let Some(name) = args
        .only
        .iter()
        .find(|&name| CASES.iter().all(|case| case.0 != name))
    {
        let names = CASES.map(|case| case.0).join(", ");
        return Err(format!("there is no case '{name}'; there are {names}").into());
    }
    let mut dataset = tpch::dataset(args.scale);
    dataset
        .tables
        .retain(|table| ["lineitem", "orders"].contains(&table.name()));
    dataset.write(&args.dir)?;

    println!(
        "case              mode           stock ms  off ms   on ms  forced ms  stock/on  on/off  stock MiB  off MiB  on MiB"
    );
    let is_wanted =
        |case: &&Case| args.only.is_empty() || args.only.iter().any(|name| name == case.0);
    for &(name, lineitem, lineitem_buckets, orders_buckets) in CASES.iter().filter(is_wanted) {
        let tables = [
            (
                "l",
                place(&args.dir, "lineitem", lineitem, lineitem_buckets).await?,
                lineitem_buckets.is_some(),
            ),
            (
                "o",
                place(&args.dir, "orders", Source::ORDERS, orders_buckets).await?,
                orders_buckets.is_some(),
            ),
        ];
        if args.runs > 0 {
            measure(name, &tables, &args).await?;
        }
    }
    Ok(())
}

async fn place(dir: &Path, table: &str, source: Source, buckets: Option<u32>) -> Result<PathBuf> {
    Ok(match buckets {
        Some(buckets) => source.copy(dir, buckets).await?,
        None => dir.join(format!("{table}.parquet")),
    })
}

async fn measure(name: &str, tables: &[(&str, PathBuf, bool)], args: &Args) -> Result<()> {
    let mut engines = Vec::new();
    for setting in ENGINES {
        engines.push(Engine::open(setting, tables).await?);
    }
    let mut expected = None;
    for _ in 0..args.runs {
        for engine in &mut engines {
            let answer = engine.run(&args.sql).await?;
            match &expected {
                None => expected = Some(answer),
                Some(expected) => {
                    if let Some(fault) = answer.difference_in_rows(expected) {
                        return Err(format!("{name}, {}: {fault}", engine.mode).into());
                    }
                }
            }
        }
    }
    let [stock, off, on, forced] = [0, 1, 2, 3].map(|engine| engines[engine].seconds * 1e3);
    let [stock_mib, off_mib, on_mib] = [0, 1, 2].map(|engine| engines[engine].peak_mib());
    println!(
        "{name:<17} {:<14} {stock:>8.0} {off:>7.0} {on:>7.0} {forced:>10.0} {:>8.2}x {:>7.2} {stock_mib:>10.1} {off_mib:>8.1} {on_mib:>7.1}",
        engines[2].mode,
        stock / on,
        on / off,
    );
    Ok(())
}
