//! What the two layers keep, share and show.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::scalar::ScalarValue;
use datafusion_joins_test_s3::{GUEST_KEY, Kind, Refusal};
use datafusion_replicated_read::{CacheLayer, DimensionCache};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::lake::*;

const DIM: &str = "s3://lake/dim/0.parquet";

#[tokio::test]
async fn a_repeated_join_skips_download_and_build_in_any_session() {
    let lake = Lake::new().await;
    let (sum, cold) = lake.session().await.run(JOIN).await;
    assert_eq!((sum, metric(&cold, "table_misses")), (10_000, 1));
    assert_eq!(metric(&cold, "storage_bytes"), dimension(0..KEYS, 1).len());
    assert_eq!(lake.locations(CacheLayer::Table), [DIM]);
    assert_eq!(lake.locations(CacheLayer::Memory), [DIM]);

    lake.server.take_requests();
    let other = lake.session().await;
    other
        .set("datafusion.execution.target_partitions", "2")
        .await;
    let (sum, warm) = other.run(JOIN).await;
    assert_eq!((sum, metric(&warm, "table_hits")), (10_000, 1));
    assert_eq!(metric(&warm, "build_input_rows"), 0);
    assert_eq!(lake.fetched("dim/"), 0);

    let (sum, filtered) = other.run(&format!("{JOIN} WHERE dim.k + v <= 10")).await;
    assert_eq!((sum, metric(&filtered, "table_hits")), (100, 0));
    assert_eq!(metric(&filtered, "memory_hits"), 1);
    assert_eq!(lake.fetched("dim/"), 0);
}

#[tokio::test]
async fn a_cached_table_has_the_index_of_its_own_condition() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    session.keep_join_order().await;
    // Each of the 1,000 keys has ten facts, and shares `k % 2` with 499 others.
    for hits in [0, 1] {
        for (condition, pairs) in [
            ("d.k >= f.k AND d.k < f.k + 3", 1998),
            ("d.k > f.k AND d.k < f.k + 3", 998),
        ] {
            let sql = format!(
                "SELECT sum(v) FROM dim d JOIN fact f ON d.k % 2 = f.k % 2 AND {condition}"
            );
            let (sum, plan) = session.run(&sql).await;
            assert_eq!((sum, metric(&plan, "table_hits")), (10 * pairs, hits));
            assert_eq!(metric(&plan, "pairs_compared") as i64, 10 * pairs);
        }
    }
}

#[tokio::test]
async fn tables_differ_by_columns_filter_keys_and_function() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    session.keep_join_order().await;
    let cases = [
        ("SELECT sum(v) FROM dim d JOIN fact f ON d.k = f.k", 10_000),
        (
            "SELECT sum(d.k) FROM dim d JOIN fact f ON d.k = f.k",
            4_995_000,
        ),
        (
            "SELECT sum(d.k) FROM dim d JOIN fact f ON d.v = f.id",
            499_500,
        ),
        (
            "SELECT sum(v) FROM dim d JOIN fact f ON d.k + 500 = f.k",
            5_000,
        ),
        (
            "SELECT sum(v) FROM dim d JOIN fact f ON d.k + 900 = f.k",
            1_000,
        ),
        (
            "SELECT sum(v) FROM dim d JOIN fact f ON d.k = f.k WHERE d.k + v < 6",
            50,
        ),
        (
            "SELECT sum(v) FROM dim d JOIN fact f ON d.k = f.k WHERE d.k + v < 8",
            70,
        ),
        (
            "SELECT count(*) FROM dim d RIGHT SEMI JOIN fact f ON d.v = f.k",
            10,
        ),
        (
            "SELECT count(*) FROM dim d JOIN fact f ON d.v = f.k",
            10_000,
        ),
    ];
    for is_warm in [false, true] {
        for (sql, expected) in cases {
            let (number, plan) = session.run(sql).await;
            assert_eq!(
                (number, metric(&plan, "table_hits")),
                (expected, is_warm.into()),
                "{sql}"
            );
        }
    }
    for bound in [3, 4] {
        let body = move |_: &[ColumnarValue]| Ok(ScalarValue::Int64(Some(bound)).into());
        let (int, volatility) = (DataType::Int64, Volatility::Immutable);
        session.ctx.register_udf(create_udf(
            "bound",
            vec![int.clone()],
            int,
            volatility,
            Arc::new(body),
        ));
        let sql = "SELECT sum(v) FROM dim d JOIN fact f ON d.k = f.k WHERE d.k < bound(v)";
        assert_eq!(session.number(sql).await, 10 * bound);
    }
}

