//! The filters and aggregates that run on our own operators in a query that joins.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Date32Array, Decimal128Array, Int8Array, Int32Array, Int64Array, RecordBatch,
    StringViewArray,
};
use datafusion::datasource::MemTable;
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::prelude::*;

use crate::session::{
    assert_all_released, config, execute, installed, installed_on, limited, metric, run, try_run,
};

/// Inputs count as large from one segment on.
const SMALL_SEGMENTS: &str = "SET segmented_join.segment_rows = 16";
const KEYS: [&str; 7] = ["tiny", "int", "long", "day", "cents", "text", "name"];

fn random_batch(rng: &mut StdRng, values: i64, is_clustered: bool) -> RecordBatch {
    let rows = rng.random_range(10..200);
    let mut column = || {
        let value = |_| (!rng.random_bool(0.1)).then(|| rng.random_range(-values..values));
        let mut column: Vec<_> = (0..rows).map(value).collect();
        if is_clustered {
            column.sort();
        }
        column.into_iter()
    };
    let narrow = |it: Option<i64>| Some(it? as i32);
    let text = |it: Option<i64>| Some(format!("{}{}", "long".repeat(it? as usize % 5), it?));
    let tiny = Int8Array::from_iter(column().map(|it| Some(it? as i8)));
    let cents = Decimal128Array::from_iter(column().map(|it| Some(it?.into())));
    let cents = cents.with_precision_and_scale(12, 2).unwrap();
    let columns: [ArrayRef; 7] = [
        Arc::new(tiny),
        Arc::new(Int32Array::from_iter(column().map(narrow))),
        Arc::new(Int64Array::from_iter(column())),
        Arc::new(Date32Array::from_iter(column().map(narrow))),
        Arc::new(cents),
        Arc::new(StringViewArray::from_iter(column().map(text))),
        Arc::new(StringViewArray::from_iter(column().map(text))),
    ];
    let columns = KEYS.into_iter().zip(columns);
    let batch = RecordBatch::try_from_iter_with_nullable(columns.map(|it| (it.0, it.1, true)));
    batch.unwrap().slice(3, rows - 3)
}

/// Runs a query over a random table `t` for each seed, beside stock, and counts the plans with `node`.
async fn check(node: &str, query: impl Fn(&mut StdRng) -> String) {
    let mut fired = 0;
    for seed in 0..40 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (values, is_clustered) = (*[2, 20, 5000].choose(&mut rng).unwrap(), rng.random());
        let mut partition = |_| [(); 3].map(|_| random_batch(&mut rng, values, is_clustered));
        let batches: Vec<Vec<_>> = (0..2).map(|it| partition(it).into()).collect();
        let table = Arc::new(MemTable::try_new(batches[0][0].schema(), batches).unwrap());

        let stock = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        let ours = config(rng.random_range(1..4))
            .with_batch_size(*[7, 64, 8192].choose(&mut rng).unwrap())
            .set_usize(
                "datafusion.execution.skip_partial_aggregation_probe_rows_threshold",
                *[10, 100_000].choose(&mut rng).unwrap(),
            );
        let ours = installed(ours);
        execute(&ours, SMALL_SEGMENTS).await;
        for ctx in [&stock, &ours] {
            ctx.register_table("t", table.clone()).unwrap();
        }
        let sql = query(&mut rng);
        let (outcome, expected) = (run(&ours, &sql).await, try_run(&stock, &sql).await.unwrap());
        assert_eq!(
            outcome.sorted_rows(),
            expected.sorted_rows(),
            "seed {seed}: {sql}"
        );
        fired += usize::from(outcome.text().contains(node));
    }
    assert!(fired >= 20, "only {fired} plans had a {node}");
}

fn some_of(rng: &mut StdRng, choices: &[&str], separator: &str) -> String {
    let (mut choices, count) = (choices.to_vec(), rng.random_range(1..4));
    choices.shuffle(rng);
    choices[..count].join(separator)
}

#[tokio::test]
async fn packed_keys_give_the_same_groups() {
    check("PackedAggregateExec", |rng| {
        let keys = some_of(rng, &KEYS, ", ");
        let totals = [
            "count(*)",
            "count(name)",
            "sum(long)",
            "avg(cents)",
            "max(text)",
            "min(day) FILTER (WHERE tiny > 0)",
        ];
        let totals = some_of(rng, &totals, ", ");
        format!(
            "SELECT {keys}, {totals} FROM range(50) RIGHT JOIN t ON value = long GROUP BY {keys}"
        )
    })
    .await;
}

