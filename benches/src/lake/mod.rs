//! `lineitem JOIN orders` over Iceberg tables, beside our own bucketed tables on the very same files.

mod metadata;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::prelude::SessionContext;
use datafusion_joins::bucket_join::hash::Iceberg;
use datafusion_joins_workloads::bucketed::{JOIN, Source};
use datafusion_joins_workloads::{Answer, Side, tpch};

use crate::Result;
use metadata::File;

const BUCKETS: u32 = 64;
/// The rows whose key leaves this remainder of 100 are deleted.
const DELETED: i64 = 7;
const MONEY: &str = "decimal(15, 2)";
const LINEITEM: [(&str, &str); 2] = [("l_orderkey", "long"), ("l_extendedprice", MONEY)];
const ORDERS: [(&str, &str); 2] = [("o_orderkey", "long"), ("o_totalprice", MONEY)];

#[derive(clap::Args)]
pub struct Args {
    /// Folder for the data, which later runs reuse
    #[arg(long)]
    dir: PathBuf,

    /// TPC-H scale factor
    #[arg(long, default_value_t = 5.0)]
    scale: f64,

    /// Runs of each case, of which the shortest counts
    #[arg(long, default_value_t = 5)]
    runs: usize,
}

pub async fn run(args: Args) -> Result<()> {
    let mut dataset = tpch::dataset(args.scale);
    (dataset.tables).retain(|table| ["lineitem", "orders"].contains(&table.name()));
    dataset.write(&args.dir)?;
    let (dir, scratch) = (args.dir.canonicalize()?, tempfile::tempdir()?);
    let mut setups: [Vec<String>; 3] = Default::default();
    for (name, source, columns) in [
        ("l", Source::LINEITEM, LINEITEM),
        ("o", Source::ORDERS, ORDERS),
    ] {
        let own = source.copy_by(&dir, BUCKETS, Arc::new(Iceberg)).await?;
        let [whole, thinned] =
            ["whole", "thinned"].map(|it| scratch.path().join(format!("{name}_{it}")));
        let (files, deletes) = describe(&own, columns[0].0, scratch.path())?;
        metadata::write(&whole, &columns, &files, Vec::new()).await?;
        metadata::write(&thinned, &columns, &files, deletes).await?;
        setups[0].push(create(name, "PARQUET", &own));
        setups[1].push(create(name, "ICEBERG", &whole));
        setups[2].push(create(name, "ICEBERG", &thinned));
    }
    joins(&setups, args.runs).await?;
    on_workers(&setups[1]).await?;
    planning(scratch.path(), args.runs).await
}

fn create(name: &str, format: &str, root: &Path) -> String {
    let root = root.display().to_string().replace('\'', "''");
    format!("CREATE EXTERNAL TABLE {name} STORED AS {format} LOCATION '{root}/'")
}

/// The files of the bucketed table at `root`, and for each a delete file in `scratch`.
fn describe(
    root: &Path,
    key: &str,
    scratch: &Path,
) -> Result<(Vec<File>, Vec<iceberg::spec::DataFile>)> {
    let (mut files, mut deletes) = (Vec::new(), Vec::new());
    for bucket in 0..BUCKETS {
        for entry in root.join(format!("{key}_bucket={bucket}")).read_dir()? {
            let (path, mut keys) = (entry?.path(), Vec::<i64>::new());
            for batch in
                ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(&path)?)?.build()?
            {
                keys.extend(batch?.column(0).as_primitive::<Int64Type>().values());
            }
            let bounds = keys.iter().min().zip(keys.iter().max());
            let file = File {
                size: path.metadata()?.len(),
                path: path.display().to_string(),
                rows: keys.len() as u64,
                keys: bounds.map_or((0, 0), |(min, max)| (*min, *max)),
                bucket,
            };
            let positions = (0..).zip(&keys).filter(|it| it.1 % 100 == DELETED);
            let name = scratch.join(format!("{key}-{}.parquet", files.len()));
            deletes.push(file.delete(positions.map(|it| it.0).collect(), &name)?);
            files.push(file);
        }
    }
    Ok((files, deletes))
}

async fn session(setup: &[String]) -> Result<SessionContext> {
    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);
    for statement in setup {
        ctx.sql(statement).await?;
    }
    Ok(ctx)
}

