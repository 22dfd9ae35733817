//! Runs the hard joins at full size, and checks each script's `-- expect:` row.

use std::path::Path;

use crate::{Result, child, sql_files};

const CASES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../datafusion-joins-cli/tests/cases/joins"
);

#[derive(clap::Args)]
pub struct Args {
    /// Only the cases whose name holds one of these words
    words: Vec<String>,

    /// Run plain DataFusion instead
    #[arg(long)]
    stock: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mut files = sql_files::list(Path::new(CASES))
        .map_err(|error| format!("cannot read {CASES}: {error}"))?;
    if !args.words.is_empty() {
        files.retain(|file| {
            args.words
                .iter()
                .any(|word| sql_files::name(file).contains(word))
        });
    }
    if files.is_empty() {
        return Err("no case has such a name".into());
    }

    println!("{:<36} {:>8} {:>9}  row", "case", "seconds", "peak MiB");
    let mut faults = 0;
    for file in &files {
        let name = sql_files::name(file);
        let script = std::fs::read_to_string(file)?;
        let expected = script
            .lines()
            .find_map(|line| line.strip_prefix("-- expect:"));
        let expected = expected.ok_or_else(|| format!("{name} has no `-- expect:` line"))?;

        let path = file.to_string_lossy();
        let mut flags = vec!["-f", &path];
        flags.extend(args.stock.then_some("--stock"));
        let run = child::dfjoin(&flags)?;
        let fault = run.fault(expected.trim());
        faults += usize::from(fault.is_some());
        let verdict = fault.map_or("right".to_string(), |fault| format!("WRONG: {fault}"));
        println!(
            "{name:<36} {:>8.2} {:>9.0}  {verdict}",
            run.seconds, run.peak_mib
        );
    }
    println!("\n{} of {} right.", files.len() - faults, files.len());
    match faults {
        0 => Ok(()),
        _ => Err(format!("{faults} cases are wrong").into()),
    }
}
