//! What a lookup in disjoint ranges costs: beside an equi-join, at ten times the size, and when it spills.

use datafusion::prelude::SessionContext;
use datafusion_joins::report::analyze_joins;
use datafusion_joins_workloads::{Engines, Side};

use crate::Result;

const RANGE_WIDTH: u64 = 1000;
const PROBES_PER_RANGE: u64 = 16;
const EQUAL: &str = "p.x = r.lo";
const WITHIN: &str = "p.x BETWEEN r.lo AND r.hi";

#[derive(clap::Args)]
pub struct Args {
    /// Ranges in the smaller case, each of which 16 points fall into
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(u64).range(1..=10_000_000))]
    ranges: u64,

    /// Runs of each join; the shortest counts
    #[arg(long, default_value_t = 5)]
    runs: usize,
}

pub async fn run(args: Args) -> Result<()> {
    let engines = datafusion_joins_cli::engines(&[]).await?;
    let mut times = Vec::new();
    for ranges in [args.ranges, 10 * args.ranges] {
        create_tables(&engines, ranges).await?;
        let equal = seconds(&engines, EQUAL, ranges, args.runs).await?;
        let within = seconds(&engines, WITHIN, ranges, args.runs).await?;
        println!(
            "{ranges} ranges: equi-join {:.0} ms, lookup {:.0} ms, {:.2}x (target: 3x)",
            equal * 1e3,
            within * 1e3,
            within / equal
        );
        times.push(within);
    }
    println!(
        "Ten times the data: {:.1}x the time (target: 15x)",
        times[1] / times[0]
    );

    let ours = engines.contexts()[1];
    let (needed, _) = memory(ours).await?;
    let limit = (needed / 4).div_ceil(1 << 10);
    engines
        .run(
            Side::Ours,
            &format!("SET datafusion.runtime.memory_limit = '{limit}K'"),
        )
        .await?;
    let limited = seconds(&engines, WITHIN, 10 * args.ranges, 1).await?;
    let (peak, spilled) = memory(ours).await?;
    println!(
        "Under a quarter of the {} MiB that it takes: a peak of {:.2}x the limit (target: 1x), \
         {} MiB spilled, {:.1}x the time",
        needed >> 20,
        peak as f64 / (limit << 10) as f64,
        spilled >> 20,
        limited / times[1]
    );
    Ok(())
}

/// Both tables are shuffled. Each point is the start of a range, so both joins have the same output.
async fn create_tables(engines: &Engines, ranges: u64) -> Result<()> {
    // Uneven gaps keep the equi-join from a direct array, as real bounds would.
    let start = format!("n * {RANGE_WIDTH} * 8 + n * n % 7919 % {RANGE_WIDTH} * 7");
    let shuffled =
        |rows: u64| format!("(SELECT value * 2654435761 % {ranges} AS n FROM range({rows}))");
    for sql in [
        format!(
            "CREATE OR REPLACE TABLE r AS SELECT {start} AS lo, {start} + n % {RANGE_WIDTH} AS hi, n FROM {}",
            shuffled(ranges)
        ),
        format!(
            "CREATE OR REPLACE TABLE p AS SELECT {start} AS x FROM {} ORDER BY random()",
            shuffled(PROBES_PER_RANGE * ranges)
        ),
    ] {
        engines.run(Side::Ours, &sql).await?;
    }
    Ok(())
}

fn query(condition: &str) -> String {
    format!("SELECT count(*), sum(r.n) FROM p JOIN r ON {condition}")
}

async fn seconds(engines: &Engines, condition: &str, ranges: u64, runs: usize) -> Result<f64> {
    let expected =
        [ranges, ranges * (ranges - 1) / 2].map(|it| (PROBES_PER_RANGE * it).to_string());
    let mut shortest = f64::INFINITY;
    for _ in 0..runs.max(1) {
        let run = engines.run(Side::Ours, &query(condition)).await?;
        let actual: Vec<_> = run
            .answer
            .0
            .iter()
            .flatten()
            .map(ToString::to_string)
            .collect();
        if actual != expected {
            return Err(format!("{condition} gave {actual:?}, not {expected:?}").into());
        }
        shortest = shortest.min(run.time.as_secs_f64());
    }
    Ok(shortest)
}

/// The lookup's peak in the memory pool, and the bytes that it spilled.
async fn memory(ctx: &SessionContext) -> Result<(usize, usize)> {
    let report = analyze_joins(&ctx.sql(&query(WITHIN)).await?).await?;
    let measured = &report.joins[0].measured;
    Ok((
        measured.peak_memory.unwrap_or(0),
        measured.spilled_bytes.unwrap_or(0),
    ))
}
