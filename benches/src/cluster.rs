//! Bytes on the wire and time for each way of joining across worker processes.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use datafusion_joins_test_s3::{BUCKET, KEY, S3Server, SECRET};
use datafusion_joins_workloads::bucketed::JOIN;
use datafusion_joins_workloads::cluster::{Cost, Strategy, broadcasts, lineitem_with_orders};
use datafusion_joins_workloads::tpch;

use crate::Result;
use crate::replicated::star;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum)]
    query: Query,

    /// Folder for the generated Parquet files, which later runs reuse
    #[arg(long, value_name = "DIR")]
    data: PathBuf,

    /// TPC-H scale factor
    #[arg(long, default_value_t = 5.0)]
    scale: f64,

    /// Numbers of worker processes
    #[arg(long, value_delimiter = ',', default_value = "2,3,6")]
    workers: Vec<NonZeroUsize>,

    /// Runs after the first, of which the shortest counts; 0 only writes the data
    #[arg(long, default_value_t = 3)]
    runs: usize,

    /// Milliseconds added to each request of the star query
    #[arg(long, default_value_t = 20)]
    latency: u64,

    /// Only the strategies with these names
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,

    /// Print each plan with its metrics
    #[arg(long)]
    plans: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Query {
    /// lineitem JOIN orders, on local files
    Orders,
    /// The star query of `replicated star`, on an S3 server that delays each request
    Star,
}

pub async fn run(args: Args) -> Result<()> {
    let server = S3Server::for_test();
    let (sql, mut strategies) = match args.query {
        Query::Orders => {
            tpch::dataset(args.scale).write(&args.data)?;
            (JOIN, lineitem_with_orders(&args.data).await?)
        }
        Query::Star => (star::QUERY, star_strategies(&server, &args).await?),
    };
    strategies.retain(|it| args.only.is_empty() || args.only.iter().any(|name| name == it.name));
    for workers in args.workers.iter().filter(|_| args.runs > 0) {
        println!("\n{workers} workers\n{}", Cost::HEADER);
        let mut baseline = None;
        for strategy in &strategies {
            let cost = strategy
                .measure(datafusion_joins_cli::engines, workers.get(), sql, args.runs)
                .await?;
            let line = cost.line(strategy.name, *baseline.get_or_insert(cost.time))?;
            println!("{line}{}", remark(args.query, strategy, &cost));
            if args.plans {
                println!("{}", cost.report);
            }
        }
    }
    Ok(())
}

/// What each input of a shuffle sent, the build side first, or the requests of each replicated read.
fn remark(query: Query, strategy: &Strategy, cost: &Cost) -> String {
    let metric = match query {
        Query::Orders if strategy.name.contains("shuffle") => "bytes_transferred=",
        Query::Orders => return String::new(),
        Query::Star => "storage_requests=",
    };
    let nodes = cost
        .report
        .lines()
        .filter(|line| !line.contains("NetworkCoalesceExec"));
    let values: Vec<_> = nodes
        .filter_map(|line| line.split_once(metric)?.1.split([',', ']']).next())
        .collect();
    match values.is_empty() {
        true => String::new(),
        false => format!("  {metric}{}", values.join(" + ")),
    }
}

async fn star_strategies(server: &S3Server, args: &Args) -> Result<Vec<Strategy>> {
    let dataset = star::dataset();
    let files: Vec<_> = dataset
        .tables
        .iter()
        .map(|it| (it.name(), it.file(&args.data)))
        .collect();
    dataset.write(&args.data)?;
    let options = format!(
        "'aws.endpoint' '{}', 'aws.allow_http' 'true', 'aws.region' 'us-east-1',
         'aws.access_key_id' '{KEY}', 'aws.secret_access_key' '{SECRET}'",
        server.endpoint()
    );
    let (lake, mut tables) = (server.location(), Vec::new());
    for (name, file) in files {
        server
            .put(&format!("{name}/0.parquet"), std::fs::read(file)?)
            .await;
        tables.push(format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{lake}{name}/' OPTIONS ({options})"));
    }
    server.set_latency(Duration::from_millis(args.latency));

    let strategy = |name, is_stock, mut setup: Vec<String>, shows| {
        setup.extend(tables.iter().cloned());
        Strategy {
            name,
            is_stock,
            setup,
            shows: vec![shows],
        }
    };
    let no_cache = "SET replicated_read.cache = false".to_owned();
    let always = format!("SET replicated_read.always = 's3://{BUCKET}/'");
    let off = "SET replicated_read.enabled = false".to_owned();
    Ok(vec![
        strategy("broadcast", true, broadcasts(true), "NetworkBroadcastExec"),
        strategy("shuffle", true, broadcasts(false), "NetworkShuffleExec"),
        strategy(
            "segmented broadcast",
            false,
            [broadcasts(true), vec![off.clone()]].concat(),
            "NetworkBroadcastExec",
        ),
        Strategy {
            shows: vec![
                "SegmentedHashJoin",
                "NetworkBroadcastExec|NetworkShuffleExec",
            ],
            ..strategy("segmented, by bytes", false, vec![off], "")
        },
        strategy(
            "replicated uncached",
            false,
            vec![no_cache, always],
            "ReplicatedReadExec",
        ),
        strategy("replicated warm", false, Vec::new(), "ReplicatedReadExec"),
    ])
}
