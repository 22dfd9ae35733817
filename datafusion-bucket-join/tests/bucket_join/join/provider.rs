//! A provider of the application's own that declares its buckets.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::TableType;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{Expr, col, lit};
use datafusion_bucket_join::hash::HiveV1;
use datafusion_bucket_join::{BucketSpec, BucketedProvider, with_buckets};
use datafusion_segmented_join::JoinMode::{BucketShuffle, Colocated};

use super::pair::{JOIN_TYPES, Pair};
use crate::table::lake::assert_mentions;

/// Keeps each row in bucket `k % 4`, which is Hive's bucket for it, and declares `count` buckets.
#[derive(Debug)]
struct Remainders {
    rows: Arc<dyn TableProvider>,
    count: u32,
}

#[async_trait]
impl TableProvider for Remainders {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.rows.scan(state, projection, filters, limit).await
    }
}

#[async_trait]
impl BucketedProvider for Remainders {
    fn bucket_spec(&self) -> BucketSpec {
        BucketSpec::try_new(["k"], self.count, Arc::new(HiveV1)).unwrap()
    }

    async fn scan_bucket(
        &self,
        state: &dyn Session,
        bucket: u32,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let all = datafusion::prelude::SessionContext::new().read_table(self.rows.clone())?;
        let rows = all.filter((col("k") % lit(4)).eq(lit(bucket)))?.into_view();
        rows.scan(state, projection, &[], None).await
    }
}

async fn declare(pair: &Pair, name: &str, rows: usize, count: u32) {
    pair.table(
        name,
        "memory",
        &format!("SELECT value v, value % 50 k FROM range({rows})"),
    )
    .await;
    let rows = pair.lake.ctx.deregister_table(name).unwrap().unwrap();
    let table = with_buckets(Arc::new(Remainders { rows, count })).unwrap();
    pair.lake.ctx.register_table(name, table).unwrap();
}

#[tokio::test]
async fn a_provider_is_pruned_and_joined_by_its_buckets() {
    let pair = Pair::new().await;
    declare(&pair, "a", 200, 4).await;
    declare(&pair, "b", 30, 4).await;
    pair.keys("files", "hive-v1 8 k", 100).await;
    pair.keys("plain", "memory", 100).await;
    for (other, mode) in [
        ("b", Colocated),
        ("files", Colocated),
        ("plain", BucketShuffle),
    ] {
        for join in JOIN_TYPES {
            pair.expect(
                &format!("SELECT * FROM a {join} JOIN {other} o ON a.k = o.k"),
                &[mode],
            )
            .await;
        }
    }
    let plan = pair.check("SELECT v FROM a WHERE k IN (1, 5)").await;
    assert_mentions(&plan.text(), &["ProviderScanExec: buckets=1/4"]);
    pair.check("SELECT count(*), sum(v) FROM a").await;

    declare(&pair, "wrong", 200, 8).await;
    let error = pair
        .lake
        .error("SELECT * FROM wrong JOIN files USING (k)")
        .await;
    assert_mentions(&error, &["is not bucketed by hive-v1(k) into 8 buckets"]);
}
