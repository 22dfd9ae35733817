//! Runs DataFusion's `.slt` files on stock and on these joins, and compares them record by record.

mod census;
mod corrections;
mod files;
mod mode;
mod replay;
mod spread;
mod tally;
mod verdict;
mod workers;

use std::process::ExitCode;

use clap::Parser;

use corrections::Corrections;
use mode::Mode;
use replay::replay;
use tally::Tally;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Unoptimised planning of the deepest test queries needs more than the default.
const STACK_BYTES: usize = 64 << 20;

/// DataFusion's own SQL tests on these joins. A record that only stock passes gives a non-zero status.
#[derive(Parser)]
#[command(name = "conformance/run")]
struct Args {
    /// Only the files whose path holds one of these words
    words: Vec<String>,

    /// The modes to compare with stock
    #[arg(long, value_delimiter = ',', default_value = "default,segments,spill")]
    modes: Vec<Mode>,

    /// A setting for every file. DataFusion's own apply to stock too.
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    set: Vec<(String, String)>,

    /// Also print the differences that are allowed, except in EXPLAIN text
    #[arg(long)]
    verbose: bool,
}

fn parse_setting(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').ok_or("it has no `=`")?;
    Ok((name.into(), value.into()))
}

fn main() -> ExitCode {
    env_logger::init();
    match start(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("Error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn start(args: Args) -> Result<()> {
    let _scratch = files::enter_scratch_copy()?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()?;
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    let outcome = thread.spawn(move || runtime.block_on(compare(args)))?;
    outcome.join().map_err(|_| "the runner panicked")?
}

async fn compare(args: Args) -> Result<()> {
    let corrections = corrections::read()?;
    let mut stock_tally = Tally::new(Mode::Stock);
    let mut tallies: Vec<_> = args.modes.iter().copied().map(Tally::new).collect();
    for file in files::with_joins(&args.words)? {
        eprintln!("{}", file.path.display());
        let Some(stock) = replay(&file, Mode::Stock, &args.set).await? else {
            continue;
        };
        stock_tally.add(&stock, &stock, &Corrections::new(), false);
        for tally in &mut tallies {
            if stock.joins.stock == 0 && tally.mode.changes_only_hash_joins() {
                continue;
            }
            if let Some(mut ours) = replay(&file, tally.mode, &args.set).await? {
                if tally.mode == Mode::Workers
                    && let Some(alone) = replay(&file, Mode::Files, &args.set).await?
                {
                    ours.excuse_failures_of(&alone);
                }
                tally.add(&stock, &ours, &corrections, args.verbose);
            }
        }
    }
    println!("{}\n{stock_tally}", Tally::HEADER);
    tallies.iter().for_each(|tally| println!("{tally}"));
    match tallies.iter().map(Tally::faults).sum::<usize>() {
        0 => Ok(()),
        faults => Err(format!("{faults} records differ from stock").into()),
    }
}
