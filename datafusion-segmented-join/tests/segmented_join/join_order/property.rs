//! Random trees of joins, over tables with random statistics, against stock DataFusion.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use datafusion::physical_plan::displayable;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_segmented_join::SegmentedJoinConfig;
use rand::prelude::*;

use super::tables::ClaimedTable;
use super::{REWRITES, use_only};
use crate::session::{Plan, installed, plan, try_run};

const TABLES: usize = 4;
const MIN_CHANGED: usize = 5;
/// Every table has the same column names, as self joins do.
const NUMBERS: [&str; 3] = ["k", "j", "narrow"];

fn random_table(rng: &mut StdRng) -> RecordBatch {
    let rows = *[0, 5, 8, 8, 10, 10, 12, 12, 12, 12].choose(rng).unwrap();
    let null_share = *[0.0, 0.15].choose(rng).unwrap();
    let mut numbers = || -> Vec<Option<i64>> {
        let number = |_| (!rng.random_bool(null_share)).then(|| rng.random_range(0..6));
        (0..rows).map(number).collect()
    };
    let mut sorted = numbers();
    sorted.sort();
    let narrow = numbers().into_iter().map(|it| Some(it? as i32));
    let text = numbers().into_iter().map(|it| Some(format!("v{}", it?)));
    let columns: [(_, ArrayRef, _); 4] = [
        ("k", Arc::new(Int64Array::from(sorted)), true),
        ("j", Arc::new(Int64Array::from(numbers())), true),
        ("narrow", Arc::new(Int32Array::from_iter(narrow)), true),
        ("v", Arc::new(StringArray::from_iter(text)), true),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

/// Part of a `FROM` clause, and the aliases that it shows.
struct Tree {
    sql: String,
    aliases: Vec<String>,
}

struct Generator {
    rng: StdRng,
    join_types: &'static [&'static str],
    aliases: usize,
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).unwrap().clone()
    }

    fn table(&mut self) -> String {
        format!("t{}", self.rng.random_range(0..TABLES))
    }

    fn number(&mut self, tree: &Tree) -> String {
        let column = self.pick(&["k", "k", "k", "j", "j", "narrow"]);
        format!("{}.{column}", self.pick(&tree.aliases))
    }

    fn leaf(&mut self) -> Tree {
        self.aliases += 1;
        let (table, alias) = (self.table(), format!("a{}", self.aliases));
        let (column, bound) = (self.pick(&NUMBERS), self.rng.random_range(2..6));
        let rows = match self.rng.random_range(0..12) {
            0 | 1 => format!("(SELECT * FROM {table} WHERE {column} < {bound})"),
            2 | 3 => format!("(SELECT * FROM {table} WHERE v <> 'v{bound}')"),
            4 => format!(
                "(SELECT k, max(j) j, min(narrow) narrow, max(v) v FROM {table} GROUP BY k)"
            ),
            5 => format!("(SELECT * FROM {table} ORDER BY j, k, narrow, v LIMIT {bound})"),
            _ => table,
        };
        Tree {
            sql: format!("{rows} {alias}"),
            aliases: vec![alias],
        }
    }

    fn condition(&mut self, left: &Tree, right: &Tree) -> String {
        let key = format!("{} = {}", self.number(left), self.number(right));
        let (a, b) = (self.number(left), self.number(right));
        let (c, d) = (self.pick(&left.aliases), self.pick(&right.aliases));
        match self.rng.random_range(0..20) {
            0 => format!("{key} AND {a} = {b}"),
            1 | 2 => format!("{key} AND {a} <= {b}"),
            3 => format!("{key} AND ({a} IS NULL OR {c}.v <> {d}.v)"),
            4 => format!("{key} AND {a} + {b} > 2"),
            5 => format!("{c}.v = {d}.v"),
            6 => format!("({a} IS NOT DISTINCT FROM {b})"),
            7 => format!("{a} + 1 = {b}"),
            _ => key,
        }
    }

    fn tree(&mut self, leaves: usize) -> Tree {
        if leaves == 1 {
            return self.leaf();
        }
        let on_the_right = match self.rng.random_bool(0.7) {
            true => 1,
            false => self.rng.random_range(1..leaves),
        };
        let (left, right) = (self.tree(leaves - on_the_right), self.tree(on_the_right));
        let (join_type, on) = (self.pick(self.join_types), self.condition(&left, &right));
        let sql = format!("({} {join_type} JOIN {} ON {on})", left.sql, right.sql);
        let aliases = match join_type {
            "LEFT SEMI" | "LEFT ANTI" => left.aliases,
            "RIGHT SEMI" | "RIGHT ANTI" => right.aliases,
            _ => [left.aliases, right.aliases].concat(),
        };
        Tree { sql, aliases }
    }

    fn query(&mut self, leaves: usize, rewrites: &[&str]) -> String {
        let tree = self.tree(leaves);
        let (a, b, key) = (self.number(&tree), self.number(&tree), self.number(&tree));
        let (list, bound) = (self.table(), self.rng.random_range(0..6));
        let mut from = tree.sql;
        if rewrites == ["stream_not_in"] || self.rng.random_bool(0.1) {
            let listed = self.pick(&["k", "j"]);
            from += &format!(
                " WHERE {key} NOT IN (SELECT {listed} FROM {list} WHERE narrow < {bound})"
            );
        } else if self.rng.random_bool(0.1) {
            from += &format!(" WHERE {a} = 1 OR EXISTS (SELECT 1 FROM {list} WHERE j = {key})");
        }
        if rewrites == ["aggregate_early"] || self.rng.random_bool(0.2) {
            let (named, summed) = (self.pick(&tree.aliases), self.pick(&tree.aliases));
            let totals = self.pick(&[
                "count(*)",
                "count(*)",
                "1",
                "sum(_.j * 2 + _.k), count(_.k), avg(_.narrow)",
                "min(_.j), sum(CASE WHEN _.k > 2 THEN 1 ELSE 0 END)",
            ]);
            let totals = totals.replace('_', &summed);
            let name = format!("concat(CAST({named}.narrow AS VARCHAR), '!') x, {named}.j % 2 y");
            let keys = format!("{named}.v, {summed}.j");
            let sets = self.pick(&["ROLLUP", "CUBE"]);
            return match self.rng.random_range(0..4) {
                0 => format!("SELECT {totals} FROM {from}"),
                1 => format!(
                    "SELECT {keys}, grouping({named}.v), {totals} FROM {from} GROUP BY {sets} ({keys})"
                ),
                _ => format!("SELECT {name}, {totals} FROM {from} GROUP BY 1, 2"),
            };
        }
        match self.rng.random_range(0..7) {
            6 => format!(
                "WITH c AS (SELECT {a} x, count(*) n FROM {from} GROUP BY {a}) \
                 SELECT * FROM c l LEFT JOIN c r ON l.x = r.x + 1 AND r.x < 4 WHERE l.x > 1"
            ),
            0 => format!("SELECT count(*) FROM {from}"),
            1 => format!("SELECT {a} x, count(*), sum({b}) FROM {from} GROUP BY {a}"),
            2 => format!("SELECT {a} x, {b} y FROM {from} ORDER BY x, y LIMIT 7"),
            _ => format!(
                "SELECT {a} x, {b} y, {}.v FROM {from}",
                self.pick(&tree.aliases)
            ),
        }
    }
}

