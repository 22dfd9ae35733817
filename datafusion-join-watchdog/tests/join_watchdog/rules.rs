//! Each rule, on both sides of each of its limits.

use datafusion::common::JoinType;
use datafusion_join_watchdog::Reason::{Cartesian, OversizedBroadcastFallback, SecondBNLJ};

use crate::session::{Checks, EITHER, Watched};
use crate::tables::Phantom;

const PRODUCT: &str = "SELECT * FROM a, b";
const EQUI_JOIN: &str = "SELECT * FROM a JOIN b ON a.k = b.k";
const NOT_IN: &str = "SELECT * FROM a WHERE k NOT IN (SELECT k FROM b)";
/// Rows of 8 bytes in the default threshold, and in 0.8 of it.
const THRESHOLD_ROWS: usize = 10 * 1024 * 1024 / 8;
const LIMIT_ROWS: usize = 8 * 1024 * 1024 / 8;

#[tokio::test]
async fn a_product_needs_both_sides_past_the_threshold() {
    let (at, past) = (THRESHOLD_ROWS, THRESHOLD_ROWS + 1);
    for checks in EITHER {
        for (a, b, found) in [(past, past, 1), (at, past, 0), (past, at, 0)] {
            let session = Watched::with_rows(checks, a, b);
            session.set("max_pairs", u64::MAX).await;
            assert_eq!(session.reasons(PRODUCT).await, [Cartesian].repeat(found));
        }
    }
}

#[tokio::test]
async fn or_both_past_a_thousand_rows_and_too_many_pairs() {
    let sizes = [
        (1001, 1 << 30, 1),
        (1000, 1 << 30, 0),
        (1 << 30, 1000, 0),
        (10_000, 100_000, 0),
        (10_000, 100_001, 1),
    ];
    for checks in EITHER {
        for (a, b, found) in sizes {
            let reasons = Watched::with_rows(checks, a, b).reasons(PRODUCT).await;
            assert_eq!(reasons, [Cartesian].repeat(found), "{checks:?} {a} x {b}");
        }
    }
}

#[tokio::test]
async fn not_in_collects_its_outer_side() {
    for checks in EITHER {
        for (rows, found) in [(LIMIT_ROWS, 0), (LIMIT_ROWS + 1, 1)] {
            let session = Watched::with_rows(checks, rows, 10);
            let expected = [OversizedBroadcastFallback].repeat(found);
            assert_eq!(session.reasons(NOT_IN).await, expected);
            session
                .run("SET datafusion.execution.target_partitions = 1")
                .await;
            assert_eq!(session.reasons(NOT_IN).await, expected);
            session.set("broadcast_ratio", 0.81).await;
            assert_eq!(session.reasons(NOT_IN).await, []);
        }
    }
}

#[tokio::test]
async fn a_build_side_that_datafusion_chooses_to_collect() {
    for (rows, found) in [(LIMIT_ROWS, 0), (LIMIT_ROWS + 1, 1)] {
        let session = Watched::with_rows(Checks::Both, 1 << 30, rows);
        assert_eq!(session.reasons(EQUI_JOIN).await, []);
        session
            .run("SET datafusion.optimizer.hash_join_single_partition_threshold = 100000000")
            .await;
        let expected = [OversizedBroadcastFallback].repeat(found);
        assert_eq!(session.reasons(EQUI_JOIN).await, expected);
    }
}

#[tokio::test]
async fn a_build_side_collected_for_its_row_count_must_be_twice_the_limit() {
    // 65,536 rows of 256 bytes are twice the limit.
    for (rows, found) in [(65_536, 0), (65_537, 1)] {
        let session = Watched::with_rows(Checks::Both, 1 << 30, 1);
        Phantom::of_text(rows, 256).register(&session.ctx, "t");
        let reasons = session
            .reasons("SELECT * FROM a JOIN t ON CAST(k AS VARCHAR) = text")
            .await;
        assert_eq!(reasons, [OversizedBroadcastFallback].repeat(found));
    }
}

#[tokio::test]
async fn an_ordinary_large_join_passes_however_it_runs() {
    let settings = [
        "execution.target_partitions = 1",
        "optimizer.repartition_joins = false",
        "optimizer.prefer_hash_join = false",
        "optimizer.join_reordering = false",
    ];
    for setting in settings {
        let session = Watched::with_rows(Checks::Both, 1 << 30, 1 << 29);
        session.run(&format!("SET datafusion.{setting}")).await;
        assert_eq!(session.reasons(EQUI_JOIN).await, [], "{setting}");
        session.set("strict", true).await;
        assert_eq!(
            session.reasons(EQUI_JOIN).await,
            [OversizedBroadcastFallback]
        );
    }
}

