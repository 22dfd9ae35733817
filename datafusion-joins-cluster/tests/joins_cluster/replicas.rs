//! Replicated reads from an S3 server on loopback.

use datafusion_joins::replicated_read::DimensionCache;
use datafusion_joins_cluster::StoreAccess;
use datafusion_joins_test_s3::{BUCKET, KEY, S3Server, SECRET, bytes_fetched};

use crate::cluster::{Cluster, bytes, rows};
use crate::joins::{every_join_type, prefer_shuffles};

const JOIN: &str = "SELECT count(*), sum(v) FROM fact JOIN remote USING (k)";

async fn write_dimension(cluster: &Cluster, server: &S3Server, factor: usize) {
    let file = cluster.dir.path().join("upload.parquet");
    let copy = format!(
        "COPY (SELECT id, k, v * {factor} AS v FROM dim) TO '{}'",
        file.display()
    );
    rows(&cluster.stock, &copy).await.unwrap();
    server
        .put("remote/0.parquet", std::fs::read(file).unwrap())
        .await;
}

/// A cluster whose workers each have a cache of their own, and a dimension `remote` on S3.
async fn start(workers: usize) -> (Cluster, S3Server) {
    let cluster = Cluster::with(workers, |worker| {
        worker.with_cache(DimensionCache::builder().build())
    })
    .await;
    cluster.fact_and_dim().await;
    let server = S3Server::start();
    write_dimension(&cluster, &server, 1).await;
    let access = StoreAccess::new(&format!("s3://{BUCKET}"))
        .unwrap()
        .with_option("aws_endpoint", server.endpoint())
        .with_option("aws_allow_http", "true")
        .with_option("aws_region", "us-east-1")
        .with_option("aws_access_key_id", KEY)
        .with_option("aws_secret_access_key", SECRET);
    cluster
        .ctx
        .register_object_store(access.url(), access.open().unwrap());
    cluster.coordinator.share_store(access);
    let create =
        format!("CREATE EXTERNAL TABLE remote STORED AS PARQUET LOCATION 's3://{BUCKET}/remote/'");
    rows(&cluster.ctx, &create).await.unwrap();
    rows(&cluster.stock, "CREATE VIEW remote AS SELECT * FROM dim")
        .await
        .unwrap();
    (cluster, server)
}

#[tokio::test(flavor = "multi_thread")]
async fn only_joins_that_emit_probe_rows_are_replicated() {
    for workers in [1, 2, 3, 5] {
        let (cluster, _server) = start(workers).await;
        prefer_shuffles(&cluster).await;
        let mut replicated = 0;
        for sql in every_join_type("fact", "remote") {
            let plan = cluster.check_distributed(&sql).await;
            let is_replicated = plan.contains("ReplicatedReadExec");
            assert_eq!(
                is_replicated,
                !plan.contains("NetworkShuffleExec"),
                "{plan}"
            );
            assert!(!plan.contains("Broadcast"), "{plan}");
            replicated += usize::from(is_replicated);
        }
        // Not the right, full, right semi and right anti joins.
        assert_eq!(replicated, 6);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_worker_reads_once_and_sees_a_new_version() {
    let (cluster, server) = start(3).await;
    let cold = cluster.explain(&format!("ANALYZE {JOIN}")).await;
    assert!(cold.contains("table_misses=3"), "{cold}");
    assert_eq!(
        bytes(&cold, "shuffle_bytes") + bytes(&cold, "broadcast_bytes"),
        0
    );

    server.take_requests();
    let warm = cluster.explain(&format!("ANALYZE {JOIN}")).await;
    assert!(warm.contains("table_hits=3"), "{warm}");
    assert!(bytes(&warm, "storage_bytes") < bytes(&cold, "storage_bytes"));
    cluster.check_distributed(JOIN).await;
    assert_eq!(bytes_fetched(&server.take_requests(), "remote"), 0);

    write_dimension(&cluster, &server, 2).await;
    let doubled = rows(&cluster.stock, &JOIN.replace("sum(v)", "sum(v * 2)")).await;
    assert_eq!(cluster.run(JOIN).await.unwrap().1, doubled.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_go_back_to_the_warm_workers() {
    let (cluster, _server) = start(5).await;
    cluster.set("distributed.max_tasks_per_stage = 2").await;
    cluster.check_distributed(JOIN).await;
    for _ in 0..6 {
        let report = cluster.explain(&format!("ANALYZE {JOIN}")).await;
        assert!(report.contains("table_hits=2"), "{report}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn without_the_cache_a_broadcast_stays() {
    let (cluster, _server) = start(3).await;
    cluster.set("replicated_read.cache = false").await;
    assert!(
        cluster
            .check_distributed(JOIN)
            .await
            .contains("NetworkBroadcastExec")
    );
    cluster
        .set(&format!("replicated_read.always = 's3://{BUCKET}/remote/'"))
        .await;
    assert!(
        cluster
            .check_distributed(JOIN)
            .await
            .contains("ReplicatedReadExec")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dimension_is_replicated_beside_bucket_joins() {
    let (cluster, _server) = start(3).await;
    cluster.bucketed("fact_12", "fact", 12).await;
    cluster.set("segmented_join.reorder_joins = false").await;
    for sql in [
        "SELECT count(*), sum(v) FROM fact_12 JOIN remote USING (k)",
        "SELECT count(*), sum(v) FROM fact_12 a JOIN remote r ON a.id = r.id JOIN fact_12 b ON a.k = b.k",
    ] {
        let plan = cluster.check_distributed(sql).await;
        assert!(plan.contains("ReplicatedReadExec"), "{plan}");
        assert!(
            !plan.contains("NetworkShuffleExec") && !plan.contains("Broadcast"),
            "{plan}"
        );
    }
}