/// Stock DataFusion over batches in memory, and ours over files with made-up statistics.
fn sessions(rng: &mut StdRng, folder: &std::path::Path) -> [SessionContext; 2] {
    let stock = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    // That rule gives all the keys of a tree of joins one rule for NULLs.
    assert!(stock.remove_optimizer_rule("eliminate_cross_join"));
    let segments = SegmentedJoinConfig::default().with_segment_rows(1 << rng.random_range(2..20));
    let segments = segments.unwrap();
    let config = SessionConfig::new()
        .with_target_partitions(rng.random_range(1..4))
        .set_bool(
            "datafusion.execution.parquet.pushdown_filters",
            rng.random(),
        );
    let ours = installed(config.with_option_extension(segments));
    for name in (0..TABLES).map(|table| format!("t{table}")) {
        let batch = random_table(rng);
        let digits = rng.random_range(4..10);
        let rows = 10i64.pow(digits);
        let maxima = NUMBERS.map(|_| 10i64.pow(rng.random_range(1..=digits)));
        let table = ClaimedTable::write(&folder.join(&name), &batch);
        ours.register_table(&name, table.claiming(rows as usize, &maxima))
            .unwrap();
        stock.register_batch(&name, batch).unwrap();
    }
    [stock, ours]
}

fn join_lines(plan: &Plan) -> String {
    let text = displayable(plan.as_ref()).indent(false).to_string();
    let lines = text.lines().filter(|line| line.contains("JoinExec"));
    lines.collect()
}

