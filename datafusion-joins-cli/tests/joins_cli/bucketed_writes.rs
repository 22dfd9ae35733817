//! Writes to a bucketed table under `--stock`, Ctrl-C and `kill -9`, on S3, and its checks on workers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::SessionContext;
use datafusion_joins_test_s3::{Fault, Kind, S3Server};
use object_store::RetryConfig;

use crate::dfjoin::Dfjoin;

const LAYOUT: &str = "OPTIONS ('bucket.columns' 'k', 'bucket.count' '4', 'bucket.hash' 'hive-v1')";

fn with_table() -> Dfjoin {
    let dfjoin = Dfjoin::new();
    let sql =
        format!("COPY (SELECT value AS k FROM range(10)) TO 'lake/t/' STORED AS PARQUET {LAYOUT}");
    dfjoin.csv(&["-c", &sql]).ok();
    dfjoin
}

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten();
    let below = |path: PathBuf| match path.is_dir() {
        true => files(&path, extension),
        false => Vec::from_iter(path.to_string_lossy().contains(extension).then_some(path)),
    };
    paths.flat_map(|entry| below(entry.path())).collect()
}

fn value(dfjoin: &Dfjoin, sql: &str) -> String {
    let output = dfjoin.csv(&["--tables", "lake", "-c", sql]).ok();
    output.lines().last().unwrap().to_owned()
}

/// An insert that never ends, once it has written files.
fn endless_insert(dfjoin: &Dfjoin) -> Child {
    let sql = "INSERT INTO t SELECT * FROM range(1000000000000)";
    let mut command = dfjoin.command(&["--tables", "lake", "--memory-limit", "100k", "-c", sql]);
    let mut child = command.spawn().unwrap();
    while files(dfjoin.dir(), ".staged").is_empty() {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(10));
    }
    child
}

#[test]
fn ctrl_c_leaves_no_file() {
    let dfjoin = with_table();
    let mut child = endless_insert(&dfjoin);
    let signal = format!("kill -INT {}", child.id());
    assert!(
        Command::new("sh")
            .args(["-c", &signal])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(
        files(&dfjoin.dir().join("lake/t/_bucket_staging"), ""),
        [] as [PathBuf; 0]
    );
    assert_eq!(files(dfjoin.dir(), ".parquet").len(), 4);
}

#[test]
fn vacuum_spares_a_live_writer_and_clears_up_after_a_killed_one() {
    let dfjoin = with_table();
    let mut child = endless_insert(&dfjoin);
    let spared = dfjoin.csv(&["--tables", "lake", "-c", "VACUUM t"]);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(spared.ok(), "count\n0\n");
    let plain = dfjoin.csv(&[
        "--stock",
        "--tables",
        "lake",
        "-c",
        "SELECT count(k) AS n FROM t",
    ]);
    assert_eq!(plain.ok(), "n\n10\n");
    assert!(!files(dfjoin.dir(), ".staged").is_empty());
    value(&dfjoin, "VACUUM t");
    assert_eq!(
        files(&dfjoin.dir().join("lake/t/_bucket_staging"), ""),
        [] as [PathBuf; 0]
    );
    assert_eq!(value(&dfjoin, "SELECT count(k) FROM t"), "10");
}

#[test]
fn stock_refuses_to_insert() {
    let dfjoin = with_table();
    let insert = dfjoin.csv(&[
        "--stock",
        "--tables",
        "lake",
        "-c",
        "INSERT INTO t VALUES (1)",
    ]);
    insert.fails_with("is a bucketed table");
    assert_eq!(value(&dfjoin, "SELECT count(k) FROM t"), "10");
}

#[test]
fn workers_match_letter_case_check_rows_and_feed_an_overwrite() {
    let dfjoin = with_table();
    let file = |table: &str, bucket: u32, keys: &str| {
        format!(
            r#"COPY (SELECT {keys} AS "K" FROM range(2000) ORDER BY 1) TO 'x/{table}/00000{bucket}_0.parquet';"#
        )
    };
    let declare = |table| {
        format!(
            "CREATE EXTERNAL TABLE {table} (k BIGINT) STORED AS PARQUET LOCATION 'x/{table}/' {LAYOUT};"
        )
    };
    let setup = [
        file("good", 0, "value * 4"),
        file("good", 1, "value * 4 + 1"),
        file("bad", 1, "value * 4 + 1 + value / 1999"),
        file("bad", 2, "value * 4 + 2"),
        declare("good"),
        declare("bad"),
        "SET bucket_join.force = true;".into(),
    ];
    let run = |sql: &str| {
        dfjoin.csv(&[
            "--local-workers",
            "2",
            "--tables",
            "lake",
            "-c",
            &setup.concat(),
            sql,
        ])
    };
    let output = run(
        "INSERT OVERWRITE t SELECT k FROM t JOIN good USING (k); OPTIMIZE t; SELECT sum(k) FROM t",
    );
    assert_eq!(output.ok().lines().last(), Some("27"));
    run("SELECT count(*) FROM good JOIN bad USING (k)").fails_with("k = 7998");
    run("SELECT count(*) FROM bad a JOIN bad b USING (k)").fails_with("k = 7998");
    assert_eq!(run("DELETE FROM t").ok().lines().last(), Some("6"));
}

#[tokio::test]
async fn s3_may_lose_a_commits_reply_or_lack_conditional_puts() {
    let (server, ctx) = (S3Server::start(), SessionContext::new());
    datafusion_joins::install(&ctx);
    let once = RetryConfig {
        max_retries: 1,
        ..RetryConfig::default()
    };
    let store = server.store_with(|client| client.with_retry(once));
    ctx.register_object_store(&"s3://lake".parse().unwrap(), store);
    let run = async |sql: &str| -> datafusion::error::Result<String> {
        let batches = datafusion_joins::sql(&ctx, sql).await?.collect().await?;
        let first = batches
            .first()
            .map(|it| array_value_to_string(it.column(0), 0));
        Ok(first.transpose()?.unwrap_or_default())
    };
    let create = |table: &str| {
        format!(
            "CREATE OR REPLACE EXTERNAL TABLE t (k BIGINT, p VARCHAR) STORED AS PARQUET
             PARTITIONED BY (p) LOCATION 's3://lake/{table}/' {LAYOUT}"
        )
    };
    let (rows, sum) = (
        "t SELECT value, 'a b' FROM range(10)",
        "SELECT sum(k) FROM t WHERE p = 'a b'",
    );

    run(&create("a")).await.unwrap();
    for (statement, total) in [
        (format!("INSERT INTO {rows}"), "45"),
        (format!("INSERT INTO {rows}"), "90"),
        ("OPTIMIZE t".into(), "90"),
        (format!("INSERT OVERWRITE {rows}"), "45"),
    ] {
        server.inject(Fault::LoseReply, Kind::Write, ".json", 1);
        run(&statement).await.expect(&statement);
        assert_eq!(run(sum).await.unwrap(), total, "{statement}");
    }
    assert_eq!(run("VACUUM t").await.unwrap(), "0");

    server.refuse_conditional_puts();
    run(&create("b")).await.unwrap();
    for total in ["45", "90"] {
        run(&format!("INSERT INTO {rows}")).await.unwrap();
        assert_eq!(run(sum).await.unwrap(), total);
    }
    let refusal = run("DELETE FROM t").await.unwrap_err().to_string();
    assert!(refusal.contains("no conditional put"), "{refusal}");
}
