//! Queries over tables that other engines wrote, against Spark's answers.

use std::panic::{AssertUnwindSafe, catch_unwind};

use datafusion_bucket_join::BucketScanExec;
use datafusion_segmented_join::JoinMode::{BucketShuffle, Colocated};
use serde_json::Value;

use super::pair::{Plan, plan_as_large, set};
use crate::table::lake::{DATA, Lake, fixtures, lines};

async fn check_all(partitions: usize) {
    let lake = Lake::new();
    datafusion_segmented_join::install(&lake.ctx);
    for fixture in fixtures() {
        lake.open_fixture(fixture["name"].as_str().unwrap()).await;
    }
    for name in ["plain_k", "plain_str", "plain_pair"] {
        lake.copy(&format!("tables/{name}"), name);
        lake.create(name, name, "").await;
    }
    set(&lake, "datafusion.execution.target_partitions", partitions).await;
    let queries = std::fs::read(format!("{DATA}/queries.json")).unwrap();
    let queries: Value = serde_json::from_slice(&queries).unwrap();
    let mut faults = Vec::new();
    let is_large = partitions.is_multiple_of(8);
    for (is_forced, is_large) in [(false, !is_large), (true, is_large)] {
        set(&lake, "bucket_join.force", is_forced).await;
        plan_as_large(&lake, is_large).await;
        for query in items(&queries["queries"]) {
            let plan = Plan(lake.plan(query["sql"].as_str().unwrap()).await);
            let context = format!("{}\n{}", query["name"], plan.text());
            let rows =
                datafusion::physical_plan::collect(plan.0.clone(), lake.ctx.task_ctx()).await;
            let expected: Vec<_> = items(&query["expected"]).map(line).collect();
            assert_eq!(lines(&rows.expect(&context)), expected, "{context}");
            let check = AssertUnwindSafe(|| check_plan(query, &plan, &context));
            if is_forced && catch_unwind(check).is_err() {
                faults.push(query["name"].to_string());
            }
        }
    }
    assert!(faults.is_empty(), "wrong plans: {faults:?}");
}

fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn line(row: &Value) -> String {
    let cell = |value: &Value| match value {
        Value::Null => "NULL".to_owned(),
        Value::String(text) => text.clone(),
        number => number.to_string(),
    };
    items(row).map(cell).collect::<Vec<_>>().join("|")
}

fn check_plan(query: &Value, plan: &Plan, context: &str) {
    let modes = items(&query["joins"])
        .rev()
        .filter_map(|join| match join["plan"].as_str()? {
            "colocated" => Some(Colocated),
            "bucket-shuffle" => Some(BucketShuffle),
            _ => None,
        });
    assert_eq!(plan.modes(), modes.collect::<Vec<_>>(), "{context}");

    let scans = plan.each(|scan: &BucketScanExec| {
        let file = scan.parts().file_buckets.into_keys().next();
        (file.map(String::from).unwrap_or_default(), scan.clone())
    });
    let scan_of = |table: &str| {
        let found = scans
            .iter()
            .find(|(file, _)| file.contains(&format!("/{table}/")));
        found.map(|(_, scan)| scan)
    };
    for (_, scan) in &scans {
        assert_ne!(
            scan.groups().is_some(),
            scan.unused_layout().is_some(),
            "{context}"
        );
    }
    if let [join] = &query["joins"].as_array().unwrap()[..]
        && join["plan"] == "bucket-shuffle"
    {
        let stays = |side: &Value| {
            let table = join[side.as_str().unwrap()].as_str().unwrap();
            scan_of(table).is_some_and(|scan| scan.groups().is_some())
        };
        assert!(items(&join["can_stay"]).any(stays), "{context}");
    }
    for (table, needed) in query["buckets_needed"].as_object().into_iter().flatten() {
        let bytes = scan_of(table).expect(context).bucket_bytes();
        let read: Vec<_> = (0..bytes.len())
            .filter(|&bucket| bytes[bucket] > 0)
            .collect();
        assert_eq!(Value::from(read), *needed, "{table} in {context}");
    }
    if query["name"] == "group_by_key" {
        plan.assert_no_exchange();
    }
}

#[tokio::test]
async fn at_1_partition() {
    check_all(1).await;
}

#[tokio::test]
async fn at_2_partitions() {
    check_all(2).await;
}

#[tokio::test]
async fn at_3_partitions() {
    check_all(3).await;
}

#[tokio::test]
async fn at_8_partitions() {
    check_all(8).await;
}

#[tokio::test]
async fn at_16_partitions() {
    check_all(16).await;
}
