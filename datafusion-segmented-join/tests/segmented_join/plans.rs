//! The rule: which mode it picks, and that whatever lies above a rewritten join stays right.

use std::sync::Arc;

use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_segmented_join::TestMode;
use datafusion_segmented_join::planning::use_segmented_joins;

use crate::session::{config, execute, installed, rows, run, try_run};

const TABLES: &str = "
    CREATE TABLE a AS SELECT nullif(value % 150, 7) AS k, value AS x FROM range(400);
    CREATE TABLE b AS SELECT nullif(value * 7 % 211, 14) AS k, value AS y FROM range(600);
    CREATE TABLE c AS SELECT value * 3 % 170 AS k, value % 13 AS z FROM range(300)";

/// Queries that end in ORDER BY are compared in order.
const QUERIES: &[&str] = &[
    "SELECT a.k, count(*), sum(y) FROM a JOIN b ON a.k = b.k GROUP BY a.k",
    "SELECT b.k, x % 2, count(DISTINCT y) FROM a RIGHT JOIN b ON a.k = b.k GROUP BY 1, 2",
    "SELECT a.k, count(y) FROM a LEFT JOIN b ON a.k = b.k AND y > x GROUP BY a.k",
    "SELECT a.k, b.k, count(*) FROM a FULL JOIN b ON a.k = b.k GROUP BY 1, 2",
    "SELECT x, y, sum(y) OVER (PARTITION BY a.k), row_number() OVER (PARTITION BY a.k ORDER BY x, y) FROM a JOIN b ON a.k = b.k",
    "SELECT k, count(*) FROM (SELECT b.k FROM a JOIN b ON a.k = b.k UNION ALL SELECT c.k FROM a JOIN c ON a.k = c.k) GROUP BY k",
    "SELECT b.k FROM a JOIN b ON a.k = b.k UNION ALL SELECT k FROM c GROUP BY k",
    "SELECT x, y FROM a JOIN b ON a.k = b.k ORDER BY y DESC, x",
    "SELECT x, y FROM a RIGHT JOIN b ON a.k = b.k ORDER BY y, x LIMIT 25 OFFSET 3",
    "SELECT b.k FROM a JOIN b ON a.k = b.k ORDER BY y",
    "SELECT r.value FROM a JOIN range(500) r ON a.k = r.value % 200 ORDER BY r.value",
    "SELECT sum(y) FROM (SELECT y FROM a JOIN b ON a.k = b.k ORDER BY y LIMIT 50)",
    "SELECT count(*) FROM (SELECT y FROM a LEFT JOIN b ON a.k = b.k LIMIT 17)",
    "SELECT r.value, count(*) FROM a JOIN range(500) r ON a.k = r.value % 200 GROUP BY r.value",
    "SELECT first_value(r.value ORDER BY r.value), last_value(r.value ORDER BY r.value) FROM a JOIN range(5, 500) r ON a.k = r.value",
    "SELECT x, y, z FROM a JOIN b ON a.k = b.k JOIN c ON b.k = c.k",
    "SELECT c.k, sum(x + y) FROM a JOIN b ON a.k = b.k JOIN c ON b.k = c.k GROUP BY c.k",
    "SELECT z, sum(n) FROM (SELECT a.k, count(*) n FROM a JOIN b ON a.k = b.k GROUP BY a.k) g FULL JOIN c ON g.k = c.k GROUP BY z",
    "SELECT x FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND y < x) OR x % 50 = 0",
    "SELECT k, count(*) FROM a WHERE NOT EXISTS (SELECT 1 FROM c WHERE c.k = a.k) GROUP BY k",
    "SELECT x FROM a WHERE k NOT IN (SELECT k FROM c WHERE z > 5)",
    "SELECT most FROM (SELECT max(k) most, min(x) low FROM a) WHERE low IN (SELECT value FROM range(20000)) ORDER BY most",
    "SELECT most FROM (SELECT max(k) most, min(x) low FROM a) WHERE NOT EXISTS (SELECT 1 FROM range(1, 20000) WHERE value = low) ORDER BY most",
    "SELECT k FROM a INTERSECT SELECT k FROM b",
    "SELECT k FROM b EXCEPT SELECT k FROM c",
    "SELECT x, (SELECT max(y) FROM b JOIN c ON b.k = c.k) FROM a WHERE x < 5",
    "WITH RECURSIVE walk(n, steps) AS (SELECT 3::BIGINT, 0 UNION ALL SELECT k, steps + 1 FROM walk JOIN b ON y = n WHERE steps < 6) SELECT * FROM walk",
    "WITH RECURSIVE walk(n, steps) AS (SELECT 3::BIGINT, 0 UNION ALL SELECT k, steps + 1 FROM b RIGHT JOIN walk ON y = n WHERE steps < 6) SELECT * FROM walk",
];

