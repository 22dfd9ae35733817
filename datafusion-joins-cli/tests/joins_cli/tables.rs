//! `--tables`.

use crate::dfjoin::Dfjoin;

/// Writes a Parquet file with the one row `n`.
fn write_parquet(dfjoin: &Dfjoin, name: &str, n: i32) {
    dfjoin
        .csv(&["-c", &format!("COPY (SELECT {n} AS n) TO 'new.parquet'")])
        .ok();
    dfjoin.write(
        name,
        std::fs::read(dfjoin.dir().join("new.parquet")).unwrap(),
    );
}

#[test]
fn files_and_folders_become_tables() {
    let dfjoin = Dfjoin::new();
    write_parquet(&dfjoin, "bob's [data]/Orders.parquet", 1);
    write_parquet(&dfjoin, "bob's [data]/My Items/day=5/part-0.parquet", 20);
    write_parquet(&dfjoin, "bob's [data]/spark.parquet/part-0.parquet", 300);
    dfjoin.write("bob's [data]/spark.parquet/_SUCCESS", "");
    dfjoin.write("bob's [data]/README.md", "");
    let sql = "SELECT o.n + i.n + s.n AS n, day FROM Orders o, \"My Items\" i, spark s";
    assert_eq!(
        dfjoin.csv(&["--tables", "bob's [data]", "-c", sql]).ok(),
        "n,day\n321,5\n"
    );
}

#[test]
fn folders_that_are_not_plain_parquet_are_skipped_with_a_warning() {
    let dfjoin = Dfjoin::new();
    write_parquet(&dfjoin, "data/delta/part-0.parquet", 1);
    dfjoin.write("data/delta/_delta_log/0.json", "{}");
    dfjoin.write("data/notes/a.txt", "");
    let outcome = dfjoin.csv(&["--stock", "--tables", "data", "-c", "SELECT * FROM delta"]);
    assert!(outcome.stderr.contains("notes: it holds no .parquet, .csv"));
    outcome.fails_with("may hold deleted rows");
}

#[test]
fn a_missing_folder_a_broken_file_and_a_clash_are_named() {
    let dfjoin = Dfjoin::new();
    dfjoin.write("broken/t.parquet", "not Parquet at all");
    write_parquet(&dfjoin, "clash/t.parquet", 1);
    write_parquet(&dfjoin, "clash/t/0.parquet", 2);
    dfjoin
        .run(&["--tables", "gone"])
        .fails_with("cannot read gone");
    write_parquet(&dfjoin, "broken/whole.parquet", 1);
    let query = |sql| dfjoin.csv(&["--tables", "broken", "-c", sql]);
    assert_eq!(query("SELECT * FROM whole").ok(), "n\n1\n");
    query("SELECT count(*) FROM t").fails_with("Error during planning: cannot open");
    query("SELECT * FROM whale").fails_with("Did you mean whole?");
    dfjoin
        .run(&["--tables", "clash"])
        .fails_with("already exists");
}

#[test]
fn a_folder_written_with_bucket_options_reopens_as_a_bucketed_table() {
    let dfjoin = Dfjoin::new();
    for (table, rows) in [("sales", 100), ("none", 0)] {
        let sql = format!(
            "CREATE EXTERNAL TABLE t (k BIGINT, p INT) STORED AS PARQUET PARTITIONED BY (p)
             LOCATION 'data/{table}/'
             OPTIONS ('bucket.columns' 'k', 'bucket.count' '8', 'bucket.hash' 'hive-v2');
             INSERT INTO t SELECT value, value % 2 FROM range({rows})"
        );
        dfjoin.csv(&["-c", &sql]).ok();
    }
    let query = |sql| dfjoin.csv(&["--tables", "data", "-c", sql]).ok();
    assert_eq!(query("SELECT p + 1 AS n FROM sales WHERE k = 43"), "n\n2\n");
    assert!(query("EXPLAIN SELECT p FROM sales WHERE k = 43").contains("buckets: 1/8"));
    assert_eq!(query("SELECT count(k) AS n FROM \"none\""), "n\n0\n");

    let sql = "SELECT count(p) AS n FROM sales";
    let stock = dfjoin.csv(&["--stock", "--tables", "data", "-c", sql]);
    assert_eq!(stock.ok(), "n\n100\n");
}
