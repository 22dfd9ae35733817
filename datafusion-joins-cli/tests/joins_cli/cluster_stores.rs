//! Worker processes that read an S3 server on loopback with the session's keys.

use datafusion_joins_test_s3::{BUCKET, KEY, S3Server, SECRET, bytes_fetched};

use crate::dfjoin::{Dfjoin, Outcome};
use crate::workers::{SPREAD, WorkerProcess, urls, write_table};

const JOIN: &str = "SELECT count(*) AS n FROM t JOIN dim USING (id)";

async fn serve_dimension(dfjoin: &Dfjoin) -> S3Server {
    write_table(dfjoin);
    dfjoin
        .csv(&[
            "-c",
            "COPY (SELECT value AS id FROM range(700)) TO 'dim.parquet'",
        ])
        .ok();
    let server = S3Server::start();
    server
        .put(
            "dim/0.parquet",
            std::fs::read(dfjoin.dir().join("dim.parquet")).unwrap(),
        )
        .await;
    server
}

/// Joins a local table with the one on `server`, whose endpoint and keys only the session is given.
fn join(dfjoin: &Dfjoin, server: &S3Server, flags: &[&str]) -> Outcome {
    let create =
        format!("CREATE EXTERNAL TABLE dim STORED AS PARQUET LOCATION 's3://{BUCKET}/dim/'");
    let (partitions, analyze) = (
        "SET datafusion.execution.target_partitions = 2",
        format!("EXPLAIN ANALYZE {JOIN}"),
    );
    let args = [
        "-q", "--format", "csv", "--tables", "data", "-c", SPREAD, partitions, &create, JOIN,
        &analyze,
    ];
    let mut command = dfjoin.command(&[flags, &args].concat());
    command.env("AWS_ENDPOINT", server.endpoint()).envs([
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ACCESS_KEY_ID", KEY),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
    ]);
    Outcome::of(&mut command, "")
}

#[tokio::test]
async fn running_workers_get_the_sessions_keys() {
    let dfjoin = Dfjoin::new();
    let server = serve_dimension(&dfjoin).await;
    let workers = WorkerProcess::several(&dfjoin, 2, &[]);
    let output = join(&dfjoin, &server, &["--workers", &urls(&workers)]).ok();
    assert!(
        output.starts_with("n\n700\n") && output.contains("table_hits=2"),
        "{output}"
    );
    assert!(
        output.contains("shuffle_bytes=0, broadcast_bytes=0") && !output.contains(SECRET),
        "{output}"
    );
}

#[tokio::test]
async fn local_workers_keep_their_disk_caches_for_the_next_run() {
    let dfjoin = Dfjoin::new();
    let server = serve_dimension(&dfjoin).await;
    let mut fetched = Vec::new();
    for _ in 0..2 {
        let output = join(
            &dfjoin,
            &server,
            &["--local-workers", "2", "--cache-dir", "cache"],
        )
        .ok();
        assert!(output.starts_with("n\n700\n"), "{output}");
        fetched.push(bytes_fetched(&server.take_requests(), "dim/"));
    }
    let size = std::fs::metadata(dfjoin.dir().join("dim.parquet"))
        .unwrap()
        .len() as usize;
    assert!(fetched[0] >= fetched[1] + 2 * size, "{fetched:?}");
}
