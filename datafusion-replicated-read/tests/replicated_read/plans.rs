//! Which joins are rewritten, into what, and that their rows are right.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::JoinType;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion_joins_test_s3::Kind;
use datafusion_replicated_read::{
    NotReplicated, PinnedFile, ReplicatedReadExec, replication_verdicts, use_replicated_reads,
};
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::lake::*;

async fn verdict(session: &Session, sql: &str) -> Option<NotReplicated> {
    let plan = session.plan(sql).await.unwrap();
    let verdicts = replication_verdicts(&plan, session.ctx.state().config_options()).unwrap();
    verdicts[0].declined.clone()
}

#[tokio::test]
async fn a_table_above_the_collect_threshold_needs_no_shuffle() {
    let lake = Lake::new().await;
    lake.server
        .put("dim/0.parquet", dimension(0..140_000, 2))
        .await;
    let sql = "SELECT sum(v) FROM dim JOIN fact USING (k)";
    let session = lake.session().await;
    session.keep_join_order().await;
    session.set("segmented_join.enabled", "false").await;
    session.set("replicated_read.enabled", "false").await;
    assert!(show(&session.plan(sql).await.unwrap()).contains("Hash(["));
    session.set("replicated_read.enabled", "true").await;
    for (segmented, mode) in [("false", "mode=CollectLeft"), ("true", "mode=Shared")] {
        session.set("segmented_join.enabled", segmented).await;
        let (sum, plan) = session.run(sql).await;
        assert_eq!(sum, 20_000);
        assert!(
            show(&plan).contains(mode) && !show(&plan).contains("Hash(["),
            "{}",
            show(&plan)
        );
        let again = use_replicated_reads(plan.clone(), session.ctx.state().config_options());
        assert_eq!(show(&again.unwrap()), show(&plan));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_are_those_of_stock_under_every_kind_of_ancestor() {
    let lake = Lake::new().await;
    let mut random = StdRng::seed_from_u64(6);
    for file in ["dim/0.parquet", "dim/1.parquet", "other/0.parquet"] {
        let mut column = |top| (0..300).map(|_| random.random_range(0..top)).collect();
        lake.server
            .put(file, parquet(&[("k", column(1500)), ("v", column(7))]))
            .await;
    }
    let dim = "(SELECT nullif(k, 5) AS k, v FROM dim WHERE v <> 3) d";
    let queries = [
        "SELECT f.k, count(*), sum(v) FROM DIM JOIN fact f ON d.k = f.k GROUP BY f.k",
        "SELECT d.k, count(*) FROM DIM JOIN fact f ON d.k = f.k AND id % 7 > v GROUP BY d.k",
        "SELECT f.k, count(v), count(*) FROM DIM RIGHT JOIN fact f ON d.k = f.k GROUP BY f.k",
        "SELECT k, count(*) FROM DIM RIGHT SEMI JOIN fact f ON d.k = f.k GROUP BY k",
        "SELECT k, count(*) FROM DIM RIGHT ANTI JOIN fact f ON d.k = f.k GROUP BY k",
        "SELECT DISTINCT f.k, sum(id) OVER (PARTITION BY f.k) FROM DIM JOIN fact f ON d.k = f.k",
        "SELECT count(*), sum(o.v), count(id) FROM DIM JOIN fact f ON d.k = f.k FULL JOIN other o ON o.k = f.k",
        "SELECT count(*), sum(o.v + d.v) FROM other o JOIN (DIM JOIN fact f ON d.k = f.k) ON o.k = d.k",
        "SELECT k, count(*) FROM (SELECT f.k FROM DIM JOIN fact f ON d.k = f.k
           UNION ALL SELECT k FROM fact GROUP BY k) GROUP BY k",
        "SELECT id, v FROM DIM JOIN fact f ON d.k = f.k ORDER BY id DESC, v LIMIT 20",
        "SELECT count(*) FROM DIM JOIN fact f ON d.k IS NOT DISTINCT FROM nullif(f.k, 7)",
        "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL
           SELECT n + 1 FROM DIM RIGHT ANTI JOIN r ON d.k = r.n + 2000 WHERE n < 5) SELECT * FROM r",
    ];
    let (ours, stock) = (lake.session().await, Session::stock());
    stock.register_anonymous(lake.server.store());
    stock.create(&["fact", "dim", "other"]).await;
    ours.create(&["other"]).await;
    ours.keep_join_order().await;
    for shuffles in [false, true] {
        if shuffles {
            ours.prefer_shuffles().await;
            ours.set("datafusion.execution.parquet.pushdown_filters", "true")
                .await;
        }
        for query in queries {
            let sql = query.replace("DIM", dim);
            let sorted = |text: String| {
                let mut lines: Vec<_> = text.lines().map(String::from).collect();
                lines.sort();
                lines
            };
            let plan = ours.plan(&sql).await.unwrap();
            assert!(!replicas(&plan).is_empty(), "{}", show(&plan));
            let expected = sorted(stock.text(&sql).await);
            for _cold_then_warm in 0..2 {
                assert!(
                    sorted(ours.text(&sql).await) == expected,
                    "{sql}\n{}",
                    show(&plan)
                );
            }
        }
    }
}

