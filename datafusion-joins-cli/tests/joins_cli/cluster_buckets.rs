//! Tables that other engines bucketed, on worker processes, against Spark's answers.

use std::path::{Path, PathBuf};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_joins_cluster::Coordinator;
use serde_json::Value;

use crate::dfjoin::Dfjoin;
use crate::workers::{WorkerProcess, security};

fn data() -> PathBuf {
    let data = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../datafusion-bucket-join/tests/bucket_join/data");
    data.canonicalize().unwrap()
}

fn list(name: &str) -> Vec<Value> {
    let file: Value =
        serde_json::from_slice(&std::fs::read(data().join(format!("{name}.json"))).unwrap())
            .unwrap();
    file[name].as_array().unwrap().clone()
}

fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), String::from)
}

fn joined(values: &Value, separator: &str) -> String {
    let values: Vec<_> = values.as_array().unwrap().iter().map(text).collect();
    values.join(separator)
}

fn lines(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("null");
    let line = |row| {
        let cell = |column| {
            ArrayFormatter::try_new(column, &options)
                .unwrap()
                .value(row)
                .to_string()
        };
        let cells: Vec<_> = batch.columns().iter().map(|column| cell(column)).collect();
        cells.join("|")
    };
    (0..batch.num_rows()).map(line).collect()
}

async fn open(dfjoin: &Dfjoin, workers: &[WorkerProcess]) -> SessionContext {
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
    let urls = workers.iter().map(|worker| &worker.url);
    Coordinator::new(urls, security(dfjoin))
        .unwrap()
        .install(&ctx);
    for table in list("tables") {
        let (name, folder) = (text(&table["name"]), data().join(text(&table["path"])));
        let mut sql = format!(
            "CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{}/'",
            folder.display()
        );
        if table["scheme"] != "none" {
            let (columns, count) = (
                joined(&table["bucket_columns"], ","),
                &table["bucket_count"],
            );
            let hash = text(&table["scheme"]);
            sql += &format!(
                " OPTIONS ('bucket.columns' '{columns}', 'bucket.count' '{count}', 'bucket.hash' '{hash}')"
            );
        }
        ctx.sql(&sql).await.unwrap();
    }
    ctx.sql("SET bucket_join.force = true").await.unwrap();
    ctx
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_give_sparks_rows_by_the_listed_plans() {
    let dfjoin = Dfjoin::new();
    let workers = WorkerProcess::several(&dfjoin, 5, &[]);
    for count in [1, 2, 3, 5] {
        let ctx = open(&dfjoin, &workers[..count]).await;
        for query in list("queries") {
            let rows = ctx.sql(&text(&query["sql"])).await.unwrap();
            let plan = rows.create_physical_plan().await.unwrap();
            let shown = displayable(plan.as_ref()).indent(true).to_string();
            let context = format!("{} on {count}\n{shown}", query["name"]);
            let batches = collect(plan, ctx.task_ctx()).await.expect(&context);
            let expected = query["expected"]
                .as_array()
                .unwrap()
                .iter()
                .map(|row| joined(row, "|"));
            assert_eq!(
                batches.iter().flat_map(lines).collect::<Vec<_>>(),
                expected.collect::<Vec<_>>(),
                "{context}"
            );

            assert!(shown.starts_with("ClusterExec"), "{context}");
            let joins = query["joins"].as_array().unwrap();
            for (listed, part) in [
                ("colocated", "mode=Colocated"),
                ("bucket-shuffle", "BucketSendExec"),
            ] {
                let expected = joins.iter().filter(|join| join["plan"] == listed).count();
                assert_eq!(shown.matches(part).count(), expected, "{context}");
            }
        }
    }
}
