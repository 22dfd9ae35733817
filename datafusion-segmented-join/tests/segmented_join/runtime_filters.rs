//! Runtime filters drop rows early, and never one that the answer needs.

use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::prelude::SessionContext;
use rand::prelude::*;
use tempfile::TempDir;

use crate::session::{
    Outcome, assert_all_released, config, execute, installed, metric, run, try_run,
};

fn rejected(outcome: &Outcome) -> usize {
    metric(&outcome.plan, "RuntimeFilterExec", "rows_rejected")
}

/// `facts` has each key of 0..2000 ten times, unsorted, in memory and as the Parquet table `files`.
async fn with_facts(partitions: usize, folder: &TempDir) -> SessionContext {
    let ctx = installed(config(partitions));
    let path = folder.path().join("facts.parquet");
    let path = path.display();
    execute(&ctx, &format!(
        "SET segmented_join.segment_rows = 1024;
         CREATE TABLE facts AS SELECT CAST(value * 7 % 2000 AS INT) AS k, value * 7 % 2000 * 1000000007 AS wide,
             'key number ' || (value * 7 % 2000) AS s, value % 5 AS g, 1 AS v FROM range(20000);
         COPY facts TO '{path}';
         CREATE EXTERNAL TABLE files STORED AS PARQUET LOCATION '{path}';
         CREATE TABLE few AS SELECT value AS k, value * 1000000007 AS wide, 'key number ' || value AS s FROM range(0, 2000, 200);
         CREATE TABLE all_keys AS SELECT value AS k FROM range(2000);
         CREATE TABLE groups AS SELECT value AS g FROM range(5)"
    )).await;
    ctx
}

#[tokio::test]
async fn rows_are_dropped_beneath_aggregates_joins_windows_and_unions() {
    let folder = TempDir::new().unwrap();
    for partitions in [1, 3] {
        let ctx = with_facts(partitions, &folder).await;
        for key in ["k", "wide", "s"] {
            for probe in [
                format!("SELECT {key}, sum(v) AS v FROM facts GROUP BY {key}"),
                format!("SELECT {key}, v FROM groups JOIN facts USING (g)"),
                format!(
                    "SELECT {key}, v + count(*) OVER (PARTITION BY {key}) - 10 AS v FROM facts"
                ),
                format!(
                    "SELECT {key}, sum(v) / 2 AS v FROM (SELECT * FROM facts UNION ALL SELECT * FROM facts) GROUP BY 1"
                ),
            ] {
                let sql = format!("SELECT sum(v) FROM few JOIN ({probe}) p USING ({key})");
                let outcome = run(&ctx, &sql).await;
                assert_eq!(outcome.rows(), ["100"], "{sql}");
                assert!(rejected(&outcome) > 19_000, "{}", outcome.text());
            }
        }
        assert_all_released(&ctx.runtime_env()).await;
    }
}

#[tokio::test]
async fn the_bound_of_one_extreme_does_not_hide_another() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("f.parquet");
    let path = path.display();
    let ctx = installed(config(2));
    execute(&ctx, &format!(
        "SET segmented_join.segment_rows = 2;
         SET datafusion.execution.batch_size = 4;
         COPY (SELECT value * 7 % 1000 AS k, value AS a, value AS b, CASE WHEN value > 15000 THEN value END AS n
             FROM range(20000)) TO '{path}';
         CREATE EXTERNAL TABLE f STORED AS PARQUET LOCATION '{path}';
         CREATE TABLE d AS SELECT value AS k FROM range(0, 1000, 100)"
    )).await;
    for (other, expected) in [("b + 1", "19901"), ("n", "19900")] {
        let sql = format!("SELECT min(a) + max({other}) FROM d JOIN f USING (k)");
        assert_eq!(run(&ctx, &sql).await.rows(), [expected], "{sql}");
    }
}

