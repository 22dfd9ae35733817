//! Which snapshot a query sees.

use std::fs;

use roaring::RoaringTreemap;
use serde_json::{Value, json};

use crate::deletes::{add, commit, metadata, protocol};
use crate::lake::{Lake, assert_fails, folder, table};

const COUNT: &str = "SELECT count(*) FROM t";

async fn delta_of(lake: &Lake, rows: u64) {
    let file = add(lake, "a.parquet", rows, &RoaringTreemap::new());
    commit(lake, 0, &[protocol("deletionVectors"), metadata("k"), file]);
}

#[tokio::test]
async fn each_query_sees_the_latest_delta_version_even_of_a_table_made_anew() {
    let lake = Lake::new();
    delta_of(&lake, 10).await;
    lake.create("t", "DELTA", &lake.path("t"), "")
        .await
        .unwrap();
    assert_eq!(lake.text(COUNT).await, "10");
    fs::remove_dir_all(lake.path("t")).unwrap();
    delta_of(&lake, 200).await;
    assert_eq!(lake.text("SELECT max(k) FROM t").await, "199");

    let remove = json!({"remove": {"path": "a.parquet", "dataChange": true}});
    commit(
        &lake,
        1,
        &[remove, add(&lake, "a.parquet", 200, &(0..5).collect())],
    );
    assert_eq!(lake.text("SELECT count(*), min(k) FROM t").await, "195|5");
    commit(&lake, 2, &[metadata("other")]);
    assert_fails(
        lake.try_rows("SELECT k FROM t").await,
        &["'k'", "dropped", "again"],
    );
}

#[tokio::test]
async fn each_query_sees_the_latest_iceberg_metadata_though_the_hint_lags() {
    let lake = Lake::new();
    let kept = lake.copy("ice_positions").rows.len();
    let (last, aside) = (
        lake.path("ice_positions/metadata/v3.metadata.json"),
        lake.path("v3"),
    );
    fs::rename(&last, &aside).unwrap();
    let root = lake.path("ice_positions");
    assert_fails(
        lake.create("t", "ICEBERG", &root, "").await,
        &["v3.metadata.json"],
    );
    lake.put("ice_positions/metadata/version-hint.text", "2");
    lake.create("t", "ICEBERG", &root, "").await.unwrap();
    assert_eq!(
        lake.text(COUNT).await,
        table("ice_renamed").rows.len().to_string()
    );
    fs::rename(&aside, &last).unwrap();
    assert_eq!(lake.text(COUNT).await, kept.to_string());
}

#[tokio::test]
async fn a_root_that_does_not_name_its_metadata_is_refused_until_a_hint_does() {
    let lake = Lake::new();
    let table = lake.copy("ice_bucketed");
    let root = lake.path(table.root());
    let refused = lake.create("t", "ICEBERG", &root, "").await;
    assert_fails(refused, &["does not say which", &table.location]);
    let name = table.location.rsplit('/').next().unwrap();
    for hint in [name, &name[..5]] {
        lake.put(root.join("metadata/version-hint.text"), hint);
        lake.create("t", "ICEBERG", &root, "").await.unwrap();
        assert_eq!(lake.text(COUNT).await, table.rows.len().to_string());
    }
}

#[tokio::test]
async fn an_option_picks_an_older_snapshot() {
    let (lake, table) = (Lake::new(), table("ice_renamed"));
    let (all, location) = (table.rows.len(), folder().join(&table.location));
    let metadata: Value = serde_json::from_slice(&fs::read(&location).unwrap()).unwrap();
    let first = &metadata["snapshot-log"][0];
    let time = format!("SELECT to_timestamp_millis({})", first["timestamp-ms"]);
    let time = lake.text(&time).await;
    for option in [
        format!("'iceberg.snapshot_id' '{}'", first["snapshot-id"]),
        format!("'timestamp' '{time}Z'"),
    ] {
        let options = format!("OPTIONS ({option})");
        lake.create("t", "ICEBERG", &location, &options)
            .await
            .unwrap();
        assert_eq!(
            lake.text("SELECT count(old) FROM t").await,
            (all / 2).to_string()
        );
    }
    for (option, cause) in [
        ("'snapshot_id' '7'", "no snapshot 7"),
        ("'snapshot_id' 'x'", "whole number"),
        ("'timestamp' '2001-01-01'", "so old"),
        ("'version' '1'", "iceberg.snapshot_id"),
    ] {
        let options = format!("OPTIONS ({option})");
        assert_fails(
            lake.create("u", "ICEBERG", &location, &options).await,
            &[cause],
        );
    }

    let delta = folder().join("delta_vectors");
    (lake
        .create("t", "DELTA", &delta, "OPTIONS ('delta.version' '1')")
        .await)
        .unwrap();
    assert_eq!(lake.text(COUNT).await, all.to_string());
    assert!(
        lake.text("SHOW CREATE TABLE t")
            .await
            .contains("'delta.version' '1'")
    );
    assert_fails(
        lake.create("u", "DELTA", &delta, "OPTIONS ('version' '9')")
            .await,
        &["9"],
    );
}
