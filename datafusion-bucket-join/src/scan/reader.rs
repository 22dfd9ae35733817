//! Opens a table's files for DataFusion's Parquet scan, which matches columns by their exact names
//! and knows nothing of commits.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::path::Path;

use super::letter_case::respelled;
use crate::format::staging;

type Reader = Box<dyn AsyncFileReader + Send>;

/// `scan`, with its files opened by [`FileReader`].
pub(crate) fn with_table_readers(scan: FileScanConfig) -> FileScanConfig {
    let source = scan.file_source.downcast_ref::<ParquetSource>();
    let Some((source, stock)) = source.and_then(|it| Some((it, it.parquet_file_reader_factory()?)))
    else {
        return scan;
    };
    let readers = Arc::new(FileReaders {
        stock: stock.clone(),
        schema: scan.file_schema().clone(),
    });
    let source = source.clone().with_parquet_file_reader_factory(readers);
    FileScanConfigBuilder::from(scan)
        .with_source(Arc::new(source))
        .build()
}

/// What to tell of a failure to read the file at `path`.
pub(crate) fn unreadable(path: &Path, error: &dyn std::error::Error) -> String {
    // The Parquet reader keeps only the text of some of the store's errors.
    match error.to_string().contains("not found") {
        true => format!(
            "{path} left the table while the query ran, as by INSERT OVERWRITE, DELETE or \
             OPTIMIZE. Run the query again"
        ),
        false => format!("cannot read {path} as Parquet"),
    }
}

#[derive(Debug)]
struct FileReaders {
    stock: Arc<dyn ParquetFileReaderFactory>,
    schema: SchemaRef,
}

impl ParquetFileReaderFactory for FileReaders {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::common::Result<Reader> {
        let open = |file| (self.stock).create_reader(partition, file, size_hint, metrics);
        let published = staging::published(file.path()).map(|path| {
            let mut file = file.clone();
            file.object_meta.location = path;
            open(file)
        });
        Ok(Box::new(FileReader {
            path: file.path().clone(),
            current: open(file)?,
            published: published.transpose()?,
            schema: self.schema.clone(),
        }))
    }
}

struct FileReader {
    path: Path,
    current: Reader,
    /// Where a staged file goes when its commit is finished, which may be while it is read.
    published: Option<Reader>,
    schema: SchemaRef,
}

impl FileReader {
    /// Turns to the file's other place, or else explains `error`.
    fn recover(&mut self, error: ParquetError) -> Result<()> {
        let Some(published) = self.published.take() else {
            let cause = unreadable(&self.path, &error);
            return Err(ParquetError::General(format!("{cause}: {error}")));
        };
        self.current = published;
        Ok(())
    }
}

impl AsyncFileReader for FileReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        let read = async move {
            loop {
                match self.current.get_bytes(range.clone()).await {
                    Err(error) => self.recover(error)?,
                    bytes => return bytes,
                }
            }
        };
        read.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        let read = async move {
            loop {
                match self.current.get_byte_ranges(ranges.clone()).await {
                    Err(error) => self.recover(error)?,
                    bytes => return bytes,
                }
            }
        };
        read.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        let read = async move {
            loop {
                match self.current.get_metadata(options).await {
                    Err(error) => self.recover(error)?,
                    Ok(footer) => return respelled(footer, self.schema.fields(), &self.path),
                }
            }
        };
        read.boxed()
    }
}