#[tokio::test]
async fn a_selective_filter_runs_inside_the_parquet_scan() {
    let folder = TempDir::new().unwrap();
    let ctx = with_facts(3, &folder).await;
    let sql = "SELECT sum(v) FROM few JOIN files USING (k) WHERE g < 5";
    let outcome = run(&ctx, sql).await;
    assert_eq!(outcome.rows(), ["100"]);
    assert_eq!(metric(&outcome.plan, "DataSourceExec", "output_rows"), 100);
}

/// `sales` has 20 row groups of one `day` each. `k` comes in runs of ten rows, and `scattered` in none.
/// DataFusion's own reader reads it.
async fn with_sales(folder: &TempDir, settings: &str) -> SessionContext {
    let ctx = installed(config(1));
    let path = folder.path().join("sales.parquet");
    let path = path.display();
    execute(&ctx, &format!(
        "SET segmented_join.segment_rows = 1024;
         SET segmented_join.scan_selectively = false;
         {settings}
         COPY (SELECT value / 1000 AS day, value / 10 % 100 AS k, value % 100 AS scattered, value % 2 AS odd, 1 AS v
             FROM range(20000)) TO '{path}' OPTIONS ('format.max_row_group_size' 1000);
         CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION '{path}';
         CREATE TABLE wanted AS SELECT value AS k FROM range(0, 100, 25)"
    )).await;
    ctx
}

#[tokio::test]
async fn a_scans_own_predicate_prunes_and_filters_as_it_would_without_the_join() {
    let folder = TempDir::new().unwrap();
    let sql =
        "SELECT sum(v), max(scattered) FROM wanted JOIN sales USING (k) WHERE day < 5 AND odd = 1";
    for (settings, scanned) in [
        ("", 200),
        (
            "SET datafusion.execution.parquet.pushdown_filters = true;",
            100,
        ),
    ] {
        let outcome = run(&with_sales(&folder, settings).await, sql).await;
        assert_eq!(outcome.rows(), ["100,59"]);
        let of_scan = |name| metric(&outcome.plan, "DataSourceExec", name);
        assert_eq!(of_scan("output_rows"), scanned);
        assert_eq!(of_scan("pushdown_rows_pruned"), 5000 - scanned);
    }
}

#[tokio::test]
async fn a_scan_of_a_remote_store_is_read_in_one_round() {
    let folder = TempDir::new().unwrap();
    let ctx = with_sales(&folder, "").await;
    let files = ctx
        .runtime_env()
        .object_store(ObjectStoreUrl::local_filesystem());
    ctx.register_object_store(
        ObjectStoreUrl::parse("lake://a").unwrap().as_ref(),
        files.unwrap(),
    );
    let location = format!("lake://a{}/sales.parquet", folder.path().display());
    execute(
        &ctx,
        &format!("CREATE EXTERNAL TABLE remote STORED AS PARQUET LOCATION '{location}'"),
    )
    .await;
    for (table, scanned) in [("sales", 800), ("remote", 20_000)] {
        let sql = format!("SELECT sum(v), max(day + odd) FROM wanted JOIN {table} USING (k)");
        let outcome = run(&ctx, &sql).await;
        assert_eq!(outcome.rows(), ["800,20"]);
        assert_eq!(
            metric(&outcome.plan, "DataSourceExec", "output_rows"),
            scanned
        );
    }
}

#[tokio::test]
async fn a_scan_does_not_skip_between_scattered_rows() {
    let folder = TempDir::new().unwrap();
    let sql = "SELECT sum(v), max(day + odd) FROM wanted JOIN sales ON wanted.k = scattered";
    let outcome = run(&with_sales(&folder, "").await, sql).await;
    assert_eq!(outcome.rows(), ["800,20"]);
    let tested = metric(&outcome.plan, "DataSourceExec", "pushdown_rows_matched");
    assert_eq!(tested, 20_000);
}

