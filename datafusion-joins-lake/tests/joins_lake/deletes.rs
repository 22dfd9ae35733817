//! Deleted rows among many row groups and pages, in Delta tables that the tests write.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use roaring::RoaringTreemap;
use serde_json::{Value, json};

use crate::lake::Lake;

pub fn commit(lake: &Lake, version: u64, actions: &[Value]) {
    let lines: Vec<_> = actions.iter().map(Value::to_string).collect();
    lake.put(format!("t/_delta_log/{version:020}.json"), lines.join("\n"));
}

pub fn protocol(feature: &str) -> Value {
    json!({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7,
        "readerFeatures": [feature], "writerFeatures": [feature]}})
}

pub fn metadata(column: &str) -> Value {
    let field = json!({"name": column, "type": "long", "nullable": true, "metadata": {}});
    let schema = json!({"type": "struct", "fields": [field]}).to_string();
    json!({"metaData": {"id": "t", "format": {"provider": "parquet", "options": {}},
        "schemaString": schema, "partitionColumns": [], "configuration": {}}})
}

/// Writes the file `name`, whose column `k` counts up to `rows`, and returns the action that adds it.
pub fn add(lake: &Lake, name: &str, rows: u64, deleted: &RoaringTreemap) -> Value {
    let keys: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows as i64));
    let batch = RecordBatch::try_from_iter([("k", keys)]).unwrap();
    let options = WriterProperties::builder()
        .set_max_row_group_row_count(Some(10_000))
        .set_data_page_row_count_limit(1024);
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(options.build())).unwrap();
    writer.write(&batch).unwrap();
    let file = writer.into_inner().unwrap();
    lake.put(format!("t/{name}"), &file);
    let mut add = json!({"path": name, "partitionValues": {}, "size": file.len(), "modificationTime": 1,
        "dataChange": true, "stats": json!({"numRecords": rows}).to_string()});
    if !deleted.is_empty() {
        let mut vector = 1681511377_u32.to_le_bytes().to_vec();
        deleted.serialize_into(&mut vector).unwrap();
        let [size, checksum] =
            [vector.len() as u32, crc32fast::hash(&vector)].map(u32::to_be_bytes);
        let path = format!("t/{name}.{}.bin", deleted.len());
        lake.put(&path, [&[1], &size[..], &vector, &checksum].concat());
        add["deletionVector"] = json!({"storageType": "p", "offset": 1, "sizeInBytes": vector.len(),
            "pathOrInlineDv": format!("file://{}", lake.path(&path).display()), "cardinality": deleted.len()});
    }
    json!({ "add": add })
}

#[tokio::test(flavor = "multi_thread")]
async fn every_way_of_reading_leaves_deleted_rows_out() {
    const ROWS: u64 = 150_000;
    for seed in 0..3 {
        let (lake, mut random) = (Lake::new(), StdRng::seed_from_u64(seed));
        // Whole row groups, both ends, and either few or many single rows.
        let mut deleted: RoaringTreemap = (0..7)
            .chain(19_000..41_000)
            .chain(ROWS - 10_003..ROWS)
            .collect();
        deleted
            .extend((0..[5, 2_000, 100_000][seed as usize]).map(|_| random.random_range(0..ROWS)));
        let file = add(&lake, "a.parquet", ROWS, &deleted);
        commit(
            &lake,
            0,
            &[protocol("deletionVectors"), metadata("k"), file],
        );
        lake.create("t", "DELTA", &lake.path("t"), "")
            .await
            .unwrap();
        lake.rows("SET datafusion.optimizer.repartition_file_min_size = 1")
            .await;
        lake.rows("SET segmented_join.segment_rows = 8192").await;
        let live: Vec<_> = (0..ROWS).filter(|it| !deleted.contains(*it)).collect();
        let total = |keep: &dyn Fn(u64) -> bool| {
            let rows: Vec<_> = live.iter().filter(|it| keep(**it)).collect();
            format!("{}|{}", rows.len(), rows.into_iter().sum::<u64>())
        };
        let join =
            "SELECT count(*), sum(k) FROM t JOIN range(0, 150000, 7) ON k = value WHERE k % 3 = 0";
        assert!(lake.explain(join).await.contains("SelectiveScanExec"));
        for pushdown in [false, true] {
            lake.rows(&format!(
                "SET datafusion.execution.parquet.pushdown_filters = {pushdown}"
            ))
            .await;
            for (sql, expected) in [
                ("SELECT count(*), sum(k) FROM t", total(&|_| true)),
                (
                    "SELECT count(*), sum(k) FROM t WHERE k BETWEEN 15000 AND 52000",
                    total(&|k| (15_000..=52_000).contains(&k)),
                ),
                (join, total(&|k| k % 21 == 0)),
                (
                    "SELECT k FROM t ORDER BY k DESC LIMIT 1",
                    live[live.len() - 1].to_string(),
                ),
                (
                    "SELECT k FROM t ORDER BY k LIMIT 1 OFFSET 9000",
                    live[9000].to_string(),
                ),
                (
                    "SELECT count(*) FROM (SELECT k FROM t WHERE k >= 10000 LIMIT 25000)",
                    "25000".into(),
                ),
            ] {
                assert_eq!(lake.text(sql).await, expected, "seed {seed}: {sql}");
            }
        }
    }
}
