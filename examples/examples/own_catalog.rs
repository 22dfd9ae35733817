//! Gives DataFusion a layout that only the application knows: its own hash, and its own list of files.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::memory::InMemory;
use datafusion::prelude::SessionContext;
use datafusion_joins::bucket_join::hash::BucketHash;
use datafusion_joins::bucket_join::{BucketFile, BucketSpec, BucketedTable};

/// The application shards by `id % count`.
#[derive(Debug)]
struct Modulo;

impl BucketHash for Modulo {
    fn name(&self) -> &str {
        "modulo"
    }

    fn accepts(&self, key: &DataType) -> bool {
        *key == DataType::Int64
    }

    fn assign(&self, keys: &[ArrayRef], count: u32, buckets: &mut [u32]) -> Result<()> {
        for (bucket, id) in buckets.iter_mut().zip(keys[0].as_primitive::<Int64Type>()) {
            *bucket = id.unwrap_or(0).rem_euclid(count.into()) as u32;
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);
    let store = Arc::new(InMemory::new());
    ctx.register_object_store(
        ObjectStoreUrl::parse("memory://app")?.as_ref(),
        store.clone(),
    );

    // A list will do for files that never change. Otherwise implement `BucketCatalog`.
    let mut files = Vec::new();
    for (bucket, shard) in (0..).zip(["ash", "birch", "cedar"]) {
        let rows = format!("SELECT value AS id, '{shard}' AS shard FROM range({bucket}, 300, 3)");
        let copy = format!("COPY ({rows}) TO 'memory://app/{shard}.parquet'");
        ctx.sql(&copy).await?.collect().await?;
        let object = store.head(&format!("{shard}.parquet").into()).await?;
        files.push(BucketFile::new(object, bucket));
    }
    let table = BucketedTable::builder("memory://app/")
        .with_spec(BucketSpec::try_new(["id"], 3, Arc::new(Modulo))?)
        .with_catalog(Arc::new(files))
        .open(&ctx.state())
        .await?;
    ctx.register_table("users", Arc::new(table))?;

    // Reads one file of the three.
    let query = "SELECT * FROM users WHERE id IN (4, 7)";
    ctx.sql(&format!("EXPLAIN FORMAT TREE {query}"))
        .await?
        .show()
        .await?;
    ctx.sql(query).await?.show().await
}