#[tokio::test]
async fn rows_that_were_dropped_cannot_make_an_expression_fail() {
    let ctx = installed(config(1));
    execute(&ctx,
        "SET segmented_join.segment_rows = 2;
         SET datafusion.execution.batch_size = 100;
         CREATE TABLE d AS SELECT value AS k FROM range(1);
         CREATE TABLE f AS SELECT CASE WHEN value < 200 AND value <> 50 THEN 0 ELSE 1 + value % 20 END AS k,
             CASE WHEN value = 50 THEN 0 ELSE 1 END AS v FROM range(1000);
         CREATE TABLE x AS SELECT CASE WHEN value = 7 THEN 7 ELSE 0 END AS k FROM range(100);
         CREATE TABLE y AS SELECT value % 2 * 7 AS k, 1 AS w FROM range(1000)",
    ).await;
    for (probe, expected) in [
        ("SELECT k, 1000 / sum(v) AS r FROM f GROUP BY k", "5"),
        (
            "SELECT k, 1000 / sum(v) OVER (PARTITION BY k) AS r FROM f",
            "995",
        ),
        (
            "SELECT x.k, 10 / coalesce(w, 0) AS r FROM x LEFT JOIN y ON x.k = y.k",
            "495000",
        ),
    ] {
        let sql = format!("SELECT sum(r) FROM d JOIN ({probe}) p USING (k)");
        assert_eq!(run(&ctx, &sql).await.rows(), [expected], "{sql}");
    }
}

#[tokio::test]
async fn a_filter_that_rejects_little_or_is_switched_off_changes_nothing() {
    let folder = TempDir::new().unwrap();
    let ctx = with_facts(1, &folder).await;
    let sql = "SELECT count(*) FROM all_keys JOIN (SELECT k FROM groups JOIN facts USING (g)) f ON all_keys.k = f.k WHERE concat(all_keys.k, '') <> '7'";
    let outcome = run(&ctx, sql).await;
    assert!(outcome.text().contains("RuntimeFilterExec"));
    assert_eq!(
        (outcome.rows(), rejected(&outcome)),
        (vec!["19990".into()], 0)
    );

    execute(&ctx, "SET segmented_join.runtime_filters = false").await;
    let outcome = run(&ctx, sql).await;
    assert!(!outcome.text().contains("RuntimeFilterExec"));
    assert_eq!(outcome.rows(), ["19990"]);
}

#[tokio::test]
async fn each_round_of_a_recursive_query_has_its_own_keys() {
    let folder = TempDir::new().unwrap();
    let ctx = with_facts(1, &folder).await;
    let sql = "WITH RECURSIVE walk AS (SELECT CAST(0 AS BIGINT) AS k UNION ALL
        SELECT f.k + f.n * 10 FROM walk JOIN (SELECT k, count(*) AS n FROM facts GROUP BY k) f ON walk.k = f.k)
        SELECT count(*), max(k) FROM walk";
    let outcome = run(&ctx, sql).await;
    assert!(outcome.text().contains("RuntimeFilterExec"));
    assert_eq!(outcome.rows(), ["21,2000"]);
}

