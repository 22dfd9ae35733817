//! Shapes that have lost rows in other engines.

use std::sync::Arc;

use datafusion::physical_plan::execution_plan::{InvariantLevel, replace_children_if_necessary};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use datafusion_bucket_join::planning::use_bucket_joins;
use datafusion_bucket_join::{BucketScanExec, UnusedLayout};
use datafusion_segmented_join::JoinMode::{BucketShuffle, Colocated};

use super::pair::{JOIN_TYPES, Pair, Plan, set};
use crate::table::lake::assert_mentions;

#[tokio::test]
async fn every_join_type_with_pruned_buckets() {
    let pair = Pair::new().await;
    pair.keys("a", "spark 8 k", 300).await;
    pair.keys("b", "spark 8 k", 200).await;
    pair.keys("plain", "plain", 250).await;
    let pruned = "(SELECT * FROM a WHERE k IN (1, 8) OR k IS NULL)";
    for join in JOIN_TYPES {
        for (other, mode) in [("b", Colocated), ("plain", BucketShuffle)] {
            for (l, r) in [(pruned, other), (other, pruned)] {
                for equals in ["=", "IS NOT DISTINCT FROM"] {
                    let sql =
                        format!("SELECT * FROM {l} l {join} JOIN {r} r ON (l.k {equals} r.k)");
                    pair.expect(&sql, &[mode]).await;
                }
            }
        }
    }
    for (other, mode) in [("b", Colocated), ("plain", BucketShuffle)] {
        for (l, r) in [(pruned, other), (other, pruned)] {
            let sql = format!(
                "SELECT * FROM {l} l WHERE v < 50 OR EXISTS (SELECT 1 FROM {r} r WHERE l.k = r.k)"
            );
            assert_mentions(&pair.expect(&sql, &[mode]).await.text(), &["Mark"]);
        }
    }
}

#[tokio::test]
async fn dictionary_encoded_key() {
    let pair = Pair::new().await;
    let rows = |encoding: &str, order: &str| {
        format!(
            "SELECT arrow_cast(nullif('key ' || (value % 40), 'key 3'), '{encoding}') k, value v FROM range(200) ORDER BY v {order}"
        )
    };
    let dictionary = "Dictionary(Int32, Utf8)";
    pair.table("a", "spark 8 k", &rows(dictionary, "ASC")).await;
    pair.table("b", "spark 8 k", &rows("LargeUtf8", "DESC"))
        .await;
    pair.table("plain", "memory", &rows(dictionary, "DESC"))
        .await;
    pair.expect("SELECT * FROM a FULL JOIN b ON a.k = b.k", &[Colocated])
        .await;
    pair.expect(
        "SELECT * FROM a FULL JOIN plain p ON a.k = p.k",
        &[BucketShuffle],
    )
    .await;
    pair.expect(
        "SELECT * FROM b FULL JOIN plain p ON b.k = p.k",
        &[BucketShuffle],
    )
    .await;
}

#[tokio::test]
async fn thirty_two_against_sixteen_buckets_under_a_key_filter() {
    let pair = Pair::new().await;
    pair.keys("a", "spark 32 k", 300).await;
    pair.keys("b", "spark 16 k", 200).await;
    for key in 4..20 {
        let sql = format!("SELECT * FROM a JOIN b ON a.k = b.k WHERE a.k IN ({key}, 50)");
        assert_mentions(
            &pair.expect(&sql, &[Colocated]).await.text(),
            &["hash=spark, buckets=16"],
        );
    }
}

