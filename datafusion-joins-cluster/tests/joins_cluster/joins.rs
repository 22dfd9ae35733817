//! Joins of plain tables, and the plan shapes that the engine alone would split wrongly.

use datafusion::execution::runtime_env::RuntimeEnvBuilder;

use crate::cluster::{Cluster, bytes, rows};

pub fn every_join_type(left: &str, right: &str) -> Vec<String> {
    let mut queries = Vec::new();
    for (kind, columns) in [
        ("INNER", "l.id, r.id"),
        ("LEFT", "l.id, r.id"),
        ("RIGHT", "l.id, r.id"),
        ("FULL", "l.id, r.id"),
        ("LEFT SEMI", "l.id"),
        ("LEFT ANTI", "l.id"),
        ("RIGHT SEMI", "r.id"),
        ("RIGHT ANTI", "r.id"),
    ] {
        queries.push(format!(
            "SELECT {columns} FROM {left} l {kind} JOIN {right} r ON l.k = r.k"
        ));
    }
    queries.push(format!(
        "SELECT id FROM {left} l WHERE id < 9 OR EXISTS (SELECT 1 FROM {right} r WHERE l.k = r.k)"
    ));
    queries.push(format!(
        "SELECT l.id, r.id FROM {left} l JOIN {right} r ON l.k IS NOT DISTINCT FROM r.k"
    ));
    queries
}