#[tokio::test]
async fn one_file_under_two_formats_gives_two_tables() {
    let lake = Lake::new().await;
    lake.server.put("text.csv", b"1,10\n2,20\n".into()).await;
    let session = lake.session().await;
    session.keep_join_order().await;
    for (has_header, expected) in [(false, 300), (true, 200)] {
        let create = format!(
            "CREATE OR REPLACE EXTERNAL TABLE t (k BIGINT, v BIGINT) STORED AS CSV
             LOCATION 's3://lake/text.csv' OPTIONS ('has_header' '{has_header}')"
        );
        session.text(&create).await;
        assert_eq!(
            session
                .number("SELECT sum(v) FROM t JOIN fact USING (k)")
                .await,
            expected
        );
    }
}

#[tokio::test]
async fn a_json_array_and_json_lines_share_no_table() {
    let lake = Lake::new().await;
    let file = br#"[{"k": 1, "v": 10}, {"k": 2, "v": 20}]"#;
    lake.server.put("t.json", file.into()).await;
    let session = lake.session().await;
    session.keep_join_order().await;
    let join = "SELECT sum(v) FROM t JOIN fact USING (k)";
    let create = async |is_lines: bool| {
        let create = format!(
            "CREATE OR REPLACE EXTERNAL TABLE t (k BIGINT, v BIGINT) STORED AS JSON
             LOCATION 's3://lake/t.json' OPTIONS ('newline_delimited' '{is_lines}')"
        );
        session.text(&create).await;
    };
    for hits in [0, 1] {
        create(false).await;
        let (sum, plan) = session.run(join).await;
        assert_eq!((sum, metric(&plan, "table_hits")), (300, hits));
    }
    create(true).await;
    let error = session.try_number(join).await.unwrap_err().to_string();
    assert!(error.contains("Json error"), "{error}");
}

#[tokio::test]
async fn what_depends_on_the_time_or_on_chance_is_not_kept() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    session.keep_join_order().await;
    let join = "SELECT sum(v) FROM dim d JOIN fact f ON d.k";
    let past =
        |column| format!("{join} = f.k WHERE to_timestamp({column}) < now() - INTERVAL '1' DAY");
    assert_eq!(session.number(&past("v")).await, 10_000);
    let by_chance = format!("{join} + CAST(random() / 2 AS BIGINT) = f.k");
    assert_eq!(session.try_number(&by_chance).await.unwrap(), 10_000);
    assert!(lake.locations(CacheLayer::Table).is_empty());
    assert_eq!(session.number(&past("id")).await, 10_000);
    assert_eq!(lake.locations(CacheLayer::Table), [DIM]);
}

#[tokio::test]
async fn a_parents_dynamic_filter_does_not_shape_a_cached_table() {
    let lake = Lake::new().await;
    lake.server.put("few/0.parquet", dimension(0..3, 1)).await;
    lake.server
        .put("more/0.parquet", dimension(0..500, 1))
        .await;
    let session = lake.session().await;
    session.create(&["few", "more"]).await;
    session.keep_join_order().await;
    session
        .set("datafusion.execution.parquet.pushdown_filters", "true")
        .await;
    for (table, expected, hits) in [("few", 30, 0), ("more", 5_000, 1)] {
        let sql = format!(
            "SELECT sum(v2) FROM {table} t JOIN
             (SELECT d.k, d.v AS v2 FROM dim d JOIN fact f ON d.k = f.k) j ON t.k = j.k"
        );
        let (sum, plan) = session.run(&sql).await;
        assert_eq!((sum, metric(&plan, "table_hits")), (expected, hits));
    }
}