/// Checks a query for each seed, and that `rewrites` changed some of their plans.
async fn check(
    rewrites: &[&str],
    seeds: std::ops::Range<u64>,
    leaves: std::ops::Range<usize>,
    join_types: &'static [&'static str],
) {
    let mut changed = 0;
    for seed in seeds {
        let (mut rng, folder) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        let [stock, ours] = sessions(&mut rng, folder.path());
        let leaves = rng.random_range(leaves.clone());
        let mut generator = Generator {
            rng,
            join_types,
            aliases: 0,
        };
        let sql = generator.query(leaves, rewrites);
        let Ok(expected) = try_run(&stock, &sql).await else {
            continue;
        };
        use_only(&ours, &[]).await;
        let unrewritten = join_lines(&plan(&ours, &sql).await);
        use_only(&ours, rewrites).await;
        let outcome = try_run(&ours, &sql).await;
        let outcome = outcome.unwrap_or_else(|error| panic!("seed {seed}: {sql}\n{error}"));
        assert_eq!(
            outcome.sorted_rows(),
            expected.sorted_rows(),
            "seed {seed}: {sql}\n{}",
            outcome.text()
        );
        changed += usize::from(join_lines(&outcome.plan) != unrewritten);
    }
    assert!(changed >= MIN_CHANGED, "only {changed} plans changed");
}

const EVERY_TYPE: &[&str] = &[
    "INNER",
    "INNER",
    "INNER",
    "INNER",
    "INNER",
    "LEFT",
    "LEFT",
    "RIGHT",
    "FULL",
    "LEFT SEMI",
    "LEFT ANTI",
    "RIGHT SEMI",
    "RIGHT ANTI",
];

#[tokio::test]
async fn reordered_joins_give_the_same_rows() {
    let types = &["INNER", "INNER", "INNER", "LEFT", "RIGHT"];
    check(&["reorder_joins"], 0..60, 4..7, types).await;
}

#[tokio::test]
async fn moved_semi_joins_give_the_same_rows() {
    let types = &[
        "INNER",
        "INNER",
        "LEFT",
        "LEFT SEMI",
        "LEFT SEMI",
        "LEFT ANTI",
    ];
    check(&["move_semi_joins"], 1000..1040, 4..7, types).await;
}

#[tokio::test]
async fn swapped_build_sides_give_the_same_rows() {
    check(&["choose_build_side"], 2000..2030, 4..8, EVERY_TYPE).await;
}

#[tokio::test]
async fn streamed_not_in_gives_the_same_rows() {
    check(&["stream_not_in"], 3000..3030, 1..3, &["INNER", "LEFT"]).await;
}

#[tokio::test]
async fn early_aggregates_give_the_same_rows() {
    let types = &["INNER", "INNER", "INNER", "INNER", "LEFT", "RIGHT"];
    check(&["aggregate_early"], 6000..6060, 2..5, types).await;
}

#[tokio::test]
async fn all_rewrites_together_give_the_same_rows() {
    check(&REWRITES, 4000..4030, 3..8, EVERY_TYPE).await;
}

#[tokio::test]
async fn groups_too_large_to_search_fully_give_the_same_rows() {
    let types = &["INNER", "INNER", "LEFT SEMI"];
    check(&REWRITES, 5000..5008, 12..15, types).await;
}