async fn timed(ctx: &SessionContext, sql: &str) -> Result<(Answer, f64)> {
    let started = Instant::now();
    let batches = ctx.sql(sql).await?.collect().await?;
    Ok((
        Answer::new(&batches)?,
        started.elapsed().as_secs_f64() * 1e3,
    ))
}

async fn joins(setups: &[Vec<String>; 3], runs: usize) -> Result<()> {
    let own = session(&setups[0]).await?;
    let all = timed(&own, JOIN).await?.0;
    let live = format!("{JOIN} WHERE l_orderkey % 100 <> {DELETED}");
    let live = timed(&own, &live).await?.0;
    let mut cases = Vec::new();
    for (name, setup, expected) in [
        ("our own tables", &setups[0], &all),
        ("Iceberg", &setups[1], &all),
        ("Iceberg, 1% deleted", &setups[2], &live),
    ] {
        cases.push((name, session(setup).await?, expected, Vec::new()));
    }
    for _ in 0..=runs.max(1) {
        for (name, ctx, expected, times) in &mut cases {
            let (answer, time) = timed(ctx, JOIN).await?;
            if let Some(fault) = answer.difference_in_rows(expected) {
                return Err(format!("{name}: {fault}").into());
            }
            times.push(time);
        }
    }
    println!("tables               first ms  later ms  over the row above");
    let mut above = None;
    for (name, _, _, times) in cases {
        let later = times[1..].iter().copied().fold(f64::INFINITY, f64::min);
        let ratio = later / above.replace(later).unwrap_or(later);
        println!("{name:<20}{:>9.0}{later:>10.0}{ratio:>19.2}x", times[0]);
    }
    Ok(())
}

async fn on_workers(setup: &[String]) -> Result<()> {
    let engines = datafusion_joins_cli::engines(&["--local-workers", "3"]).await?;
    engines
        .run(
            Side::Ours,
            "SET distributed.file_scan_config_bytes_per_partition = 1",
        )
        .await?;
    for statement in setup {
        engines.run(Side::Ours, statement).await?;
    }
    let report = engines
        .run(Side::Ours, &format!("EXPLAIN ANALYZE {JOIN}"))
        .await?;
    let report = format!("{:?}", report.answer);
    let moves_rows = [
        "NetworkShuffleExec",
        "NetworkBroadcastExec",
        "BucketSendExec",
    ];
    let runs_in_place = ["DistributedExec", "mode=Colocated"];
    if moves_rows.iter().any(|it| report.contains(it))
        || !runs_in_place.iter().all(|it| report.contains(it))
    {
        return Err(format!("three workers do not join in place: {report}").into());
    }
    println!("\nthree workers move no input of the join\n");
    Ok(())
}

/// Planning opens no data file, so none is written.
async fn planning(scratch: &Path, runs: usize) -> Result<()> {
    println!("files   first plan ms  later ms");
    let mut times = Vec::new();
    for count in [1_000, 10_000] {
        let root = scratch.join(format!("files_{count}"));
        let file = |number: u32| File {
            path: format!("{}/data/{number}.parquet", root.display()),
            size: 1 << 24,
            rows: 1_000_000,
            bucket: number % BUCKETS,
            keys: (0, 1 << 30),
        };
        let files: Vec<_> = (0..count).map(file).collect();
        metadata::write(&root, &ORDERS, &files, Vec::new()).await?;
        let sql = "SELECT sum(a.o_totalprice) FROM o a JOIN o b USING (o_orderkey)";
        let mut shortest = [f64::INFINITY; 2];
        for _ in 0..runs.max(1) {
            let ctx = session(&[
                create("o", "ICEBERG", &root),
                "SET join_watchdog.enabled = false".into(),
            ])
            .await?;
            for time in &mut shortest {
                let started = Instant::now();
                ctx.sql(sql).await?.create_physical_plan().await?;
                *time = time.min(started.elapsed().as_secs_f64() * 1e3);
            }
        }
        println!("{count:<7}{:>14.1}{:>10.1}", shortest[0], shortest[1]);
        times.push(shortest);
    }
    let [first, later] = [0, 1].map(|it| times[1][it] / times[0][it]);
    println!("ratio  {first:>13.1}x{later:>9.1}x");
    Ok(())
}