#[tokio::test]
async fn a_cached_table_still_publishes_its_dynamic_filter() {
    let lake = Lake::new().await;
    lake.server
        .put(
            "fact/far.parquet",
            parquet(&[("k", vec![5000, 6000]), ("id", vec![0, 0])]),
        )
        .await;
    let session = lake.session().await;
    for hits in [0, 1] {
        lake.server.take_requests();
        let (sum, plan) = session.run(JOIN).await;
        assert_eq!((sum, metric(&plan, "table_hits")), (10_000, hits));
        assert_eq!(lake.fetched("far.parquet"), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_misses_make_one_request() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    lake.server.take_requests();
    lake.server.set_latency(Duration::from_millis(200));
    let sums = futures::future::join_all((0..6).map(|_| session.number(JOIN))).await;
    assert_eq!(sums, [10_000; 6]);
    let requests = lake.server.take_requests();
    assert_eq!(
        requests
            .iter()
            .filter(|it| it.is(Kind::Get, "dim/"))
            .count(),
        1
    );
}

#[tokio::test]
async fn hot_dimensions_outlast_a_scan_of_ten_times_the_cache() {
    let folder = tempfile::tempdir().unwrap();
    let size = 10 * dimension(0..KEYS, 1).len();
    let cache = || {
        DimensionCache::builder()
            .with_byte_memory(size)
            .with_table_memory(2 * size)
    };
    let lake = Lake::with_cache(
        cache()
            .with_disk(folder.path())
            .with_disk_size(size)
            .build(),
    )
    .await;
    let session = lake.session().await;
    session.number(JOIN).await;
    session.number(JOIN).await;
    for table in (0..100).map(|number| format!("once{number}")) {
        lake.server
            .put(&format!("{table}/0.parquet"), dimension(0..KEYS, 2))
            .await;
        session.create(&[&table]).await;
        assert_eq!(session.number(&JOIN.replace("dim", &table)).await, 20_000);
    }
    for (layer, capacity) in [
        (CacheLayer::Table, 2 * size),
        (CacheLayer::Memory, size),
        (CacheLayer::Disk, size),
    ] {
        assert!(lake.locations(layer).contains(&DIM.into()), "{layer}");
        let entries = lake
            .cache
            .entries()
            .into_iter()
            .filter(|entry| entry.layer == layer);
        assert!(
            entries.map(|entry| entry.bytes).sum::<usize>() <= capacity,
            "{layer}"
        );
    }
    assert!(folder.path().join("v1").read_dir().unwrap().count() <= 10);
}

#[tokio::test]
async fn with_the_cache_off_every_query_reads_from_storage() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    session.number(JOIN).await;
    let entries = lake.cache.entries();
    session.set("replicated_read.cache", "false").await;
    for _ in 0..2 {
        lake.server.take_requests();
        assert_eq!(session.number(JOIN).await, 10_000);
        assert!(lake.fetched("dim/") >= 8 * KEYS as usize);
    }
    assert_eq!(lake.cache.entries(), entries);
}

#[tokio::test]
async fn the_same_path_on_another_endpoint_shares_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let cache = DimensionCache::builder().with_disk(folder.path()).build();
    // Path, size and ETag are equal: each of these stores counts its ETags from 0.
    let mut stores = Vec::new();
    for value in [1, 2] {
        let (store, file) = (Arc::new(InMemory::new()), dimension(0..10, value));
        store
            .put(&"dim/0.parquet".into(), file.into())
            .await
            .unwrap();
        stores.push((store, value));
    }
    let session = Session::new(&cache);
    session.register_anonymous(stores[0].0.clone());
    session.create(&["dim"]).await;
    let join = "SELECT sum(v) FROM dim JOIN range(100000) ON k = value";
    for is_identified in [false, true] {
        cache.clear();
        for (store, value) in &stores {
            match is_identified {
                true => session.register(store.clone(), &format!("endpoint {value}")),
                false => session.register_anonymous(store.clone()),
            }
            assert_eq!(session.number(join).await, 10 * value);
            assert_eq!(metric(&session.run(join).await.1, "table_hits"), 1);
        }
        let entries = cache.entries().into_iter();
        let on_disk = entries.filter(|entry| entry.layer == CacheLayer::Disk);
        assert_eq!(on_disk.count(), if is_identified { 2 } else { 0 });
    }
}

