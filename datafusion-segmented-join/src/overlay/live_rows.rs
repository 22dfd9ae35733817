//! The rows of a file that no delete has hit.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::common::{Result, exec_err};
use datafusion::parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use datafusion_datasource_parquet::ParquetRowSelection;

/// The rows of a file that no delete has hit. Its `Debug` form tells any two apart.
#[derive(Clone)]
pub struct LiveRows {
    selection: Arc<ParquetRowSelection>,
    count: u64,
    digest: u64,
}

impl LiveRows {
    /// All of a file's `rows` but those at the `deleted` positions, which must rise.
    pub fn without(deleted: impl IntoIterator<Item = u64>, rows: u64) -> Result<Self> {
        let (mut runs, mut next) = (Vec::new(), 0);
        for position in deleted {
            match runs.last_mut() {
                _ if !(next..rows).contains(&position) => {
                    return exec_err!("it deletes row {position} of a file of {rows} rows");
                }
                Some(deleted) if position == next => *deleted += 1,
                _ => runs.extend([position - next, 1]),
            }
            next = position + 1;
        }
        runs.push(rows - next);
        Ok(Self::from_runs(&runs))
    }

    /// From the lengths of runs that are live and deleted in turn.
    pub fn from_runs(runs: &[u64]) -> Self {
        let selectors = runs.iter().enumerate().map(|(turn, &length)| RowSelector {
            row_count: length as usize,
            skip: turn % 2 == 1,
        });
        let rows = runs.iter().sum::<u64>() as usize;
        // They are kept between queries, so the smaller form is chosen.
        let selection = match rows / 8 < runs.len() * size_of::<RowSelector>() {
            true => RowSelection::from_boolean_buffer(mask_of(selectors, rows).finish()),
            false => selectors.collect(),
        };
        let mut digest = DefaultHasher::new();
        runs.hash(&mut digest);
        Self {
            selection: Arc::new(selection.into()),
            count: runs.iter().step_by(2).sum(),
            digest: digest.finish(),
        }
    }

    /// What [`Self::from_runs`] takes.
    pub fn runs(&self) -> Vec<u64> {
        let mut runs = vec![0];
        for selector in Vec::<RowSelector>::from(self.selection.selection().clone()) {
            let last = runs.len() - 1;
            match selector.skip == (last % 2 == 1) {
                true => runs[last] += selector.row_count as u64,
                false => runs.push(selector.row_count as u64),
            }
        }
        runs
    }

    /// How many rows are live.
    pub fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn selection(&self) -> Arc<ParquetRowSelection> {
        self.selection.clone()
    }

    /// A bit for each row of the file.
    pub(crate) fn mask(&self) -> datafusion::arrow::buffer::BooleanBuffer {
        let selection = self.selection.selection();
        let of_selectors = || mask_of(selection.iter().copied(), 0).finish();
        selection.as_mask().cloned().unwrap_or_else(of_selectors)
    }
}

fn mask_of(selectors: impl Iterator<Item = RowSelector>, rows: usize) -> BooleanBufferBuilder {
    let mut mask = BooleanBufferBuilder::new(rows);
    selectors.for_each(|run| mask.append_n(run.row_count, !run.skip));
    mask
}

impl fmt::Debug for LiveRows {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "LiveRows({}, {:x})", self.count, self.digest)
    }
}
