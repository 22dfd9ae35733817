//! Every query sees the store as it is. All files here have the same time.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::LogicalPlan;
use datafusion_joins_test_s3::Kind;
use datafusion_replicated_read::{CacheLayer, DimensionCache};
use futures::StreamExt;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::lake::*;

#[tokio::test]
async fn a_file_added_removed_or_replaced_is_seen_by_the_next_query() {
    let lake = Lake::new().await;
    // These tables hold on to the statistics cache from before the crate was installed.
    let session = Session::stock();
    session.register_anonymous(lake.server.store());
    session.create(&["fact", "dim"]).await;
    lake.cache.install(&session.ctx);
    assert_eq!(session.number(JOIN).await, 10_000);

    assert_eq!(dimension(0..KEYS, 1).len(), dimension(0..KEYS, 2).len());
    lake.server
        .put("dim/0.parquet", dimension(0..KEYS, 2))
        .await;
    assert_eq!(session.number(&format!("{JOIN} WHERE v = 2")).await, 20_000);
    assert_eq!(session.number(JOIN).await, 20_000);
    assert_eq!(
        session.try_number("SELECT max(v) FROM dim").await.unwrap(),
        2
    );
    assert_eq!(
        lake.locations(CacheLayer::Table).len(),
        2,
        "the outdated table is dropped"
    );

    session
        .set("datafusion.runtime.list_files_cache_limit", "1M")
        .await;
    assert_eq!(session.number(JOIN).await, 20_000);
    let caches = &session.ctx.runtime_env().cache_manager;
    assert_eq!(caches.get_list_files_cache_limit(), 0);
    lake.server.put("dim/1.parquet", dimension(0..10, 5)).await;
    assert_eq!(session.number(JOIN).await, 20_500);
    lake.server
        .store()
        .delete(&"dim/0.parquet".into())
        .await
        .unwrap();
    assert_eq!(session.number(JOIN).await, 500);
}

#[tokio::test]
async fn stock_misses_such_a_replacement() {
    let lake = Lake::new().await;
    let stock = Session::stock();
    stock.register_anonymous(lake.server.store());
    stock.create(&["dim"]).await;
    lake.server
        .put("dim/0.parquet", dimension(0..KEYS, 2))
        .await;
    assert_eq!(stock.try_number("SELECT max(v) FROM dim").await.unwrap(), 1);
}

#[tokio::test]
async fn partitioned_tables_and_single_files_are_checked_too() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    for value in [1, 2] {
        lake.server
            .put("parts/p=1/0.parquet", dimension(0..10, value))
            .await;
        lake.server
            .put("parts/p=2/0.parquet", dimension(0..10, 7))
            .await;
        if value == 1 {
            let create = "CREATE EXTERNAL TABLE one STORED AS PARQUET LOCATION 's3://lake/parts/p=1/0.parquet'";
            session.text(create).await;
            session.create(&["parts"]).await;
        }
        let parts = JOIN.replace("dim", "parts");
        assert_eq!(
            session.number(&JOIN.replace("dim", "one")).await,
            100 * value
        );
        assert_eq!(
            session.number(&format!("{parts} WHERE p = '1'")).await,
            100 * value
        );
        assert_eq!(session.number(&format!("{parts} WHERE p = '2'")).await, 700);
    }
}

#[tokio::test]
async fn what_cannot_be_validated_is_never_served_from_a_cache() {
    let folder = tempfile::tempdir().unwrap();
    let lake = Lake::with_cache(DimensionCache::builder().with_disk(folder.path()).build()).await;
    lake.server.hide_e_tags();
    let session = lake.session().await;
    for value in [1, 2] {
        let file = dimension(0..KEYS, value);
        lake.server.put("dim/0.parquet", file).await;
        assert_eq!(session.number(JOIN).await, 10_000 * value);
        let largest = session.try_number("SELECT max(v) FROM dim").await;
        assert_eq!(largest.unwrap(), value);
        assert_eq!(lake.cache.entries(), []);
    }
}

