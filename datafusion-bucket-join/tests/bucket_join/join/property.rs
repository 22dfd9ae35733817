//! Random layouts, counts, types, filters and join trees, against the same rows unbucketed.
//!
//! `BUCKET_JOIN_SEEDS=100..200` runs other seeds.

use datafusion_segmented_join::JoinMode::{BucketShuffle, Colocated};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::pair::{JOIN_TYPES, Pair, Plan, plan_as_large, set};
use crate::table::lake::Lake;

const TABLES: usize = 4;
const QUERIES_PER_SEED: usize = 12;
const HASHES: [&str; 5] = ["spark", "hive-v1", "hive-v2", "iceberg", "doris"];
/// Types that can be joined with one another.
const FAMILIES: [&[&str]; 4] = [
    &["Int64"],
    &["Int8", "Int16", "Int32", "Int64", "UInt8", "UInt32"],
    &[
        "Int32",
        "Decimal128(9, 0)",
        "Decimal128(12, 2)",
        "Decimal128(24, 2)",
    ],
    &["Utf8", "LargeUtf8", "Utf8View"],
];

struct Generator {
    random: StdRng,
    is_text: bool,
}

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    /// A layout, and a query for rows `(a, b, v)`, of which `a` may be too large for other tables' types.
    fn table(&mut self, family: &[&str], usual_hash: &str) -> (String, String) {
        let other_hash = self.pick(&HASHES);
        let hash = self.pick(&[usual_hash, usual_hash, usual_hash, other_hash]);
        let columns = match hash {
            "iceberg" => self.pick(&["a", "a", "a", "b"]),
            _ => self.pick(&["a", "a", "a", "a", "a,b", "b,a"]),
        };
        let layout = match self.random.random_ratio(1, 5) {
            true => "plain".to_owned(),
            false => format!(
                "{hash} {} {columns}",
                self.pick(&[1, 2, 3, 4, 4, 6, 8, 12, 16])
            ),
        };
        let (rows, step) = (self.pick(&[2, 9, 40, 70]), self.pick(&[1, 7, 11]));
        let (a, data_type) = (
            format!("nullif((value * {step} % 23 - 4) * 9, 27)"),
            self.pick(family),
        );
        let query = format!(
            "SELECT arrow_try_cast({a}, '{data_type}') a, nullif(value % 4, 3) b, value v FROM range({rows})"
        );
        (layout, query)
    }

    fn filter(&mut self) -> String {
        let quote = if self.is_text { "'" } else { "" };
        let [x, y] =
            [0; 2].map(|_| format!("{quote}{}{quote}", 9 * self.random.random_range(-4..19)));
        match self.random.random_range(0..12) {
            0 => format!("WHERE a IN ({x}, {y})"),
            1 => format!("WHERE a = {x} OR a IS NULL"),
            2 => format!("WHERE a IN ({x}, {y}) AND b = 1"),
            3 => "WHERE v % 3 > 0".to_owned(),
            _ => String::new(),
        }
    }

    /// A query for rows `(a, b, v)` with `joins` joins.
    fn tree(&mut self, joins: usize) -> String {
        let rows = match joins {
            0 => format!("SELECT * FROM t{}", self.random.random_range(0..TABLES)),
            _ => self.join(joins),
        };
        let filter = self.filter();
        match self.random.random_range(0..10) {
            0 => format!("SELECT a, min(b) b, sum(v) v FROM ({rows}) t {filter} GROUP BY a"),
            1 => format!("SELECT a, b, count(*) v FROM ({rows}) t {filter} GROUP BY a, b"),
            _ => format!("SELECT * FROM ({rows}) t {filter}"),
        }
    }

    fn join(&mut self, joins: usize) -> String {
        let on_left = self.random.random_range(0..joins);
        let (left, right) = (self.tree(on_left), self.tree(joins - 1 - on_left));
        let on = self.pick(&[
            "l.a = r.a",
            "l.a = r.a",
            "l.a = r.a AND l.v <> r.v",
            "r.b = l.b AND l.a = r.a",
            "(l.a IS NOT DISTINCT FROM r.a)",
            "(l.a IS NOT DISTINCT FROM r.a) AND (l.b IS NOT DISTINCT FROM r.b)",
            "l.v = r.v",
        ]);
        let any = self.pick(&JOIN_TYPES);
        let common = self.pick(&JOIN_TYPES[..4]);
        let join = self.pick(&[any, common]);
        let columns = match join {
            "LEFT SEMI" | "LEFT ANTI" => "l.*".to_owned(),
            "RIGHT SEMI" | "RIGHT ANTI" => "r.*".to_owned(),
            _ => {
                let [a, b] = [0; 2].map(|_| self.pick(&["l", "r"]));
                format!("{a}.a, {b}.b, coalesce(l.v, 1) + 2 * coalesce(r.v, 1) v")
            }
        };
        format!("SELECT {columns} FROM ({left}) l {join} JOIN ({right}) r ON {on}")
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn bucketed_tables_give_the_rows_of_plain_ones() {
    let seeds = std::env::var("BUCKET_JOIN_SEEDS").unwrap_or("0..16".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut modes = Vec::new();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut random = StdRng::seed_from_u64(seed);
        let family = *FAMILIES.choose(&mut random).unwrap();
        let mut generator = Generator {
            random,
            is_text: family.contains(&"Utf8"),
        };
        let pair = Pair::over(Lake::new(), seed % 4 > 0).await;
        let usual_hash = generator.pick(&HASHES);
        for table in 0..TABLES {
            let (layout, query) = generator.table(family, usual_hash);
            println!("seed {seed}, t{table}: {layout}: {query}");
            pair.table(&format!("t{table}"), &layout, &query).await;
        }
        for _ in 0..QUERIES_PER_SEED {
            set(
                &pair.lake,
                "datafusion.execution.target_partitions",
                generator.pick(&[1, 2, 4, 7]),
            )
            .await;
            set(
                &pair.lake,
                "datafusion.execution.batch_size",
                generator.pick(&[7, 8192]),
            )
            .await;
            plan_as_large(&pair.lake, generator.random.random()).await;
            let joins = generator.pick(&[1, 2, 2, 3]);
            let order = generator.pick(&["", "", "ORDER BY a, b, v"]);
            let sql = format!("SELECT * FROM ({}) {order}", generator.tree(joins));
            modes.extend(
                pair.check_if_stock_can(&sql)
                    .await
                    .iter()
                    .flat_map(Plan::modes),
            );
        }
    }
    for mode in [Colocated, BucketShuffle] {
        let count = modes.iter().filter(|&&found| found == mode).count();
        assert!(count >= 20, "only {count} joins were {mode:?}");
    }
}
