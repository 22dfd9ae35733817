//! Applies key sets to the batches of one partition, and backs off from those that reject too little.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::Result;

use super::{Filter, Publisher, Saving};
use crate::table::{Keys, is_true};

/// A filter that is skipped is tried again this often, since sorted data may change its worth.
const MAX_BACKOFF_BATCHES: u32 = 64;
const OPERATOR_BREAK_EVEN: f64 = 0.2;

pub struct FilterEvaluator {
    filters: Vec<(Filter, Backoff)>,
}

#[derive(Default)]
struct Backoff {
    /// The batches skipped after the last trial.
    length: u32,
    /// The batches to skip before the next.
    left: u32,
}

/// The share of a batch that `filter` must reject, beyond what nearer joins do, to pay.
fn break_even(filter: &Filter) -> f64 {
    match filter.saves {
        _ if filter.must_recheck => 0.0,
        Saving::Decoding => f64::INFINITY,
        Saving::Predicate => 0.75,
        Saving::Operator => OPERATOR_BREAK_EVEN,
    }
}

impl FilterEvaluator {
    pub fn new(filters: &[Filter]) -> Self {
        let filters = filters.iter().map(|f| (f.clone(), Backoff::default()));
        Self {
            filters: filters.collect(),
        }
    }

    pub fn apply(&mut self, batch: RecordBatch, sets: &Arc<Publisher>) -> Result<RecordBatch> {
        let may_pay = |(filter, backoff): &(Filter, Backoff)| {
            backoff.left == 0 && break_even(filter).is_finite()
        };
        let is_worth_trying = self.filters.iter().any(may_pay);
        let rows = batch.num_rows();
        if rows == 0 {
            return Ok(batch);
        }
        let (mut kept, mut kept_rows, mut pays) = (None::<BooleanBuffer>, rows, false);
        for (filter, backoff) in &mut self.filters {
            if backoff.left > 0 || !is_worth_trying {
                backoff.left = backoff.left.saturating_sub(1);
                continue;
            }
            let share = |count: usize| count as f64 / rows as f64;
            let needed = break_even(filter);
            let useful = OPERATOR_BREAK_EVEN;
            let before = kept_rows;
            if share(before) >= useful.min(needed)
                && let Some(present) = passing(filter, &batch, sets)?
            {
                let present = kept.map_or(present.clone(), |kept| &kept & &present);
                kept_rows = present.count_set_bits();
                kept = Some(present);
            }
            let rejected = share(before - kept_rows);
            pays |= rejected >= needed;
            // A filter that saves only decoding never pays. It stays on while it is selective, so that the
            // filters after it get no credit for rows that its nearer join drops anyway.
            let is_useful =
                rejected >= needed || filter.saves == Saving::Decoding && rejected >= useful;
            backoff.length = match is_useful {
                true => 0,
                false => (2 * backoff.length + 1).min(MAX_BACKOFF_BATCHES),
            };
            backoff.left = backoff.length;
        }
        match kept.filter(|_| pays) {
            Some(kept) => Ok(filter_record_batch(&batch, &BooleanArray::new(kept, None))?),
            None => Ok(batch),
        }
    }
}

/// The rows of `batch` that may match, if the join has said.
fn passing(
    filter: &Filter,
    batch: &RecordBatch,
    joins: &Arc<Publisher>,
) -> Result<Option<BooleanBuffer>> {
    if let Some(threshold) = joins.threshold(filter.id) {
        let test = threshold.test(filter.column, batch.schema_ref());
        return test.map(|test| is_true(&test, batch)).transpose();
    }
    Ok(joins
        .set(filter.id)
        .map(|set| set.contains(&Keys::new(batch, &[filter.column]))))
}