#[tokio::test]
async fn twelve_with_four_feeding_a_join_with_six() {
    let pair = Pair::new().await;
    for count in [12, 4, 6, 2] {
        pair.keys(&format!("t{count}"), &format!("spark {count} k"), 200)
            .await;
    }
    let first = "t12 LEFT JOIN t4 ON t12.k = t4.k";
    let sql = format!("SELECT * FROM {first} LEFT JOIN t6 ON t12.k = t6.k");
    let plan = pair.expect(&sql, &[BucketShuffle, Colocated]).await;
    assert!(
        plan.reasons()
            .iter()
            .all(|reason| *reason == UnusedLayout::OtherCount)
    );
    let sql = format!("SELECT * FROM {first} LEFT JOIN t2 ON t12.k = t2.k");
    pair.expect(&sql, &[Colocated, Colocated])
        .await
        .assert_no_exchange();
}

#[tokio::test]
async fn an_expression_is_not_taken_for_the_key_that_it_is_named_as() {
    let pair = Pair::new().await;
    pair.keys("a", "spark 8 k", 300).await;
    pair.keys("b", "spark 8 k", 200).await;
    for key in [
        "k + 1",
        "CAST(CAST(k AS DOUBLE) / 2 AS BIGINT)",
        "TRY_CAST(k * 1 AS TINYINT)",
        "v",
    ] {
        let sql = format!("SELECT * FROM a JOIN (SELECT {key} AS k FROM b) b ON a.k = b.k");
        let plan = pair.expect(&sql, &[BucketShuffle]).await;
        assert_eq!(plan.reasons(), [UnusedLayout::KeysDoNotCover]);
    }
}

#[tokio::test]
async fn the_rule_run_twice() {
    let pair = Pair::new().await;
    pair.keys("a", "spark 8 k", 300).await;
    pair.keys("b", "spark 2 k", 200).await;
    pair.keys("c", "iceberg 4 k", 100).await;
    let sql = "SELECT a.k, count(*) FROM a JOIN b ON a.k = b.k LEFT JOIN c ON a.k = c.k WHERE a.v % 3 > 0 GROUP BY a.k";
    let state = pair.lake.ctx.state();
    let once = Plan(pair.lake.plan(sql).await);
    assert_eq!(once.modes(), [BucketShuffle, Colocated]);
    let twice = Plan(use_bucket_joins(once.0.clone(), state.config_options()).unwrap());
    assert_eq!(twice.text(), once.text());
    pair.check_plan(sql, &twice).await;

    // As happens to a table provider's own optimized plan.
    let mut again = pair.lake.plan(sql).await;
    for rule in state.physical_optimizers() {
        again = rule.optimize(again, state.config_options()).unwrap();
    }
    pair.check_plan(sql, &Plan(again)).await;
}

#[tokio::test]
async fn a_later_rule_that_moves_rows_is_an_error() {
    let pair = Pair::new().await;
    pair.keys("a", "spark 8 k", 100).await;
    let mut join = pair
        .lake
        .plan("SELECT * FROM a l JOIN a r ON l.k = r.k")
        .await;
    while join.children().len() == 1 {
        join = join.children()[0].clone();
    }
    let [left, right] = [0, 1].map(|side| join.children()[side].clone());
    let round_robin = Partitioning::RoundRobinBatch(right.output_partitioning().partition_count());
    let moved = Arc::new(RepartitionExec::try_new(right, round_robin).unwrap());
    let join = replace_children_if_necessary(join, vec![left, moved]).unwrap();
    let error = join
        .check_invariants(InvariantLevel::Executable)
        .unwrap_err();
    assert_mentions(
        &error.to_string(),
        &["RepartitionExec does not keep rows in their buckets"],
    );
}

#[tokio::test]
async fn a_partitioned_table_with_more_files_than_buckets() {
    let pair = Pair::new().await;
    let rows = "SELECT value % 90 k, value v, value % 7 p FROM range(400)";
    pair.table("a", "hive-v2 4 k p", rows).await;
    pair.keys("b", "hive-v2 4 k", 100).await;
    assert_eq!(pair.lake.data_files("a").len(), 28);
    set(
        &pair.lake,
        "datafusion.optimizer.repartition_file_min_size",
        1,
    )
    .await;
    for partitions in [1, 4, 7, 40] {
        set(
            &pair.lake,
            "datafusion.execution.target_partitions",
            partitions,
        )
        .await;
        pair.expect("SELECT * FROM a FULL JOIN b ON a.k = b.k", &[Colocated])
            .await;
    }
}

