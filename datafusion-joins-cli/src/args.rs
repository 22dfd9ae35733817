//! The command line.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreMode;
use datafusion_cli::pool_type::PoolType;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;

use crate::cache::CacheArgs;
use crate::cluster::ClusterArgs;
use crate::cluster::worker::WorkerArgs;
use crate::demo::DemoArgs;
use crate::lake::LakeArgs;

const EXAMPLES: &str = "\
Examples:
  dfjoin demo                                   Make TPC-H data and compare with stock DataFusion
  dfjoin --tables data/                         Open the REPL on a folder of tables
  dfjoin --tables data/ -m 2g -f report.sql     Run a script within 2 GiB
  dfjoin --tables data/ --local-workers 3       Run queries on three worker processes
  dfjoin --tables data/ -c \"EXPLAIN JOINS SELECT ...\"   Say how each join runs, and why
  dfjoin --format csv -c \"SELECT * FROM 'orders.parquet'\" > orders.csv";

/// SQL on Apache DataFusion, with warehouse joins.
///
/// Without -c or -f, statements are read from standard input.
#[derive(Debug, clap::Parser)]
#[command(name = "dfjoin", version, after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub subcommand: Option<Subcommand>,

    /// Run these statements, then exit
    #[arg(short, long, value_name = "SQL", num_args = 0.., value_parser = NonEmptyStringValueParser::new())]
    pub command: Vec<String>,

    /// Run these files (before any -c), then exit
    #[arg(short, long, num_args = 0..)]
    pub file: Vec<PathBuf>,

    /// Run these files before the REPL starts, in place of ~/.datafusionrc
    #[arg(short, long, value_name = "FILE", num_args = 0.., conflicts_with = "file")]
    pub rc: Option<Vec<PathBuf>>,

    /// Register each Parquet, CSV or JSON file and each table folder in DIR as a table
    #[arg(long, value_name = "DIR")]
    pub tables: Vec<PathBuf>,

    /// Resolve relative paths in SQL against DIR
    #[arg(short = 'p', long, value_name = "DIR")]
    pub data_path: Option<PathBuf>,

    /// How results are printed
    #[arg(long, value_enum, ignore_case = true, default_value_t = PrintFormat::Automatic)]
    pub format: PrintFormat,

    /// Most rows shown in the table format: a number, or inf
    #[arg(long, value_name = "ROWS", default_value = "40")]
    pub maxrows: MaxRows,

    /// Leave out the banner, row counts and timings
    #[arg(short, long)]
    pub quiet: bool,

    /// Highlight SQL in the REPL
    #[arg(long)]
    pub color: bool,

    #[command(flatten)]
    pub engine: EngineArgs,
}

/// Puts a space before SQL that starts with a `--` comment, which clap would take for a flag.
pub(crate) fn escape_sql_comment(argument: OsString) -> OsString {
    let Some(rest) = argument.to_str().and_then(|it| it.strip_prefix("--")) else {
        return argument;
    };
    let name = rest.split('=').next().unwrap_or_default();
    let is_name = name.starts_with(char::is_alphabetic) && !name.contains(char::is_whitespace);
    match !is_name && rest.contains('\n') {
        true => format!(" --{rest}").into(),
        false => argument,
    }
}

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Subcommand {
    /// Generate data and show each feature beside stock DataFusion
    Demo(DemoArgs),
    /// Run a worker for `dfjoin --workers`
    Worker(Box<WorkerArgs>),
}

/// The flags that shape a session.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Engine")]
pub(crate) struct EngineArgs {
    /// Run plain DataFusion, with no extension, for comparison
    #[arg(long)]
    pub stock: bool,

    /// Rows in a batch [default: DataFusion's]
    #[arg(short, long, value_name = "ROWS")]
    pub batch_size: Option<NonZeroUsize>,

    /// Report object store requests after each statement: disabled, summary or trace
    #[arg(long, value_name = "MODE", default_value = "disabled")]
    pub object_store_profiling: InstrumentedObjectStoreMode,

    #[command(flatten)]
    pub lake: LakeArgs,

    #[command(flatten)]
    pub resources: ResourceArgs,

    #[command(flatten)]
    pub cluster: ClusterArgs,
}

/// What one process may use, be it a session or a worker.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Resources")]
pub(crate) struct ResourceArgs {
    /// Memory that queries may use, such as 10g [default: 80% of what the process may use]
    #[arg(short, long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,

    /// How the memory limit is shared: greedy or fair [default: greedy]
    #[arg(long, value_name = "TYPE")]
    pub mem_pool_type: Option<PoolType>,

    /// Memory consumers named in an out-of-memory error; 0 turns tracking off
    #[arg(long, value_name = "N", default_value_t = 3)]
    pub top_memory_consumers: usize,

    /// Disk space that spill files may use [default: 100g]
    #[arg(short, long, value_name = "SIZE", value_parser = parse_size)]
    pub disk_limit: Option<usize>,

    #[command(flatten)]
    pub cache: CacheArgs,
}

pub(crate) fn parse_size(text: &str) -> Result<usize, &'static str> {
    let bytes = datafusion_joins_common::size::parse_size(text);
    (bytes.and_then(|bytes| bytes.try_into().ok()))
        .ok_or("expected a size such as 512m or 10g (units: b, k, m, g, t), below 16777216t")
}
