//! Finds the partition and the bucket of each row.

use std::collections::HashMap;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use uuid::Uuid;

use crate::BucketSpec;
use crate::format::{Partitioning, names};
use crate::hash::{decoded, value_type};

/// Rows that go into one file. Partitions are numbered as they turn up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Target {
    partition: u32,
    bucket: u32,
}

pub(super) struct Router {
    spec: BucketSpec,
    key: Vec<usize>,
    partitioning: Partitioning,
    /// The partition columns, as the table's folders spell them.
    folder_names: Vec<String>,
    rows: RowConverter,
    partitions: HashMap<Box<[u8]>, u32>,
    /// The path of each partition, with a closing slash.
    folders: Vec<String>,
}

impl Router {
    pub fn try_new(
        spec: &BucketSpec,
        file_schema: &Schema,
        partitioning: &Partitioning,
        folder_names: &[String],
    ) -> Result<Self> {
        let types = (partitioning.columns)
            .iter()
            .map(|it| value_type(it.data_type()));
        Ok(Self {
            spec: spec.clone(),
            key: spec.key_indices(file_schema)?,
            rows: RowConverter::new(types.cloned().map(SortField::new).collect())?,
            partitioning: partitioning.clone(),
            folder_names: folder_names.to_vec(),
            partitions: HashMap::new(),
            folders: Vec::new(),
        })
    }

    /// The target of each row of `columns`, which are all of the table's.
    pub fn route(&mut self, columns: &[ArrayRef]) -> Result<Vec<Target>> {
        let key: Vec<_> = self.key.iter().map(|&it| columns[it].clone()).collect();
        let target = |bucket| Target {
            partition: 0,
            bucket,
        };
        let mut targets: Vec<_> = self.spec.buckets(&key)?.into_iter().map(target).collect();
        if self.partitioning.columns.is_empty() {
            return Ok(targets);
        }
        let values = &columns[columns.len() - self.partitioning.columns.len()..];
        let values: Vec<_> = values.iter().map(decoded).collect::<Result<_>>()?;
        for (index, row) in self.rows.convert_columns(&values)?.iter().enumerate() {
            targets[index].partition = match self.partitions.get(row.data()) {
                Some(&partition) => partition,
                None => self.add_partition(row.data(), &values, index)?,
            };
        }
        Ok(targets)
    }

    /// The path, below the table's root, of the `part`th file that `write` makes for `target`.
    pub fn path(&self, target: Target, write: Uuid, part: usize) -> String {
        let folder = self.folders.get(target.partition as usize);
        let file = names::path_for(&self.spec, target.bucket, write, part);
        format!("{}{file}", folder.map_or("", String::as_str))
    }

    fn add_partition(&mut self, key: &[u8], values: &[ArrayRef], row: usize) -> Result<u32> {
        let mut path = String::new();
        for (index, values) in values.iter().enumerate() {
            let declared = self.partitioning.columns[index].name();
            let name = self.folder_names.get(index).unwrap_or(declared);
            path += &self.partitioning.folder(index, name, values, row)?;
            path.push('/');
        }
        let partition = self.folders.len() as u32;
        self.folders.push(path);
        self.partitions.insert(key.into(), partition);
        Ok(partition)
    }
}
