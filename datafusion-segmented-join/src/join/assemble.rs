//! Turns matched rows into batches, bounded by rows and by bytes.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::error::Result as ArrowResult;
use datafusion::common::{JoinSide, Result};

use super::Limits;
use super::spec::Layout;
use crate::gather::{batch_of, is_overflow};
use crate::table::{Segment, Table};

/// Stands for the build row of a probe row that has none.
pub const NO_ROW: u32 = u32::MAX;

/// Joined rows, by their parts. A part that is absent is NULL in every row.
#[derive(Clone, Copy, Default)]
pub struct Rows<'a> {
    /// Addresses in the table, or [`NO_ROW`].
    pub build: Option<&'a [u32]>,
    /// A probe batch and rows of it.
    pub probe: Option<(&'a Segment, &'a [u32])>,
    pub marks: &'a [bool],
}

impl Rows<'_> {
    pub fn len(&self) -> usize {
        self.build
            .or(self.probe.map(|(_, rows)| rows))
            .map_or(0, <[u32]>::len)
    }
}

pub struct Assembler<'a> {
    table: &'a Table,
    layout: &'a Layout,
    limits: Limits,
    /// Shrinks when dictionary keys overflow, so that the next batch does not try as many again.
    max_rows: usize,
}

impl<'a> Assembler<'a> {
    pub fn new(table: &'a Table, layout: &'a Layout, limits: Limits) -> Self {
        Self {
            table,
            layout,
            limits,
            max_rows: limits.rows,
        }
    }

    /// A batch of as many of `rows` as fit, from `start` on, and at least one.
    pub fn batch(&mut self, rows: Rows, start: usize) -> Result<RecordBatch> {
        let mut len = self.fitting(rows, start..rows.len().min(start + self.max_rows));
        loop {
            match self.gather(rows, start..start + len) {
                Err(error) if is_overflow(&error) && len > 1 => {
                    len /= 2;
                    self.max_rows = len;
                }
                batch => {
                    self.max_rows =
                        (self.max_rows + self.max_rows.div_ceil(8)).min(self.limits.rows);
                    return Ok(batch?);
                }
            }
        }
    }

    fn uses(&self, side: JoinSide) -> bool {
        self.layout.columns.iter().any(|column| column.side == side)
    }

    fn fitting(&self, rows: Rows, range: Range<usize>) -> usize {
        let build = rows.build.filter(|_| self.uses(JoinSide::Left));
        let probe = rows.probe.filter(|_| self.uses(JoinSide::Right));
        let widest = build.map_or(0, |_| self.table.max_row_bytes)
            + probe.map_or(0, |(batch, _)| batch.max_row_bytes);
        if widest.saturating_mul(range.len()) <= self.limits.bytes {
            return range.len();
        }
        let negligible = self.limits.bytes / self.limits.rows / 2;
        let mut total = 0;
        let fitting = range.take_while(|&position| {
            if let Some(address) = build.map(|build| build[position]).filter(|&a| a != NO_ROW) {
                let (segment, row) = self.table.locate(address);
                total += segment.row_bytes(row, negligible);
            }
            if let Some((batch, rows)) = probe {
                total += batch.row_bytes(rows[position] as usize, negligible);
            }
            total <= self.limits.bytes
        });
        fitting.count().max(1)
    }

    fn gather(&self, rows: Rows, range: Range<usize>) -> ArrowResult<RecordBatch> {
        let build = rows.build.filter(|_| self.uses(JoinSide::Left));
        let build = build.map(|addresses| without_absent(&addresses[range.clone()]));
        let probe = rows.probe.filter(|_| self.uses(JoinSide::Right));
        let probe = probe.map(|(batch, rows)| (&batch.batch, Selection::new(&rows[range.clone()])));
        let fields = self.layout.schema.fields();
        let columns = self
            .layout
            .columns
            .iter()
            .zip(fields)
            .map(|(column, field)| match (column.side, &build, &probe) {
                _ if field.data_type().is_null() => {
                    Ok(new_null_array(field.data_type(), range.len()))
                }
                (JoinSide::Left, Some((addresses, present)), _) => {
                    let picks = self.table.picks(addresses);
                    self.table
                        .columns
                        .column(column.index)
                        .gather(picks, present.as_ref())
                }
                (JoinSide::Right, _, Some((batch, selection))) => {
                    selection.apply(batch.column(column.index))
                }
                (JoinSide::None, ..) => {
                    let marks = BooleanBuffer::from(&rows.marks[range.clone()]);
                    Ok(Arc::new(BooleanArray::new(marks, None)) as ArrayRef)
                }
                _ => Ok(new_null_array(field.data_type(), range.len())),
            });
        batch_of(
            &self.layout.schema,
            columns.collect::<ArrowResult<_>>()?,
            range.len(),
        )
    }
}

/// `addresses` with the first row in place of each [`NO_ROW`], and which were real.
fn without_absent(addresses: &[u32]) -> (Cow<'_, [u32]>, Option<NullBuffer>) {
    if !addresses
        .iter()
        .fold(false, |any, &address| any | (address == NO_ROW))
    {
        return (Cow::Borrowed(addresses), None);
    }
    let present = BooleanBuffer::collect_bool(addresses.len(), |index| addresses[index] != NO_ROW);
    let real = addresses
        .iter()
        .map(|&address| if address == NO_ROW { 0 } else { address });
    (Cow::Owned(real.collect()), Some(NullBuffer::new(present)))
}

enum Selection {
    /// Consecutive rows, each once: the probe columns need no copy.
    Slice(Range<usize>),
    Take(UInt32Array),
}

impl Selection {
    fn new(rows: &[u32]) -> Self {
        let (first, last) = (rows[0], rows[rows.len() - 1]);
        let consecutive = last.wrapping_sub(first) as usize == rows.len() - 1
            && rows
                .iter()
                .zip(&rows[1..])
                .fold(true, |all, (row, next)| all & (row + 1 == *next));
        match consecutive {
            true => Self::Slice(first as usize..last as usize + 1),
            false => Self::Take(rows.to_vec().into()),
        }
    }

    fn apply(&self, column: &ArrayRef) -> ArrowResult<ArrayRef> {
        match self {
            Self::Slice(rows) => Ok(column.slice(rows.start, rows.len())),
            Self::Take(rows) => take(column, rows, None),
        }
    }
}
