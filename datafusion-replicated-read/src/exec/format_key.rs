//! The part of a built table's key that says how bytes become rows.
//!
//! No option is picked by name. A format's options go in whole, or are taken apart by a pattern that
//! stops compiling when DataFusion adds one. The table of any other format is not kept.

use std::sync::Arc;

use datafusion::config::{JsonOptions, TableParquetOptions};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    ArrowSource, CsvSource, FileScanConfig, JsonSource, ParquetSource,
};
use object_store::memory::InMemory;

/// `None` if the rows depend on more than can be written down.
pub fn format_key(scan: &FileScanConfig) -> Option<String> {
    let source = &scan.file_source;
    let options = if let Some(parquet) = source.downcast_ref::<ParquetSource>() {
        let TableParquetOptions {
            global,
            crypto,
            // These two are for writing.
            column_specific_options: _,
            key_value_metadata: _,
        } = parquet.table_parquet_options();
        (*crypto == Default::default()).then(|| format!("{global:?}"))?
    } else if let Some(csv) = source.downcast_ref::<CsvSource>() {
        format!("{csv:?}").replace(&format!("{:?}", source.metrics()), "")
    } else if source.is::<JsonSource>() {
        let options = JsonOptions {
            newline_delimited: reads_ranges(scan)?,
            compression: *scan.file_compression_type.get_variant(),
            // These two are for writing, and for inferring the schema.
            compression_level: None,
            schema_infer_max_rec: None,
        };
        format!("{options:?}")
    } else if source.is::<ArrowSource>() {
        String::new()
    } else {
        return None;
    };
    Some(format!("{} {options}", source.file_type()))
}

/// A `JsonSource` shows none of its options, but one for arrays refuses a range before it reads.
fn reads_ranges(scan: &FileScanConfig) -> Option<bool> {
    let source = scan.file_source.with_batch_size(1);
    let opener = source.create_file_opener(Arc::new(InMemory::new()), scan, 0);
    let part = PartitionedFile::new("part", 1).with_range(0, 1);
    Some(opener.ok()?.open(part).is_ok())
}
