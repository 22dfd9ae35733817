//! Decodes chosen rows of a flat Parquet column. The `parquet` crate finds and decompresses the pages.

mod column;
mod hybrid;
mod page;
mod plain;
mod validity;

use std::ops::Range;

use datafusion::common::{DataFusionError, exec_datafusion_err};

pub use column::{ColumnReader, Verdicts, can_decode};
pub use plain::Layout;

/// Positions, in rising order.
#[derive(Clone, Debug)]
pub enum Rows<'a> {
    All(Range<usize>),
    Some(&'a [u32]),
}

impl Rows<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::All(range) => range.len(),
            Self::Some(rows) => rows.len(),
        }
    }

    fn first(&self) -> Option<usize> {
        match self {
            Self::All(range) => range.clone().next(),
            Self::Some(rows) => rows.first().map(|&row| row as usize),
        }
    }

    /// Those before `end`, and the others.
    fn split(&self, end: usize) -> (Self, Self) {
        match self {
            Self::All(range) => {
                let end = end.min(range.end);
                (Self::All(range.start..end), Self::All(end..range.end))
            }
            Self::Some(rows) => {
                let (before, after) =
                    rows.split_at(rows.partition_point(|&it| (it as usize) < end));
                (Self::Some(before), Self::Some(after))
            }
        }
    }
}

#[cold]
fn damaged(what: &str) -> DataFusionError {
    exec_datafusion_err!("a Parquet page is damaged: {what}")
}
