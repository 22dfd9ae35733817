//! The scripts in `tests/cases/answers` and `beyond-equality`, on which stock DataFusion is wrong, fails
//! or takes minutes. Each must end with the row of its `-- expect:` line.

use std::fs;
use std::path::Path;

use datafusion::arrow::csv::WriterBuilder;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;

use crate::dfjoin::Dfjoin;
use crate::workers::{SPREAD, WorkerProcess, urls};

struct Script {
    name: String,
    sql: String,
}

fn scripts(kind: &str) -> Vec<Script> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/cases")
        .join(kind);
    let files = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let scripts = files.map(|path| Script {
        name: path.file_name().unwrap().display().to_string(),
        sql: fs::read_to_string(path).unwrap(),
    });
    scripts.collect()
}

/// Fails with the name of every script whose output, as CSV, ends in another row.
#[track_caller]
fn check(scripts: &[Script], run: impl Fn(&str) -> String) {
    assert!(!scripts.is_empty());
    let mut failures = Vec::new();
    for Script { name, sql } in scripts {
        let expected = sql.lines().find_map(|it| it.strip_prefix("-- expect: "));
        let (expected, output) = (expected.expect(name), run(sql));
        if output.lines().last() != Some(expected) {
            failures.push(format!("{name}: expected {expected}, got {output}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn in_dfjoin(dfjoin: &Dfjoin, flags: &[&str], sql: &str) -> String {
    dfjoin.write("case.sql", sql);
    let outcome = dfjoin.csv(&[flags, &["-f", "case.sql"]].concat());
    match outcome.code {
        Some(0) => outcome.stdout,
        _ => outcome.stderr,
    }
}

async fn in_library(script: &str, is_plain_sql: bool) -> Result<String> {
    let (ctx, folder) = (SessionContext::new(), tempfile::tempdir()?);
    datafusion_joins::install(&ctx);
    // Tests share a working directory, so the script's files go elsewhere.
    let mut script = script.to_owned();
    for keyword in ["TO '", "LOCATION '"] {
        script = script.replace(keyword, &format!("{keyword}{}/", folder.path().display()));
    }
    let lines = script.lines().filter(|it| !it.starts_with("--"));
    let script = lines.collect::<Vec<_>>().join("\n");
    let mut csv = WriterBuilder::new().build(Vec::new());
    let mut rows = Vec::new();
    for sql in script.split(';').filter(|it| !it.trim().is_empty()) {
        let frame = if is_plain_sql {
            ctx.sql(sql).await?
        } else {
            datafusion_joins::sql(&ctx, sql).await?
        };
        rows = frame.collect().await?;
    }
    rows.iter().try_for_each(|batch| csv.write(batch))?;
    Ok(String::from_utf8(csv.into_inner()).unwrap())
}

#[test]
fn every_script_gives_its_row_in_dfjoin() {
    check(&scripts("answers"), |sql| {
        in_dfjoin(&Dfjoin::new(), &[], sql)
    });
}

#[test]
fn joins_beyond_equality_give_their_rows() {
    check(&scripts("beyond-equality"), |sql| {
        in_dfjoin(&Dfjoin::new(), &[], sql)
    });
}

#[test]
fn every_script_gives_its_row_through_the_library() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for is_plain_sql in [false, true] {
        let mut scripts = scripts("answers");
        // DataFusion's planner refuses `(a, b) IN (SELECT ...)` before any hook sees it.
        scripts.retain(|it| !is_plain_sql || it.name != "error_tuple_in.sql");
        check(&scripts, |sql| {
            let output = runtime.block_on(in_library(sql, is_plain_sql));
            output.unwrap_or_else(|error| error.to_string())
        });
    }
}

#[test]
fn scripts_that_read_files_give_their_rows_on_two_workers() {
    let mut scripts = scripts("answers");
    scripts.retain(|it| it.sql.contains("CREATE EXTERNAL TABLE"));
    check(&scripts, |sql| {
        let dfjoin = Dfjoin::new();
        let workers = WorkerProcess::several(&dfjoin, 2, &[]);
        let sql = format!("{SPREAD}; SET datafusion.execution.target_partitions = 2;\n{sql}");
        in_dfjoin(&dfjoin, &["--workers", &urls(&workers)], &sql)
    });
}
