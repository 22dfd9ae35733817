//! How much work each index does, and its place in a plan.

use std::time::Duration;

use datafusion::prelude::SessionConfig;

use crate::session::{
    assert_all_released, config, execute, installed, installed_on, limited, metric, run, try_run,
};

/// Requires `expected` from `sql`, and returns the pairs that it compared.
async fn pairs_compared(setup: &str, sql: &str, expected: &str) -> usize {
    let ctx = installed(config(2));
    execute(&ctx, setup).await;
    let outcome = run(&ctx, sql).await;
    assert_eq!(outcome.rows(), [expected], "{sql}");
    outcome.metric("pairs_compared")
}

#[tokio::test]
async fn an_interval_that_spans_everything_adds_one_pair_for_each_point() {
    let setup = "CREATE TABLE r AS SELECT value * 10 AS lo, CASE WHEN value = 0 THEN 9223372036854775807 ELSE value * 10 + 4 END AS hi FROM range(3000)";
    let sql = "SELECT count(*) FROM r JOIN range(30000) p ON p.value BETWEEN lo AND hi";
    assert_eq!(pairs_compared(setup, sql, "44995").await, 44_995);
}

#[tokio::test]
async fn sorts_a_large_build_side_in_pieces() {
    let setup =
        "CREATE TABLE r AS SELECT value % 3 AS k, value * 7919 % 300000 AS lo FROM range(300000)";
    let sql = "SELECT count(*), sum(p.value - lo) FROM r JOIN range(0, 300000, 100) p ON lo > p.value - 2 AND lo <= p.value";
    // Each value of `lo` comes once, and only the first probe row has no row before it.
    assert_eq!(pairs_compared(setup, sql, "5999,2999").await, 5999);
}

#[tokio::test]
async fn existence_stops_at_the_first_match_whichever_side_is_built() {
    let setup = "CREATE TABLE a AS SELECT value AS x FROM range(4000); CREATE TABLE b AS SELECT value AS y FROM range(4000)";
    for (condition, expected) in [
        ("x < y", "3999"),
        ("x < y AND (x + y) % 2 = 0", "3998"),
        ("x <> y", "4000"),
        ("x % 2 = y % 2 OR x = y + 1", "4000"),
    ] {
        for join in ["a LEFT SEMI JOIN b", "b RIGHT SEMI JOIN a"] {
            let sql = format!("SELECT count(*) FROM {join} ON {condition}");
            let pairs = pairs_compared(setup, &sql, expected).await;
            assert!(pairs < 4000 * 4000 / 40, "{sql}: {pairs}");
        }
    }
}

#[tokio::test]
async fn keys_with_few_rows_keep_the_plain_hash_table() {
    let ctx = installed(config(1));
    for (keys, is_indexed) in [(250, false), (4, true)] {
        let sql = format!(
            "SELECT count(*) FROM range(1000) r JOIN range(1000) p \
             ON r.value % {keys} = p.value % {keys} AND p.value >= r.value AND p.value < r.value + 2"
        );
        let outcome = run(&ctx, &sql).await;
        assert_eq!(outcome.rows(), ["1000"]);
        assert!(outcome.text().contains("index=Range"));
        assert_eq!(outcome.metric("table_kind_interval") > 0, is_indexed);
    }
}

#[tokio::test]
async fn an_operand_that_fails_on_a_row_without_a_partner_fails_nothing() {
    // Key 9 is on one side only, and divides by zero.
    let setup = "CREATE TABLE a AS SELECT value % 2 * 9 AS k, 1 - value % 2 AS d FROM range(600); CREATE TABLE b AS SELECT 0 AS k, value AS x FROM range(300)";
    for join in ["a JOIN b", "b JOIN a"] {
        let sql = format!("SELECT count(*) FROM {join} ON a.k = b.k AND x < 10 / d");
        pairs_compared(setup, &sql, "3000").await;
    }
}

