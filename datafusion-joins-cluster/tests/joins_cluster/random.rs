//! Random queries over tables that are spread as files, on workers and on one machine.
//!
//! `CLUSTER_SEEDS=0..2000` runs other seeds than the few of CI.

#[path = "../../../datafusion-joins/tests/joins/subqueries/generator.rs"]
#[allow(dead_code)]
mod generator;
#[path = "../../../datafusion-joins/tests/joins/subqueries/queries.rs"]
mod queries;

use std::fs::{self, File};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::parquet::arrow::ArrowWriter;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::cluster::{Cluster, rows};
use generator::{Generator, Row, Scope};

fn seeds() -> Range<u64> {
    let range = std::env::var("CLUSTER_SEEDS").unwrap_or("0..24".into());
    let (start, end) = range.split_once("..").expect("CLUSTER_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

/// The seed picks among the settings that change where stages are cut.
async fn vary_settings(cluster: &Cluster, seed: u64) {
    let threshold = if seed.is_multiple_of(2) { 0 } else { 1 << 20 };
    for setting in [
        format!("datafusion.optimizer.hash_join_single_partition_threshold = {threshold}"),
        format!("datafusion.optimizer.hash_join_single_partition_threshold_rows = {threshold}"),
        format!(
            "datafusion.execution.target_partitions = {}",
            2 + seed % 3 / 2
        ),
        format!("segmented_join.enabled = {}", !seed.is_multiple_of(5)),
        format!("bucket_join.force = {}", seed % 7 < 4),
        "join_watchdog.enabled = false".into(),
    ] {
        cluster.set(&setting).await;
    }
}

async fn write_table(cluster: &Cluster, seed: u64, index: usize, table: &[Row]) {
    let folder = cluster.dir.path().join(format!("{seed}/{index}/"));
    fs::create_dir_all(&folder).unwrap();
    for part in 0..3 {
        let column = |at: usize| -> ArrayRef {
            let values = table.iter().skip(part).step_by(3).map(|row| row[at]);
            Arc::new(Int64Array::from_iter(values))
        };
        let columns = [("a", column(0), index > 0), ("b", column(1), index > 0)];
        let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
        let file = File::create(folder.join(format!("{part}.parquet"))).unwrap();
        let mut writer = ArrowWriter::try_new(file, batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
    }
    let sql = format!(
        "CREATE OR REPLACE EXTERNAL TABLE table{index} STORED AS PARQUET LOCATION '{}'",
        folder.display()
    );
    rows(&cluster.ctx, &sql).await.unwrap();
}

#[derive(Default)]
struct Tally {
    on_workers: usize,
    failures: Vec<String>,
}

impl Tally {
    async fn compare(
        &mut self,
        cluster: &Cluster,
        seed: u64,
        sql: &str,
        mut expected: Vec<String>,
    ) {
        let actual = cluster.run(sql).await.map(|(plan, mut rows)| {
            self.on_workers += usize::from(plan.starts_with("ClusterExec"));
            rows.sort();
            rows
        });
        expected.sort();
        if actual.as_ref().ok() != Some(&expected) {
            let actual = actual.map_err(|error| error.to_string());
            let failure = format!("seed {seed}: {sql}\n  expected {expected:?}\n  got {actual:?}");
            self.failures.push(failure);
        }
    }

    fn assert_passed(self) {
        let (on_workers, seeds) = (self.on_workers, seeds().count());
        println!("{on_workers} queries of {seeds} seeds ran on workers");
        assert!(self.failures.is_empty(), "{}", self.failures.join("\n"));
        assert!(on_workers * 4 >= seeds);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nested_queries_match_row_by_row_evaluation() {
    let (cluster, mut tally) = (Cluster::new(3).await, Tally::default());
    for seed in seeds() {
        let mut generator = Generator::new(seed);
        let scope = Scope {
            depth: 1 + generator.below(2),
            ..Scope::default()
        };
        let is_nested = |text: &str| text.matches("SELECT").count() > 1 && text.len() < 900;
        let mut queries = std::iter::repeat_with(|| generator.query(&scope, 2));
        let query = queries.find(|query| is_nested(&query.text)).unwrap();
        // An uncorrelated subquery may run, and fail, although the outer table is empty.
        let has_rows = generator.tables.iter().all(|table| !table.is_empty());
        let Some(expected) = (query.eval)(&Vec::new()).filter(|_| has_rows) else {
            continue;
        };
        for (index, table) in generator.tables.iter().enumerate() {
            write_table(&cluster, seed, index, table).await;
        }
        vary_settings(&cluster, seed).await;
        let line = |row: &Row| {
            row.map(|it| it.map_or(String::new(), |it| it.to_string()))
                .join("|")
        };
        let expected = expected.iter().map(line).collect();
        tally.compare(&cluster, seed, &query.text, expected).await;
    }
    tally.assert_passed();
}

/// A query of the columns `id` and `k`, whose rows do not depend on the order of any input.
fn relation(random: &mut StdRng, depth: usize) -> String {
    let pick = |random: &mut StdRng, choices: &[&'static str]| *choices.choose(random).unwrap();
    if depth == 0 {
        let table = pick(random, &["t", "u", "t_4", "u_4", "u_6"]);
        let filter = pick(random, &["true", "true", "id % 3 > 0", "k = 2", "k > 1"]);
        return format!("SELECT id, k FROM {table} WHERE {filter}");
    }
    let other_depth = random.random_range(0..depth);
    let (a, b) = (relation(random, depth - 1), relation(random, other_depth));
    let on = pick(
        random,
        &[
            "a.k = b.k",
            "a.k = b.k",
            "a.k = b.k AND a.id < b.id",
            "a.k = b.id",
            "a.k IS NOT DISTINCT FROM b.k",
            "a.id BETWEEN b.k AND b.k + 1",
            "a.id = b.k OR a.k = b.id",
        ],
    );
    match random.random_range(0..10) {
        0..3 => {
            let kind = pick(random, &["INNER", "LEFT", "RIGHT", "FULL"]);
            let key = pick(random, &["a.k", "b.k"]);
            format!(
                "SELECT coalesce(a.id + b.id, a.id, b.id) AS id, {key} AS k FROM ({a}) a {kind} JOIN ({b}) b ON {on}"
            )
        }
        3 => {
            let kind = pick(random, &["SEMI", "ANTI"]);
            format!("SELECT a.id, a.k FROM ({a}) a LEFT {kind} JOIN ({b}) b ON {on}")
        }
        4 => {
            let call = pick(
                random,
                &[
                    "sum(id)",
                    "count(DISTINCT id)",
                    "first_value(id ORDER BY id DESC)",
                ],
            );
            let keys = pick(random, &["k", "k", "ROLLUP (k)", "k, id"]);
            format!("SELECT {call} AS id, k FROM ({a}) a GROUP BY {keys}")
        }
        5 | 6 => {
            let call = pick(
                random,
                &[
                    "count(*)",
                    "sum(id) FILTER (WHERE id % 2 = 0)",
                    "CAST(rank()",
                ],
            );
            let keys = pick(random, &["", "PARTITION BY k", "PARTITION BY k, id % 2"]);
            let order = pick(random, &["ORDER BY id", "ORDER BY id DESC"]);
            let end = if call.starts_with("CAST") {
                " AS BIGINT)"
            } else {
                ""
            };
            format!("SELECT {call} OVER ({keys} {order}){end} AS id, k FROM ({a}) a")
        }
        7 => {
            let limit = pick(random, &["LIMIT 5", "LIMIT 7 OFFSET 3", "OFFSET 4"]);
            format!("SELECT id, k FROM ({a}) a ORDER BY k, id DESC {limit}")
        }
        _ => {
            let operator = pick(
                random,
                &["UNION ALL", "UNION ALL", "UNION", "EXCEPT ALL", "INTERSECT"],
            );
            format!("({a}) {operator} ({b})")
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_windows_and_limits_match_one_machine() {
    let (cluster, mut tally) = (Cluster::new(3).await, Tally::default());
    let table = |count, keys| {
        format!("SELECT value AS id, nullif(value % {keys}, 3) AS k FROM range({count})")
    };
    cluster.table("t", 4, &table(23, 7)).await;
    cluster.table("u", 3, &table(14, 9)).await;
    for (name, source, count) in [("t_4", "t", 4), ("u_4", "u", 4), ("u_6", "u", 6)] {
        cluster.bucketed(name, source, count).await;
    }
    let alone = &cluster.stock;
    datafusion_joins::install(alone);
    rows(alone, "SET join_watchdog.enabled = false")
        .await
        .unwrap();
    for seed in seeds() {
        let sql = relation(&mut StdRng::seed_from_u64(seed), 1 + seed as usize / 3 % 3);
        vary_settings(&cluster, seed).await;
        match rows(alone, &sql).await {
            Ok(expected) => tally.compare(&cluster, seed, &sql, expected).await,
            Err(error) => tally
                .failures
                .push(format!("seed {seed}, on one machine: {sql}\n  {error}")),
        }
    }
    tally.assert_passed();
}
