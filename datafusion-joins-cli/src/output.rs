//! Prints results to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::csv::WriterBuilder;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::arrow::record_batch::RecordBatch;
use datafusion::config::FormatOptions;
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use datafusion_cli::object_storage::instrumented::{
    InstrumentedObjectStoreMode, InstrumentedObjectStoreRegistry, RequestSummaries,
};
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};
use futures::TryStreamExt;

use crate::error::{Error, Result};
use crate::progress;
use crate::session::Planned;

/// Writes a line to standard error. If that is closed, there is nobody to tell.
pub(crate) fn note(line: impl Display) {
    progress::erase();
    let _ = writeln!(io::stderr(), "{line}");
}

/// Reports a failure, whose message may quote the statement or a store's answer.
pub(crate) fn note_error(message: &str) {
    let message = crate::secrets::seen().redact(message);
    note(format_args!("Error: {message}"));
}

/// Writes a line to standard output.
pub(crate) fn print_line(line: impl Display) -> Result<()> {
    write_out(format!("{line}\n").as_bytes())
}

fn write_out(bytes: &[u8]) -> Result<()> {
    progress::erase();
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(bytes).and_then(|()| stdout.flush());
    written.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::OutputClosed,
        _ => Error::failed("cannot write to standard output", error),
    })
}

/// Computes a statement's rows and prints them.
pub(crate) async fn print_result(
    statement: Planned,
    options: &PrintOptions,
    started: Instant,
) -> Result<()> {
    let task = Arc::new(statement.rows.task_ctx());
    let plan = statement.rows.create_physical_plan().await?;
    progress::follow(&plan);
    let endless = plan.boundedness().is_unbounded();
    if endless && plan.pipeline_behavior() == EmissionType::Final {
        let cause = "the query gives its result only when its input ends, and that is unbounded";
        return Err(Error::Failed(cause.into()));
    }
    let format = match options.format {
        PrintFormat::Automatic if endless => PrintFormat::Csv,
        PrintFormat::Automatic => PrintFormat::Table,
        PrintFormat::Table if endless => {
            let cause = "an unbounded result cannot be printed as a table: use --format csv";
            return Err(Error::Failed(cause.into()));
        }
        format => format,
    };
    let maxrows = if format == PrintFormat::Table && !statement.show_in_full {
        options.maxrows
    } else {
        MaxRows::Unlimited
    };

    let batches = execute_stream(plan, Arc::clone(&task))?;
    let rows = match format {
        PrintFormat::Table => print_table(batches, maxrows, &task).await?,
        _ => print_as_they_come(batches, format).await?,
    };

    if !options.quiet {
        let cut = match maxrows {
            MaxRows::Limited(shown) if shown < rows => {
                format!(" The first {shown} are shown; --maxrows changes that.")
            }
            _ => String::new(),
        };
        let seconds = started.elapsed().as_secs_f64();
        note(format_args!(
            "{rows} row(s) fetched.{cut}\nElapsed {seconds:.3} seconds.\n"
        ));
        report_requests(&options.instrumented_registry);
    }
    Ok(())
}

/// Column widths depend on all rows shown, so those are held until the end.
async fn print_table(
    mut batches: SendableRecordBatchStream,
    maxrows: MaxRows,
    task: &TaskContext,
) -> Result<usize> {
    let memory = MemoryConsumer::new("dfjoin result").register(task.memory_pool());
    let mut kept = Vec::new();
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        let rows_before = rows;
        rows += batch.num_rows();
        match maxrows {
            MaxRows::Limited(shown) if rows_before > shown => continue,
            MaxRows::Limited(_) => {}
            MaxRows::Unlimited => memory.try_grow(get_record_batch_memory_size(&batch))?,
        }
        kept.push(batch);
    }
    let schema = batches.schema();
    if !schema.fields().is_empty() {
        let cells = &task.session_config().options().format;
        let mut text = Vec::new();
        PrintFormat::Table.print_batches(&mut text, schema, &kept, maxrows, true, cells)?;
        write_out(&text)?;
    }
    Ok(rows)
}

async fn print_as_they_come(
    mut batches: SendableRecordBatchStream,
    format: PrintFormat,
) -> Result<usize> {
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        if batch.num_rows() == 0 {
            continue;
        }
        let mut text = encode(&batch, format, rows == 0)?;
        if format == PrintFormat::Json {
            // Each batch comes as `[...]\n`; all of them make one array.
            text.truncate(text.len() - "]\n".len());
            text[0] = if rows == 0 { b'[' } else { b',' };
        }
        write_out(&text)?;
        rows += batch.num_rows();
    }
    let schema = batches.schema();
    match format {
        // A statement such as `SET` has no result, not an empty one.
        _ if rows == 0 && schema.fields().is_empty() => {}
        PrintFormat::Json => print_line(if rows == 0 { "[]" } else { "]" })?,
        PrintFormat::Csv | PrintFormat::Tsv if rows == 0 => {
            let delimiter = if format == PrintFormat::Csv {
                b','
            } else {
                b'\t'
            };
            let mut header = WriterBuilder::new()
                .with_delimiter(delimiter)
                .build(Vec::new());
            let text = |field: &FieldRef| Field::new(field.name(), DataType::Utf8, true);
            let fields: Vec<_> = schema.fields().iter().map(text).collect();
            header
                .write(&RecordBatch::new_empty(Arc::new(Schema::new(fields))))
                .map_err(DataFusionError::from)?;
            write_out(&header.into_inner())?;
        }
        _ => {}
    }
    Ok(rows)
}

fn encode(batch: &RecordBatch, format: PrintFormat, with_header: bool) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    format.print_batches(
        &mut text,
        batch.schema(),
        std::slice::from_ref(batch),
        MaxRows::Unlimited,
        with_header,
        &FormatOptions::default(),
    )?;
    Ok(text)
}

fn report_requests(profiler: &InstrumentedObjectStoreRegistry) {
    let mode = profiler.instrument_mode();
    if mode == InstrumentedObjectStoreMode::Disabled {
        return;
    }
    note("Object Store Profiling");
    for store in profiler.stores() {
        let requests = store.take_requests();
        if requests.is_empty() {
            continue;
        }
        note(&store);
        if mode == InstrumentedObjectStoreMode::Trace {
            requests.iter().for_each(note);
        }
        note(RequestSummaries::new(&requests));
    }
}
