//! Built tables count against the memory limit, and give way.

use std::sync::Arc;

use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_replicated_read::CacheLayer;

use crate::lake::*;

const DIM_FIRST: &str = "SELECT sum(v) FROM dim JOIN fact USING (k)";

/// Caches a table of a few megabytes, and returns its size.
async fn fill(lake: &Lake, session: &Session) -> usize {
    lake.server
        .put("dim/0.parquet", dimension(0..200_000, 1))
        .await;
    session.keep_join_order().await;
    assert_eq!(session.number(DIM_FIRST).await, 10_000);
    let table = lake.cache.entries().remove(0);
    assert_eq!(table.layer, CacheLayer::Table);
    table.bytes
}

#[tokio::test]
async fn a_table_stays_while_it_fits_and_goes_before_a_reservation_fails() {
    let lake = Lake::new().await;
    let limit = 64 << 20;
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(limit)));
    let ctx =
        SessionContext::new_with_config_rt(SessionConfig::new(), runtime.build_arc().unwrap());
    lake.cache.install(&ctx);
    let session = Session { ctx };
    session.register_anonymous(lake.server.store());
    session.create(&["fact", "dim"]).await;
    let table = fill(&lake, &session).await;

    let pool = session.ctx.runtime_env().memory_pool.clone();
    let sort = MemoryConsumer::new("sort")
        .with_can_spill(true)
        .register(&pool);
    assert!(!lake.locations(CacheLayer::Memory).is_empty());
    sort.try_grow(limit - table).unwrap();
    assert!(lake.locations(CacheLayer::Memory).is_empty());
    assert_eq!(lake.locations(CacheLayer::Table).len(), 1);
    sort.try_grow(table).unwrap();
    assert!(lake.locations(CacheLayer::Table).is_empty());
    assert!(sort.try_grow(1).is_err());
}

#[tokio::test]
async fn after_set_memory_limit_a_table_goes_before_a_join_spills() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    let table = fill(&lake, &session).await;
    session
        .set("datafusion.execution.sort_spill_reservation_bytes", "0")
        .await;
    let limit = format!("{}K", table * 3 / 2 / 1024);
    session.set("datafusion.runtime.memory_limit", &limit).await;
    assert_eq!(metric(&session.run(DIM_FIRST).await.1, "table_hits"), 1);

    // This build fits in the limit, but not beside the table.
    let rows = table / 60;
    let other = format!("SELECT count(*) FROM range({rows}) a JOIN range(10) b USING (value)");
    let plan = session.plan(&other).await.unwrap();
    assert_eq!(session.execute(&plan).await.unwrap(), 10);
    assert_eq!(metric(&plan, "spill_count"), 0);
    assert!(lake.locations(CacheLayer::Table).is_empty());
    assert_eq!(session.ctx.runtime_env().memory_pool.reserved(), 0);
}

#[tokio::test]
async fn a_table_larger_than_the_limit_is_neither_used_nor_kept() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    fill(&lake, &session).await;
    session.set("datafusion.runtime.memory_limit", "2M").await;
    let (sum, plan) = session.run(DIM_FIRST).await;
    assert_eq!((sum, metric(&plan, "table_hits")), (10_000, 0));
    assert!(metric(&plan, "spill_count") > 0);
    assert!(lake.locations(CacheLayer::Table).is_empty());
}

#[tokio::test]
async fn a_table_in_use_is_reserved() {
    use futures::StreamExt;
    let lake = Lake::new().await;
    let session = lake.session().await;
    let table = fill(&lake, &session).await;
    let endless = "SELECT v FROM dim JOIN range(1000000000000) ON k = value % 1000";
    let frame = session.ctx.sql(endless).await.unwrap();
    let mut rows = frame.execute_stream().await.unwrap();
    rows.next().await.unwrap().unwrap();
    assert!(session.ctx.runtime_env().memory_pool.reserved() >= table * 9 / 10);
    lake.cache.clear();
    assert!(rows.next().await.unwrap().unwrap().num_rows() > 0);
}