/// Each partition has an order that the whole lacks. DataFusion cannot plan this with a collected join.
const ORDERED_BY_CONSTANTS: &str = "SELECT t FROM (SELECT 2 AS t, k FROM b UNION ALL SELECT 1, k FROM c) u JOIN a ON a.k = u.k ORDER BY t";

async fn with_tables(ctx: SessionContext) -> SessionContext {
    execute(&ctx, TABLES).await;
    ctx
}

async fn assert_stock_rows(config: SessionConfig) {
    let is_partitioned = config
        .options()
        .optimizer
        .hash_join_single_partition_threshold
        == 0;
    let config = config.with_batch_size(64);
    let stock = with_tables(SessionContext::new_with_config(config.clone())).await;
    let spilling = config
        .clone()
        .with_extension(Arc::new(TestMode::default().with_forced_spill(1 << 20)));
    let ours = [
        with_tables(installed(config)).await,
        with_tables(installed(spilling)).await,
    ];
    for sql in QUERIES
        .iter()
        .chain(is_partitioned.then_some(&ORDERED_BY_CONSTANTS))
    {
        let expected = try_run(&stock, sql).await.unwrap();
        assert!(!expected.rows().is_empty(), "{sql}");
        for ctx in &ours {
            let outcome = run(ctx, sql).await;
            match sql.rsplit(')').next().unwrap().contains("ORDER BY") {
                true => assert_eq!(outcome.rows(), expected.rows(), "{sql}\n{}", outcome.text()),
                false => assert_eq!(
                    outcome.sorted_rows(),
                    expected.sorted_rows(),
                    "{sql}\n{}",
                    outcome.text()
                ),
            }
            let again =
                use_segmented_joins(outcome.plan.clone(), ctx.state().config_options()).unwrap();
            assert_eq!(
                displayable(again.as_ref()).indent(false).to_string(),
                outcome.text()
            );
        }
    }
}

#[tokio::test]
async fn ancestors_stay_right_in_one_partition() {
    assert_stock_rows(config(1)).await;
}

#[tokio::test]
async fn ancestors_of_partitioned_joins_stay_right() {
    assert_stock_rows(config(4)).await;
}

#[tokio::test]
async fn ancestors_of_collected_joins_stay_right() {
    assert_stock_rows(SessionConfig::new().with_target_partitions(3)).await;
}

#[tokio::test]
async fn ancestors_stay_right_when_exchanges_keep_order() {
    assert_stock_rows(config(3).with_prefer_existing_sort(true)).await;
}

/// With both inputs in order, DataFusion drops a sort by probe order and then build order.
#[tokio::test]
async fn the_matches_of_a_probe_row_keep_the_build_order() {
    let expected = (0..6).flat_map(|p| (0..1500).map(move |b| format!("{p},{}", 2 * b + p % 2)));
    let expected: Vec<_> = expected.collect();
    for build in [
        "SELECT value FROM range(3000)",
        "SELECT y.value FROM range(3000) x JOIN range(3000) y ON x.value = y.value",
    ] {
        for partitions in [1, 3] {
            let spill = TestMode::default().with_forced_spill(32 << 10);
            let config = config(partitions)
                .with_batch_size(100)
                .with_repartition_joins(false)
                .with_round_robin_repartition(false)
                .with_extension(Arc::new(spill));
            let sql = format!(
                "SELECT p.value AS p, b.value AS b FROM ({build}) b JOIN range(6) p ON b.value % 2 = p.value % 2"
            );
            let outcome = run(&installed(config), &sql).await;
            assert!(!outcome.text().contains("SortExec"), "{}", outcome.text());
            assert!(outcome.rows() == expected, "{}", outcome.text());
        }
    }
}

#[tokio::test]
async fn a_shared_join_repartitions_neither_input() {
    let ctx = with_tables(installed(config(4))).await;
    let outcome = run(
        &ctx,
        "SELECT count(*) FROM a JOIN b ON x = y JOIN c ON y = z",
    )
    .await;
    assert_eq!(
        outcome.text().matches("mode=Shared").count(),
        2,
        "{}",
        outcome.text()
    );
    assert!(
        !outcome.text().contains("partitioning=Hash"),
        "{}",
        outcome.text()
    );
    assert_eq!(outcome.rows(), ["300"]);
}

#[tokio::test]
async fn a_join_stays_partitioned_under_a_group_by_on_its_key() {
    let ctx = with_tables(installed(config(4))).await;
    let outcome = run(
        &ctx,
        "SELECT y, count(x) FROM a RIGHT JOIN b ON x = y GROUP BY y",
    )
    .await;
    assert!(
        outcome
            .text()
            .contains("SegmentedHashJoinExec: mode=Partitioned"),
        "{}",
        outcome.text()
    );
    assert_eq!(outcome.rows().len(), 600);
}

