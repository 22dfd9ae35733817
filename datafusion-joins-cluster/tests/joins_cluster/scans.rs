//! Which scans go to workers, how they are divided, and which version of a file they read.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileScanConfig, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion_joins_cluster::{Coordinator, Security, Token, Worker};

use crate::cluster::{Cluster, rows, serve};

async fn declare(cluster: &Cluster, name: &str, format: &str, options: &str) {
    let folder = cluster.dir.path().join(name);
    let sql = format!(
        "CREATE EXTERNAL TABLE {name} STORED AS {format} LOCATION '{}/' {options}",
        folder.display()
    );
    cluster.on_both(&sql).await;
}

fn create(cluster: &Cluster, path: &str) -> PathBuf {
    let path = cluster.dir.path().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    path
}

#[tokio::test(flavor = "multi_thread")]
async fn csv_is_not_cut_where_one_machine_would_read_it_whole() {
    let cluster = Cluster::new(3).await;
    let lines: String = (0..100)
        .map(|n| format!("{n},\"{}\n7,b\n8,c\"\n", "a".repeat(n)))
        .collect();
    fs::write(create(&cluster, "t/1.csv"), format!("id,text\n{lines}")).unwrap();
    declare(&cluster, "t", "CSV", "").await;
    let sql = "SELECT count(*), sum(id) FROM t";
    cluster.check_distributed(sql).await;
    cluster
        .set("datafusion.optimizer.repartition_file_min_size = 1")
        .await;
    cluster
        .set("datafusion.optimizer.repartition_file_scans = false")
        .await;
    cluster.check_distributed(sql).await;
    assert_eq!(rows(&cluster.ctx, sql).await.unwrap(), ["100|4950"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn json_arrays_and_arrow_streams_stay_on_the_coordinator() {
    let cluster = Cluster::new(2).await;
    fs::write(
        create(&cluster, "list/1.json"),
        r#"[{"k": 1}, {"k": 2}, {"k": 2}]"#,
    )
    .unwrap();
    fs::write(create(&cluster, "lines/1.json"), "{\"k\": 1}\n{\"k\": 2}\n").unwrap();
    let keys: ArrayRef = Arc::new(Int64Array::from(vec![1, 2, 2]));
    let batch = RecordBatch::try_from_iter([("k", keys)]).unwrap();
    let file = File::create(create(&cluster, "stream/1.arrow")).unwrap();
    let mut writer = StreamWriter::try_new(file, &batch.schema()).unwrap();
    writer.write(&batch).unwrap();
    writer.finish().unwrap();
    let as_array = "OPTIONS ('format.newline_delimited' 'false')";
    declare(&cluster, "list", "JSON", as_array).await;
    declare(&cluster, "lines", "JSON", "").await;
    declare(&cluster, "stream", "ARROW", "").await;

    let sql = |table| format!("SELECT k, count(*) FROM {table} GROUP BY k");
    cluster.check_kept_back(&sql("list"), "a JSON array").await;
    cluster
        .check_kept_back(&sql("stream"), "an Arrow stream")
        .await;
    cluster.check_distributed(&sql("lines")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn encrypted_parquet_stays_on_the_coordinator() {
    let cluster = Cluster::new(2).await;
    let key = "30313233343536373839303132333435";
    let copy = format!(
        "COPY (SELECT value % 3 AS k FROM range(99)) TO '{}' OPTIONS (
         'format.crypto.file_encryption.encrypt_footer' 'true',
         'format.crypto.file_encryption.footer_key_as_hex' '{key}')",
        create(&cluster, "t/1.parquet").display()
    );
    rows(&cluster.stock, &copy).await.unwrap();
    let options = format!("OPTIONS ('format.crypto.file_decryption.footer_key_as_hex' '{key}')");
    declare(&cluster, "t", "PARQUET", &options).await;
    let sql = "SELECT k, count(*) FROM t GROUP BY k";
    cluster.check_kept_back(sql, "encrypted Parquet").await;
}

#[derive(Debug)]
struct OwnReader(Arc<dyn ParquetFileReaderFactory>);

impl ParquetFileReaderFactory for OwnReader {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        self.0.create_reader(partition, file, hint, metrics)
    }
}

#[derive(Debug)]
struct UseOwnReader;

impl PhysicalOptimizerRule for UseOwnReader {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|node| {
            let Some(scan) = node.downcast_ref::<DataSourceExec>() else {
                return Ok(Transformed::no(node));
            };
            let mut scan: FileScanConfig = scan.data_source().downcast_ref().cloned().unwrap();
            let source: &ParquetSource = scan.file_source.downcast_ref().unwrap();
            let reader = OwnReader(source.parquet_file_reader_factory().unwrap().clone());
            scan.file_source = Arc::new(
                source
                    .clone()
                    .with_parquet_file_reader_factory(Arc::new(reader)),
            );
            Ok(Transformed::yes(DataSourceExec::from_data_source(scan) as _))
        })
        .data()
    }

    fn name(&self) -> &str {
        "use_own_reader"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn parquet_with_the_applications_reader_stays_on_the_coordinator() {
    let cluster = Cluster::new(2).await;
    cluster.fact_and_dim().await;
    datafusion_joins_common::install(&cluster.ctx, |builder| {
        builder.with_physical_optimizer_rule(Arc::new(UseOwnReader))
    });
    let sql = "SELECT k, count(*) FROM fact GROUP BY k";
    cluster.check_kept_back(sql, "a reader of its own").await;
}

/// Writes `keys` over the file, which keeps its size and its modification time.
async fn overwrite(cluster: &Cluster, file: &Path, keys: &str) {
    let new = cluster
        .dir
        .path()
        .join("new")
        .with_extension(file.extension().unwrap());
    let copy = format!("COPY (SELECT unnest([{keys}]) AS k) TO '{}'", new.display());
    rows(&cluster.stock, &copy).await.unwrap();
    let old = file.metadata().ok();
    fs::write(file, fs::read(new).unwrap()).unwrap();
    if let Some(old) = old {
        assert_eq!(old.len(), file.metadata().unwrap().len());
        set_modified(file, old.modified().unwrap());
    }
}

fn set_modified(file: &Path, time: SystemTime) {
    let file = File::options().write(true).open(file).unwrap();
    file.set_modified(time).unwrap();
}

async fn planned(cluster: &Cluster, sql: &str) -> Arc<dyn ExecutionPlan> {
    let query = cluster.ctx.sql(sql).await.unwrap();
    let plan = query.create_physical_plan().await.unwrap();
    assert_eq!(plan.name(), "ClusterExec");
    plan
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_in_the_coordinators_own_stage_is_pinned_too() {
    let cluster = Cluster::new(2).await;
    cluster.fact_and_dim().await;
    let file = create(&cluster, "small/1.csv");
    overwrite(&cluster, &file, "1, 2").await;
    declare(&cluster, "small", "csv", "").await;
    // A full join without keys runs in one task.
    let sql = "SELECT count(*) FROM (SELECT id FROM fact ORDER BY id LIMIT 10) t FULL JOIN small s ON t.id < s.k";
    assert_eq!(rows(&cluster.ctx, sql).await.unwrap(), ["11"]);

    let plan = planned(&cluster, sql).await;
    overwrite(&cluster, &file, "2, 3").await;
    let error = collect(plan, cluster.ctx.task_ctx()).await.unwrap_err();
    assert!(error.to_string().contains("was replaced"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_replaced_after_planning_fails_the_query_and_the_next_sees_it() {
    let cluster = Cluster::new(2).await;
    for format in ["parquet", "csv", "json", "arrow"] {
        let file = create(&cluster, &format!("{format}_t/1.{format}"));
        overwrite(&cluster, &file, "1, 2").await;
        declare(&cluster, &format!("{format}_t"), format, "").await;
        let sql = format!("SELECT sum(k) FROM {format}_t WHERE k < 3");
        assert_eq!(rows(&cluster.ctx, &sql).await.unwrap(), ["3"]);

        let plan = planned(&cluster, &sql).await;
        overwrite(&cluster, &file, "2, 3").await;
        let error = collect(plan, cluster.ctx.task_ctx()).await.unwrap_err();
        assert!(
            error.to_string().contains("was replaced"),
            "{format}: {error}"
        );
        assert_eq!(rows(&cluster.ctx, &sql).await.unwrap(), ["2"]);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_worker_off_loopback_may_read_a_copy_of_the_same_size_and_time() {
    let cluster = Cluster::new(1).await;
    let security = Security::new()
        .with_token(Token::random())
        .allow_plain_text();
    // This is no loopback address, yet on Linux it leads to the worker that listens on loopback.
    let url = serve(Worker::new(security.clone())).await;
    let url = url.as_str().replace("127.0.0.1", "0.0.0.0");
    Coordinator::new([url], security)
        .unwrap()
        .install(&cluster.ctx);
    let (file, copy) = (create(&cluster, "t/1.parquet"), create(&cluster, "copy"));
    overwrite(&cluster, &file, "1, 2").await;
    declare(&cluster, "t", "PARQUET", "").await;
    let time = file.metadata().unwrap().modified().unwrap();
    for (time, is_same) in [(time, true), (SystemTime::UNIX_EPOCH, false)] {
        let plan = planned(&cluster, "SELECT sum(k) FROM t WHERE k < 2").await;
        fs::copy(&file, &copy).unwrap();
        set_modified(&copy, time);
        fs::rename(&copy, &file).unwrap();
        let outcome = collect(plan, cluster.ctx.task_ctx()).await;
        assert_eq!(outcome.is_ok(), is_same, "{outcome:?}");
    }
}
