//! `dfjoin demo`: generates data, then shows each feature beside stock DataFusion.
//!
//! Each feature has a module with a `show` function, called from [`run`].

mod bucket_join;
mod cluster;
mod replicated_read;
mod segmented_join;
mod watchdog;

use std::path::PathBuf;

use datafusion_joins_workloads::{Engines, tpch};

use crate::error::{Error, Result};
use crate::output::{note, print_line};

#[derive(Debug, clap::Args)]
pub(crate) struct DemoArgs {
    /// TPC-H scale factor; 1 is 6 million line items, about 350 MB of Parquet
    #[arg(long, default_value_t = 1.0, value_parser = parse_scale)]
    scale: f64,

    /// Folder for the data, which later runs reuse [default: in the user's cache folder]
    #[arg(long)]
    dir: Option<PathBuf>,
}

/// What the sections work with.
struct Demo {
    scale: f64,
    /// Holds the TPC-H tables. `--tables` passes over names that start with `_`.
    dir: PathBuf,
    engines: Engines,
}

pub(crate) async fn run(args: &DemoArgs) -> Result<()> {
    let demo = Demo::prepare(args).await?;
    segmented_join::show(&demo).await?;
    bucket_join::show(&demo).await?;
    replicated_read::show(&demo).await?;
    cluster::show(&demo).await?;
    watchdog::show(&demo).await?;

    heading("Try it yourself")?;
    let program = std::env::args_os()
        .next()
        .unwrap_or_else(|| "dfjoin".into());
    print_line(format_args!(
        "{} --tables {}",
        shell_word(&program.to_string_lossy()),
        shell_word(&demo.dir.to_string_lossy()),
    ))
}

impl Demo {
    async fn prepare(args: &DemoArgs) -> Result<Self> {
        let scale = args.scale;
        let cache = dirs::cache_dir().map(|dir| dir.join(format!("datafusion-joins/tpch-{scale}")));
        let Some(dir) = args.dir.clone().or(cache) else {
            return Err(Error::Failed(
                "there is no cache folder: name one with --dir".into(),
            ));
        };
        if cfg!(debug_assertions) {
            note("This is a debug build, so its times mean little. Build with --release.");
        }
        let dataset = tpch::dataset(scale);
        note(format_args!("{} goes in {}", dataset.label, dir.display()));
        dataset.write(&dir)?;
        let engines = crate::engines_with_tables(&dir, &[]).await?;
        Ok(Self {
            scale,
            dir,
            engines,
        })
    }
}

fn heading(title: &str) -> Result<()> {
    print_line(format_args!("\n== {title} ==\n"))
}

fn parse_scale(text: &str) -> std::result::Result<f64, String> {
    let range = tpch::MIN_SCALE..=100_000.0;
    let scale = text
        .trim()
        .parse()
        .ok()
        .filter(|scale| range.contains(scale));
    scale.ok_or_else(|| {
        format!(
            "expected a number from {} to {}",
            range.start(),
            range.end()
        )
    })
}

/// Quotes `text` if a shell would split or expand it.
fn shell_word(text: &str) -> String {
    if text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c))
    {
        text.to_string()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
