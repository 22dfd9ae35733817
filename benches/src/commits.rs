//! What an insert and a query of one partition cost as a bucketed table grows tenfold.

use std::path::Path;
use std::time::{Duration, Instant};

use datafusion::common::cast::as_int64_array;
use datafusion::prelude::SessionContext;

use crate::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Commits in the larger table, each to a partition of its own
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(10..))]
    commits: u64,

    /// Buckets, and so files in each commit
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    buckets: u64,

    /// Runs of each statement, over which the mean is taken
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
}

const CASES: [&str; 4] = [
    "insert",
    "insert in a new session",
    "query of one partition",
    "query in a new session",
];

pub async fn run(args: Args) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut table = Table {
        folder: folder.path(),
        buckets: args.buckets,
        commits: 0,
    };
    let mut times = Vec::new();
    for commits in [args.commits / 10, args.commits] {
        let ctx = table.open().await?;
        while table.commits < commits {
            table.insert(&ctx).await?;
        }
        table.query(&ctx).await?;
        let mut sums = [Duration::ZERO; CASES.len()];
        for _ in 0..args.runs {
            for (case, sum) in sums.iter_mut().enumerate() {
                let start = Instant::now();
                match case {
                    0 => table.insert(&ctx).await?,
                    1 => table.insert(&table.open().await?).await?,
                    2 => table.query(&ctx).await?,
                    _ => table.query(&table.open().await?).await?,
                }
                *sum += start.elapsed();
            }
        }
        times.push(sums.map(|sum| (sum / args.runs).as_secs_f64() * 1e3));
    }

    let size = |commits| format!("{commits} commits, {} files", commits * args.buckets);
    println!(
        "| Statement | {} | {} | Ratio |",
        size(args.commits / 10),
        size(args.commits)
    );
    println!("|---|--:|--:|--:|");
    for (case, name) in CASES.iter().enumerate() {
        let (small, large) = (times[0][case], times[1][case]);
        println!(
            "| {name} | {small:.1} ms | {large:.1} ms | {:.2} |",
            large / small
        );
    }
    Ok(())
}

struct Table<'a> {
    folder: &'a Path,
    buckets: u64,
    commits: u64,
}

impl Table<'_> {
    /// Enough to leave no bucket empty.
    fn rows(&self) -> u64 {
        self.buckets * 30
    }

    async fn open(&self) -> Result<SessionContext> {
        let ctx = SessionContext::new();
        datafusion_joins::install(&ctx);
        let sql = format!(
            "CREATE EXTERNAL TABLE t (k BIGINT, day INT) STORED AS PARQUET PARTITIONED BY (day)
             LOCATION '{}/' OPTIONS ('bucket.columns' 'k', 'bucket.count' '{}', 'bucket.hash' 'spark')",
            self.folder.display().to_string().replace('\'', "''"),
            self.buckets
        );
        ctx.sql(&sql).await?;
        Ok(ctx)
    }

    async fn insert(&mut self, ctx: &SessionContext) -> Result<()> {
        let (day, rows) = (self.commits, self.rows());
        let sql = format!("INSERT INTO t SELECT value, {day} FROM range({rows})");
        ctx.sql(&sql).await?.collect().await?;
        self.commits += 1;
        Ok(())
    }

    async fn query(&self, ctx: &SessionContext) -> Result<()> {
        let answer = ctx
            .sql("SELECT sum(k) FROM t WHERE day = 0")
            .await?
            .collect()
            .await?;
        let sum = as_int64_array(answer[0].column(0))?.value(0) as u64;
        match sum == (0..self.rows()).sum::<u64>() {
            true => Ok(()),
            false => Err(format!("the partition's keys add up to {sum}").into()),
        }
    }
}
