//! What a table format says of a Parquet file: which of its columns are the table's, and which of its
//! rows are live.
//!
//! An [`Overlay`] is attached to each file of a stock scan, and [`with_overlay_readers`] makes the scan
//! obey it. Whoever replaces the scan's reader factory must call that again.

mod footer;
mod live_rows;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileScanConfig, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

pub use footer::{MappedColumn, renamed_footer, renamed_type};
pub use live_rows::LiveRows;

/// Starts the ETag of a file that its format never rewrites, so that its name and size are its version.
pub const IMMUTABLE: &str = "immutable:";

type Reader = Box<dyn AsyncFileReader + Send>;

/// How to read one file of a table.
#[derive(Clone, Debug)]
pub struct Overlay {
    /// The columns of the scan's file schema.
    pub columns: Arc<[MappedColumn]>,
    /// `None` if no row is deleted.
    pub live_rows: Option<LiveRows>,
}

impl Overlay {
    /// The overlay that is attached to `file`.
    pub fn of(file: &PartitionedFile) -> Option<&Self> {
        file.extension()
    }

    /// Attaches this overlay to `file`.
    pub fn attach(self, file: &mut PartitionedFile) {
        if let Some(rows) = &self.live_rows {
            file.extensions.insert_arc(rows.selection());
        }
        file.extensions.insert(self);
    }

    /// Whether `file` has an extension that is not part of an overlay.
    pub fn has_other_extensions(file: &PartitionedFile) -> bool {
        let ours = Self::of(file).map_or(0, |it| 1 + usize::from(it.live_rows.is_some()));
        file.extensions.len() > ours
    }
}

/// `scan` with its reader factory wrapped, if its files have overlays. It must have a factory.
pub fn with_overlay_readers(mut scan: FileScanConfig) -> FileScanConfig {
    let files = || scan.file_groups.iter().flat_map(|group| group.iter());
    if files().any(|file| Overlay::of(file).is_some())
        && let Some(source) = scan.file_source.downcast_ref::<ParquetSource>()
        && let Some(stock) = source.parquet_file_reader_factory().cloned()
    {
        let readers = Arc::new(OverlayReaders { stock });
        scan.file_source = Arc::new(source.clone().with_parquet_file_reader_factory(readers));
    }
    scan
}

#[derive(Debug)]
struct OverlayReaders {
    stock: Arc<dyn ParquetFileReaderFactory>,
}

impl ParquetFileReaderFactory for OverlayReaders {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::common::Result<Reader> {
        let (overlay, path) = (Overlay::of(&file).cloned(), file.path().to_string());
        let stock = (self.stock).create_reader(partition, file, size_hint, metrics)?;
        Ok(match overlay {
            None => stock,
            Some(overlay) => Box::new(OverlayReader {
                stock,
                overlay,
                path,
            }),
        })
    }
}

struct OverlayReader {
    stock: Reader,
    overlay: Overlay,
    path: String,
}

fn naming(path: &str) -> impl FnOnce(ParquetError) -> ParquetError {
    move |error| ParquetError::General(format!("cannot read the table's file {path}: {error}"))
}

impl AsyncFileReader for OverlayReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        let read = self.stock.get_bytes(range);
        read.map_err(naming(&self.path)).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        let read = self.stock.get_byte_ranges(ranges);
        read.map_err(naming(&self.path)).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        let (read, columns) = (self.stock.get_metadata(options), &self.overlay.columns);
        let mapped = read.map(move |footer| footer::mapped(footer?, columns));
        mapped.map_err(naming(&self.path)).boxed()
    }
}
