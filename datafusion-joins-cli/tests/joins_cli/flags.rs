//! datafusion-cli's flags, and which stream gets what.

use std::io::Read;

use crate::dfjoin::{Dfjoin, Outcome};

#[test]
fn standard_output_holds_results_alone() {
    let outcome = Dfjoin::new().run(&["-c", "SELECT NULL AS a"]);
    assert!(outcome.stderr.starts_with("1 row(s) fetched."));
    assert_eq!(
        outcome.ok(),
        "+------+\n| a    |\n+------+\n| NULL |\n+------+\n"
    );
}

#[test]
fn maxrows_cuts_tables_only() {
    let run = |format| {
        let sql = "SELECT value AS v FROM range(5)";
        Dfjoin::new().run(&["-b", "2", "--maxrows", "1", "--format", format, "-c", sql])
    };
    assert_eq!(run("CSV").ok(), "v\n0\n1\n2\n3\n4\n");
    assert_eq!(
        run("json").ok(),
        "[{\"v\":0},{\"v\":1},{\"v\":2},{\"v\":3},{\"v\":4}]\n"
    );
    let table = run("table");
    assert!(table.stderr.starts_with("5 row(s) fetched. The first 1"));
    assert!(table.ok().contains("| 0 |\n| . |"));
}

#[test]
fn memory_and_disk_limits_apply() {
    let dfjoin = Dfjoin::new();
    let join = "SELECT count(*) FROM range(900000) a JOIN range(900000) b USING (value)";
    dfjoin
        .csv(&["--stock", "-m", "1m", "-c", join])
        .fails_with("Resources exhausted");
    let limit = dfjoin.csv(&[
        "-d",
        "3m",
        "-c",
        "SHOW datafusion.runtime.max_temp_directory_size",
    ]);
    assert!(limit.ok().ends_with(",3M\n"));
}

#[test]
fn bad_values_are_named() {
    let dfjoin = Dfjoin::new();
    dfjoin.run(&["-m", "lots"]).fails_with("such as 512m");
    dfjoin.run(&["-b", "0"]).fails_with("--batch-size");
    dfjoin
        .run(&["-p", "nowhere"])
        .fails_with("cannot enter nowhere");
    dfjoin
        .run(&["demo", "--scale", "0"])
        .fails_with("expected a number");
}

#[test]
fn data_path_applies_to_sql_and_not_to_scripts() {
    let dfjoin = Dfjoin::new();
    dfjoin.write("data/t.csv", "a\n7\n");
    dfjoin.write("q.sql", "SELECT * FROM 't.csv'");
    assert_eq!(dfjoin.csv(&["-p", "data", "-f", "q.sql"]).ok(), "a\n7\n");
}

#[test]
fn standard_input_can_be_a_table() {
    let dfjoin = Dfjoin::new();
    let sql = "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '/dev/stdin';
               SELECT sum(x.a) AS s FROM t x JOIN t y USING (a);";
    let mut with_data = dfjoin.command(&["--format", "csv", "-c", sql]);
    assert_eq!(Outcome::of(&mut with_data, "a\n1\n2\n").ok(), "s\n3\n");
    Outcome::of(&mut dfjoin.command(&[]), sql).fails_with("holds no table data");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let args = [
        "--format",
        "csv",
        "-c",
        "SELECT * FROM range(1000000000000)",
    ];
    let dfjoin = Dfjoin::new();
    let mut child = dfjoin.command(&args).spawn().unwrap();
    child
        .stdout
        .take()
        .unwrap()
        .read_exact(&mut [0; 10])
        .unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[cfg(target_os = "linux")]
#[test]
fn the_default_memory_limit_is_most_of_what_the_process_may_use() {
    let dfjoin = Dfjoin::new();
    let limit = |flags: &[&str]| {
        let mut shell = std::process::Command::new("/bin/sh");
        shell
            .args(["-c", "ulimit -v 2621440 && exec \"$@\"", "sh"])
            .args([env!("CARGO_BIN_EXE_dfjoin"), "-q", "--format", "csv"])
            .args(flags)
            .args(["-c", "SHOW datafusion.runtime.memory_limit"])
            .env_clear()
            .env("HOME", dfjoin.dir())
            .env("TOKIO_WORKER_THREADS", "2");
        let output = String::from_utf8(shell.output().unwrap().stdout).unwrap();
        output.trim().rsplit(',').next().unwrap().to_owned()
    };
    assert_eq!(limit(&[]), "2G");
    assert_eq!(limit(&["-m", "3g"]), "3G");
    assert_eq!(limit(&["--stock"]), "unlimited");
}