#[tokio::test]
async fn a_selective_join_gets_its_exchange_above() {
    let ctx = installed(config(4));
    execute(
        &ctx,
        "CREATE TABLE a AS SELECT * FROM range(10); CREATE TABLE b AS SELECT * FROM range(100000)",
    )
    .await;
    let outcome = run(
        &ctx,
        "SELECT b.value, count(*) FROM a JOIN b ON a.value = b.value GROUP BY b.value",
    )
    .await;
    let text = outcome.text();
    assert_eq!(text.matches("partitioning=Hash").count(), 1, "{text}");
    assert!(
        text.find("partitioning=Hash") < text.find("mode=Shared"),
        "{text}"
    );
    assert_eq!(
        outcome.sorted_rows(),
        (0..10).map(|key| format!("{key},1")).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn not_in_applies_its_filter_before_it_looks_for_nulls() {
    let ctx = installed(config(2));
    execute(&ctx, "CREATE TABLE a(x INT, g INT) AS VALUES (1, 1), (2, 2), (NULL, 3), (NULL, -1); CREATE TABLE b(y INT, g INT) AS VALUES (NULL, 2), (7, 0)").await;
    let outcome = run(
        &ctx,
        "SELECT g FROM a WHERE x NOT IN (SELECT y FROM b WHERE b.g > a.g)",
    )
    .await;
    assert_eq!(outcome.sorted_rows(), ["2", "3"]);
}

#[tokio::test]
async fn a_plan_can_be_run_again() {
    let ctx = with_tables(installed(config(1))).await;
    let first = run(&ctx, "SELECT count(*) FROM b LEFT JOIN a ON x = y").await;
    assert_eq!(first.rows(), ["600"]);
    assert_eq!(
        rows(&collect(first.plan, ctx.task_ctx()).await.unwrap()),
        ["600"]
    );
}

#[tokio::test]
async fn explain_shows_mode_keys_and_metrics() {
    let ctx = with_tables(installed(config(2))).await;
    let explain = async |prefix: &str| {
        try_run(
            &ctx,
            &format!("{prefix} SELECT x, b.k FROM a JOIN b ON x = y"),
        )
        .await
        .unwrap()
        .rows()
        .concat()
    };
    assert!(
        explain("EXPLAIN")
            .await
            .contains("SegmentedHashJoinExec: mode=Shared, join_type=Inner, on=[(x@0, y@1)]")
    );
    let tree = explain("EXPLAIN FORMAT tree").await;
    assert!(
        tree.contains("mode: Shared") && tree.contains("on: (x = y)"),
        "{tree}"
    );
    let analyzed = explain("EXPLAIN ANALYZE").await;
    for metric in [
        "build_input_rows=400",
        "input_rows=600",
        "output_rows=400",
        "segments=1",
        "table_kind_dense=1",
        "peak_mem_used=",
        "build_mem_used=",
        "probe_hit_rate=66",
        "avg_fanout=100%",
        "build_time=",
        "join_time=",
    ] {
        assert!(analyzed.contains(metric), "{metric} is not in {analyzed}");
    }
}

#[tokio::test]
async fn statistics_are_those_of_the_stock_join() {
    use datafusion::physical_plan::{StatisticsArgs, StatisticsContext};
    let mut estimates = Vec::new();
    for ctx in [
        SessionContext::new_with_config(config(2)),
        installed(config(2)),
    ] {
        let plan = crate::session::plan(
            &with_tables(ctx).await,
            "SELECT x, y FROM a JOIN b ON a.k = b.k",
        )
        .await;
        estimates.push(
            StatisticsContext::new()
                .compute(plan.as_ref(), &StatisticsArgs::new())
                .unwrap()
                .num_rows,
        );
    }
    assert!(estimates[0].get_value().is_some());
    assert_eq!(estimates[0], estimates[1]);
}

/// Large enough for several tasks and regions, which the property test never reaches.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tables_built_in_parallel_find_every_row() {
    let ctx = installed(config(3));
    for (key, kind) in [
        ("N", "dense"),
        ("N * 37 - 1000", "ranked"),
        ("N * 1000003", "inline"),
        ("CAST(N AS VARCHAR)", "inline"),
        (
            "concat('a key too long to be kept in a slot ', N)",
            "string",
        ),
    ] {
        // Build keys 0..50000, of which those below 30000 come twice; every third probe key matches.
        let (build, probe) = (
            key.replace('N', "(a.value % 50000)"),
            key.replace('N', "(b.value * 3)"),
        );
        let sql = format!(
            "SELECT count(*), sum(a.value) FROM range(80000) a JOIN range(40000) b ON {build} = {probe}"
        );
        let matched = (0..80000i64).filter(|value| value % 50000 % 3 == 0);
        let outcome = run(&ctx, &sql).await;
        assert_eq!(
            outcome.rows(),
            [format!(
                "{},{}",
                matched.clone().count(),
                matched.sum::<i64>()
            )]
        );
        assert_eq!(outcome.metric(&format!("table_kind_{kind}")), 1, "{key}");
    }
}
