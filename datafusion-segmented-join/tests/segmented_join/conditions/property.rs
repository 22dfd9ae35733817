//! Every index with every join type, against a loop over all pairs.

use datafusion::common::JoinType;
use datafusion::physical_plan::collect;
use datafusion::prelude::{DataFrame, Expr, SessionContext, col};
use datafusion_join_optimizer::AsOfJoin;
use datafusion_segmented_join::{SegmentedJoinConfig, TestMode};
use rand::prelude::*;

use super::tables::{Encoding, NUMBERS, ORDERED, Row, register, rows};
use crate::session::{Outcome, config, installed};

const JOIN_TYPES: [JoinType; 10] = {
    use JoinType::*;
    [
        Inner, Left, Right, Full, LeftSemi, RightSemi, LeftAnti, RightAnti, LeftMark, RightMark,
    ]
};

/// A condition, its meaning, and the kind of table that it must get when keys have many rows.
type Condition = (&'static str, fn(Row, Row) -> bool, &'static str);

fn lt(a: Option<i64>, b: Option<i64>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a < b)
}

fn le(a: Option<i64>, b: Option<i64>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a <= b)
}

fn eq(a: Option<i64>, b: Option<i64>) -> bool {
    a.is_some() && a == b
}

fn minus(a: Option<i64>, b: Option<i64>) -> Option<i64> {
    Some(a? - b?)
}

#[rustfmt::skip]
const COMPARISONS: &[Condition] = &[
    ("l.a < r.a", |l, r| lt(l.a, r.a), "sorted"),
    ("l.a >= r.b", |l, r| le(r.b, l.a), "sorted"),
    ("r.a BETWEEN l.a AND l.b", |l, r| le(l.a, r.a) && le(r.a, l.b), "interval"),
    ("l.a > r.a AND l.a < r.b", |l, r| lt(r.a, l.a) && lt(l.a, r.b), "sorted"),
    ("l.a <= r.b AND r.a <= l.a AND l.id > r.id", |l, r| le(l.a, r.b) && le(r.a, l.a) && l.id > r.id, "interval"),
    ("l.id < r.id AND l.a < r.b AND r.a < l.b", |l, r| l.id < r.id && lt(l.a, r.b) && lt(r.a, l.b), "interval"),
    ("l.a > r.a AND l.b > r.b AND (l.id + r.id) % 7 = 0", |l, r| lt(r.a, l.a) && lt(r.b, l.b) && (l.id + r.id) % 7 == 0, "interval"),
    ("l.a <= r.a AND (l.b IS NULL OR r.a < l.b)", |l, r| le(l.a, r.a) && (l.b.is_none() || lt(r.a, l.b)), "interval"),
    ("(r.a IS NULL OR r.a < l.a) AND (l.a < r.b OR r.b IS NULL OR l.id = 3)", |l, r| (r.a.is_none() || lt(r.a, l.a)) && (lt(l.a, r.b) || r.b.is_none() || l.id == 3), "interval"),
    ("l.n <= r.n AND r.n <= coalesce(l.k, r.n)", |l, r| le(l.a, r.a) && le(r.a, l.k.or(r.a)), "interval"),
    ("l.a = r.a OR l.b = r.b", |l, r| eq(l.a, r.a) || eq(l.b, r.b), "union"),
    ("l.a IN (r.a, r.b)", |l, r| eq(l.a, r.a) || eq(l.a, r.b), "union"),
    ("r.id IN (l.id, l.n, l.k, l.id + 1, 5)", |l, r| [Some(l.id), l.a, l.k, Some(l.id + 1), Some(5)].contains(&Some(r.id)), "union"),
    ("l.a = r.a OR (l.a IS NULL AND r.a IS NULL)", |l, r| l.a == r.a, "union"),
    ("(l.a IS NOT DISTINCT FROM r.b) OR (l.b = r.a AND l.id < r.id)", |l, r| l.a == r.b || eq(l.b, r.a) && l.id < r.id, "union"),
    ("(l.a = r.a OR l.a IS NULL) AND (l.b = r.b OR r.b IS NULL)", |l, r| (eq(l.a, r.a) || l.a.is_none()) && (eq(l.b, r.b) || r.b.is_none()), "union"),
    ("l.id = r.id OR r.a BETWEEN l.a AND l.b", |l, r| l.id == r.id || le(l.a, r.a) && le(r.a, l.b), "union"),
    ("l.a < r.a OR (l.a = r.a AND l.b < r.b)", |l, r| lt(l.a, r.a) || eq(l.a, r.a) && lt(l.b, r.b), "union"),
    ("array_has([l.n, l.k, l.n], r.n)", |l, r| eq(l.a, r.a) || eq(l.k, r.a), "union"),
    ("array_has(range(r.id % 4), l.n) AND l.a <> r.b", |l, r| lt(l.a, Some(r.id % 4)) && (lt(l.a, r.b) || lt(r.b, l.a)), "union"),
    ("array_has(range(l.id % 30), r.n) OR l.b = r.b", |l, r| lt(r.a, Some(l.id % 30)) || eq(l.b, r.b), "union"),
    ("l.a <> r.a", |l, r| lt(l.a, r.a) || lt(r.a, l.a), ""),
    ("(l.id * r.id) % 41 = 40", |l, r| l.id * r.id % 41 == 40, ""),
    ("true", |_, _| true, ""),
];

