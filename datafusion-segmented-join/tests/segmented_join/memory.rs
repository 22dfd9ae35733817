//! What a join holds, and that it finishes under a limit.

use std::sync::Arc;

use datafusion::execution::memory_pool::{FairSpillPool, GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;
use datafusion_segmented_join::ProcessLimit;

use crate::session::{assert_all_released, config, execute, installed, installed_on, limited, run};

const MIB: usize = 1 << 20;

/// `wide` has 20,000 rows of 500 bytes: 10 MB.
async fn with_wide(ctx: SessionContext) -> SessionContext {
    execute(&ctx, "
        SET datafusion.execution.batch_size = 256;
        CREATE VIEW wide AS SELECT value AS k, arrow_cast(repeat(lpad(CAST(value AS VARCHAR), 10, '0'), 50), 'Utf8') AS p FROM range(20000)").await;
    ctx
}

#[tokio::test]
async fn nothing_spills_while_memory_lasts() {
    let ctx = with_wide(installed_on(config(2), limited(64 * MIB))).await;
    let outcome = run(
        &ctx,
        "SELECT sum(length(p)) FROM wide JOIN range(30000) r ON k = r.value",
    )
    .await;
    assert_eq!(outcome.rows(), ["10000000"]);
    assert_eq!(outcome.metric("spill_count"), 0);
    assert!(
        (10_000_000..13_000_000).contains(&outcome.metric("peak_mem_used")),
        "{}",
        outcome.metric("peak_mem_used")
    );
}

#[tokio::test]
async fn a_spill_keeps_what_fits_and_stays_under_the_limit() {
    for partitions in [1, 3] {
        let ctx = with_wide(installed_on(config(partitions), limited(16 * MIB))).await;
        let outcome = run(
            &ctx,
            "SELECT count(*), sum(length(p)) FROM wide LEFT JOIN range(10) r ON k = r.value",
        )
        .await;
        assert_eq!(outcome.rows(), ["20000,10000000"]);
        assert!(
            (5_000..17_000).contains(&outcome.metric("spilled_rows")),
            "{}",
            outcome.metric("spilled_rows")
        );
        assert!(outcome.metric("peak_mem_used") < 16 * MIB);
        assert_all_released(&ctx.runtime_env()).await;
    }
}

#[tokio::test]
async fn under_an_unbounded_pool_a_join_keeps_to_the_limit_of_the_process() {
    let sql = "SELECT count(*), sum(length(p)) FROM wide LEFT JOIN range(10) r ON k = r.value";
    let ample = run(&with_wide(installed(config(2))).await, sql).await;
    assert_eq!(ample.metric("spill_count"), 0);

    let config = config(2).with_extension(Arc::new(ProcessLimit(8 * MIB)));
    let outcome = run(&with_wide(installed(config)).await, sql).await;
    assert_eq!(outcome.rows(), ["20000,10000000"]);
    assert!(outcome.metric("spill_count") > 0);
    assert!(outcome.metric("peak_mem_used") < 8 * MIB);
}

#[tokio::test]
async fn one_key_larger_than_the_limit_is_joined_in_blocks() {
    let ctx = with_wide(installed_on(config(2), limited(2 * MIB))).await;
    let outcome = run(
        &ctx,
        "SELECT count(*), sum(length(p)) FROM wide FULL JOIN range(3) r ON k / 19990 = r.value",
    )
    .await;
    assert_eq!(outcome.rows(), ["20001,10000000"]);
    assert!(
        outcome.metric("peak_mem_used") < 2 * MIB,
        "{}",
        outcome.metric("peak_mem_used")
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn several_joins_and_queries_share_one_pool() {
    let pools: [Arc<dyn MemoryPool>; 2] = [
        Arc::new(GreedyMemoryPool::new(12 * MIB)),
        Arc::new(FairSpillPool::new(12 * MIB)),
    ];
    for pool in pools {
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(pool)
            .build_arc()
            .unwrap();
        let ctx = with_wide(installed_on(config(2), runtime.clone())).await;
        let sql = "SELECT c.k % 2, sum(length(a.p) + length(b.p)) FROM wide a JOIN (wide b JOIN wide c ON b.k = c.k) ON a.k = c.k GROUP BY 1";
        for outcome in futures::future::join_all((0..3).map(|_| run(&ctx, sql))).await {
            assert_eq!(outcome.sorted_rows(), ["0,10000000", "1,10000000"]);
            assert!(outcome.metric("spill_count") > 0);
        }
        assert_all_released(&runtime).await;
    }
}

#[tokio::test]
async fn rows_that_cannot_matter_are_not_kept() {
    let ctx = with_wide(installed(config(1))).await;
    execute(
        &ctx,
        "
        SET datafusion.execution.batch_size = 8192;
        CREATE TABLE stored AS SELECT k, p, arrow_cast(p, 'Utf8View') AS v FROM wide",
    )
    .await;
    for (sql, expected) in [
        (
            "SELECT sum(length(p)) FROM wide JOIN range(20000) r ON CASE WHEN k % 100 = 0 THEN k END = r.value",
            "100000",
        ),
        (
            "SELECT sum(length(p)) FROM (SELECT * FROM stored LIMIT 10) JOIN range(20000) r ON k = r.value",
            "5000",
        ),
        (
            "SELECT sum(length(v)) FROM (SELECT * FROM stored LIMIT 10) JOIN range(20000) r ON k = r.value",
            "5000",
        ),
    ] {
        let outcome = run(&ctx, sql).await;
        assert_eq!(outcome.rows(), [expected]);
        assert!(
            outcome.metric("peak_mem_used") < MIB / 4,
            "{sql}: {}",
            outcome.metric("peak_mem_used")
        );
    }
}

#[tokio::test]
async fn duplicates_are_dropped_where_only_existence_counts() {
    for (limit, most) in [(usize::MAX / 2, 5 * MIB), (2 * MIB, 2 * MIB)] {
        let ctx = installed_on(config(1), limited(limit));
        let outcome = run(&ctx, "SELECT count(*) FROM range(400000) d RIGHT SEMI JOIN range(100) f ON d.value % 10 = f.value").await;
        assert_eq!(outcome.rows(), ["10"]);
        assert_eq!(outcome.metric("spill_count"), 0);
        assert!(
            outcome.metric("peak_mem_used") < most,
            "{}",
            outcome.metric("peak_mem_used")
        );
    }
}

#[tokio::test]
async fn a_buffer_that_many_batches_share_counts_once() {
    let ctx = with_wide(installed(config(3))).await;
    execute(
        &ctx,
        "CREATE TABLE stored AS SELECT k, arrow_cast(p, 'Utf8View') AS p FROM wide",
    )
    .await;
    let thrice = ["SELECT * FROM stored"; 3].join(" UNION ALL ");
    let outcome = run(
        &ctx,
        &format!("SELECT sum(length(p)) FROM ({thrice}) JOIN range(20000) r ON k = r.value"),
    )
    .await;
    assert_eq!(outcome.rows(), ["30000000"]);
    assert!(
        (10_000_000..20_000_000).contains(&outcome.metric("peak_mem_used")),
        "{}",
        outcome.metric("peak_mem_used")
    );
}

#[tokio::test]
async fn output_batches_are_bounded_by_bytes() {
    let ctx = installed(config(1));
    let long = "arrow_cast(repeat('x', 300000 + value), 'Utf8')";
    for payload in [
        long.to_owned(),
        format!("make_array({long})"),
        format!("named_struct('a', {long})"),
    ] {
        let (one, many) = (
            format!("(SELECT value AS k, {payload} AS p FROM range(1)) o"),
            "(SELECT value / 200 AS k FROM range(200)) m",
        );
        for tables in [format!("{one} JOIN {many}"), format!("{many} JOIN {one}")] {
            let outcome = run(&ctx, &format!("SELECT p FROM {tables} ON o.k = m.k")).await;
            assert_eq!(
                outcome
                    .batches
                    .iter()
                    .map(|batch| batch.num_rows())
                    .sum::<usize>(),
                200
            );
            assert!(
                outcome
                    .batches
                    .iter()
                    .all(|batch| batch.num_rows() * 300_000 <= 8 * MIB),
                "{tables}"
            );
        }
    }
}

#[tokio::test]
async fn dictionaries_never_overflow_their_keys() {
    let ctx = installed(config(1).with_batch_size(100));
    let code = "arrow_cast(arrow_cast(CAST(value AS VARCHAR), 'Utf8'), 'Dictionary(Int8, Utf8)')";
    for (payload, text) in [
        (code.to_owned(), "N"),
        (format!("named_struct('a', {code})"), "{a: N}"),
    ] {
        let coded = format!("(SELECT value AS k, {payload} AS p FROM range(1000)) c");
        let keys = "(SELECT value * 7 % 1000 AS k FROM range(1000)) r";
        for tables in [
            format!("{coded} JOIN {keys}"),
            format!("{keys} JOIN {coded}"),
        ] {
            let plan =
                crate::session::plan(&ctx, &format!("SELECT c.k, p FROM {tables} ON c.k = r.k"))
                    .await;
            // Larger batches in the join than in its input, which is planned already.
            let task = installed(config(1)).task_ctx();
            let mut rows = crate::session::rows(
                &datafusion::physical_plan::collect(plan, task)
                    .await
                    .unwrap(),
            );
            let mut expected: Vec<_> = (0..1000)
                .map(|k| format!("{k},{}", text.replace('N', &k.to_string())))
                .collect();
            rows.sort();
            expected.sort();
            assert_eq!(rows, expected);
        }
    }
}
