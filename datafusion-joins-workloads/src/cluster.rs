//! One query under each way of joining across worker processes.

use std::path::Path;
use std::time::Duration;

use datafusion::common::{Result, exec_datafusion_err, exec_err};

use super::bucketed::Source;
use super::{Cell, Engines, Side};

const BUCKETS: u32 = 64;

/// A way to run a query.
pub struct Strategy {
    /// What the tables call it.
    pub name: &'static str,
    /// Whether it runs with `--stock`: datafusion-distributed without our joins.
    pub is_stock: bool,
    /// Statements to run before the query.
    pub setup: Vec<String>,
    /// Texts that its plan must have. `a|b` asks for either.
    pub shows: Vec<&'static str>,
}

/// What a strategy cost.
pub struct Cost {
    /// The shortest run, planning included.
    pub time: Duration,
    /// The output of `EXPLAIN ANALYZE`.
    pub report: String,
}

/// Settings under which DataFusion broadcasts every build side, or else none.
pub fn broadcasts(all: bool) -> Vec<String> {
    let limit = if all { 1u64 << 40 } else { 0 };
    let set =
        |name| format!("SET datafusion.optimizer.hash_join_single_partition_{name} = {limit}");
    ["threshold", "threshold_rows"].map(set).into()
}

/// The strategies for [`JOIN`](super::bucketed::JOIN), all on the same files. `dir` holds the TPC-H
/// tables, and gets bucketed copies of two.
pub async fn lineitem_with_orders(dir: &Path) -> Result<Vec<Strategy>> {
    let lineitem = Source::LINEITEM.copy(dir, BUCKETS).await?;
    let orders = Source::ORDERS.copy(dir, BUCKETS).await?;
    // Named by a pattern, the files are a plain table.
    let table = |name, folder: &Path, is_bucketed| {
        let files = if is_bucketed { "" } else { "*.parquet" };
        let folder = folder.display().to_string().replace('\'', "''");
        format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{folder}/{files}'")
    };
    let strategy = |name, is_stock, [l, o]: [bool; 2], shows| {
        let mut setup = broadcasts(name == "broadcast");
        setup.extend([table("l", &lineitem, l), table("o", &orders, o)]);
        Strategy {
            name,
            is_stock,
            setup,
            shows: vec![shows],
        }
    };
    Ok(vec![
        strategy("shuffle", true, [false, false], "NetworkShuffleExec"),
        strategy("broadcast", true, [false, false], "NetworkBroadcastExec"),
        strategy(
            "segmented shuffle",
            false,
            [false, false],
            "NetworkShuffleExec",
        ),
        strategy("bucket shuffle", false, [true, false], "BucketSendExec"),
        strategy("colocated", false, [true, true], "mode=Colocated"),
    ])
}

impl Strategy {
    /// Starts `workers` processes, runs `sql` there once to warm up and `runs` times by the clock,
    /// and checks the rows against stock DataFusion's on one machine. `open` takes `dfjoin`'s flags.
    pub async fn measure(
        &self,
        open: impl AsyncFnOnce(&[&str]) -> Result<Engines>,
        workers: usize,
        sql: &str,
        runs: usize,
    ) -> Result<Cost> {
        let workers = workers.to_string();
        let mut flags = vec!["--local-workers", &workers];
        flags.extend(self.is_stock.then_some("--stock"));
        let engines = open(&flags).await?;
        // Every worker takes part, whatever the size of the data.
        let spread = "SET distributed.file_scan_config_bytes_per_partition = 1";
        engines.run(Side::Ours, spread).await?;
        if !self.is_stock {
            engines
                .run(Side::Ours, "SET join_watchdog.enabled = false")
                .await?;
        }
        for statement in &self.setup {
            if statement.starts_with("SET") {
                engines.run(Side::Ours, statement).await?;
            } else {
                engines.prepare(statement).await?;
            }
        }
        let expected = engines.run(Side::Stock, sql).await?.answer;
        let mut time = Duration::MAX;
        for round in 0..=runs {
            let run = engines.run(Side::Ours, sql).await?;
            if let Some(fault) = run.answer.difference_in_rows(&expected) {
                return exec_err!("{} gives wrong rows: {fault}", self.name);
            }
            if round > 0 {
                time = time.min(run.time);
            }
        }
        let analyzed = engines
            .run(Side::Ours, &format!("EXPLAIN ANALYZE {sql}"))
            .await?;
        let texts = analyzed
            .answer
            .0
            .into_iter()
            .flatten()
            .filter_map(|cell| match cell {
                Cell::Exact(text) => Some(text),
                _ => None,
            });
        let report = texts.collect::<Vec<_>>().join("\n");
        let is_shown = |wanted: &str| wanted.split('|').any(|text| report.contains(text));
        if let Some(missing) = self.shows.iter().find(|wanted| !is_shown(wanted)) {
            return exec_err!("the plan for {} has no {missing}:\n{report}", self.name);
        }
        Ok(Cost { time, report })
    }
}

impl Cost {
    /// The heading of [`Self::line`].
    pub const HEADER: &str =
        "strategy                 ms  speed-up  shuffled MB  broadcast MB  storage MB";

    /// A line of a table, with the speed-up over `baseline`.
    pub fn line(&self, name: &str, baseline: Duration) -> Result<String> {
        Ok(format!(
            "{name:<20}{:>7.0}{:>9.2}x{:>13.2}{:>14.2}{:>12.2}",
            self.time.as_secs_f64() * 1e3,
            baseline.div_duration_f64(self.time),
            self.megabytes("shuffle_bytes")?,
            self.megabytes("broadcast_bytes")?,
            self.megabytes("storage_bytes")?,
        ))
    }

    /// One field of the row `Bytes Moved`, in millions.
    pub fn megabytes(&self, field: &str) -> Result<f64> {
        let totals = self.report.lines().last().unwrap_or_default().split(", ");
        let mut values =
            totals.filter_map(|total| total.strip_prefix(field)?.strip_prefix('=')?.parse().ok());
        let bytes: f64 = values
            .next()
            .ok_or_else(|| exec_datafusion_err!("EXPLAIN ANALYZE shows no {field}"))?;
        Ok(bytes / 1e6)
    }
}