#[tokio::test]
async fn staged_filters_keep_the_same_rows() {
    check("StagedFilterExec", |rng| {
        let terms = [
            "text LIKE '%glong1%'",
            "name <> 'long1'",
            "text < name",
            "int % 20 = 1",
            "tiny >= 0",
            "(cents > 0 OR name IS NULL)",
            "upper(name) <> 'LONGLONG2'",
            "long NOT IN (0, 1, 7, 9)",
        ];
        let terms = some_of(rng, &terms, " AND ");
        format!("SELECT value, day FROM range(50) RIGHT JOIN t ON value = long WHERE {terms}")
    })
    .await;
}

#[tokio::test]
async fn a_threshold_beneath_joins_leaves_the_same_top_rows() {
    check("StagedFilterExec", |rng| {
        let keys = some_of(rng, &KEYS, ", ");
        let direction = ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
        let direction = direction.choose(rng).unwrap();
        let join = ["INNER", "RIGHT", "RIGHT", "LEFT", "FULL"].choose(rng);
        let (join, limit) = (join.unwrap(), rng.random_range(1..20));
        format!(
            "SELECT {keys} FROM range(-9, 9) {join} JOIN t ON value / 2 = tiny \
             ORDER BY {}{direction} LIMIT {limit}",
            keys.replace(',', &format!("{direction},"))
        )
    })
    .await;
}

#[tokio::test]
async fn a_term_that_can_fail_meets_only_the_rows_that_passed() {
    let ctx = installed(config(2));
    execute(&ctx, SMALL_SEGMENTS).await;
    let sql = "SELECT count(*) FROM range(100) a JOIN range(100) b ON a.value = b.value % 50 \
        WHERE b.value <> 7 AND 100 / (b.value - 7) > 9";
    let outcome = run(&ctx, sql).await;
    assert!(outcome.text().contains("StagedFilterExec"));
    assert_eq!(outcome.rows(), ["10"]);
}

#[tokio::test]
async fn a_threshold_spares_the_join_most_rows() {
    let sql = "SELECT k FROM range(10) JOIN (SELECT value * 7 % 100000 k FROM range(100000)) \
        ON value = k % 20 ORDER BY k LIMIT 3";
    for (is_on, joined) in [(true, 0..20_000), (false, 50_000..50_001)] {
        let ctx = installed(config(1).with_batch_size(1000));
        execute(
            &ctx,
            &format!("SET segmented_join.filter_top_rows = {is_on}"),
        )
        .await;
        let outcome = run(&ctx, sql).await;
        assert_eq!(outcome.rows(), ["0", "1", "2"]);
        let rows = outcome.metric("output_rows");
        assert!(joined.contains(&rows), "{rows}\n{}", outcome.text());
    }
}

#[tokio::test]
async fn an_aggregate_that_outgrows_its_memory_spills() {
    let runtime = limited(4 << 20);
    let ctx = installed_on(config(1).with_batch_size(1024), runtime.clone());
    let sql = "SELECT count(*), sum(n), sum(k) FROM (SELECT b.value * 7 % 200000 k, count(*) n \
        FROM range(10) a JOIN range(400000) b ON a.value = b.value % 10 GROUP BY 1)";
    let outcome = run(&ctx, sql).await;
    assert_eq!(outcome.rows(), ["200000,400000,19999900000"]);
    let spills = metric(&outcome.plan, "PackedAggregateExec", "spill_count");
    assert!(spills > 0, "{}", outcome.text());
    drop(outcome);
    assert_all_released(&runtime).await;
}

#[tokio::test]
async fn each_operator_has_a_setting() {
    let sql = "SELECT a.value % 2, count(*) FROM range(100) a JOIN range(100) b \
        ON a.value = b.value WHERE b.value % 5 = 0 GROUP BY 1";
    for (setting, node) in [
        ("stage_filters", "StagedFilterExec"),
        ("pack_group_keys", "PackedAggregateExec"),
    ] {
        for is_on in [true, false] {
            let ctx = installed(config(2));
            let set = format!("{SMALL_SEGMENTS}; SET segmented_join.{setting} = {is_on}");
            execute(&ctx, &set).await;
            let outcome = run(&ctx, sql).await;
            assert_eq!(outcome.text().contains(node), is_on);
            assert_eq!(outcome.sorted_rows(), ["0,10", "1,10"]);
        }
    }
}
