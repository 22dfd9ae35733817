//! Tables of your own that declare their buckets. These keep Arrow batches in memory.
//!
//! `cargo run --example own_provider`

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::TableType;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::prelude::{DataFrame, Expr, SessionContext};
use datafusion_joins::bucket_join::hash::Spark;
use datafusion_joins::bucket_join::{BucketSpec, BucketedProvider, with_buckets};

#[derive(Debug)]
struct Shards {
    spec: BucketSpec,
    schema: SchemaRef,
    buckets: Vec<Vec<RecordBatch>>,
}

impl Shards {
    /// Shares `rows` out by their first column.
    async fn load(rows: DataFrame, count: u32) -> Result<Self> {
        let schema = rows.schema().inner().clone();
        let spec = BucketSpec::try_new([schema.field(0).name()], count, Arc::new(Spark))?;
        let mut buckets = vec![Vec::new(); spec.total_buckets()];
        for batch in rows.collect().await? {
            let numbers = spec.buckets(&batch.columns()[..1])?;
            for (number, bucket) in (0..).zip(&mut buckets) {
                let is_here: BooleanArray = numbers.iter().map(|&it| Some(it == number)).collect();
                bucket.push(filter_record_batch(&batch, &is_here)?);
            }
        }
        Ok(Self {
            spec,
            schema,
            buckets,
        })
    }

    fn read(
        &self,
        buckets: &[Vec<RecordBatch>],
        projection: Option<&Vec<usize>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(MemorySourceConfig::try_new_exec(
            buckets,
            self.schema(),
            projection.cloned(),
        )?)
    }
}

#[async_trait]
impl TableProvider for Shards {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.read(&self.buckets, projection)
    }
}

#[async_trait]
impl BucketedProvider for Shards {
    fn bucket_spec(&self) -> BucketSpec {
        self.spec.clone()
    }

    async fn scan_bucket(
        &self,
        _: &dyn Session,
        bucket: u32,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.read(&self.buckets[bucket as usize..][..1], projection)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);
    for (name, rows) in [
        (
            "customers",
            "SELECT value AS id, value % 5 AS region FROM range(1000)",
        ),
        (
            "orders",
            "SELECT value % 1000 AS customer, value AS amount FROM range(10000)",
        ),
    ] {
        let shards = Shards::load(ctx.sql(rows).await?, 8).await?;
        ctx.register_table(name, with_buckets(Arc::new(shards))?)?;
    }

    // Tables this small would get the plain join.
    ctx.sql("SET bucket_join.force = true").await?;
    let sql = "SELECT region, sum(amount) FROM orders JOIN customers ON customer = id
               GROUP BY region ORDER BY region";
    let query = ctx.sql(sql).await?;
    let plan = query.clone().create_physical_plan().await?;
    println!("{}", displayable(plan.as_ref()).indent(false));
    query.show().await
}