#[tokio::test]
async fn each_refusal_has_its_reason() {
    use NotReplicated::*;
    let lake = Lake::new().await;
    let session = lake.session().await;
    session.keep_join_order().await;
    let join = async |build: &str| {
        verdict(
            &session,
            &format!("SELECT * FROM {build} d JOIN fact USING (k)"),
        )
        .await
    };
    assert_eq!(join("dim").await, None);
    assert_eq!(join("(SELECT * FROM dim LIMIT 5)").await, Some(Limit));
    assert_eq!(
        join("(VALUES (1)) AS t(k) JOIN fact USING (k) --").await,
        Some(NotFiles)
    );
    assert_eq!(
        join("(SELECT DISTINCT k FROM dim)").await,
        Some(Operator("AggregateExec".into()))
    );
    let random = join("(SELECT * FROM dim WHERE random() < v)").await;
    assert_eq!(random, Some(Expression("random()".into())));
    let subquery = join("(SELECT * FROM dim WHERE v < (SELECT max(id) FROM fact))").await;
    assert!(matches!(subquery, Some(Expression(_))), "{subquery:?}");
    for (words, join_type) in [
        ("LEFT", datafusion::common::JoinType::Left),
        ("FULL", datafusion::common::JoinType::Full),
        ("LEFT ANTI", datafusion::common::JoinType::LeftAnti),
    ] {
        let sql = format!("SELECT * FROM dim {words} JOIN fact ON dim.k = fact.k");
        assert_eq!(verdict(&session, &sql).await, Some(JoinType(join_type)));
    }

    let size = dimension(0..KEYS, 1).len() as u64;
    session
        .set("replicated_read.max_table_size", &size.to_string())
        .await;
    assert_eq!(join("dim").await, None);
    session.set("replicated_read.max_table_size", "1K").await;
    let declined = join("dim").await;
    assert!(matches!(declined, Some(TooLarge { size: it, limit: 1024, .. }) if it == size));
    let explained = session
        .text("EXPLAIN SELECT * FROM dim JOIN fact USING (k)")
        .await;
    assert!(
        explained.contains("Join on k = k: not replicated: its files have"),
        "{explained}"
    );
    session.set("replicated_read.schemes", "gs").await;
    assert_eq!(join("dim").await, Some(Scheme("s3".into())));

    session.set("replicated_read.always", "s3://lake/di").await;
    assert_eq!(join("dim").await, Some(Scheme("s3".into())));
    session.set("replicated_read.always", "s3://lake").await;
    assert_eq!(join("dim").await, None);
    session.set("replicated_read.never", "s3://lake/dim/").await;
    assert_eq!(
        join("dim").await,
        Some(Excluded("s3://lake/dim/0.parquet".into()))
    );
    session.set("replicated_read.enabled", "false").await;
    assert_eq!(join("dim").await, Some(Disabled));
}

#[tokio::test]
async fn not_in_is_not_replicated() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    let sql = "SELECT count(*) FROM (SELECT nullif(k, 1) AS k FROM dim)
        WHERE k NOT IN (SELECT nullif(k, 2) FROM fact)";
    assert_eq!(
        verdict(&session, sql).await,
        Some(NotReplicated::JoinType(JoinType::LeftAnti))
    );
    assert_eq!(session.try_number(sql).await.unwrap(), 0);
}

