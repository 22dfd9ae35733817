//! Whole-query benchmarks and answer checks. docs/benchmarks.md describes each subcommand.

mod bucket;
mod cases;
mod child;
mod cluster;
mod commits;
mod joins;
mod lake;
mod memory;
mod ranges;
mod replicated;
mod serve;
mod sql_files;
mod suite;
mod tpcds;
mod tpch;
mod watchdog;

use std::process::ExitCode;

use clap::Parser;

/// The allocator that `dfjoin` has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Benchmarks and answer checks. A wrong answer gives a non-zero status.
#[derive(Parser)]
#[command(name = "dfjoin-bench")]
enum Command {
    /// Joins of in-memory tables beside stock
    Joins(joins::Args),
    /// A lookup in ranges beside an equi-join, at ten times the size, and over a memory limit
    Ranges(ranges::Args),
    /// TPC-H beside stock, and at scale 1 against the published answers
    Tpch(suite::Args),
    /// TPC-DS beside stock
    Tpcds(tpcds::Args),
    /// The joins that stock fails or wastes memory on, each checked against its expected row
    Cases(cases::Args),
    /// Peak memory, and the cost of spilling
    Memory(memory::Args),
    /// lineitem JOIN orders over bucketed files, beside stock and the plain join
    Bucket(bucket::Args),
    /// An insert and a query of one partition, as a bucketed table grows tenfold
    Commits(commits::Args),
    /// lineitem JOIN orders over Iceberg tables, and planning over many files
    Lake(lake::Args),
    /// What the join watchdog adds to planning, and that it flags no benchmark query
    Watchdog(watchdog::Args),
    /// Replicated reads and the dimension cache beside stock, on an S3 server
    Replicated(replicated::Args),
    /// Bytes on the wire and time for each way of joining across worker processes
    Cluster(cluster::Args),
    #[command(hide = true)]
    Serve(serve::Args),
    #[command(hide = true)]
    Dfjoin(child::Args),
}

fn main() -> ExitCode {
    // `--local-workers` starts its own program as a worker.
    if std::env::args_os()
        .nth(1)
        .is_some_and(|word| word == "worker")
    {
        return datafusion_joins_cli::run(std::env::args_os());
    }
    let result = match Command::parse() {
        Command::Joins(args) => block_on(joins::run(args)),
        Command::Ranges(args) => block_on(ranges::run(args)),
        Command::Tpch(args) => block_on(tpch::run(args)),
        Command::Tpcds(args) => block_on(tpcds::run(args)),
        Command::Cases(args) => cases::run(args),
        Command::Memory(args) => memory::run(args),
        Command::Bucket(args) => block_on(bucket::run(args)),
        Command::Commits(args) => block_on(commits::run(args)),
        Command::Lake(args) => block_on(lake::run(args)),
        Command::Watchdog(args) => block_on(watchdog::run(args)),
        Command::Replicated(args) => block_on(replicated::run(args)),
        Command::Cluster(args) => block_on(cluster::run(args)),
        Command::Serve(args) => block_on(serve::run(args)),
        Command::Dfjoin(args) => return child::act_as_dfjoin(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("Error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(work)
}