#[tokio::test]
async fn a_routed_value_outside_the_stored_type() {
    let pair = Pair::new().await;
    let typed = |name: &str, step: u64, rows: u32| {
        format!("SELECT CAST(nullif(value, 5) * {step} AS {name}) k, value v FROM range({rows})")
    };
    pair.table("small", "spark 8 k", &typed("SMALLINT", 100, 300))
        .await;
    pair.table("medium", "spark 8 k", &typed("INT", 1000, 100))
        .await;
    pair.table("wide", "plain", &typed("BIGINT", 1000, 100))
        .await;
    pair.table("huge", "plain", &typed("BIGINT", 1 << 32, 50))
        .await;
    pair.table(
        "fine",
        "plain",
        "SELECT CAST(value * 12.5 AS DECIMAL(30, 3)) k FROM range(99)",
    )
    .await;
    for routed in ["wide", "huge", "fine"] {
        for equals in ["=", "IS NOT DISTINCT FROM"] {
            let sql = format!("SELECT * FROM small s FULL JOIN {routed} r ON (s.k {equals} r.k)");
            pair.expect(&sql, &[BucketShuffle]).await;
        }
    }
    // 40000 fits no SMALLINT, so it is not in the bucket where `medium` has it.
    let sql =
        "SELECT * FROM small s RIGHT JOIN wide w ON s.k = w.k LEFT JOIN medium m ON w.k = m.k";
    pair.expect(sql, &[BucketShuffle, BucketShuffle]).await;
}

#[tokio::test]
async fn negative_zero_meets_zero() {
    let pair = Pair::new().await;
    let rows = "SELECT CAST(column1 AS DOUBLE) k FROM (VALUES ('0.0'), ('-0.0'), ('NaN'), ('1.5'))";
    pair.table("spark", "spark 7 k", rows).await;
    pair.table("hive", "hive-v2 7 k", rows).await;
    pair.expect(
        "SELECT * FROM spark a JOIN spark b ON a.k = b.k",
        &[Colocated],
    )
    .await;
    let plan = pair
        .expect("SELECT * FROM hive a JOIN hive b ON a.k = b.k", &[])
        .await;
    assert_eq!(plan.reasons(), [const { UnusedLayout::EqualKeysApart }; 2]);
}

#[tokio::test]
async fn a_filter_on_the_routed_side_prunes_the_side_that_stays() {
    let pair = Pair::new().await;
    let rows = |key: &str| {
        format!("SELECT CAST(nullif(value % 50, 2) AS {key}) a, value % 3 b FROM range(150)")
    };
    // The bucket of (a, b) is 31 * a + b, modulo 8.
    pair.table("wide", "hive-v1 8 a,b", &rows("BIGINT")).await;
    pair.table("plain", "plain", &rows("INT")).await;
    let everything = Vec::from_iter(0..8);
    for (join, filter, read) in [
        ("RIGHT", "a IN (0, 4) AND b IN (1, 2)", vec![1, 2, 5, 6]),
        ("FULL", "a IN (0, 4) AND b IN (1, 2)", everything.clone()),
        ("RIGHT", "(a = 0 OR a IS NULL) AND b = 1", everything),
    ] {
        let routed = format!("(SELECT * FROM plain WHERE {filter})");
        let sql = format!("SELECT * FROM wide w {join} JOIN {routed} p ON w.a = p.a AND w.b = p.b");
        let plan = pair.expect(&sql, &[BucketShuffle]).await;
        let bytes = plan.each(BucketScanExec::bucket_bytes).remove(0);
        let found: Vec<_> = (0..8).filter(|&bucket| bytes[bucket] > 0).collect();
        assert_eq!(found, read, "{}", plan.text());
    }
}
