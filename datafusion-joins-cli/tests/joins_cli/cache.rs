//! The dimension cache through `dfjoin`, on a real S3 server.

use datafusion_joins_test_s3::{KEY, S3Server, SECRET, bytes_fetched};

use crate::dfjoin::Dfjoin;

const JOIN: &str = "SELECT sum(v) AS total FROM fact JOIN dim USING (k);";

fn options(server: &S3Server) -> String {
    format!(
        "OPTIONS ('aws.endpoint' '{}', 'aws.allow_http' 'true', 'aws.region' 'us-east-1',
                  'aws.access_key_id' '{KEY}', 'aws.secret_access_key' '{SECRET}')",
        server.endpoint()
    )
}

/// Each of the 100 keys has `value`, and meets 10 fact rows. Returns the SQL that opens the tables.
fn lake(dfjoin: &Dfjoin, server: &S3Server, value: i64) -> String {
    let options = options(server);
    let write = format!(
        "COPY (SELECT value AS k, {value} AS v FROM range(100)) TO 's3://lake/dim/0.parquet' {options};
         COPY (SELECT value % 100 AS k FROM range(1000)) TO 's3://lake/fact/0.parquet';"
    );
    dfjoin.csv(&["-c", &write]).ok();
    server.take_requests();
    let create = |name| {
        format!(
            "CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION 's3://lake/{name}/' {options};"
        )
    };
    create("dim") + &create("fact")
}

#[test]
fn a_second_process_fetches_no_dimension_byte_but_sees_a_new_version() {
    let (dfjoin, server) = (Dfjoin::new(), S3Server::start());
    server.freeze_times();
    let sql = lake(&dfjoin, &server, 1) + JOIN;
    let run = || {
        dfjoin
            .csv(&["--cache-dir", "cache", "--cache-disk", "10m", "-c", &sql])
            .ok()
    };
    assert_eq!(run(), "total\n1000\n");
    assert!(bytes_fetched(&server.take_requests(), "dim/") > 0);
    assert_eq!(run(), "total\n1000\n");
    assert_eq!(bytes_fetched(&server.take_requests(), "dim/"), 0);

    let list = "SELECT layer, location, store FROM replicated_read_cache() WHERE layer = 'disk'";
    let entry = format!("disk,s3://lake/dim/0.parquet,{}", server.endpoint());
    let list = sql.replace(JOIN, list);
    let listed = dfjoin.csv(&["--cache-dir", "cache", "-c", &list]).ok();
    assert_eq!(listed, format!("layer,location,store\n{entry}\n"));

    lake(&dfjoin, &server, 2);
    assert_eq!(run(), "total\n2000\n");
}

#[test]
fn the_cache_outlasts_a_new_store_and_a_new_memory_limit() {
    let (dfjoin, server) = (Dfjoin::new(), S3Server::start());
    let reopen = options(&server).replace("us-east-1", "eu-west-1");
    let sql = format!(
        "{} {JOIN}
         CREATE EXTERNAL TABLE again STORED AS PARQUET LOCATION 's3://lake/fact/' {reopen};
         SET datafusion.runtime.memory_limit = '500M';
         EXPLAIN ANALYZE {JOIN}",
        lake(&dfjoin, &server, 1)
    );
    let output = dfjoin.csv(&["-c", &sql]).ok();
    assert!(output.contains("table_hits=1"), "{output}");
}

#[test]
fn processes_that_share_a_folder_get_right_answers() {
    let (dfjoin, server) = (Dfjoin::new(), S3Server::start());
    let sql = lake(&dfjoin, &server, 3)
        + JOIN
        + "SELECT 1 FROM replicated_read_cache_clear() WHERE bytes = 0;"
        + JOIN;
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let outcome = dfjoin.csv(&["--cache-dir", "cache", "-c", &sql]);
                assert_eq!(outcome.stderr, "");
                assert_eq!(outcome.ok().matches("total\n3000\n").count(), 2);
            });
        }
    });
}

#[test]
fn a_folder_that_cannot_be_used_costs_a_warning() {
    let (dfjoin, server) = (Dfjoin::new(), S3Server::start());
    dfjoin.write("a_file", "");
    let sql = lake(&dfjoin, &server, 1) + JOIN;
    let outcome = dfjoin.csv(&["--cache-dir", "a_file", "-c", &sql]);
    assert!(
        outcome.stderr.contains("a_file/v1 cannot be opened"),
        "{}",
        outcome.stderr
    );
    assert_eq!(outcome.ok(), "total\n1000\n");
}

#[test]
fn bad_cache_flags_are_refused() {
    let dfjoin = Dfjoin::new();
    dfjoin
        .run(&["--cache-disk", "1g"])
        .fails_with("--cache-dir");
    dfjoin
        .run(&["--cache-memory", "lots"])
        .fails_with("expected a size");
}