#[rustfmt::skip]
const ARITHMETIC: &[Condition] = &[
    ("abs(l.a - r.a) <= 2", |l, r| le(minus(l.a, r.a).map(i64::abs), Some(2)), "interval"),
    ("l.k > abs(r.a - l.b)", |l, r| lt(minus(r.a, l.b).map(i64::abs), l.k), "interval"),
    ("r.a - l.a BETWEEN 1 AND r.k", |l, r| le(Some(1), minus(r.a, l.a)) && le(minus(r.a, l.a), r.k), "interval"),
    ("l.a - r.b = 3", |l, r| minus(l.a, r.b) == Some(3), "interval"),
    ("l.a + r.a < 9", |l, r| lt(l.a.zip(r.a).map(|(a, b)| a + b), Some(9)), "sorted"),
    ("r.a BETWEEN l.a - 1 AND l.a + 2", |l, r| le(Some(-1), minus(r.a, l.a)) && le(minus(r.a, l.a), Some(2)), "interval"),
    ("greatest(l.n, r.n) < least(l.id, r.id)", |l, r| l.a.max(r.a).is_some_and(|it| it < l.id.min(r.id)), "interval"),
];

struct Setup {
    ctx: SessionContext,
    left: Vec<Row>,
    right: Vec<Row>,
    description: String,
}

fn set_up(seed: u64, encodings: &[Encoding]) -> Setup {
    let random = &mut StdRng::seed_from_u64(seed);
    let segment_rows = *[1, 8, 1 << 17].choose(random).unwrap();
    let settings = SegmentedJoinConfig::default()
        .with_segment_rows(segment_rows)
        .unwrap();
    let mode = match random.random_range(0..6) {
        0 => TestMode::default().with_forced_spill(4 << 10),
        1 => TestMode::default().with_forced_spill(24 << 10),
        2 => TestMode::default().with_colliding_hashes(),
        _ => TestMode::default(),
    };
    let (partitions, batch_size) = (
        random.random_range(1..4),
        *[37, 500, 8192].choose(random).unwrap(),
    );
    let config = config(partitions)
        .with_batch_size(batch_size)
        .with_option_extension(settings);
    let ctx = installed(config.with_extension(mode.into()));
    let (left, right, encoding) = (
        rows(random),
        rows(random),
        *encodings.choose(random).unwrap(),
    );
    register(&ctx, "l", &left, encoding, random);
    register(&ctx, "r", &right, encoding, random);
    let description =
        format!("seed {seed}, {mode:?}, {segment_rows} rows a segment, {batch_size} a batch");
    Setup {
        ctx,
        left,
        right,
        description,
    }
}

impl Setup {
    async fn sides(&self) -> (DataFrame, DataFrame) {
        (
            self.ctx.table("l").await.unwrap(),
            self.ctx.table("r").await.unwrap(),
        )
    }

    async fn expr(&self, sql: &str) -> Expr {
        let (left, right) = self.sides().await;
        self.ctx
            .parse_sql_expr(sql, &left.schema().join(right.schema()).unwrap())
            .unwrap()
    }

    async fn run(&self, query: DataFrame) -> Outcome {
        let plan = query.create_physical_plan().await.unwrap();
        let batches = collect(plan.clone(), self.ctx.task_ctx()).await;
        let outcome = Outcome {
            plan,
            batches: batches.unwrap_or_else(|error| panic!("{}: {error}", self.description)),
        };
        let text = outcome.text();
        assert!(
            !text.contains("NestedLoopJoinExec") && !text.contains("CrossJoinExec"),
            "{text}"
        );
        outcome
    }
}