#[tokio::test]
async fn a_warm_query_lists_each_table_once() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    let sql = "SELECT sum(a.v + b.v) FROM fact JOIN dim a USING (k) JOIN dim b USING (k)";
    session.number(sql).await;
    lake.server.take_requests();
    assert_eq!(session.number(sql).await, 20_000);
    let requests = lake.server.take_requests();
    let count = |kind| requests.iter().filter(|it| it.is(kind, "dim")).count();
    assert_eq!((count(Kind::List), count(Kind::Get)), (1, 0));
    assert!(count(Kind::Head) <= 1, "{requests:?}");
}

#[tokio::test]
async fn a_file_replaced_in_mid_query_gives_the_old_answer_or_an_error() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    let changes = [Some(dimension(0..KEYS, 2)), Some(dimension(0..5, 2)), None];
    for (change, is_cached) in changes.iter().flat_map(|it| [(it, false), (it, true)]) {
        lake.cache.clear();
        lake.server
            .put("dim/0.parquet", dimension(0..KEYS, 1))
            .await;
        if is_cached {
            session.number(JOIN).await;
        }
        let plan = session.plan(JOIN).await.unwrap();
        match change {
            Some(file) => lake.server.put("dim/0.parquet", file.clone()).await,
            None => lake
                .server
                .store()
                .delete(&"dim/0.parquet".into())
                .await
                .unwrap(),
        }
        match session.execute(&plan).await {
            Ok(sum) => assert_eq!((sum, is_cached), (10_000, true)),
            Err(error) => {
                assert!(
                    error
                        .to_string()
                        .contains("while the query ran; run it again"),
                    "{error}"
                );
                assert_eq!(lake.cache.entries(), []);
            }
        }
    }
}

#[tokio::test]
async fn a_fact_file_is_pinned_too() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    let plan = session.plan(JOIN).await.unwrap();
    let zeros = vec![0; 10 * KEYS as usize];
    lake.server
        .put(
            "fact/0.parquet",
            parquet(&[("k", zeros.clone()), ("id", zeros)]),
        )
        .await;
    let error = session.execute(&plan).await.unwrap_err().to_string();
    assert!(
        error.contains("s3://lake/fact/0.parquet was replaced"),
        "{error}"
    );
}

#[tokio::test]
async fn a_provider_that_lists_twice_while_planning_gets_two_listings() {
    /// Stands for a table whose commit protocol lists, and then lists again.
    #[derive(Debug)]
    struct ListsTwice;

    #[async_trait::async_trait]
    impl QueryPlanner for ListsTwice {
        async fn create_physical_plan(
            &self,
            _: &LogicalPlan,
            session: &dyn datafusion::catalog::Session,
        ) -> datafusion::common::Result<Plan> {
            let store = session
                .runtime_env()
                .object_store(ObjectStoreUrl::parse("s3://lake")?)?;
            let count = || store.list(Some(&"markers".into())).count();
            let before = count().await;
            store.put(&"markers/new".into(), "x".into()).await?;
            let after = count().await;
            datafusion::common::plan_err!("{before} then {after}")
        }
    }

    let builder = SessionStateBuilder::new().with_query_planner(Arc::new(ListsTwice));
    let ctx = datafusion_replicated_read::install_on(builder)
        .build()
        .into();
    let session = Session { ctx };
    session.register_anonymous(Arc::new(InMemory::new()));
    let error = session.plan("SELECT 1").await.unwrap_err().to_string();
    assert!(error.contains("0 then 1"), "{error}");
}

#[tokio::test]
async fn a_prefixed_store_whose_listings_lack_e_tags_is_checked() {
    let lake = Lake::new().await;
    lake.server.hide_e_tags();
    lake.server
        .put("under/dim/0.parquet", dimension(0..10, 3))
        .await;
    let session = Session::new(&lake.cache);
    let store = object_store::prefix::PrefixStore::new(lake.server.store(), "under");
    session.register_anonymous(Arc::new(store));
    session.create(&["dim"]).await;
    let sql = "SELECT sum(v) FROM dim JOIN range(100000) ON k = value";
    assert_eq!(session.number(sql).await, 30);
}
