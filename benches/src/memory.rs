//! Peak memory of a large join, and what spilling costs in memory and time.

use crate::Result;
use crate::child::{self, Run};

const MIB: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The memory limit for spilling, in MiB. The largest build side is 40 times this.
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u64).range(1..=4096))]
    limit: u64,

    /// Runs of each join; the shortest time and the highest peak count
    #[arg(long, default_value_t = 3)]
    runs: usize,
}

/// A build side of a scattered 64-bit key and a string, probed by twice as many keys. Each build
/// row matches once. Rows are computed as they are read, so the inputs take no memory.
#[derive(Clone, Copy)]
struct Join {
    build_mib: u64,
    string_bytes: u64,
}

impl Join {
    fn rows(self) -> u64 {
        let (key, string_offset) = (8, 4);
        self.build_mib * MIB / (key + string_offset + self.string_bytes)
    }

    fn measure(self, flags: &[&str], runs: usize) -> Result<Run> {
        self.measure_query("b JOIN p ON b.k = p.k", flags, runs)
    }

    fn measure_query(self, from: &str, flags: &[&str], runs: usize) -> Result<Run> {
        let (rows, repeats) = (self.rows(), self.string_bytes / 10);
        // An odd factor modulo a power of two maps distinct numbers to distinct keys.
        let key = "value * 2654435761 % 1099511627776";
        let digits = "arrow_cast(1000000000 + value, 'Utf8')";
        let sql = format!(
            "SET datafusion.optimizer.join_reordering = false;
             CREATE VIEW b AS SELECT {key} AS k, repeat({digits}, {repeats}) AS s FROM range({rows});
             CREATE VIEW p AS SELECT {key} AS k FROM range({});
             SELECT count(*), sum(octet_length(b.s)) FROM {from}",
            2 * rows
        );
        let expected = format!("{rows},{}", rows * self.string_bytes);
        let once = || -> Result<Run> {
            let run = child::dfjoin(&[flags, &["-c", &sql]].concat())?;
            run.fault(&expected)
                .map_or(Ok(run), |fault| Err(fault.into()))
        };
        let mut best = once()?;
        for _ in 1..runs {
            let next = once()?;
            best.seconds = best.seconds.min(next.seconds);
            best.peak_mib = best.peak_mib.max(next.peak_mib);
        }
        Ok(best)
    }
}

pub fn run(args: Args) -> Result<()> {
    let idle = child::dfjoin(&["-c", "SELECT 1"])?.peak_mib;
    println!(
        "Idle: {idle:.0} MiB\n\n1024 MiB of 1000-byte rows, no limit (target: 1.25x the data)"
    );
    let join = Join {
        build_mib: 1024,
        string_bytes: 1000,
    };
    for (engine, flags) in [("stock", &["--stock"][..]), ("ours", &[])] {
        let run = join.measure(flags, args.runs)?;
        print_run(
            engine,
            &run,
            format!("{:.2}x the data", run.peak_mib / 1024.0),
        );
    }
    for string_bytes in [100, 1000] {
        spilling(&args, string_bytes, idle)?;
    }
    Ok(())
}

fn spilling(args: &Args, string_bytes: u64, idle: f64) -> Result<()> {
    let Args { limit, runs } = *args;
    let allowed = limit as f64 * 1.25 + idle;
    println!(
        "\n{string_bytes}-byte rows, limit {limit} MiB (target: peak within {allowed:.0} MiB)"
    );
    let limited = ["-m", &format!("{limit}m")];
    let times_the_limit = |times| Join {
        build_mib: times * limit,
        string_bytes,
    };

    let input = times_the_limit(4).measure_query("b", &[], runs)?;
    print_run(
        "4x, no join",
        &input,
        "computing the build side alone".into(),
    );
    let unlimited = times_the_limit(4).measure(&[], runs)?;
    print_run("4x, no limit", &unlimited, String::new());
    let four = times_the_limit(4).measure(&limited, runs)?;
    let ratio = four.seconds / unlimited.seconds;
    print_run(
        "4x the limit",
        &four,
        format!("{ratio:.2}x the time with no limit (target: 2.5x)"),
    );
    let forty = times_the_limit(40).measure(&limited, runs)?;
    let ratio = forty.seconds / four.seconds;
    print_run(
        "40x the limit",
        &forty,
        format!("{ratio:.1}x the time at 4x (target: about 10x)"),
    );
    Ok(())
}

fn print_run(name: &str, run: &Run, remark: String) {
    println!(
        "  {name:<14} {:>7.2} s {:>6.0} MiB  {remark}",
        run.seconds, run.peak_mib
    );
}
