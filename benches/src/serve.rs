//! Runs stock and ours for `compare.py`, which takes turns between them and other engines.
//!
//! Standard output first describes the suite, then answers each line of standard input. Every
//! line is one JSON value.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::SessionConfig;
use datafusion_joins_benches::join_cases;
use datafusion_joins_workloads::{Cell, Dataset, Engines, Side};
use serde_json::{Value, json};

use crate::suite::Query;
use crate::{Result, joins, tpcds, tpch};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Suite {
    Joins,
    Everyday,
    Tpch,
    Tpcds,
}

#[derive(clap::Args)]
pub struct Args {
    suite: Suite,

    /// Folder for the suite's Parquet files
    #[arg(long, value_name = "DIR")]
    data: PathBuf,

    #[arg(long)]
    scale: f64,

    /// Folder of TPC-DS or everyday queries
    #[arg(long, value_name = "DIR", required_if_eq_any([("suite", "tpcds"), ("suite", "everyday")]))]
    queries: Option<PathBuf>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Request {
    /// Makes the named in-memory case's tables current, and copies them to the data folder.
    Load(String),
    Stock(String),
    Ours(String),
}

/// Each table's Parquet file, or pattern of files.
type Files = BTreeMap<String, PathBuf>;

pub async fn run(args: Args) -> Result<()> {
    let (engines, files, queries) = match args.suite {
        Suite::Joins => {
            let cases = join_cases::all(args.scale)?.into_iter();
            let queries = cases.map(|case| describe(case.name, case.title, &case.sql()));
            (
                datafusion_joins_cli::engines(&[]).await?,
                Files::new(),
                queries.collect(),
            )
        }
        // `compare.py` has DuckDB write these tables.
        Suite::Everyday => {
            let queries = tpcds::read_queries(&args.queries.clone().unwrap_or_default())?;
            let queries = queries
                .iter()
                .map(|it| describe(&it.name, &it.name, &it.sql));
            let engines = datafusion_joins_cli::engines_with_tables(&args.data, &[]).await?;
            for entry in std::fs::read_dir(&args.data)? {
                let file = entry?.path();
                if let (Some(table), Some("csv")) = (
                    file.file_stem(),
                    file.extension().and_then(|it| it.to_str()),
                ) {
                    for ctx in engines.contexts() {
                        let table = table.to_string_lossy();
                        ctx.deregister_table(table.as_ref())?;
                        ctx.register_csv(
                            table.as_ref(),
                            file.to_string_lossy(),
                            Default::default(),
                        )
                        .await?;
                    }
                }
            }
            (engines, Files::new(), queries.collect())
        }
        Suite::Tpch => {
            let queries = tpch::queries(args.scale)?;
            open(
                &args.data,
                datafusion_joins_workloads::tpch::dataset(args.scale),
                &queries,
            )
            .await?
        }
        Suite::Tpcds => {
            let dir = args.queries.clone().unwrap_or_default();
            let queries = tpcds::read_queries(&dir)?;
            open(&args.data, tpcds::dataset(args.scale)?, &queries).await?
        }
    };
    let suite = json!({
        "version": datafusion::DATAFUSION_VERSION,
        "optimised": !cfg!(debug_assertions),
        "threads": SessionConfig::new().target_partitions(),
        "files": files,
        "queries": queries,
    });
    println!("{suite}");

    for line in std::io::stdin().lines() {
        let reply = match serde_json::from_str(&line?)? {
            Request::Load(name) => load(&engines, &name, &args),
            Request::Stock(sql) => query(&engines, Side::Stock, &sql).await,
            Request::Ours(sql) => query(&engines, Side::Ours, &sql).await,
        };
        let reply = reply.unwrap_or_else(|error| json!({ "error": error.to_string() }));
        println!("{reply}");
    }
    Ok(())
}

fn describe(name: &str, title: &str, sql: &str) -> Value {
    json!({ "name": name, "title": title, "sql": sql })
}

async fn open(
    dir: &Path,
    dataset: Dataset,
    queries: &[Query],
) -> Result<(Engines, Files, Vec<Value>)> {
    let tables = dataset.tables.iter();
    let files = tables
        .map(|table| (table.name().to_string(), table.file(dir)))
        .collect();
    dataset.write(dir)?;
    let queries = queries
        .iter()
        .map(|query| describe(&query.name, &query.name, &query.sql));
    Ok((
        datafusion_joins_cli::engines_with_tables(dir, &[]).await?,
        files,
        queries.collect(),
    ))
}

fn load(engines: &Engines, name: &str, args: &Args) -> Result<Value> {
    let data = joins::find(&join_cases::all(args.scale)?, name)?.data();
    for ctx in engines.contexts() {
        data.register(ctx)?;
    }
    let mut files = Files::new();
    for (name, batches) in &data.tables {
        let path = args.data.join(format!("{name}.parquet"));
        // The file is read once, so it is written the quickest way.
        let plain = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .build();
        let mut writer =
            ArrowWriter::try_new(File::create(&path)?, batches[0].schema(), Some(plain))?;
        batches.iter().try_for_each(|batch| writer.write(batch))?;
        writer.close()?;
        files.insert(name.to_string(), path);
    }
    Ok(json!({ "files": files, "answer": data.answer }))
}

async fn query(engines: &Engines, side: Side, sql: &str) -> Result<Value> {
    let run = engines.run(side, sql).await?;
    let cell = |cell: &Cell| match cell {
        Cell::Null => Value::Null,
        Cell::Exact(text) => json!(text),
        // As text, because JSON has no NaN or infinity.
        Cell::Float(value) => json!({ "float": value.to_string() }),
    };
    let rows = run.answer.0.iter();
    let rows: Vec<Value> = rows.map(|row| row.iter().map(cell).collect()).collect();
    Ok(json!({
        "seconds": run.time.as_secs_f64(),
        "hash_joins": run.hash_joins,
        "sort_columns": run.sort_columns,
        "rows": rows,
    }))
}
