//! Files that the application names.

use std::sync::Arc;

use datafusion::common::{Result, ScalarValue};
use datafusion_bucket_join::hash::Spark;
use datafusion_bucket_join::{BucketFile, BucketSpec, BucketedTable};
use object_store::ObjectStoreExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path;

use super::lake::*;

/// The files of `dim_b4` under names that say nothing, each with the bucket that `bucket` gives it.
async fn open(lake: &Lake, files: &[(usize, u32)], partition: &[ScalarValue]) -> Result<()> {
    lake.copy("tables/dim_b4", "source");
    for (number, file) in lake.data_files("source").iter().enumerate() {
        lake.rename(&format!("source/{file}"), &format!("file{number}"));
    }
    let mut catalog = Vec::new();
    for (number, bucket) in files {
        let path = Path::from_filesystem_path(lake.path(&format!("file{number}")))?;
        let file = BucketFile::new(LocalFileSystem::new().head(&path).await?, *bucket);
        catalog.push(file.with_partition_values(partition.to_vec()));
    }
    let table = BucketedTable::builder("file:///")
        .with_spec(BucketSpec::try_new(["k"], 4, Arc::new(Spark))?)
        .with_partition_columns(["p"])
        .with_catalog(Arc::new(catalog))
        .open(&lake.ctx.state())
        .await?;
    lake.ctx.register_table("t", Arc::new(table)).map(drop)
}

#[tokio::test]
async fn a_catalog_supplies_files_buckets_and_partitions() {
    let lake = Lake::new();
    open(&lake, &[(0, 0), (3, 3)], &["east".into()])
        .await
        .unwrap();
    assert_eq!(
        lake.row("SELECT p, count(*) FROM t GROUP BY p").await,
        "east|322"
    );
    // Spark puts 42 in bucket 0 of 8.
    assert_eq!(lake.buckets_read("SELECT * FROM t WHERE k = 42").await, [0]);
    assert_eq!(
        lake.buckets_read("SELECT * FROM t WHERE p = 'west'")
            .await
            .len(),
        0
    );
    assert_mentions(
        &lake.error("INSERT INTO t SELECT * FROM t").await,
        &["catalog"],
    );
}

#[tokio::test]
async fn a_wrong_catalog_is_refused() {
    let (lake, east) = (Lake::new(), ["east".into()]);
    for (files, partition, cause) in [
        (&[(0, 1)][..], &east[..], "expected bucket 1"),
        (&[(0, 4)], &east, "bucket.count is 4"),
        (&[(0, 0), (0, 0)], &east, "twice"),
        (&[(0, 0)], &[], "0 partition values"),
    ] {
        let error = open(&lake, files, partition).await.unwrap_err();
        assert_mentions(&error.to_string(), &["file0", cause]);
    }
}
