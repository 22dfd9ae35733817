//! Replicated reads beside stock, on an S3 server that delays each request.

mod scan;
pub mod star;
mod tpcds;

use std::path::{Path, PathBuf};
use std::time::Duration;

use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_joins::replicated_read::{DimensionCache, register_store};
use datafusion_joins_test_s3::S3Server;
use datafusion_joins_workloads::{Dataset, Engines};

use crate::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Milliseconds added to each request
    #[arg(long, default_value_t = 20, global = true)]
    latency: u64,

    #[command(subcommand)]
    workload: Workload,
}

#[derive(clap::Subcommand)]
enum Workload {
    /// A star query: cold, warm, and after a restart
    Star {
        /// Folder for the generated Parquet files, which later runs reuse
        #[arg(long, value_name = "DIR")]
        data: PathBuf,
        /// Rounds; the median counts
        #[arg(long, default_value = "7")]
        runs: std::num::NonZeroUsize,
    },
    /// Hot dimensions after one pass over ten times the cache
    Scan,
    /// TPC-DS at scale 1, cold and warm
    Tpcds(tpcds::Args),
}

pub async fn run(args: Args) -> Result<()> {
    let lake = Lake {
        server: S3Server::for_test(),
        latency: Duration::from_millis(args.latency),
        tables: Vec::new(),
    };
    match args.workload {
        Workload::Star { data, runs } => star::run(lake, &data, runs.get()).await,
        Workload::Scan => scan::run(lake).await,
        Workload::Tpcds(args) => tpcds::run(lake, args).await,
    }
}

/// Each table is a folder with one file.
struct Lake {
    server: S3Server,
    latency: Duration,
    tables: Vec<String>,
}

impl Lake {
    async fn add(&mut self, table: &str, contents: Vec<u8>) {
        self.server
            .put(&format!("{table}/0.parquet"), contents)
            .await;
        self.tables.push(table.into());
    }

    async fn upload(&mut self, dataset: Dataset, dir: &Path) -> Result<()> {
        let tables = dataset.tables.iter();
        let files: Vec<_> = tables
            .map(|table| (table.name(), table.file(dir)))
            .collect();
        dataset.write(dir)?;
        for (table, file) in files {
            self.add(table, std::fs::read(file)?).await;
        }
        Ok(())
    }

    /// Both engines as a new process has them, with the tables that `is_wanted` picks.
    async fn open(
        &self,
        cache: &DimensionCache,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Engines> {
        let (engines, url) = (
            datafusion_joins_cli::engines(&[]).await?,
            ObjectStoreUrl::parse("s3://lake")?,
        );
        let [stock, ours] = engines.contexts();
        cache.install(ours);
        stock.register_object_store(url.as_ref(), self.server.store());
        let (store, endpoint) = (self.server.store(), self.server.endpoint());
        register_store(&ours.runtime_env(), url.as_ref(), store, &endpoint)?;
        self.server.set_latency(Duration::ZERO);
        for table in self.tables.iter().filter(|table| is_wanted(table)) {
            let create =
                format!("CREATE EXTERNAL TABLE {table} STORED AS PARQUET LOCATION '{url}{table}/'");
            engines.prepare(&create).await?;
        }
        self.server.set_latency(self.latency);
        Ok(engines)
    }
}
