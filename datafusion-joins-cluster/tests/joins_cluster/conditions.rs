//! Range, `OR` and as-of joins on workers.

use crate::cluster::{Cluster, rows};
use crate::joins::{every_join_type, prefer_shuffles};

#[tokio::test(flavor = "multi_thread")]
async fn range_and_or_joins_keep_their_index() {
    let cluster = Cluster::new(2).await;
    cluster
        .table(
            "a",
            3,
            "SELECT value AS id, nullif(value % 5, 3) AS k FROM range(600)",
        )
        .await;
    cluster
        .table(
            "b",
            2,
            "SELECT value * 7 + 200 AS id, value % 4 AS k FROM range(90)",
        )
        .await;
    for (condition, index) in [
        ("l.id BETWEEN r.id AND r.id + 2", "index=Range"),
        ("l.k = r.k AND abs(l.id - r.id) < 9", "index=Range"),
        ("(l.id = r.id OR l.id + l.k = r.id)", "index=Or"),
    ] {
        for sql in every_join_type("a", "b")
            .iter()
            .filter(|it| it.contains("l.k = r.k"))
        {
            let plan = cluster.check(&sql.replace("l.k = r.k", condition)).await;
            assert!(plan.contains(index), "{plan}");
            assert!(
                plan.starts_with("ClusterExec") || sql.contains("FULL"),
                "{plan}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn as_of_joins_see_all_rows_of_their_key() {
    let cluster = Cluster::new(3).await;
    cluster
        .table("a", 3, "SELECT value AS id, value % 2 AS k FROM range(300)")
        .await;
    cluster
        .table(
            "b",
            4,
            "SELECT value * 3 AS id, value % 2 AS k FROM range(100)",
        )
        .await;
    for round in 0..3 {
        for (on, same) in [("ON a.k = b.k", "a.k = b.k"), ("", "true")] {
            let sql = format!(
                "SELECT * FROM (SELECT a.id, b.id AS t FROM a ASOF JOIN b MATCH_CONDITION (a.id > b.id) {on})"
            );
            let (plan, mut actual) = cluster.run(&sql).await.unwrap();
            assert!(
                plan.starts_with("ClusterExec") && plan.contains("index=AsOf"),
                "{plan}"
            );
            let plain = format!(
                "SELECT a.id, max(b.id) FROM a LEFT JOIN b ON a.id > b.id AND {same} GROUP BY 1"
            );
            let mut expected = rows(&cluster.stock, &plain).await.unwrap();
            actual.sort();
            expected.sort();
            assert_eq!(actual, expected, "{plan}");
        }
        match round {
            0 => prefer_shuffles(&cluster).await,
            _ => cluster.set("segmented_join.enabled = false").await,
        }
    }
}