#[tokio::test]
async fn every_default_scheme_and_stock_format_is_replicated_and_cached() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    session.keep_join_order().await;
    let folder = tempfile::tempdir().unwrap();
    let local = format!("file://{}", folder.path().display());
    session.set("replicated_read.always", &local).await;
    let stores = [
        "s3a://b",
        "gs://b",
        "az://b",
        "abfs://b",
        "abfss://c@b",
        &local,
    ];
    for (store, format) in stores
        .into_iter()
        .zip(["csv", "json", "arrow", "parquet", "csv", "parquet"])
    {
        if store != local {
            session
                .ctx
                .register_object_store(&store.parse().unwrap(), Arc::new(InMemory::new()));
        }
        let file = format!("{store}/d.{format}");
        session.text(&format!("COPY dim TO '{file}'")).await;
        let create = format!(
            "CREATE OR REPLACE EXTERNAL TABLE d (k BIGINT, v BIGINT)
             STORED AS {format} LOCATION '{file}'"
        );
        session.text(&create).await;
        for hits in [0, 1] {
            let (sum, plan) = session
                .run("SELECT sum(v) FROM d JOIN fact USING (k)")
                .await;
            assert_eq!((sum, metric(&plan, "table_hits")), (10_000, hits), "{file}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_node_is_rebuilt_from_its_parts_and_runs_whole_in_every_task() {
    let lake = Lake::new().await;
    lake.server
        .put("dim/1.parquet", dimension(KEYS..1500, 1))
        .await;
    let planned = replicas(&lake.session().await.plan(JOIN).await.unwrap()).remove(0);
    let pins = planned
        .files()
        .iter()
        .map(|it| PinnedFile::new(it.path.clone(), it.size, &it.version));
    let rebuilt =
        ReplicatedReadExec::try_new(planned.input().clone(), pins.collect(), &Default::default());
    let rebuilt: Arc<dyn ExecutionPlan> = Arc::new(rebuilt.unwrap());
    let worker = Session::new(&lake.cache);
    worker.register_anonymous(lake.server.store());
    let tasks = (0..4).map(|_| collect(rebuilt.clone(), worker.ctx.task_ctx()));
    for batches in futures::future::try_join_all(tasks).await.unwrap() {
        assert_eq!(
            batches.iter().map(|batch| batch.num_rows()).sum::<usize>(),
            1500
        );
    }
    let unpinned =
        ReplicatedReadExec::try_new(planned.input().clone(), Vec::new(), &Default::default());
    assert!(
        unpinned
            .unwrap_err()
            .to_string()
            .contains("no version of dim/0.parquet")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_dimensions_of_a_star_and_of_a_snowflake_load_at_the_same_time() {
    let inner = "(SELECT k, v FROM dim JOIN fact USING (k)) j";
    let star =
        format!("a JOIN (SELECT k, b.v + j.v AS v FROM b JOIN {inner} USING (k)) j USING (k)");
    let snowflake =
        format!("(SELECT k, a.v + b.v AS v FROM a JOIN b USING (k)) a JOIN {inner} USING (k)");
    let on_facts =
        "a JOIN (SELECT k, j.v + b.v AS v FROM (SELECT k, v FROM fact JOIN dim USING (k)) j
        JOIN b USING (k)) j USING (k)";
    for joins in [&*star, &*snowflake, on_facts] {
        let lake = Lake::new().await;
        lake.server.put("a/0.parquet", dimension(0..KEYS, 2)).await;
        lake.server.put("b/0.parquet", dimension(0..KEYS, 3)).await;
        let session = lake.session().await;
        session.create(&["a", "b"]).await;
        session.keep_join_order().await;
        let sql = format!("SELECT sum(a.v + j.v) FROM {joins}");
        let plan = session.plan(&sql).await.unwrap();
        lake.server.take_requests();
        lake.server.set_latency(Duration::from_secs(1));
        assert_eq!(session.execute(&plan).await.unwrap(), 60_000);
        let requests = lake.server.take_requests();
        let spans = ["/a/", "/b/", "/dim/"].map(|table| {
            requests
                .iter()
                .find(|it| it.is(Kind::Get, table))
                .unwrap()
                .span
                .clone()
        });
        let overlap = spans
            .iter()
            .all(|one| spans.iter().all(|other| one.start < other.end));
        assert!(overlap, "{requests:?}\n{}", show(&plan));

        lake.server.set_latency(Duration::ZERO);
        assert_eq!(session.number(&sql).await, 60_000);
        let requests = lake.server.take_requests();
        assert!(
            requests
                .iter()
                .all(|it| it.kind != Kind::Get || it.target.contains("/fact/"))
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sorted_build_side_keeps_its_order() {
    let lake = Lake::new().await;
    for file in 0..3 {
        let values = (0..30).map(|row| 3 * row + file).collect();
        let columns = [("k", vec![1; 30]), ("v", values)];
        lake.server
            .put(&format!("sorted/{file}.parquet"), parquet(&columns))
            .await;
    }
    let session = lake.session().await;
    session.keep_join_order().await;
    for (name, order) in [("unsorted", ""), ("sorted", "WITH ORDER (v)")] {
        let create = format!(
            "CREATE EXTERNAL TABLE {name} STORED AS PARQUET {order} LOCATION 's3://lake/sorted/'"
        );
        session.text(&create).await;
        let sql = format!("SELECT v FROM {name} JOIN range(3) ON k = value ORDER BY value, v");
        assert_eq!(replicas(&session.plan(&sql).await.unwrap()).len(), 1);
        let text = session.text(&sql).await;
        let values = text
            .split(['|', ' '])
            .filter_map(|cell| cell.parse::<i64>().ok());
        assert!(values.eq(0..90), "{text}");
    }
}
