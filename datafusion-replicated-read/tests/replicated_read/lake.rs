//! A server with a fact table and dimensions whose joins have sums that are easy to work out.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_joins_test_s3::{S3Server, bytes_fetched};
use datafusion_replicated_read::{CacheLayer, DimensionCache, ReplicatedReadExec, register_store};
use object_store::ObjectStore;

pub type Plan = Arc<dyn ExecutionPlan>;

/// `fact` has each key below this ten times.
pub const KEYS: i64 = 1000;
/// 10 x [`KEYS`] x the value in `dim`.
pub const JOIN: &str = "SELECT sum(v) FROM fact JOIN dim USING (k)";

/// Plain and uncompressed, so that a file's size does not depend on its values.
pub fn parquet(columns: &[(&str, Vec<i64>)]) -> Vec<u8> {
    let array = |values: &Vec<i64>| Arc::new(Int64Array::from(values.clone())) as ArrayRef;
    let batch =
        RecordBatch::try_from_iter(columns.iter().map(|(name, it)| (name, array(it)))).unwrap();
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_max_row_group_row_count(Some(10_000))
        .build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

pub fn dimension(keys: Range<i64>, value: i64) -> Vec<u8> {
    parquet(&[
        ("k", keys.clone().collect()),
        ("v", keys.map(|_| value).collect()),
    ])
}

pub struct Lake {
    pub server: S3Server,
    pub cache: DimensionCache,
}

impl Lake {
    pub async fn new() -> Self {
        Self::with_cache(DimensionCache::builder().build()).await
    }

    pub async fn with_cache(cache: DimensionCache) -> Self {
        let server = S3Server::for_test();
        server.freeze_times();
        let ids = || 0..10 * KEYS;
        let fact = parquet(&[
            ("k", ids().map(|id| id % KEYS).collect()),
            ("id", ids().collect()),
        ]);
        server.put("fact/0.parquet", fact).await;
        server.put("dim/0.parquet", dimension(0..KEYS, 1)).await;
        Self { server, cache }
    }

    /// A session with the tables `fact` and `dim`.
    pub async fn session(&self) -> Session {
        self.session_on(self.server.store()).await
    }

    pub async fn session_on(&self, store: Arc<dyn ObjectStore>) -> Session {
        let session = Session::new(&self.cache);
        session.register(store, &self.server.endpoint());
        session.create(&["fact", "dim"]).await;
        session
    }

    /// The bytes fetched of such files since the requests were last taken.
    pub fn fetched(&self, part: &str) -> usize {
        bytes_fetched(&self.server.take_requests(), part)
    }

    pub fn locations(&self, layer: CacheLayer) -> Vec<String> {
        let entries = self
            .cache
            .entries()
            .into_iter()
            .filter(|entry| entry.layer == layer);
        entries.map(|entry| entry.location).collect()
    }
}

pub struct Session {
    pub ctx: SessionContext,
}

impl Session {
    pub fn stock() -> Self {
        let config = SessionConfig::new()
            .with_target_partitions(3)
            .with_information_schema(true);
        let ctx = SessionContext::new_with_config(config);
        Self { ctx }
    }

    pub fn new(cache: &DimensionCache) -> Self {
        let session = Self::stock();
        datafusion_segmented_join::install(&session.ctx);
        cache.install(&session.ctx);
        session
    }

    pub fn register(&self, store: Arc<dyn ObjectStore>, identity: &str) {
        let url = "s3://lake".parse().unwrap();
        register_store(&self.ctx.runtime_env(), &url, store, identity).unwrap();
    }

    pub fn register_anonymous(&self, store: Arc<dyn ObjectStore>) {
        self.ctx
            .register_object_store(&"s3://lake".parse().unwrap(), store);
    }

    pub async fn create(&self, tables: &[&str]) {
        for name in tables {
            let location = format!("LOCATION 's3://lake/{name}/'");
            self.text(&format!(
                "CREATE EXTERNAL TABLE {name} STORED AS PARQUET {location}"
            ))
            .await;
        }
    }

    pub async fn set(&self, name: &str, value: &str) {
        self.text(&format!("SET {name} = '{value}'")).await;
    }

    /// Makes DataFusion shuffle both sides, as it does for tables above 1 MiB.
    pub async fn prefer_shuffles(&self) {
        self.set(
            "datafusion.optimizer.hash_join_single_partition_threshold",
            "0",
        )
        .await;
        self.set(
            "datafusion.optimizer.hash_join_single_partition_threshold_rows",
            "0",
        )
        .await;
    }

    /// Makes the first table of a join its build side.
    pub async fn keep_join_order(&self) {
        self.set("datafusion.optimizer.join_reordering", "false")
            .await;
    }

    pub async fn plan(&self, sql: &str) -> Result<Plan> {
        self.ctx.sql(sql).await?.create_physical_plan().await
    }

    pub async fn execute(&self, plan: &Plan) -> Result<i64> {
        let batches = collect(plan.clone(), self.ctx.task_ctx()).await?;
        Ok(batches[0].column(0).as_primitive::<Int64Type>().value(0))
    }

    pub async fn try_number(&self, sql: &str) -> Result<i64> {
        self.execute(&self.plan(sql).await?).await
    }

    /// The one number that `sql` gives, and its executed plan, which must have a replicated read.
    pub async fn run(&self, sql: &str) -> (i64, Plan) {
        let plan = self.plan(sql).await.unwrap();
        assert!(!replicas(&plan).is_empty(), "{}", show(&plan));
        (self.execute(&plan).await.unwrap(), plan)
    }

    pub async fn number(&self, sql: &str) -> i64 {
        self.run(sql).await.0
    }

    pub async fn text(&self, sql: &str) -> String {
        let batches = self.ctx.sql(sql).await.unwrap().collect().await.unwrap();
        pretty_format_batches(&batches).unwrap().to_string()
    }
}

pub fn show(plan: &Plan) -> String {
    datafusion::physical_plan::displayable(plan.as_ref())
        .indent(false)
        .to_string()
}

fn nodes(plan: &Plan) -> Vec<Plan> {
    let mut nodes = Vec::new();
    let note = |node: &Plan| {
        nodes.push(node.clone());
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(note).unwrap();
    nodes
}

pub fn replicas(plan: &Plan) -> Vec<ReplicatedReadExec> {
    nodes(plan)
        .iter()
        .filter_map(|node| node.downcast_ref().cloned())
        .collect()
}

/// The sum of a metric over the whole plan.
pub fn metric(plan: &Plan, name: &str) -> usize {
    let sets: Vec<_> = nodes(plan)
        .iter()
        .filter_map(|node| node.metrics())
        .collect();
    let values = sets
        .iter()
        .flat_map(|set| set.iter())
        .map(|metric| metric.value());
    values
        .filter(|value| value.name() == name)
        .map(|value| value.as_usize())
        .sum()
}