pub async fn prefer_shuffles(cluster: &Cluster) {
    cluster
        .set("datafusion.optimizer.hash_join_single_partition_threshold = 0")
        .await;
    cluster
        .set("datafusion.optimizer.hash_join_single_partition_threshold_rows = 0")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_join_type_runs_on_the_segmented_operator() {
    for workers in [1, 2, 3, 5] {
        let cluster = Cluster::new(workers).await;
        cluster.fact_and_dim().await;
        let plan = cluster
            .check_distributed(&every_join_type("fact", "dim")[0])
            .await;
        assert!(
            plan.contains("NetworkBroadcastExec") && plan.contains("mode=Shared"),
            "{plan}"
        );
        for sql in every_join_type("fact", "dim") {
            let plan = cluster.check_distributed(&sql).await;
            assert!(
                plan.contains("SegmentedHashJoinExec") && !plan.contains(" HashJoinExec"),
                "{plan}"
            );
            assert_eq!(
                plan.contains("mode=Shared"),
                plan.contains("NetworkBroadcastExec"),
                "{plan}"
            );
        }
        prefer_shuffles(&cluster).await;
        for sql in every_join_type("fact", "dim") {
            let plan = cluster.check_distributed(&sql).await;
            assert!(
                plan.contains("SegmentedHashJoinExec: mode=Partitioned"),
                "{plan}"
            );
            assert_eq!(plan.matches("NetworkShuffleExec").count(), 2, "{plan}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cheaper_of_broadcast_and_shuffle_is_taken() {
    // DataFusion would shuffle `big` and broadcast `small`, however many workers there are.
    for (workers, build, probe, is_broadcast) in [
        (2, "big", "huge", true),
        (5, "big", "huge", false),
        (2, "small", "big", true),
        (5, "small", "big", false),
    ] {
        let cluster = Cluster::new(workers).await;
        for (name, rows) in [("small", 100_000), ("big", 140_000), ("huge", 420_000)] {
            let query = format!("SELECT value AS id FROM range({rows})");
            cluster.table(name, 2, &query).await;
        }
        let sql = format!("SELECT count(*), sum(p.id) FROM {build} b JOIN {probe} p USING (id)");
        let plan = cluster.check_distributed(&sql).await;
        let exchanges = ["NetworkBroadcastExec", "NetworkShuffleExec"].map(|it| plan.contains(it));
        assert_eq!(exchanges, [is_broadcast, !is_broadcast], "{plan}");

        prefer_shuffles(&cluster).await;
        let plan = cluster.check_distributed(&sql).await;
        assert!(!plan.contains("NetworkBroadcastExec"), "{plan}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_needs_all_rows_gets_them() {
    let cluster = Cluster::new(3).await;
    cluster.fact_and_dim().await;
    cluster
        .table(
            "one",
            1,
            "SELECT value AS id, value % 50 AS k FROM range(3000)",
        )
        .await;
    let sorted = format!("{}/one/", cluster.dir.path().display());
    cluster
        .on_both(&format!(
            "CREATE EXTERNAL TABLE sorted STORED AS PARQUET LOCATION '{sorted}' WITH ORDER (id)"
        ))
        .await;
    let queries = [
        "SELECT id FROM fact WHERE k NOT IN (SELECT k FROM dim WHERE k IS NOT NULL)",
        "SELECT id FROM fact WHERE k NOT IN (SELECT k FROM dim)",
        "SELECT count(*) FROM (SELECT k FROM one LIMIT 700) a JOIN (SELECT id FROM dim) b ON a.k = b.id",
        "SELECT count(*) FROM (SELECT id FROM fact LIMIT 5) a JOIN fact b USING (id)",
        "SELECT * FROM (SELECT k, count(*) FROM one GROUP BY k) a JOIN (SELECT id FROM dim WHERE id < 9) b ON a.k = b.id",
        "SELECT * FROM (SELECT id, row_number() OVER (ORDER BY id) FROM one) a JOIN dim USING (id)",
        "SELECT id, sum(k) OVER (PARTITION BY id ORDER BY k) FROM sorted",
        "SELECT id / 10, count(*) FROM sorted GROUP BY id, id / 10",
        "SELECT k, count(*) FROM (SELECT k FROM fact UNION ALL SELECT k FROM dim UNION ALL SELECT 1) GROUP BY k",
        "SELECT id FROM fact WHERE k > (SELECT avg(k) FROM dim) ORDER BY id DESC LIMIT 7",
        "SELECT a.id, b.id FROM dim a FULL JOIN (SELECT id FROM one WHERE id < 4) b ON a.id < b.id",
        "SELECT count(*) FROM fact JOIN (SELECT * FROM dim WHERE v < 0) USING (k)",
    ];
    for partitions in [1, 2, 3] {
        cluster
            .set(&format!(
                "datafusion.execution.target_partitions = {partitions}"
            ))
            .await;
        for sql in queries {
            cluster.check(sql).await;
        }
    }
    cluster
        .set("datafusion.optimizer.prefer_hash_join = false")
        .await;
    cluster
        .set("datafusion.optimizer.prefer_existing_sort = true")
        .await;
    let plan = cluster
        .check_distributed("SELECT * FROM sorted a JOIN fact b USING (id)")
        .await;
    assert!(plan.contains("SortMergeJoin"), "{plan}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_of_more_rows_than_a_buffer_holds_ends() {
    let cluster = Cluster::new(2).await;
    cluster.fact_and_dim().await;
    cluster.set("datafusion.execution.batch_size = 16").await;
    cluster
        .set("distributed.worker_connection_buffer_budget_bytes = 1")
        .await;
    let sql = "SELECT k, id FROM fact ORDER BY id % 4, id";
    let patience = std::time::Duration::from_secs(60);
    let plan = tokio::time::timeout(patience, cluster.check_distributed(sql)).await;
    assert!(plan.unwrap().contains("SortPreservingMergeExec"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_spills_on_workers() {
    let runtime = || {
        RuntimeEnvBuilder::new()
            .with_memory_limit(6 << 20, 1.0)
            .build_arc()
            .unwrap()
    };
    let cluster = Cluster::with(2, |worker| worker.with_runtime(runtime())).await;
    cluster
        .table(
            "wide",
            2,
            "SELECT value AS id, repeat('x', 400) || value AS s FROM range(30000)",
        )
        .await;
    prefer_shuffles(&cluster).await;
    cluster.set("datafusion.execution.batch_size = 512").await;
    let sql = "SELECT count(*), sum(length(a.s) + length(b.s)) FROM wide a JOIN wide b ON a.id = b.id AND a.s = b.s";
    cluster.check_distributed(sql).await;
    let report = cluster.explain(&format!("ANALYZE {sql}")).await;
    let join = report
        .lines()
        .find(|line| line.contains("SegmentedHashJoinExec"))
        .unwrap();
    assert!(
        join.contains("spill_count=") && !join.contains("spill_count=0"),
        "{join}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_shows_stages_and_bytes() {
    let cluster = Cluster::new(3).await;
    cluster.fact_and_dim().await;
    let sql = "SELECT count(*), max(s), max(v) FROM fact JOIN dim USING (k)";
    for format in ["indent", "tree"] {
        let plan = cluster.explain(&format!("FORMAT {format} {sql}")).await;
        assert!(
            plan.contains("Stage 2") && plan.contains("SegmentedHashJoinExec"),
            "{plan}"
        );
    }
    let report = cluster.explain(&format!("ANALYZE VERBOSE {sql}")).await;
    assert_eq!(bytes(&report, "shuffle_bytes"), 0);
    assert!(bytes(&report, "broadcast_bytes") > 2 * 600, "{report}");
    assert!(bytes(&report, "storage_bytes") > 4000, "{report}");

    prefer_shuffles(&cluster).await;
    let report = cluster.explain(&format!("ANALYZE {sql}")).await;
    let shuffled = bytes(&report, "shuffle_bytes");
    assert!(shuffled > 4000, "{report}");
    assert_eq!(
        bytes(&report, "network_bytes"),
        shuffled + bytes(&report, "gather_bytes")
    );

    // The probe's stage never runs, and so never reports.
    let unread =
        "ANALYZE SELECT * FROM fact JOIN (SELECT * FROM dim WHERE v % 3 = 1) USING (k) LIMIT 1";
    assert!(cluster.explain(unread).await.contains("network_bytes="));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_travel_runs_on_the_coordinator_and_says_why() {
    let cluster = Cluster::new(2).await;
    cluster.fact_and_dim().await;
    let recursive = "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT id + 1 FROM r JOIN dim ON id = n WHERE n < 9) SELECT id FROM fact JOIN r ON k = n";
    let plan = cluster.check(recursive).await;
    assert!(plan.contains("SegmentedHashJoinExec"), "{plan}");
    assert!(
        cluster
            .explain(recursive)
            .await
            .contains("cannot be sent to workers")
    );

    let file = cluster.dir.path().join("t.csv");
    std::fs::write(&file, "1,2;3,4;5,6;").unwrap();
    let options = "OPTIONS ('format.terminator' ';', 'format.has_header' 'false')";
    cluster
        .on_both(&format!(
            "CREATE EXTERNAL TABLE t (k BIGINT, n BIGINT) STORED AS CSV LOCATION '{}' {options}",
            file.display()
        ))
        .await;
    let sql = "SELECT id, n FROM fact JOIN t USING (k)";
    cluster.check(sql).await;
    assert!(cluster.explain(sql).await.contains("line terminator"));

    cluster
        .set("distributed.file_scan_config_bytes_per_partition = 16000000")
        .await;
    let small = "SELECT * FROM fact JOIN dim ON fact.k = dim.k";
    assert!(cluster.check(small).await.contains("mode=Shared"));
    assert!(
        cluster
            .explain(small)
            .await
            .contains("Runs on the coordinator: one task is enough")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_takes_its_rows_from_workers() {
    let cluster = Cluster::new(3).await;
    cluster.fact_and_dim().await;
    let (query, file) = (
        "SELECT fact.id, v FROM fact JOIN dim USING (k)",
        cluster.dir.path().join("out.parquet"),
    );
    let (plan, written) = cluster
        .run(&format!("COPY ({query}) TO '{}'", file.display()))
        .await
        .unwrap();
    assert!(plan.starts_with("ClusterExec"), "{plan}");
    assert_eq!(
        written,
        [rows(&cluster.stock, query).await.unwrap().len().to_string()]
    );
}
