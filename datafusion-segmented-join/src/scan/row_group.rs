//! Reads one row group, a batch's worth of rows at a time.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;

use super::decode::{ColumnReader, Rows};
use super::file::OpenFile;
use super::terms::Terms;
use crate::table::evaluate;

pub struct RowGroup<'a> {
    file: &'a OpenFile,
    /// The columns that the output is computed from.
    decoded: SchemaRef,
    columns: Vec<ColumnReader>,
    live: Option<BooleanBuffer>,
    rows: usize,
    next_row: usize,
}

impl<'a> RowGroup<'a> {
    pub fn new(file: &'a OpenFile, index: usize, chunks: Vec<Bytes>) -> Result<Self> {
        let rows = file.footer.row_group(index).num_rows() as usize;
        let columns = chunks
            .into_iter()
            .zip(file.chunks(index))
            .zip(&file.columns);
        let columns =
            columns.map(|((bytes, chunk), it)| ColumnReader::new(bytes, chunk, rows, it.1.clone()));
        Ok(Self {
            decoded: Arc::new(file.schema.project(&file.output_columns)?),
            columns: columns.collect::<Result<_>>()?,
            live: file.live_rows(index),
            next_row: 0,
            file,
            rows,
        })
    }

    pub fn is_done(&self) -> bool {
        self.next_row == self.rows
    }

    /// Those of the next `count` rows that `terms` leave, if any.
    pub fn next(
        &mut self,
        count: usize,
        terms: &mut Terms,
        schema: &SchemaRef,
    ) -> Result<Option<RecordBatch>> {
        let window = self.next_row..self.rows.min(self.next_row + count);
        let left_in_group = self.rows - self.next_row;
        self.next_row = window.end;
        let live = self.live.as_ref().map(|live| {
            let live = live.slice(window.start, window.len());
            let positions = live.set_indices_u32();
            positions.map(|it| window.start as u32 + it).collect()
        });
        let kept = terms.keep(window.clone(), live, left_in_group, &mut self.columns)?;
        let rows = kept
            .as_deref()
            .map_or(Rows::All(window.clone()), Rows::Some);
        self.file
            .metrics
            .pushdown_rows_pruned
            .add(window.len() - rows.len());
        if rows.len() == 0 {
            return Ok(None);
        }
        let decoded = read_batch(
            &mut self.columns,
            &self.file.output_columns,
            &self.decoded,
            &rows,
        )?;
        let outputs = self.file.outputs.iter().map(|it| evaluate(it, &decoded));
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let outputs = outputs.collect::<Result<_>>()?;
        Ok(Some(RecordBatch::try_new_with_options(
            schema.clone(),
            outputs,
            &options,
        )?))
    }
}

pub fn read_batch(
    columns: &mut [ColumnReader],
    chosen: &[usize],
    schema: &SchemaRef,
    rows: &Rows,
) -> Result<RecordBatch> {
    let arrays = chosen.iter().map(|&column| columns[column].values(rows));
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        arrays.collect::<Result<_>>()?,
        &options,
    )?)
}
