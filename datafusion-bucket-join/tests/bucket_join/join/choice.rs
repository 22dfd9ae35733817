//! Which strategy a join gets.

use datafusion_bucket_join::BucketScanExec;
use datafusion_bucket_join::UnusedLayout::{FewOrSkewedBuckets, LargeRoutedSide, SmallBuildSide};
use datafusion_segmented_join::JoinMode::{BucketShuffle, Colocated};
use datafusion_segmented_join::SegmentedHashJoinExec;

use super::pair::{Pair, Plan, set};

#[tokio::test]
async fn types_are_colocated_where_they_hash_alike() {
    let pair = Pair::new().await;
    let cases = [
        ("spark", "Int16", "Int32", Colocated),
        ("spark", "Int32", "Int64", BucketShuffle),
        ("spark", "Decimal128(9, 2)", "Decimal128(18, 2)", Colocated),
        (
            "spark",
            "Decimal128(9, 2)",
            "Decimal128(12, 3)",
            BucketShuffle,
        ),
        ("spark", "Utf8", "Utf8View", Colocated),
        ("spark", "Float32", "Float64", BucketShuffle),
        ("iceberg", "Int32", "Int64", Colocated),
        (
            "iceberg",
            "Decimal128(9, 2)",
            "Decimal128(30, 2)",
            Colocated,
        ),
        ("hive-v1", "Int32", "Int64", BucketShuffle),
        (
            "hive-v1",
            "Decimal128(9, 1)",
            "Decimal128(25, 4)",
            Colocated,
        ),
        ("hive-v2", "Int16", "Int32", BucketShuffle),
        (
            "doris",
            "Decimal128(9, 2)",
            "Decimal128(10, 2)",
            BucketShuffle,
        ),
    ];
    for (case, (hash, left, right, mode)) in cases.into_iter().enumerate() {
        for (side, data_type, rows) in [("l", left, 90), ("r", right, 60)] {
            let query = format!(
                "SELECT arrow_cast(nullif(value, 4) - 30, '{data_type}') k FROM range({rows})"
            );
            pair.table(&format!("{side}{case}"), &format!("{hash} 3 k"), &query)
                .await;
        }
        pair.expect(
            &format!("SELECT * FROM l{case} l FULL JOIN r{case} r ON l.k = r.k"),
            &[mode],
        )
        .await;
    }
}

#[tokio::test]
async fn the_cost_check_declines_unless_forced() {
    let pair = Pair::new().await;
    let rows = |key: &str, rows: usize| format!("SELECT {key} k FROM range({rows})");
    pair.table("even", "spark 16 k", &rows("value", 300_000))
        .await;
    pair.table("few", "spark 3 k", &rows("value", 300_000))
        .await;
    let one_bucket = "CASE WHEN value % 4 > 0 THEN value * 16 ELSE value / 4 END";
    pair.table("skewed", "hive-v1 16 k", &rows(one_bucket, 300_000))
        .await;
    pair.table("tiny", "spark 16 k", &rows("value", 100)).await;
    pair.table("smaller", "plain", &rows("value", 280_000))
        .await;
    pair.table("larger", "plain", &rows("value", 900_000)).await;
    for (left, right, mode, objection) in [
        ("even", "even", Colocated, None),
        ("even", "smaller", BucketShuffle, None),
        ("even", "tiny", Colocated, Some(SmallBuildSide)),
        ("few", "few", Colocated, Some(FewOrSkewedBuckets)),
        ("skewed", "skewed", Colocated, Some(FewOrSkewedBuckets)),
        ("even", "larger", BucketShuffle, Some(LargeRoutedSide)),
    ] {
        let sql = format!("SELECT count(*) FROM {left} l JOIN {right} r ON l.k = r.k");
        set(&pair.lake, "bucket_join.force", false).await;
        let plan = Plan(pair.lake.plan(&sql).await);
        assert_eq!(
            plan.reasons().first(),
            objection.as_ref(),
            "{}",
            plan.text()
        );
        assert_eq!(
            plan.modes().is_empty(),
            objection.is_some_and(|it| it.is_by_cost())
        );
        set(&pair.lake, "bucket_join.force", true).await;
        pair.expect(&sql, &[mode]).await;
    }
}

#[tokio::test]
async fn buckets_are_spread_by_size() {
    let pair = Pair::new().await;
    // Hive's first hash puts a small key in the bucket of its remainder.
    let rows = "SELECT value * 8 + CASE WHEN value % 2 = 0 THEN 0 ELSE value / 2 % 7 + 1 END k FROM range(40000)";
    pair.table("a", "hive-v1 8 k", rows).await;
    set(&pair.lake, "datafusion.execution.target_partitions", 2).await;
    let plan = pair
        .expect(
            "SELECT count(*) FROM a l JOIN a r ON l.k = r.k",
            &[Colocated],
        )
        .await;
    let groups = plan
        .each(|scan: &BucketScanExec| scan.groups().unwrap().to_vec())
        .remove(0);
    let schedule = plan
        .each(|join: &SegmentedHashJoinExec| join.pairing().unwrap().schedule().to_vec())
        .remove(0);
    let buckets = |parts: &Vec<usize>| {
        parts
            .iter()
            .flat_map(|&part| groups[part].clone())
            .collect()
    };
    let buckets: Vec<Vec<u32>> = schedule.iter().map(buckets).collect();
    let with_largest = buckets.iter().find(|buckets| buckets.contains(&0)).unwrap();
    assert!(with_largest.len() <= 2, "{buckets:?}");
}