#[tokio::test]
async fn a_difference_at_the_ends_of_its_type_means_what_it_does_in_a_filter() {
    let ctx = installed(config(1));
    for values in [
        "9223372036854775807, 9223372036854775804, -9223372036854775807, -9223372036854775803, 0, 3",
        "1e308, -1e308, 'inf'::DOUBLE, '-inf'::DOUBLE, 'nan'::DOUBLE, 0.1, 5.1, 1e16, 1e16 + 2",
        "arrow_cast(127, 'Int8'), arrow_cast(-126, 'Int8'), arrow_cast(124, 'Int8')",
    ] {
        execute(
            &ctx,
            &format!("CREATE OR REPLACE TABLE t AS SELECT unnest([{values}]) AS x"),
        )
        .await;
        for condition in [
            "abs(a.x - b.x) <= 5",
            "a.x - b.x < 5",
            "a.x - b.x >= 5",
            "a.x + b.x > 0",
        ] {
            let indexed = run(&ctx, &format!("SELECT * FROM t a JOIN t b ON {condition}")).await;
            assert!(indexed.text().contains("index=Range"), "{}", indexed.text());
            let sql = format!(
                "SELECT * FROM t a JOIN t b ON CASE WHEN {condition} THEN 1 END IS NOT NULL"
            );
            let looped = run(&ctx, &sql).await;
            assert!(
                looped.text().contains("index=NestedLoop"),
                "{}",
                looped.text()
            );
            assert_eq!(
                indexed.sorted_rows(),
                looped.sorted_rows(),
                "{condition} over {values}"
            );
        }
    }
}

#[tokio::test]
async fn times_and_dates_get_a_band_in_any_spelling() {
    let setup = "CREATE TABLE t AS SELECT to_timestamp_seconds(value * 3600) AS t, CAST(CAST(value AS INT) AS DATE) AS d FROM range(1000)";
    for (condition, each_way) in [
        (
            "b.t BETWEEN a.t - INTERVAL '2 hours' AND a.t + INTERVAL '2 hours'",
            2,
        ),
        (
            "b.t - a.t BETWEEN INTERVAL '-2 hours' AND INTERVAL '2 hours'",
            2,
        ),
        (
            "b.t - a.t <= INTERVAL '1 day' AND a.t - b.t <= INTERVAL '1 day'",
            24,
        ),
        ("abs(extract(epoch FROM a.t - b.t)) <= 7200", 2),
        (
            "abs(extract(epoch FROM a.t) - extract(epoch FROM b.t)) <= 7200",
            2,
        ),
        ("abs(a.d - b.d) <= 3", 3),
    ] {
        let expected = 1000 * (2 * each_way + 1) - each_way * (each_way + 1);
        let sql = format!("SELECT count(*) FROM t a JOIN t b ON {condition}");
        assert_eq!(
            pairs_compared(setup, &sql, &expected.to_string()).await,
            expected,
            "{sql}"
        );
    }
}

#[tokio::test]
async fn the_build_range_prunes_the_probe_scan() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("points.parquet").display().to_string();
    let ctx = installed(
        config(1).with_option_extension(
            datafusion_segmented_join::SegmentedJoinConfig::default()
                .with_segment_rows(1024)
                .unwrap(),
        ),
    );
    execute(&ctx, &format!(
        "COPY (SELECT CAST(value AS INT) AS x FROM range(20000)) TO '{file}' OPTIONS ('format.max_row_group_size' 1000);
         CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{file}';
         CREATE TABLE r (lo BIGINT, hi BIGINT) AS VALUES (5100, 5200), (6000, 6999), (NULL, 7500), (19990, NULL)"
    )).await;
    for (condition, expected, most_rows) in [
        ("x >= lo AND x <= hi", "1101", 3000),
        ("x >= lo AND (x <= hi OR hi IS NULL)", "1111", 15_000),
    ] {
        let outcome = run(
            &ctx,
            &format!("SELECT count(*) FROM r JOIN p ON {condition}"),
        )
        .await;
        assert_eq!(outcome.rows(), [expected]);
        let scanned = metric(&outcome.plan, "RuntimeFilterExec", "output_rows");
        assert!(
            (1..=most_rows).contains(&scanned),
            "{scanned}\n{}",
            outcome.text()
        );
    }
    let outcome = run(
        &ctx,
        "SELECT count(*) FROM r RIGHT JOIN p ON x >= lo AND x <= hi",
    )
    .await;
    assert_eq!(outcome.rows(), ["20000"]);
}