/// A query with the columns `a`, `b` and `s`.
fn random_query(rng: &mut StdRng, depth: usize) -> String {
    if depth == 0 {
        return format!("SELECT a, b, s FROM t{}", rng.random_range(0..4));
    }
    let shallower = rng.random_range(0..depth);
    let (x, y) = (random_query(rng, shallower), random_query(rng, depth - 1));
    let mut column = || *["a", "b"].choose(rng).unwrap();
    let (c, d, e) = (column(), column(), column());
    let on = match rng.random_range(0..6) {
        0 => format!("(x.{c} IS NOT DISTINCT FROM y.{d})"),
        1 => "x.s = y.s".to_owned(),
        2 => "x.a = y.b AND x.b = y.a".to_owned(),
        3 => format!("x.{c} = y.{d} AND x.s <= y.s"),
        _ => format!("x.{c} = y.{d}"),
    };
    let mut pick = |options: &[&'static str]| *options.choose(rng).unwrap();
    let sides = [(); 3].map(|_| pick(&["x", "y"]));
    let kind = pick(&["INNER", "INNER", "LEFT", "RIGHT", "FULL"]);
    let existence = pick(&["SEMI", "ANTI"]);
    match rng.random_range(if depth == 3 { 0..6 } else { 0..13 }) {
        0..4 => format!(
            "SELECT {}.a, {}.b, {}.s FROM ({x}) x {kind} JOIN ({y}) y ON {on}",
            sides[0], sides[1], sides[2]
        ),
        4 => format!("SELECT x.* FROM ({x}) x LEFT {existence} JOIN ({y}) y ON {on}"),
        5 => format!("SELECT y.* FROM ({x}) x RIGHT {existence} JOIN ({y}) y ON {on}"),
        6 => format!("SELECT a, count(*) AS b, s FROM ({y}) GROUP BY a, s"),
        7 => format!("SELECT a, count(*) AS b, s FROM ({y}) GROUP BY ROLLUP (s, a)"),
        8 => format!("SELECT a, count(*) OVER (PARTITION BY {e}) AS b, s FROM ({y})"),
        9 => format!("SELECT * FROM ({y}) ORDER BY b, a, s LIMIT 20"),
        10 => format!("SELECT * FROM ({x}) UNION ALL SELECT * FROM ({y})"),
        11 => format!("SELECT * FROM ({y}) WHERE {c} NOT IN (SELECT {d} FROM ({x}) WHERE s > '3')"),
        _ => format!("SELECT b AS a, a + 1 AS b, s FROM ({y}) WHERE a <> 3"),
    }
}

#[tokio::test]
async fn random_queries_give_the_rows_that_they_give_unfiltered() {
    let folder = TempDir::new().unwrap();
    let mut fired = 0;
    for partitions in [1, 2] {
        let ctx = installed(config(partitions).with_batch_size(16));
        let path = folder.path().join("t3.parquet");
        let path = path.display();
        execute(&ctx, &format!(
            "SET segmented_join.segment_rows = 2;
             CREATE TABLE t0 AS SELECT nullif(value * 9, 18) AS a, value * 2 AS b, CAST(value AS VARCHAR) AS s FROM range(4);
             CREATE TABLE t1 AS SELECT CAST(value % 20 - 3 AS INT) AS a, nullif(value % 11, 2) AS b, nullif(CAST(value % 9 AS VARCHAR), '1') AS s FROM range(40);
             CREATE TABLE t2 AS SELECT nullif(value % 30, 9) AS a, CAST(value % 17 AS SMALLINT) AS b, CAST(value % 13 AS VARCHAR) AS s FROM range(60);
             COPY (SELECT nullif(value * value, 4) AS a, value * 7 % 500 AS b, CAST(value % 23 AS VARCHAR) AS s FROM range(80)) TO '{path}';
             CREATE EXTERNAL TABLE t3 STORED AS PARQUET LOCATION '{path}'"
        )).await;
        for seed in 0..120 {
            let sql = random_query(&mut StdRng::seed_from_u64(seed * 2 + partitions as u64), 3);
            let mut outcomes = Vec::new();
            for filters in [false, true] {
                execute(
                    &ctx,
                    &format!(
                        "SET segmented_join.runtime_filters = {filters};
                     SET datafusion.optimizer.enable_dynamic_filter_pushdown = {filters}"
                    ),
                )
                .await;
                outcomes.push(try_run(&ctx, &sql).await);
            }
            // DataFusion fails to plan a few of these by itself.
            let Ok(expected) = outcomes.remove(0) else {
                continue;
            };
            let actual = outcomes.remove(0).unwrap();
            assert_eq!(
                actual.sorted_rows(),
                expected.sorted_rows(),
                "{sql}\n{}",
                actual.text()
            );
            fired += usize::from(rejected(&actual) > 0);
        }
    }
    assert!(fired > 60, "filters dropped rows in {fired} queries");
}