#[tokio::test]
async fn a_caller_whom_the_store_refuses_gets_nothing() {
    for refusal in [Refusal::Everything, Refusal::Reads] {
        let lake = Lake::new().await;
        let join = "SELECT sum(v) FROM dim JOIN range(100000) ON k = value";
        let session = lake.session().await;
        assert_eq!(session.number(join).await, 1000);
        let planned_by_owner = session.plan(join).await.unwrap();
        lake.server.refuse_guest(refusal);
        let guest = lake
            .server
            .store_with(|client| client.with_access_key_id(GUEST_KEY));
        session.register(guest, &lake.server.endpoint());
        let results = [
            session.execute(&planned_by_owner).await,
            session.try_number(join).await,
            session.try_number("SELECT sum(v) FROM dim").await,
            session.try_number("SELECT max(k) FROM dim").await,
        ];
        for result in results {
            let error = result.unwrap_err().to_string();
            assert!(error.contains("403"), "{error}");
        }
    }
}

#[tokio::test]
async fn the_cache_is_shown_listed_and_cleared() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    let explained = session.text(&format!("EXPLAIN FORMAT TREE {JOIN}")).await;
    assert!(
        explained.contains(&format!("{DIM} is replicated")),
        "{explained}"
    );
    let analyzed = session.text(&format!("EXPLAIN ANALYZE {JOIN}")).await;
    for part in [
        "ReplicatedReadExec: table=s3://lake/dim/0.parquet",
        "storage_requests=1",
        "memory_hits=0",
        "disk_bytes=0",
        "table_misses=1",
    ] {
        assert!(analyzed.contains(part), "{part} in {analyzed}");
    }
    session.number(JOIN).await;
    session
        .text("EXPLAIN SELECT * FROM replicated_read_cache_clear()")
        .await;
    let listed = session
        .text("SELECT layer, location, hits FROM replicated_read_cache()")
        .await;
    assert!(
        listed.contains(&format!("| table  | {DIM} | 1 ")),
        "{listed}"
    );
    let clear = "SELECT count(*) FROM replicated_read_cache_clear()";
    assert_eq!(session.try_number(clear).await.unwrap(), 2);
    assert_eq!(lake.cache.entries(), []);
    lake.server.take_requests();
    assert_eq!(session.number(JOIN).await, 10_000);
    assert!(lake.fetched("dim/") > 0);
    let error = session
        .plan("SELECT * FROM replicated_read_cache(1)")
        .await
        .unwrap_err();
    assert!(error.to_string().contains("takes no arguments"));
}

#[tokio::test]
async fn a_dimension_that_probes_a_filtered_fact_table_keeps_its_bytes() {
    let lake = Lake::new().await;
    let session = lake.session().await;
    session.keep_join_order().await;
    session.set("replicated_read.max_table_size", "50K").await;
    let sql = "SELECT sum(v) FROM fact JOIN dim USING (k) WHERE id < 7";
    assert_eq!(session.try_number(sql).await.unwrap(), 7);
    assert_eq!(lake.locations(CacheLayer::Memory), [DIM]);
    lake.server.take_requests();
    assert_eq!(session.try_number(sql).await.unwrap(), 7);
    assert_eq!(lake.fetched("dim/"), 0);
}
