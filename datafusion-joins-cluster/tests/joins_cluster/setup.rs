//! What reaches a worker beside the plan, and whom it serves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::prelude::SessionContext;
use datafusion_joins::join_watchdog::Watchdog;
use datafusion_joins_cluster::{Coordinator, Security, StoreAccess, Token, Worker};
use object_store::ObjectStore;
use object_store::memory::InMemory;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;

use crate::cluster::{Cluster, rows, serve};

#[tokio::test(flavor = "multi_thread")]
async fn settings_reach_the_workers() {
    let cluster = Cluster::new(2).await;
    cluster.fact_and_dim().await;
    cluster
        .on_both("SET datafusion.execution.time_zone = '+05:30'")
        .await;
    cluster
        .check_distributed(
            "SELECT to_timestamp(id), to_unixtime('2020-01-01 00:00:' || (10 + id % 50)) FROM fact",
        )
        .await;

    cluster.set("segmented_join.segment_rows = 4").await;
    let report = cluster
        .explain("ANALYZE SELECT s, v FROM fact JOIN dim USING (k)")
        .await;
    let segments = report
        .split_once("segments=")
        .unwrap_or_else(|| panic!("{report}"))
        .1;
    let segments: usize = segments.split([',', ']']).next().unwrap().parse().unwrap();
    assert!(segments >= 2 * 590 / 4, "{report}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shared_store_is_opened_once_and_its_secret_is_not_shown() {
    let lake: Arc<dyn ObjectStore> = Arc::new(InMemory::new());
    let opened = Arc::new(AtomicUsize::new(0));
    let cluster = Cluster::with(2, |worker| {
        let (lake, opened) = (lake.clone(), opened.clone());
        worker.with_store_opener(move |access| {
            assert_eq!(access.options().collect::<Vec<_>>(), [("key", "hunter2")]);
            opened.fetch_add(1, Ordering::Relaxed);
            std::future::ready(Ok(lake.clone()))
        })
    })
    .await;
    let access = StoreAccess::new("lake://one/t")
        .unwrap()
        .with_option("key", "hunter2");
    for ctx in [&cluster.ctx, &cluster.stock] {
        ctx.register_object_store(access.url(), lake.clone());
    }
    rows(
        &cluster.stock,
        "COPY (SELECT value FROM range(999)) TO 'lake://one/t.parquet'",
    )
    .await
    .unwrap();
    cluster
        .on_both("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'lake://one/t.parquet'")
        .await;
    let sql = "SELECT value % 7, count(*) FROM t GROUP BY 1";
    let error = cluster.run(sql).await.unwrap_err().to_string();
    assert!(error.contains("no object store for lake://one"), "{error}");

    cluster.coordinator.share_store(access);
    cluster.check_distributed(sql).await;
    let after_first = opened.load(Ordering::Relaxed);
    let report = cluster.explain(&format!("ANALYZE VERBOSE {sql}")).await;
    assert_eq!(opened.load(Ordering::Relaxed), after_first);
    let plan = cluster
        .ctx
        .sql(sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    let shown = format!(
        "{report} {plan:?} {:?} {:?}",
        cluster.coordinator,
        cluster.ctx.state()
    );
    assert!(!shown.contains("hunter2"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_watchdog_judges_once() {
    let cluster = Cluster::new(3).await;
    cluster.fact_and_dim().await;
    let findings = Arc::new(AtomicUsize::new(0));
    let seen = findings.clone();
    let count = move |_: &_| _ = seen.fetch_add(1, Ordering::Relaxed);
    Watchdog::new().with_listener(count).install(&cluster.ctx);
    cluster.set("join_watchdog.broadcast_threshold = 1").await;
    cluster.set("join_watchdog.strict = true").await;
    let sql = "SELECT count(*) FROM fact JOIN dim USING (k)";
    cluster.check_distributed(sql).await;
    assert_eq!(findings.load(Ordering::Relaxed), 1);
    cluster.explain(sql).await;
    assert_eq!(findings.load(Ordering::Relaxed), 2);

    cluster.set("join_watchdog.action = 'reject'").await;
    let error = cluster.run(sql).await.unwrap_err().to_string();
    assert!(error.contains("errorCode=41101"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn installing_again_changes_nothing() {
    let cluster = Cluster::new(2).await;
    cluster.fact_and_dim().await;
    let sql = "SELECT s, v FROM fact JOIN dim USING (k)";
    let before = cluster.check_distributed(sql).await;
    cluster.coordinator.install(&cluster.ctx);
    datafusion_joins::install(&cluster.ctx);
    assert_eq!(cluster.check_distributed(sql).await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_with_another_token_is_named() {
    let security = Security::new().with_token(Token::random());
    let urls = [
        serve(Worker::new(security.clone())).await,
        serve(Worker::new(Security::new().with_token(Token::random()))).await,
    ];
    let coordinator = Coordinator::new(&urls, security).unwrap();
    let error = coordinator
        .available_workers()
        .await
        .unwrap_err()
        .to_string();
    let refusal = format!("worker {} refused the call: the token is wrong", urls[1]);
    assert!(error.contains(&refusal), "{error}");
}

#[test]
fn off_loopback_a_coordinator_needs_tls_or_leave_to_do_without() {
    // Making a coordinator calls nobody.
    for worker in ["0.0.0.0:1", "http://[::]:1", "worker.invalid:1"] {
        let error = Coordinator::new([worker], Security::new()).unwrap_err();
        assert!(error.to_string().contains("without TLS"), "{error}");
        assert!(Coordinator::new([worker], Security::new().allow_plain_text()).is_ok());
    }
    for worker in ["127.0.0.1:1", "[::1]:1", "localhost:1"] {
        assert!(Coordinator::new([worker], Security::new()).is_ok());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_of_another_version_is_refused_by_name() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let old = datafusion_distributed::Worker::default().with_version("datafusion-joins 0.0.1");
    let server = tonic::transport::Server::builder().add_service(old.into_worker_server());
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));

    let cluster = Cluster::new(1).await;
    cluster.fact_and_dim().await;
    let security = Security::new().with_token(Token::random());
    let current = serve(Worker::new(security.clone())).await.to_string();
    Coordinator::new([&current, &address], security)
        .unwrap()
        .install(&cluster.ctx);
    let error = cluster
        .run("SELECT * FROM fact")
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains(&address) && error.contains("'datafusion-joins 0.0.1'"),
        "{error}"
    );
}

#[tokio::test]
async fn bad_worker_lists_are_refused() {
    for (workers, cause) in [
        (&[][..], "at least one worker"),
        (&[""], "not a worker's URL"),
        (&["127.0.0.1:port"], "invalid port"),
        (&["ftp://127.0.0.1:1"], "http or https"),
        (&["https://127.0.0.1:1"], "no TLS certificate"),
        (&["http://127.0.0.1:1/path"], "end after the port"),
        (&["http://me:pw@127.0.0.1:1"], "use a token"),
    ] {
        let error = Coordinator::new(workers, Security::new())
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_query_without_files_needs_no_worker() {
    let ctx = SessionContext::new();
    let server = Worker::new(Security::new().with_token(Token::random()))
        .bind(([127, 0, 0, 1], 0).into())
        .await
        .unwrap();
    Coordinator::new([server.url()], Security::new())
        .unwrap()
        .install(&ctx);
    let sql = "SELECT count(*) FROM range(9) a JOIN range(5) b USING (value)";
    assert_eq!(rows(&ctx, sql).await.unwrap(), ["5"]);
}

#[derive(Debug, Default)]
struct CountsCalls(AtomicUsize);

impl OptimizerRule for CountsCalls {
    fn name(&self) -> &str {
        "counts_calls"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(Transformed::no(plan))
    }
}

#[tokio::test]
async fn the_watchdog_sees_rules_added_after_the_coordinator() {
    let ctx = SessionContext::new();
    let coordinator = Coordinator::new(["127.0.0.1:1"], Security::new()).unwrap();
    coordinator.install(&ctx);
    let rule = Arc::new(CountsCalls::default());
    ctx.add_optimizer_rule(rule.clone());
    ctx.sql("SET join_watchdog.action = 'reject'")
        .await
        .unwrap();
    let product = ctx
        .sql("SELECT * FROM range(100000) a, range(100000) b")
        .await;

    // The analyzer refuses the query, so only the watchdog can have run the rule.
    assert!(product.unwrap().into_optimized_plan().is_err());
    assert_ne!(rule.0.load(Ordering::Relaxed), 0);
}
