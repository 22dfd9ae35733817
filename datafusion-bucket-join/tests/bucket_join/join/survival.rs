//! The layout through other nodes, and the plan around a bucket join.

use datafusion_bucket_join::UnusedLayout;
use datafusion_segmented_join::JoinMode::{BucketShuffle, Colocated};

use super::pair::{Pair, plan_as_large, set};
use crate::table::lake::{Lake, assert_mentions};

async fn tables(with_segmented_join: bool) -> Pair {
    let pair = Pair::over(Lake::new(), with_segmented_join).await;
    pair.keys("a", "spark 8 k", 400).await;
    pair.keys("b", "spark 8 k", 300).await;
    pair.keys("c", "spark 16 k", 200).await;
    pair.keys("plain", "plain", 60).await;
    pair
}

#[tokio::test]
async fn views_joins_and_a_group_by_need_no_exchange() {
    let pair = tables(true).await;
    pair.on_both("CREATE VIEW odd AS SELECT v * 2 AS twice, k AS id FROM a WHERE v % 2 = 1")
        .await;
    let sql = "SELECT c.k, sum(twice), count(DISTINCT b.v) FROM odd JOIN b ON id = b.k JOIN c ON b.k = c.k GROUP BY c.k";
    let plan = pair.expect(sql, &[Colocated, Colocated]).await;
    plan.assert_no_exchange();
    assert_mentions(&plan.text(), &["BucketAggregateExec"]);
    let sql = "SELECT * FROM a JOIN (SELECT k, avg(v) mean FROM b GROUP BY k) g ON a.k = g.k AND v > mean";
    pair.expect(sql, &[Colocated]).await.assert_no_exchange();
}

#[tokio::test]
async fn the_layout_survives_a_join_on_another_key() {
    for with_segmented_join in [true, false] {
        let pair = tables(with_segmented_join).await;
        plan_as_large(&pair.lake, with_segmented_join).await;
        let sql = "SELECT * FROM plain p JOIN a ON p.v = a.v JOIN b ON a.k = b.k";
        let plan = pair.expect(sql, &[Colocated]).await;
        plan.assert_no_exchange();
        assert_mentions(&plan.text(), &["mode=Shared"]);
    }
}

#[tokio::test]
async fn a_null_padded_key_is_not_the_bucket_key() {
    let pair = tables(true).await;
    for (key, is_in_place) in [("a.k", true), ("c.k", false)] {
        let sql = format!("SELECT {key}, count(*) FROM a LEFT JOIN c ON a.k = c.k GROUP BY {key}");
        let text = pair.expect(&sql, &[Colocated]).await.text();
        assert_eq!(text.contains("BucketAggregateExec"), is_in_place, "{text}");
    }
    let padded = "SELECT * FROM a LEFT JOIN c ON a.k = c.k LEFT JOIN b ON";
    pair.expect(&format!("{padded} c.k = b.k"), &[Colocated, Colocated])
        .await;
    pair.expect(
        &format!("{padded} (c.k IS NOT DISTINCT FROM b.k)"),
        &[BucketShuffle, Colocated],
    )
    .await;
}

#[tokio::test]
async fn ancestors_keep_the_partitioning_and_order_that_they_rely_on() {
    for with_segmented_join in [true, false] {
        let pair = tables(with_segmented_join).await;
        let join = "a JOIN b ON a.k = b.k";
        let plain_groups = "SELECT k, count(*) FROM plain GROUP BY k";
        for partitions in [1, 8] {
            set(
                &pair.lake,
                "datafusion.execution.target_partitions",
                partitions,
            )
            .await;
            for sql in [
                format!("SELECT a.k, rank() OVER (PARTITION BY a.k ORDER BY a.v, b.v) FROM {join}"),
                format!("SELECT a.k, array_agg(a.v ORDER BY a.v) FROM {join} GROUP BY a.k"),
                format!("SELECT a.k, a.v, count(*) FROM {join} GROUP BY ROLLUP (a.k, a.v)"),
                format!(
                    "SELECT k, count(*) FROM (SELECT a.k, a.v FROM {join} UNION ALL {plain_groups}) GROUP BY k"
                ),
                format!("SELECT a.v FROM {join} ORDER BY a.v"),
                format!("SELECT b.v FROM {join} ORDER BY b.v DESC"),
                format!("SELECT a.k, a.v FROM {join} ORDER BY a.k, a.v LIMIT 9"),
                format!("SELECT count(*) FROM (SELECT a.k FROM {join} LIMIT 17)"),
                format!("SELECT a.k, max(b.v) m FROM {join} GROUP BY a.k ORDER BY m DESC LIMIT 3"),
            ] {
                let plan = pair.check(&sql).await;
                let is_by_order = plan.reasons().contains(&UnusedLayout::OrderNeeded);
                assert!(
                    plan.modes() == [Colocated] || is_by_order,
                    "{sql}\n{}",
                    plan.text()
                );
            }
            pair.check(&format!("SELECT a.k FROM {join} ORDER BY a.v"))
                .await;
            pair.expect(
                &format!("SELECT a.v FROM {join} ORDER BY a.v"),
                &[Colocated],
            )
            .await;
        }
    }
}

#[tokio::test]
async fn a_recursive_query_routes_anew_in_each_round() {
    let pair = tables(true).await;
    let sql = "WITH RECURSIVE walk AS (SELECT 1 AS id, 0 AS depth UNION ALL SELECT a.v % 50, depth + 1 FROM walk JOIN a ON id = a.k WHERE depth < 4) SELECT * FROM walk";
    pair.expect(sql, &[BucketShuffle]).await;
}

#[tokio::test]
async fn explain_says_why_a_layout_went_unused() {
    use UnusedLayout::*;
    let pair = tables(true).await;
    pair.keys("hive", "hive-v1 8 k", 20).await;
    let window = "(SELECT k, rank() OVER (ORDER BY v) r FROM a)";
    for (from, reason) in [
        ("a JOIN plain p ON a.v = p.v".to_owned(), KeysDoNotCover),
        ("a JOIN hive h ON a.k = h.k".to_owned(), OtherHash),
        (
            "a JOIN plain p ON a.k < p.k".to_owned(),
            NotHashJoin("NestedLoopJoinExec".into()),
        ),
        (
            "a WHERE k NOT IN (SELECT k FROM plain)".to_owned(),
            NullAware,
        ),
        (
            "(SELECT * FROM a ORDER BY v LIMIT 9) a JOIN plain p ON a.k = p.k".to_owned(),
            Limit,
        ),
        (
            format!("{window} a JOIN plain p ON a.k = p.k"),
            LostAt("BoundedWindowAggExec".into()),
        ),
    ] {
        let plan = pair.check(&format!("SELECT * FROM {from}")).await;
        assert_mentions(&plan.text(), &[&format!("layout_unused={reason}")]);
        assert_eq!(plan.reasons(), [reason]);
    }
    assert_eq!(pair.check("SELECT * FROM a").await.reasons(), []);
    set(&pair.lake, "bucket_join.enabled", false).await;
    let plan = pair
        .expect("SELECT * FROM a JOIN b ON a.k = b.k", &[])
        .await;
    assert_eq!(plan.reasons(), [Disabled, Disabled]);
}
