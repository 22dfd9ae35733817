//! Files that an application names itself, in place of a listing.

use std::collections::HashSet;
use std::fmt::Debug;

use async_trait::async_trait;
use datafusion::arrow::datatypes::Fields;
use datafusion::catalog::Session;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::logical_expr::Expr;
use object_store::ObjectMeta;

use crate::BucketSpec;
use crate::format::{DataFile, Origin};

/// A Parquet file, all of whose rows are in one bucket.
#[derive(Clone, Debug)]
pub struct BucketFile {
    object: ObjectMeta,
    bucket: u32,
    partition_values: Vec<ScalarValue>,
}

impl BucketFile {
    /// A file of any name, in the object store of the table's location. A file of NULL keys may be
    /// in [`BucketSpec::null_bucket`].
    pub fn new(object: ObjectMeta, bucket: u32) -> Self {
        Self {
            object,
            bucket,
            partition_values: Vec::new(),
        }
    }

    /// Sets the file's value for each of the table's partition columns, in their order.
    pub fn with_partition_values(mut self, values: Vec<ScalarValue>) -> Self {
        self.partition_values = values;
        self
    }
}

/// Says which files make up a table. A `Vec<BucketFile>` is a catalog that never changes.
#[async_trait]
pub trait BucketCatalog: Debug + Send + Sync {
    /// The table's files as of now. It is called when the table is opened, and for each query.
    ///
    /// A file may be left out if none of its rows can pass all of `filters`. The table prunes
    /// partitions and buckets either way.
    async fn files(&self, state: &dyn Session, filters: &[Expr]) -> Result<Vec<BucketFile>>;
}

#[async_trait]
impl BucketCatalog for Vec<BucketFile> {
    async fn files(&self, _: &dyn Session, _: &[Expr]) -> Result<Vec<BucketFile>> {
        Ok(self.clone())
    }
}

pub(super) fn objects(files: &[BucketFile]) -> Vec<&ObjectMeta> {
    let objects = files.iter().map(|file| &file.object);
    objects.filter(|object| object.size > 0).collect()
}

/// Checks what a catalog said.
pub(super) fn accept(
    files: Vec<BucketFile>,
    spec: &BucketSpec,
    partition_columns: &Fields,
) -> Result<Vec<DataFile>> {
    let mut seen = HashSet::new();
    let mut accepted = Vec::with_capacity(files.len());
    for file in files.into_iter().filter(|file| file.object.size > 0) {
        let path = &file.object.location;
        if !seen.insert(path.clone()) {
            return plan_err!("the catalog names {path} twice");
        }
        if file.bucket as usize >= spec.total_buckets() {
            return plan_err!(
                "the catalog puts {path} in bucket {}, but bucket.count is {}",
                file.bucket,
                spec.count()
            );
        }
        if file.partition_values.len() != partition_columns.len() {
            return plan_err!(
                "the catalog gives {path} {} partition values, but the table has {} partition columns",
                file.partition_values.len(),
                partition_columns.len()
            );
        }
        let values = (file.partition_values.iter().zip(partition_columns))
            .map(|(value, column)| value.cast_to(column.data_type()))
            .collect::<Result<_>>()
            .map_err(|error| error.context(format!("a partition value of {path}")))?;
        let parquet = PartitionedFile::new_from_meta(file.object).with_partition_values(values);
        accepted.push(DataFile {
            file: parquet,
            bucket: file.bucket,
            origin: Origin::Foreign,
        });
    }
    Ok(accepted)
}
