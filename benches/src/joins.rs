//! The in-memory joins beside stock, without criterion's long runs.

use std::num::NonZeroUsize;

use datafusion_joins_benches::join_cases::{self, Case};
use datafusion_joins_workloads::Side;

use crate::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Only these cases, such as 1m,16m-5pct,zipf
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,

    /// Runs of each case on each engine; the shortest counts
    #[arg(long, default_value = "3")]
    runs: NonZeroUsize,

    /// Leave stock out, as under a profiler
    #[arg(long)]
    ours_only: bool,

    /// Multiplies the rows of both tables
    #[arg(long, default_value_t = 1.0)]
    scale: f64,

    /// A setting for our side, such as segmented_join.segment_rows=65536
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut cases = join_cases::all(args.scale)?;
    if !args.only.is_empty() {
        let named = args.only.iter().map(|name| find(&cases, name));
        cases = named.collect::<Result<_>>()?;
    }
    println!("case          stock ms    ours ms  speed-up");
    let mut logarithms = Vec::new();
    for case in cases {
        let (name, [stock, ours]) = (case.name, shortest_milliseconds(&case, &args).await?);
        if args.ours_only {
            println!("{name:<11} {:>10} {ours:>10.1}", "-");
        } else {
            println!(
                "{name:<11} {stock:>10.1} {ours:>10.1} {:>8.2}x",
                stock / ours
            );
            logarithms.push((stock / ours).ln());
        }
    }
    if logarithms.len() > 1 {
        let mean = logarithms.iter().sum::<f64>() / logarithms.len() as f64;
        println!("{:<33} {:>8.2}x", "geometric mean", mean.exp());
    }
    Ok(())
}

pub fn find(cases: &[Case], name: &str) -> Result<Case> {
    let found = cases.iter().find(|case| case.name == name);
    found.copied().ok_or_else(|| {
        let names: Vec<&str> = cases.iter().map(|case| case.name).collect();
        format!("there is no case {name}; choose from {}", names.join(",")).into()
    })
}

/// Stock's, then ours. The engines take turns, and every answer is checked.
async fn shortest_milliseconds(case: &Case, args: &Args) -> Result<[f64; 2]> {
    let engines = datafusion_joins_cli::engines(&[]).await?;
    for setting in &args.set {
        let (name, value) = setting.split_once('=').ok_or("--set takes NAME=VALUE")?;
        engines
            .run(Side::Ours, &format!("SET {name} = '{value}'"))
            .await?;
    }
    let (data, sql) = (case.data(), case.sql());
    for ctx in engines.contexts() {
        data.register(ctx)?;
    }
    let expected = data.answer.map(|number| number.to_string());

    let sides = [(Side::Stock, "stock's"), (Side::Ours, "our")];
    let mut shortest = [f64::INFINITY; 2];
    for _ in 0..args.runs.get() {
        for (&(side, whose), shortest) in sides.iter().zip(&mut shortest) {
            if args.ours_only && side == Side::Stock {
                continue;
            }
            let run = engines.run(side, &sql).await?;
            let cells = run.answer.0.iter().flatten();
            let actual: Vec<String> = cells.map(ToString::to_string).collect();
            if actual != expected {
                let name = case.name;
                return Err(
                    format!("{name}: {whose} answer is {actual:?}, not {expected:?}").into(),
                );
            }
            *shortest = shortest.min(run.time.as_secs_f64() * 1e3);
        }
    }
    Ok(shortest)
}