fn naive(setup: &Setup, join_type: JoinType, matches: impl Fn(Row, Row) -> bool) -> Vec<String> {
    use JoinType::*;
    let (left, right) = (&setup.left, &setup.right);
    let mut rows = Vec::new();
    if matches!(join_type, Inner | Left | Right | Full) {
        for &l in left {
            rows.extend(
                right
                    .iter()
                    .filter(|&&r| matches(l, r))
                    .map(|r| format!("{},{}", l.id, r.id)),
            );
        }
    }
    for &l in left {
        match (join_type, right.iter().any(|&r| matches(l, r))) {
            (Left | Full, false) => rows.push(format!("{},NULL", l.id)),
            (LeftSemi, true) | (LeftAnti, false) => rows.push(l.id.to_string()),
            (LeftMark, mark) => rows.push(format!("{},{mark}", l.id)),
            _ => {}
        }
    }
    for &r in right {
        match (join_type, left.iter().any(|&l| matches(l, r))) {
            (Right | Full, false) => rows.push(format!("NULL,{}", r.id)),
            (RightSemi, true) | (RightAnti, false) => rows.push(r.id.to_string()),
            (RightMark, mark) => rows.push(format!("{},{mark}", r.id)),
            _ => {}
        }
    }
    rows.sort();
    rows
}

/// `DFJOIN_SEEDS` multiplies the cases.
fn rounds() -> u64 {
    std::env::var("DFJOIN_SEEDS").map_or(1, |it| it.parse().unwrap())
}

async fn check_all(conditions: &[Condition], encodings: &[Encoding]) {
    let (mut seed, mut spills) = (0, 0);
    for &(sql, meaning, kind) in conditions {
        let mut tables = 0;
        for case in 0..20 * rounds() {
            seed += 1;
            let (join_type, has_key) = (JOIN_TYPES[case as usize % 10], case / 10 % 2 == 1);
            let setup = set_up(seed, encodings);
            let sql = if has_key {
                format!("l.k = r.k AND ({sql})")
            } else {
                sql.to_owned()
            };
            let (left, right) = setup.sides().await;
            let joined = left
                .join_on(right, join_type, [setup.expr(&sql).await])
                .unwrap();
            let ids = joined.schema().columns().into_iter();
            let ids = ids
                .filter(|it| it.name == "id" || it.name == "mark")
                .map(Expr::Column);
            let outcome = setup.run(joined.clone().select(ids).unwrap()).await;
            let expected = naive(&setup, join_type, |l, r| {
                meaning(l, r) && (!has_key || eq(l.k, r.k))
            });
            assert_eq!(
                outcome.sorted_rows(),
                expected,
                "{}\n{}",
                setup.description,
                outcome.text()
            );
            tables += outcome.metric(&format!(
                "table_kind_{}",
                if kind.is_empty() { "all_pairs" } else { kind }
            ));
            spills += outcome.metric("spilled_rows");
        }
        assert!(tables > 0, "{sql} never got a table of the kind {kind}");
    }
    assert!(spills > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn comparisons_of_every_ordered_type_match_a_naive_loop() {
    check_all(COMPARISONS, ORDERED).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn differences_match_a_naive_loop() {
    check_all(ARITHMETIC, NUMBERS).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn as_of_joins_match_a_naive_loop() {
    for seed in 0..120 * rounds() {
        let setup = set_up(seed, ORDERED);
        let (op, has_key) = (["<", "<=", ">", ">="][seed as usize % 4], seed / 4 % 2 == 1);
        let (left, right) = setup.sides().await;
        let on = has_key.then(|| col("l.k").eq(col("r.k")));
        let joined = left
            .join_asof(right, on, setup.expr(&format!("l.a {op} r.a")).await)
            .unwrap();
        let outcome = setup
            .run(
                joined
                    .select([col("l.id"), col("r.n"), col("r.id")])
                    .unwrap(),
            )
            .await;

        let mut actual: Vec<_> = outcome.rows();
        actual.sort_by_key(|row| row.split(',').next().unwrap().parse::<i64>().unwrap());
        assert_eq!(actual.len(), setup.left.len(), "{}", setup.description);
        for (l, actual) in setup.left.iter().zip(actual) {
            let matches = setup.right.iter().filter(|r| {
                let is_on_side = match op {
                    "<" => lt(l.a, r.a),
                    "<=" => le(l.a, r.a),
                    ">" => lt(r.a, l.a),
                    _ => le(r.a, l.a),
                };
                is_on_side && (!has_key || eq(l.k, r.k))
            });
            let distance = |r: &&Row| minus(l.a, r.a).map(i64::abs);
            let nearest = matches.clone().map(|r| distance(&r)).min();
            // Any of the equally near rows is right.
            let mut right = matches.filter(|r| Some(distance(r)) == nearest);
            let is_right = match nearest {
                None => actual == format!("{},NULL,NULL", l.id),
                Some(_) => right.any(|r| actual == format!("{},{},{}", l.id, r.a.unwrap(), r.id)),
            };
            assert!(
                is_right,
                "{l:?} {op} gave {actual}: {}\n{}",
                setup.description,
                outcome.text()
            );
        }
    }
}