#[tokio::test]
async fn ranges_are_joined_before_their_tables_are_crossed() {
    let ctx = installed(SessionConfig::new().with_target_partitions(2));
    execute(
        &ctx,
        "CREATE TABLE b AS SELECT value * 10 AS lo, value * 10 + 9 AS hi FROM range(1000);
        CREATE TABLE p AS SELECT value AS x, 9999 - value AS y FROM range(10000)",
    )
    .await;
    let sql = "SELECT count(*), sum(b.lo + c.lo) FROM b, b c, p WHERE x BETWEEN b.lo AND b.hi AND y BETWEEN c.lo AND c.hi";
    let outcome = run(&ctx, sql).await;
    assert_eq!(outcome.rows(), ["10000,99900000"]);
    assert_eq!(
        outcome.text().matches("index=Range").count(),
        2,
        "{}",
        outcome.text()
    );
    assert_eq!(outcome.metric("pairs_compared"), 20_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn build_sides_far_over_the_limit_stay_within_it() {
    const LIMIT: usize = 2 << 20;
    let wide = "(SELECT value * 2 AS lo, repeat('x', 200) || value AS text FROM range(40000)) r";
    for (join, expected) in [
        (
            "RIGHT JOIN range(1, 90000, 1000) p ON p.value BETWEEN lo AND lo + 1",
            "90,80",
        ),
        (
            "RIGHT JOIN range(1, 90000, 1000) p ON p.value = lo OR p.value = lo + 1",
            "90,80",
        ),
        ("CROSS JOIN range(2) p", "80000,80000"),
        ("LEFT SEMI JOIN range(2) p ON true", "40000,40000"),
    ] {
        let runtime = limited(LIMIT);
        let ctx = installed_on(config(2).with_batch_size(256), runtime.clone());
        let outcome = run(
            &ctx,
            &format!("SELECT count(*), count(nullif(text, '')) FROM {wide} {join}"),
        )
        .await;
        assert_eq!(outcome.rows(), [expected]);
        assert!(
            outcome.metric("spilled_rows") > 0 && outcome.metric("peak_mem_used") <= LIMIT,
            "{join}"
        );
        assert_all_released(&runtime).await;
    }
}

/// On one thread, the timer fires only if the join yields.
#[tokio::test]
async fn a_nested_loop_that_emits_nothing_can_be_cancelled() {
    let runtime = limited(1 << 30);
    let ctx = installed_on(config(1), runtime.clone());
    let sql = "SELECT count(*) FROM range(100000) a JOIN range(100000) b ON a.value * b.value = -1";
    let outcome = tokio::time::timeout(Duration::from_millis(500), try_run(&ctx, sql)).await;
    assert!(outcome.is_err());
    assert_all_released(&runtime).await;
}

#[tokio::test]
async fn a_band_in_whole_seconds_keeps_the_fraction_beyond_it() {
    let setup = "CREATE TABLE t AS SELECT to_timestamp_millis(value * 60500) AS t FROM range(2)";
    let condition = "abs(extract(epoch FROM a.t - b.t)) <= 60";
    let sql = format!("SELECT count(*) FROM t a JOIN t b ON {condition}");
    let stock = datafusion::prelude::SessionContext::new();
    execute(&stock, setup).await;
    let expected = try_run(&stock, &sql).await.unwrap().rows();
    pairs_compared(setup, &sql, &expected[0]).await;
}

#[tokio::test]
async fn any_one_match_is_found_in_any_block() {
    let mode = datafusion_segmented_join::TestMode::default().with_forced_spill(8 << 10);
    let ctx = installed(config(1).with_batch_size(50).with_extension(mode.into()));
    let sql = "SELECT count(n), sum(n) FROM (SELECT (SELECT r.value FROM range(1000) r \
        WHERE p.value >= r.value * 2 AND p.value <= r.value * 2 + 1 LIMIT 1) AS n FROM range(2100) p)";
    let outcome = run(&ctx, sql).await;
    assert_eq!(outcome.rows(), ["2000,999000"]);
    assert!(outcome.text().contains("index=AsOf") && outcome.metric("spilled_rows") > 0);
}
