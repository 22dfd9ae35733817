//! Colocated and bucket shuffle joins.

use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion_distributed::DistributedLeafExec;
use datafusion_joins::bucket_join::BucketScanExec;

use crate::cluster::{Cluster, bytes, rows};
use crate::joins::{every_join_type, prefer_shuffles};

impl Cluster {
    /// Makes `name`, a copy of `source` in `count` buckets by `k`. The stock session reads the source.
    pub async fn bucketed(&self, name: &str, source: &str, count: u32) {
        let folder = format!("{}/{name}/", self.dir.path().display());
        let options =
            format!("'bucket.columns' 'k', 'bucket.count' '{count}', 'bucket.hash' 'spark'");
        for sql in [
            format!(
                "CREATE EXTERNAL TABLE {name} (id BIGINT, k BIGINT) STORED AS PARQUET LOCATION '{folder}' OPTIONS ({options})"
            ),
            format!("INSERT INTO {name} SELECT id, k FROM {source}"),
        ] {
            rows(&self.ctx, &sql).await.unwrap();
        }
        rows(
            &self.stock,
            &format!("CREATE VIEW {name} AS SELECT id, k FROM {source}"),
        )
        .await
        .unwrap();
    }

    async fn with_buckets(workers: usize) -> Self {
        let cluster = Self::new(workers).await;
        cluster.fact_and_dim().await;
        cluster.bucketed("fact_12", "fact", 12).await;
        cluster.bucketed("dim_6", "dim", 6).await;
        cluster
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_join_type_is_colocated_or_routed() {
    for workers in [1, 2, 3, 5] {
        let cluster = Cluster::with_buckets(workers).await;
        cluster
            .set("distributed.file_scan_config_bytes_per_partition = 16000000")
            .await;
        cluster.set("bucket_join.force = true").await;
        for (left, right, mode, shuffles) in [
            ("fact_12", "dim_6", "mode=Colocated", 0),
            ("fact_12", "dim", "mode=BucketShuffle", 1),
            ("fact", "dim_6", "mode=BucketShuffle", 1),
        ] {
            for sql in every_join_type(left, right) {
                let plan = cluster.check_distributed(&sql).await;
                assert!(plan.contains(mode) && !plan.contains("Broadcast"), "{plan}");
                assert_eq!(
                    plan.matches("NetworkShuffleExec").count(),
                    shuffles,
                    "{plan}"
                );
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_layout_survives_in_larger_plans() {
    let cluster = Cluster::with_buckets(3).await;
    cluster
        .table(
            "one",
            1,
            "SELECT value AS id, value * 3 AS k FROM range(200)",
        )
        .await;
    cluster.set("bucket_join.force = true").await;
    let grouped = "SELECT f.k, count(*) FROM fact_12 f JOIN dim_6 d USING (k) GROUP BY f.k";
    let plan = cluster.check_distributed(grouped).await;
    assert!(
        plan.contains("BucketAggregateExec") && !plan.contains("NetworkShuffleExec"),
        "{plan}"
    );
    for partitions in [1, 2, 5] {
        cluster
            .set(&format!(
                "datafusion.execution.target_partitions = {partitions}"
            ))
            .await;
        for sql in [
            grouped,
            "SELECT count(*), sum(one.id) FROM one JOIN dim_6 USING (k)",
            "SELECT f.id, d.id, o.id FROM fact_12 f JOIN dim_6 d ON f.k = d.k LEFT JOIN one o ON f.k = o.k",
            "SELECT f.id, d.id FROM fact_12 f JOIN one o ON f.id = o.id JOIN dim_6 d ON f.k = d.k",
            "SELECT f.id, d.id FROM (SELECT * FROM fact_12 WHERE k IN (260, 261)) f FULL JOIN dim d USING (k)",
            "SELECT f.id FROM fact_12 f JOIN dim USING (k) UNION ALL SELECT d.id FROM dim_6 d JOIN fact USING (k) UNION ALL SELECT 1",
            "SELECT count(*) FROM (SELECT f.id FROM fact_12 f JOIN dim_6 USING (k) LIMIT 33)",
            "SELECT f.id, d.id FROM fact_12 f JOIN dim d USING (k) ORDER BY 1 DESC, 2 LIMIT 9",
            "SELECT f.id, d.id FROM fact_12 f JOIN dim_6 d USING (id)",
        ] {
            match partitions {
                1 => cluster.check(sql).await,
                _ => cluster.check_distributed(sql).await,
            };
        }
    }
}

/// For each divided scan, how many buckets each task reads.
fn buckets_by_task(plan: &dyn ExecutionPlan) -> Vec<Vec<usize>> {
    let Some(leaf) = plan.downcast_ref::<DistributedLeafExec>() else {
        return plan
            .children()
            .iter()
            .flat_map(|input| buckets_by_task(input.as_ref()))
            .collect();
    };
    let scans = leaf
        .variants()
        .iter()
        .map(|scan| scan.downcast_ref::<BucketScanExec>().unwrap());
    vec![
        scans
            .map(|scan| {
                scan.bucket_bytes()
                    .iter()
                    .filter(|&&bytes| bytes > 0)
                    .count()
            })
            .collect(),
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn buckets_are_spread_evenly() {
    for (workers, expected) in [(3, vec![4, 4, 4]), (5, vec![3, 3, 2, 2, 2])] {
        let cluster = Cluster::with_buckets(workers).await;
        let query = cluster
            .ctx
            .sql("SELECT * FROM fact_12 a JOIN fact_12 b USING (k)")
            .await;
        let plan = query.unwrap().create_physical_plan().await.unwrap();
        assert_eq!(buckets_by_task(plan.as_ref()), [expected.clone(), expected]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_plan_that_moves_the_fewest_bytes_is_chosen() {
    let cluster = Cluster::with_buckets(3).await;
    let join = |left, right| {
        format!("SELECT count(*), sum(l.id), sum(r.id) FROM {left} l JOIN {right} r USING (k)")
    };
    let moved = async |sql: &str, mode: &str| {
        let plan = cluster.check_distributed(sql).await;
        assert!(plan.contains(mode), "{plan}");
        let report = cluster.explain(&format!("ANALYZE {sql}")).await;
        bytes(&report, "shuffle_bytes") + bytes(&report, "broadcast_bytes")
    };
    assert_eq!(moved(&join("fact_12", "dim_6"), "mode=Colocated").await, 0);
    // 600 rows once, and not three times.
    let routed = moved(&join("fact_12", "dim"), "mode=BucketShuffle").await;
    // 600 rows three times, and not 4,000 once.
    moved(&join("fact", "dim_6"), "NetworkBroadcastExec").await;
    prefer_shuffles(&cluster).await;
    // 4,000 rows, and not 4,600.
    moved(&join("fact", "dim_6"), "mode=BucketShuffle").await;
    assert!(routed > 0 && 2 * routed < moved(&join("fact", "dim"), "mode=Partitioned").await);

    let report = cluster
        .explain(&format!("ANALYZE {}", join("fact_12", "dim")))
        .await;
    assert!(
        report.contains("BucketReceiveExec, metrics=[output_rows=600,"),
        "{report}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_verify_the_files_that_they_read() {
    let cluster = Cluster::with_buckets(2).await;
    let folder = format!("{}/wrong/", cluster.dir.path().display());
    for bucket in 0..6 {
        let copy = format!(
            "COPY (SELECT id, k FROM dim) TO '{folder}part-00000-a_0000{bucket}.c000.parquet'"
        );
        rows(&cluster.stock, &copy).await.unwrap();
    }
    cluster.set("bucket_join.verify = 'off'").await;
    let options = "'bucket.columns' 'k', 'bucket.count' '6', 'bucket.hash' 'spark'";
    let create = format!(
        "CREATE EXTERNAL TABLE wrong STORED AS PARQUET LOCATION '{folder}' OPTIONS ({options})"
    );
    rows(&cluster.ctx, &create).await.unwrap();
    let query = cluster
        .ctx
        .sql("SELECT * FROM fact_12 JOIN wrong USING (k)")
        .await;
    let plan = query.unwrap().create_physical_plan().await.unwrap();

    // What has passed for one table must not vouch for another.
    cluster.set("bucket_join.verify = 'sample'").await;
    cluster
        .check_distributed("SELECT d.id FROM fact_12 JOIN dim_6 d USING (k)")
        .await;
    let error = collect(plan, cluster.ctx.task_ctx())
        .await
        .unwrap_err()
        .to_string();
    assert!(error.contains("wrong/part-00000-a_"), "{error}");
}
