//! What the formats have in common: a [`Source`] gives a [`Snapshot`], whose [`Contents`] are sets of
//! files with their bounds.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_segmented_join::overlay::{LiveRows, MappedColumn};

use crate::location::Location;

/// A table, as it changes.
#[async_trait]
pub trait Source: Send + Sync {
    /// Asks which snapshot is current. It is the same `Arc` for as long as that does not change.
    async fn snapshot(&self, runtime: &RuntimeEnv) -> Result<Arc<dyn Snapshot>>;
}

#[async_trait]
pub trait Snapshot: Send + Sync {
    fn root(&self) -> &Location;

    fn columns(&self) -> &[Column];

    /// Reads the lists of files, the first time.
    async fn contents(&self, runtime: &RuntimeEnv) -> Result<&Contents>;

    /// For each of `files`, the rows that deletes by position leave. `None` stands for all.
    async fn live_rows(
        &self,
        runtime: &RuntimeEnv,
        files: &[&DataFile],
    ) -> Result<Vec<Option<LiveRows>>>;
}

#[derive(Clone, Debug)]
pub struct Column {
    /// What a rename leaves as it is: a field id or a physical name.
    pub key: String,
    pub data_type: DataType,
    pub mapping: MappedColumn,
}

impl Column {
    /// Nullable, since a file may be older than the column.
    pub fn field(&self) -> Field {
        Field::new(&self.mapping.name, self.data_type.clone(), true)
    }
}

#[derive(Default)]
pub struct Contents {
    pub data: Vec<Arc<FileSet>>,
    pub equality_deletes: Vec<EqualityDeletes>,
}

/// Files that hold the values of rows to delete from all older data files.
pub struct EqualityDeletes {
    pub columns: Vec<Column>,
    /// Whether each applies only to its own partition.
    pub is_by_partition: bool,
    pub files: Arc<FileSet>,
}

/// Files that are partitioned alike. Each array has an entry for each file, and the maps are by
/// [`Column::key`].
#[derive(Default)]
pub struct FileSet {
    pub files: Vec<DataFile>,
    pub bounds: HashMap<String, Bounds>,
    /// Partition columns, which the files themselves may lack.
    pub constants: HashMap<String, ArrayRef>,
    pub buckets: Vec<Buckets>,
}

#[derive(Clone)]
pub struct DataFile {
    pub location: Location,
    pub size: u64,
    /// Deleted rows included.
    pub rows: Option<u64>,
    /// Differs for a file that has the same path in a table that was made anew.
    pub version: u64,
    /// Orders it among delete files.
    pub sequence: i64,
    /// The same for all files of one partition.
    pub partition: String,
}

/// NULL where nothing is known. The bounds need not be values that occur.
pub struct Bounds {
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub nulls: UInt64Array,
}

/// Iceberg's `bucket(count, key)`.
pub struct Buckets {
    pub key: String,
    pub count: u32,
    /// `count` stands for NULL.
    pub numbers: Vec<u32>,
}

/// The same in every process of one build, which is all that a cache on disk needs.
pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub fn list_of(element: DataType) -> DataType {
    DataType::List(Field::new("element", element, true).into())
}

pub fn map_of(key: DataType, value: DataType) -> DataType {
    let pair = vec![
        Field::new("key", key, false),
        Field::new("value", value, true),
    ];
    DataType::Map(Field::new_struct("key_value", pair, false).into(), false)
}
