//! A store that throttles, stalls or breaks off. The client's own retries are off.

use std::num::NonZeroUsize;
use std::time::Duration;

use datafusion_joins_test_s3::{Fault, Kind};
use datafusion_replicated_read::DimensionCache;
use object_store::{ClientConfigKey, RetryConfig};

use crate::lake::*;

async fn impatient_session(lake: &Lake) -> Session {
    let store = lake.server.store_with(|client| {
        let timeout = object_store::aws::AmazonS3ConfigKey::Client(ClientConfigKey::Timeout);
        let retry = RetryConfig {
            max_retries: 0,
            ..RetryConfig::default()
        };
        client.with_retry(retry).with_config(timeout, "3s")
    });
    lake.session_on(store).await
}

#[tokio::test]
async fn throttling_timeouts_and_cut_off_bodies_are_retried() {
    let lake = Lake::new().await;
    let session = impatient_session(&lake).await;
    for (fault, times) in [(Fault::SlowDown, 3), (Fault::CutOff, 2), (Fault::Stall, 1)] {
        lake.cache.clear();
        lake.server.inject(fault, Kind::Get, "dim/", times);
        let (sum, plan) = session.run(JOIN).await;
        assert_eq!(
            (sum, metric(&plan, "storage_retries")),
            (10_000, times),
            "{fault:?}"
        );
    }
    for kind in [Kind::List, Kind::Head, Kind::Get] {
        lake.server.inject(Fault::SlowDown, kind, "fact", 2);
    }
    assert_eq!(session.number(JOIN).await, 10_000);
}

#[tokio::test]
async fn retries_back_off_then_end_and_leave_nothing_behind() {
    let lake = Lake::new().await;
    let session = impatient_session(&lake).await;
    lake.server.take_requests();
    lake.server.inject(Fault::SlowDown, Kind::Get, "dim/", 5);
    let error = session.try_number(JOIN).await.unwrap_err().to_string();
    assert!(error.contains("SlowDown"), "{error}");
    let mut gets = lake.server.take_requests();
    gets.retain(|request| request.is(Kind::Get, "dim/"));
    assert_eq!(gets.len(), 5);
    assert!(gets[4].span.start - gets[3].span.end >= Duration::from_millis(200));
    assert_eq!(lake.cache.entries(), []);
    assert_eq!(session.number(JOIN).await, 10_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_in_flight_are_bounded() {
    let cache = DimensionCache::builder().with_max_requests(NonZeroUsize::new(2).unwrap());
    let lake = Lake::with_cache(cache.build()).await;
    let session = lake.session().await;
    for file in 1..12 {
        lake.server
            .put(&format!("dim/{file}.parquet"), dimension(0..1, 1))
            .await;
    }
    lake.server.take_requests();
    lake.server.set_latency(Duration::from_millis(20));
    assert_eq!(session.number(JOIN).await, 10_110);
    let requests = lake.server.take_requests();
    let in_flight = |at| {
        requests
            .iter()
            .filter(|other| other.span.contains(&at))
            .count()
    };
    assert_eq!(
        requests.iter().map(|it| in_flight(it.span.start)).max(),
        Some(2)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_query_gives_up_its_request() {
    let cache = DimensionCache::builder().with_max_requests(NonZeroUsize::MIN);
    let lake = Lake::with_cache(cache.build()).await;
    let session = lake.session().await;
    let plan = session.plan(JOIN).await.unwrap();
    lake.server.inject(Fault::Stall, Kind::Get, "dim/", 1);
    let cancelled = tokio::time::timeout(Duration::from_secs(1), session.execute(&plan));
    assert!(cancelled.await.is_err());
    drop(plan);
    // Sooner than the client's own timeout of 30 seconds.
    let next = tokio::time::timeout(Duration::from_secs(20), session.number(JOIN));
    assert_eq!(next.await.unwrap(), 10_000);
}
