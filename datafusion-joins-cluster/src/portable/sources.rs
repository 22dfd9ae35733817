//! The stock scans that may go to a worker.

use std::fmt::{self, Write};
use std::sync::Arc;

use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::{
    ArrowSource, CsvSource, FileScanConfig, FileSource, JsonSource, ParquetSource,
};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion_joins::segmented_join::overlay::Overlay;
use object_store::memory::InMemory;

use super::nodes::{Verdict, is_short};
use super::{survives, unless};
use crate::Plan;
use crate::scans::{as_file_scan, files};

/// Stores that exist in one process only.
const PRIVATE_SCHEMES: [&str; 2] = ["memory", "stdin"];

/// The readers that a worker makes again by itself, by their `Debug` form: they cannot be downcast.
const READERS: [&str; 5] = [
    "CachedParquetFileReaderFactory {",
    "DefaultParquetFileReaderFactory {",
    // A bucketed table's.
    "FileReaders { stock: CachedParquetFileReaderFactory {",
    // A lake table's, without and with buckets.
    "OverlayReaders { stock: CachedParquetFileReaderFactory {",
    "FileReaders { stock: OverlayReaders { stock: CachedParquetFileReaderFactory {",
];

/// Each entry answers for one format.
const FORMATS: &[fn(&FileScanConfig) -> Option<Verdict>] = &[
    |scan| scan.file_source.downcast_ref().map(parquet),
    |scan| scan.file_source.downcast_ref().map(csv),
    |scan| Some(json(scan.file_source.downcast_ref()?, scan)),
    |scan| scan.file_source.downcast_ref().map(arrow),
];

/// `None` if the source is not listed, and so needs a codec.
pub(super) fn check(node: &DataSourceExec) -> Option<Verdict> {
    match node.data_source().downcast_ref::<MemorySourceConfig>() {
        Some(rows) => Some(is_short(rows.fetch())),
        None => check_files(node.data_source().downcast_ref()?),
    }
}

/// `None` if the format is not listed.
pub(crate) fn check_files(scan: &FileScanConfig) -> Option<Verdict> {
    let format = FORMATS.iter().find_map(|entry| entry(scan))?;
    let verdict = format.and_then(|()| any_format(scan));
    let verdict = verdict.map_err(|what| format!("a scan of {what}"));
    Some(verdict.and(is_short(scan.limit)))
}

fn any_format(scan: &FileScanConfig) -> Verdict {
    let store: &url::Url = scan.object_store_url.as_ref();
    let is_private = PRIVATE_SCHEMES.contains(&store.scheme());
    unless(is_private, "this process's memory")?;
    let is_compressed = scan.file_compression_type.is_compressed();
    unless(is_compressed, "compressed text files")?;
    let is_adapted = scan.expr_adapter_factory.is_some();
    unless(is_adapted, "files with an expression adapter")?;
    let columns = scan.file_source.table_schema().virtual_columns();
    unless(!columns.is_empty(), "virtual columns")?;
    files(scan).try_for_each(|file| {
        unless(Overlay::has_other_extensions(file), "files with extensions")?;
        let is_changed = !file.partition_values.iter().all(survives);
        unless(is_changed, "partition values of this type")
    })
}

fn parquet(source: &ParquetSource) -> Verdict {
    let crypto = &source.table_parquet_options().crypto;
    let is_encrypted = crypto.file_decryption.is_some() || crypto.factory_id.is_some();
    unless(is_encrypted, "encrypted Parquet")?;
    let is_stock = (source.parquet_file_reader_factory())
        .is_none_or(|reader| READERS.iter().any(|form| debug_starts_with(reader, form)));
    unless(!is_stock, "Parquet with a reader of its own")
}

fn csv(source: &CsvSource) -> Verdict {
    let has_terminator = source.terminator().is_some();
    unless(has_terminator, "CSV with its own line terminator")
}

fn json(source: &JsonSource, scan: &FileScanConfig) -> Verdict {
    // The source does not tell whether it reads an array. If it does, it refuses at once to open a
    // part of a file. Nothing is read: the future is dropped.
    let part = PartitionedFile::new_with_range("part".into(), 2, 0, 1);
    let source = source.with_batch_size(1);
    let opener = source.create_file_opener(Arc::new(InMemory::new()), scan, 0);
    let is_array = opener.and_then(|opener| opener.open(part)).is_err();
    unless(is_array, "a JSON array")
}

fn arrow(source: &ArrowSource) -> Verdict {
    unless(source.file_type() != "arrow", "an Arrow stream")
}

/// Whether two Parquet scans have the same options. Any other two nodes do.
pub(super) fn has_same_options(sent: &Plan, arrived: &Plan) -> bool {
    let options = |node| {
        let source: &ParquetSource = as_file_scan(node)?.file_source.downcast_ref()?;
        Some(&source.table_parquet_options().global)
    };
    options(sent) == options(arrived)
}

/// Formats no more of `value` than it takes to tell: a reader shows its whole store and cache.
fn debug_starts_with(value: &impl fmt::Debug, start: &str) -> bool {
    struct Expected<'a>(&'a str);
    impl Write for Expected<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let whole = text.starts_with(self.0).then_some("");
            self.0 = whole.or(self.0.strip_prefix(text)).ok_or(fmt::Error)?;
            (!self.0.is_empty()).then_some(()).ok_or(fmt::Error)
        }
    }
    let mut rest = Expected(start);
    let _ = write!(rest, "{value:?}");
    rest.0.is_empty()
}
