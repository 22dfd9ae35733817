//! Nothing that `dfjoin` prints, logs or saves holds a store's keys.

use datafusion_joins_test_s3::{KEY, S3Server, SECRET};

use crate::dfjoin::{Dfjoin, Outcome};

const HUSH: &str = "hush4711";

fn options(server: &S3Server, keys: &str) -> String {
    let endpoint = server.endpoint();
    format!("OPTIONS ('aws.endpoint' '{endpoint}', 'aws.allow_http' 'true', {keys})")
}

#[test]
fn no_explain_log_or_error_shows_a_key() {
    let (dfjoin, server) = (Dfjoin::new(), S3Server::start());
    let keys = format!(
        "'aws.access_key_id' '{KEY}', AWS.Secret_Access_Key '{HUSH}', 'aws.session_token' {HUSH}x"
    );
    let options = options(&server, &keys);
    let product = "SELECT a.value FROM range(100000) a, range(100000) b LIMIT 1";
    let copy = format!("COPY ({product}) TO 's3://lake/t.csv' {options};");
    let formats = ["indent", "tree", "pgjson", "graphviz"].map(|it| format!("FORMAT {it}"));
    let kinds = formats.iter().map(String::as_str).chain(["VERBOSE"]);
    let mut script: String = kinds
        .map(|kind| format!("EXPLAIN {kind} {copy}\n"))
        .collect();
    script += &format!(
        "EXPLAIN CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 's3://lake/t.csv' {options};
         {copy}
         COPY (SELECT 1) TO 't.csv' OPTIONS ('aws.secret_access_key' 'a' '{HUSH}y');
         COPY (SELECT 1) TO 't.csv' OPTIONS ('aws.secert' '{HUSH}z' oops);
         SELECT * FROM 'ftp://me:{HUSH}u@127.0.0.1:no/t.csv';"
    );
    for flags in [&["-q"][..], &["-q", "--stock"]] {
        let mut command = dfjoin.command(flags);
        let outcome = Outcome::of(command.env("RUST_LOG", "debug"), &script);
        assert_eq!(outcome.stdout.matches("plan_type").count(), 5);
        assert!(
            outcome.stderr.contains("found: '***'"),
            "{}",
            outcome.stderr
        );
        for line in outcome.stdout.lines().chain(outcome.stderr.lines()) {
            assert!(!line.contains(HUSH), "{line}");
        }
    }
}

#[test]
fn explain_analyze_of_a_copy_opens_its_store_and_writes() {
    let (dfjoin, server) = (Dfjoin::new(), S3Server::start());
    let keys = format!("'aws.access_key_id' '{KEY}', 'aws.secret_access_key' '{SECRET}'");
    let sql = format!(
        "EXPLAIN ANALYZE COPY (SELECT 7 AS n) TO 's3://lake/t.csv' {};
         SELECT * FROM 's3://lake/t.csv'",
        options(&server, &keys)
    );
    let output = dfjoin.csv(&["-c", &sql]).ok();
    assert!(output.contains("DataSinkExec"), "{output}");
    assert!(output.ends_with("n\n7\n"), "{output}");
}

#[cfg(unix)]
#[test]
fn the_history_keeps_a_statement_without_its_keys() {
    use std::io::Write;

    let dfjoin = Dfjoin::new();
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = dfjoin.command(&["-q"]);
    let child = command.env("TERM", "dumb").stdin(terminal.slave).spawn();
    let sql = format!("COPY (SELECT 1) TO 't.csv' OPTIONS ('aws.session_token' '{HUSH}');");
    let mut keyboard = std::fs::File::from(terminal.master);
    writeln!(keyboard, "{sql}\n\\q").unwrap();
    assert!(child.unwrap().wait_with_output().unwrap().status.success());
    let history = std::fs::read_to_string(dfjoin.dir().join(".dfjoin_history")).unwrap();
    assert!(history.contains(&sql.replace(HUSH, "***")), "{history}");
}
