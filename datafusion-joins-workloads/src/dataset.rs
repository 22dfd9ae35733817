//! Writes generated tables to a folder as Parquet, once.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use datafusion::arrow::record_batch::RecordBatchReader;
use datafusion::common::exec_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use indicatif::{ProgressBar, ProgressStyle};

/// The file that says which data a folder holds.
const LABEL_FILE: &str = "_dataset.txt";

/// Small enough that every core gets row groups of the larger tables to scan.
const ROW_GROUP_ROWS: usize = 128 * 1024;

/// A table that can be generated.
pub struct Table {
    name: &'static str,
    rows: u64,
    generate: Box<dyn FnOnce() -> Box<dyn RecordBatchReader> + Send>,
}

/// The tables of one benchmark at one scale.
pub struct Dataset {
    /// Names the benchmark and the scale.
    pub label: String,
    /// Its tables.
    pub tables: Vec<Table>,
}

impl Dataset {
    /// Writes the tables that `dir` lacks, with a progress bar if standard error is a terminal.
    /// A folder that holds other data is refused.
    pub fn write(self, dir: &Path) -> Result<()> {
        self.write_missing(dir)
            .map_err(|error| error.context(format!("Cannot write data to {}", dir.display())))
    }

    fn write_missing(self, dir: &Path) -> Result<()> {
        self.claim(dir)?;
        let mut missing = self.tables;
        missing.retain(|table| !table.file(dir).exists());
        missing.sort_by_key(|table| table.rows);

        let style = ProgressStyle::with_template("Generating {msg} {wide_bar} {percent}%")
            .map_err(|error| DataFusionError::External(error.into()))?;
        let progress = ProgressBar::new(missing.iter().map(|table| table.rows).sum())
            .with_style(style)
            .with_message(self.label);
        let queue = Mutex::new(missing);
        let largest_left = || queue.lock().ok()?.pop();
        let work = || std::iter::from_fn(largest_left).try_for_each(|t| t.write(dir, &progress));
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let result = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|worker| {
                worker
                    .join()
                    .unwrap_or_else(|_| exec_err!("the data generator failed"))
            })
        });
        progress.finish_and_clear();
        result
    }

    fn claim(&self, dir: &Path) -> Result<()> {
        fs::create_dir_all(dir)?;
        let label_file = dir.join(LABEL_FILE);
        match fs::read_to_string(&label_file) {
            Ok(label) if label.trim() == self.label => Ok(()),
            Ok(label) => exec_err!("it holds {}; name another folder", label.trim()),
            Err(_) if fs::read_dir(dir)?.next().is_some() => {
                exec_err!("it holds other files; name a new or empty folder")
            }
            Err(_) => Ok(fs::write(label_file, format!("{}\n", self.label))?),
        }
    }
}

impl Table {
    /// A table of roughly `rows` rows. `generate` is called only if its file is missing.
    pub fn new<R: RecordBatchReader + 'static>(
        name: &'static str,
        rows: u64,
        generate: impl FnOnce() -> R + Send + 'static,
    ) -> Self {
        let generate = Box::new(|| Box::new(generate()) as Box<dyn RecordBatchReader>);
        Self {
            name,
            rows,
            generate,
        }
    }

    /// The table's name in SQL.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Where [`Dataset::write`] puts the table.
    pub fn file(&self, dir: &Path) -> PathBuf {
        dir.join(format!("{}.parquet", self.name))
    }

    /// The file gets its name only when it is whole, so an interrupted run can be resumed.
    fn write(self, dir: &Path, progress: &ProgressBar) -> Result<()> {
        let whole = self.file(dir);
        let partial = dir.join(format!(".{}.{}.partial", self.name, std::process::id()));
        let batches = (self.generate)();
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .build();
        let file = File::create(&partial)?;
        let mut writer = ArrowWriter::try_new(file, batches.schema(), Some(properties))?;
        for batch in batches {
            let batch = batch?;
            writer.write(&batch)?;
            progress.inc(batch.num_rows() as u64);
        }
        writer.close()?;
        Ok(fs::rename(partial, whole)?)
    }
}
