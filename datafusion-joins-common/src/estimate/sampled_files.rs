//! The samples that a session keeps, by the versions of their files.

use std::any::Any;
use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{Result, config_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ExtensionOptions};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::physical_expr::expressions::Column;

use super::Estimate;
use super::sample::Sample;

/// Beyond this, the samples that were taken first are dropped.
const MAX_BYTES: usize = 32 << 20;

/// A session's samples of files. It lives among the session's options, which are all that a physical
/// rule is given, and its clones share their samples.
#[derive(Clone, Debug, Default)]
pub struct FileSamples(Arc<Mutex<VecDeque<Arc<TableSample>>>>);

#[derive(Clone, Debug)]
pub(super) struct TableSample {
    pub version: u64,
    pub extent: Extent,
    /// The table's rows, if the sample tells.
    pub rows: Option<f64>,
    pub columns: Vec<(Field, Arc<Sample>)>,
}

/// Which rows are read. All columns of a table have the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Extent {
    Whole,
    /// The first rows, of files that cannot be read from the middle.
    Head,
    /// So many stretches of rows.
    Rows(u64),
    /// So many stretches of text, of so many bytes each.
    Text(u64, u64),
}

impl TableSample {
    pub fn column(&self, field: &Field) -> Option<&Arc<Sample>> {
        let is_same = |it: &Field| it.name() == field.name() && it.data_type() == field.data_type();
        Some(&self.columns.iter().find(|it| is_same(&it.0))?.1)
    }

    fn bytes(&self) -> usize {
        let summaries = self.columns.iter().filter_map(|it| it.1.summary());
        size_of::<Self>()
            + summaries
                .map(|it| it.rows.get_array_memory_size())
                .sum::<usize>()
    }
}

impl FileSamples {
    /// Drops every sample.
    pub fn clear(&self) {
        self.tables().clear();
    }

    fn tables(&self) -> MutexGuard<'_, VecDeque<Arc<TableSample>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self, version: u64) -> Option<Arc<TableSample>> {
        self.tables()
            .iter()
            .find(|it| it.version == version)
            .cloned()
    }

    pub(super) fn put(&self, sample: TableSample) {
        let mut tables = self.tables();
        tables.retain(|it| it.version != sample.version);
        tables.push_back(Arc::new(sample));
        let mut bytes: usize = tables.iter().map(|it| it.bytes()).sum();
        while bytes > MAX_BYTES {
            bytes -= tables.pop_front().map_or(bytes, |it| it.bytes());
        }
    }

    /// Adds what is known of the files of `scan` to its `estimate`.
    pub(super) fn refine(&self, estimate: &mut Estimate, scan: &FileScanConfig, schema: &Schema) {
        if self.tables().is_empty() {
            return;
        }
        let Some(table) = self.get(version_of(scan)) else {
            return;
        };
        if !estimate.has_row_counts && table.rows.is_some() {
            let guessed = std::mem::replace(estimate, Estimate::of_rows(table.rows, schema));
            for (column, guessed) in estimate.columns.iter_mut().zip(guessed.columns) {
                column.width = guessed.width;
            }
            estimate.has_row_counts = true;
        }
        for (position, column) in estimate.columns.iter_mut().enumerate() {
            let field = table_column(scan, position).map(|index| table_schema(scan).field(index));
            column.sample = field.and_then(|field| table.column(field)).cloned();
            column.examine();
        }
    }
}

pub(super) fn table_schema(scan: &FileScanConfig) -> &Schema {
    scan.file_source.table_schema().table_schema()
}

/// The column of the table that `scan` puts out at `position`, unless it computes one.
pub(super) fn table_column(scan: &FileScanConfig, position: usize) -> Option<usize> {
    let Some(projection) = scan.file_source.projection() else {
        return Some(position);
    };
    let column = projection.as_ref().get(position)?.expr.downcast_ref();
    column.map(Column::index)
}

/// Each file once, however the scan has been divided.
pub(super) fn files_of(scan: &FileScanConfig) -> impl Iterator<Item = &PartitionedFile> {
    let files = scan.file_groups.iter().flat_map(|group| group.iter());
    files.filter(|file| file.range.as_ref().is_none_or(|range| range.start == 0))
}

pub(super) fn version_of(scan: &FileScanConfig) -> u64 {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let files = files_of(scan).map(|file| &file.object_meta);
    let files = files.map(|it| hasher.hash_one((&it.location, it.size, it.last_modified)));
    files.fold(hasher.hash_one(&scan.object_store_url), u64::wrapping_add)
}

impl ConfigExtension for FileSamples {
    const PREFIX: &'static str = "join_samples";
}

impl ExtensionOptions for FileSamples {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, _: &str) -> Result<()> {
        config_err!("there is no setting {}.{key}", Self::PREFIX)
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}