#[tokio::test]
async fn strict_judges_the_smaller_side_of_every_equi_join() {
    let huge = 1 << 30;
    for checks in EITHER {
        for (a, b, found) in [
            (huge, LIMIT_ROWS, 0),
            (LIMIT_ROWS, huge, 0),
            (huge, LIMIT_ROWS + 1, 1),
        ] {
            let session = Watched::with_rows(checks, a, b);
            session.set("strict", true).await;
            let expected = [OversizedBroadcastFallback].repeat(found);
            assert_eq!(session.reasons(EQUI_JOIN).await, expected);
        }
    }
}

#[tokio::test]
async fn a_nested_loop_that_cannot_build_on_its_small_side() {
    let queries = [
        "SELECT * FROM a LEFT JOIN b ON a.k < b.k",
        "SELECT * FROM a FULL JOIN b ON a.k < b.k",
        "SELECT * FROM a WHERE EXISTS (SELECT 1 FROM b WHERE a.k < b.k)",
        "SELECT * FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE a.k < b.k)",
        "SELECT * FROM a WHERE k % 2 = 0 OR EXISTS (SELECT 1 FROM b WHERE a.k < b.k)",
    ];
    for checks in EITHER {
        for (rows, found) in [(THRESHOLD_ROWS, 0), (THRESHOLD_ROWS + 1, 1)] {
            for sql in queries {
                let session = Watched::with_rows(checks, rows, 10);
                assert_eq!(session.reasons(sql).await, [], "{sql}");
                session
                    .run("SET datafusion.optimizer.join_reordering = false")
                    .await;
                let reasons = session.reasons(sql).await;
                assert_eq!(reasons, [SecondBNLJ].repeat(found), "{checks:?} {sql}");
            }
        }
    }
}

#[tokio::test]
async fn the_first_rule_that_matches_gives_the_reason() {
    let session = Watched::with_rows(Checks::Both, 1 << 30, 1 << 30);
    session.set("strict", true).await;
    for sql in [
        "SELECT * FROM a LEFT JOIN b ON a.k < b.k",
        "SELECT * FROM (SELECT 1 AS c, k FROM a) l JOIN (SELECT 1 AS c, k FROM b) r USING (c)",
    ] {
        assert_eq!(session.reasons(sql).await, [Cartesian]);
    }
}

#[tokio::test]
async fn a_piecewise_merge_join_has_no_key() {
    let session = Watched::with_rows(Checks::Both, 1 << 30, 1 << 29);
    session
        .run("SET datafusion.optimizer.enable_piecewise_merge_join = true")
        .await;
    let sql = "SELECT * FROM a JOIN b ON a.k < b.k";
    assert_eq!(session.reasons(sql).await, [Cartesian]);
}

#[tokio::test]
async fn sides_are_reported_as_written() {
    for checks in EITHER {
        let session = Watched::with_rows(checks, 3_000_000, 2_000_000);
        let sql = "SELECT * FROM a LEFT JOIN b ON a.k < b.k";
        let finding = session.findings(sql).await.remove(0);
        assert_eq!(finding.join_type, JoinType::Left);
        assert_eq!(finding.tables, ["a", "b"]);
        assert_eq!(finding.condition.unwrap(), "left.k < right.k");
        let sizes = (finding.left_size, finding.right_size);
        assert_eq!(sizes, (Some(24_000_000), Some(16_000_000)));
    }
}

#[tokio::test]
async fn a_hundred_tables() {
    for checks in EITHER {
        let session = Watched::new(checks);
        session.run("SET datafusion.optimizer.max_passes = 1").await;
        Phantom::of_rows(1_000_000).register(&session.ctx, "t");
        let mut sql = "SELECT t0.k FROM t t0".to_owned();
        for n in 1..99 {
            sql += &format!(" JOIN t t{n} ON t{n}.k = t{}.k", n - 1);
        }
        let planning = async move { session.reasons(&format!("{sql} CROSS JOIN t")).await };
        // DataFusion's own planning needs more stack than a test has, when it is not optimized.
        let thread = std::thread::Builder::new().stack_size(64 << 20);
        let runtime = tokio::runtime::Handle::current();
        let planned = thread.spawn(move || runtime.block_on(planning)).unwrap();
        assert_eq!(planned.join().unwrap(), [Cartesian]);
    }
}
