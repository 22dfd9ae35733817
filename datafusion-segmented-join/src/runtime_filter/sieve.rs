//! Applies key sets to the batches of one partition, and rests those that reject too little.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::Result;

use super::{Filter, Publisher, Saving};
use crate::table::Keys;

/// A resting filter is tried again this often, since sorted data may change its worth.
const MAX_REST_BATCHES: u32 = 64;

pub struct Sieve {
    filters: Vec<(Filter, Rest)>,
}

#[derive(Default)]
struct Rest {
    length: u32,
    left: u32,
}

impl Saving {
    /// The share of a batch that a filter must reject, beyond what nearer joins do, to pay.
    fn break_even(self) -> f64 {
        match self {
            Self::Decoding => f64::INFINITY,
            Self::Predicate => 0.75,
            Self::Operator => 0.2,
            Self::FalseErrors => 0.0,
        }
    }
}

impl Sieve {
    pub fn new(filters: &[Filter]) -> Self {
        let filters = filters.iter().map(|f| (f.clone(), Rest::default()));
        Self {
            filters: filters.collect(),
        }
    }

    pub fn apply(&mut self, batch: RecordBatch, sets: &Arc<Publisher>) -> Result<RecordBatch> {
        let may_pay =
            |(filter, rest): &(Filter, Rest)| rest.left == 0 && filter.saves > Saving::Decoding;
        let is_worth_trying = self.filters.iter().any(may_pay);
        let rows = batch.num_rows();
        if rows == 0 {
            return Ok(batch);
        }
        let (mut kept, mut kept_rows, mut pays) = (None::<BooleanBuffer>, rows, false);
        for (filter, rest) in &mut self.filters {
            if rest.left > 0 || !is_worth_trying {
                rest.left = rest.left.saturating_sub(1);
                continue;
            }
            let share = |count: usize| count as f64 / rows as f64;
            let needed = filter.saves.break_even();
            let useful = Saving::Operator.break_even();
            let before = kept_rows;
            if let Some(set) = sets
                .set(filter.id)
                .filter(|_| share(before) >= useful.min(needed))
            {
                let present = set.contains(&Keys::new(&batch, &[filter.column]));
                let present = kept.map_or(present.clone(), |kept| &kept & &present);
                kept_rows = present.count_set_bits();
                kept = Some(present);
            }
            let rejected = share(before - kept_rows);
            pays |= rejected >= needed;
            // One that cannot pay alone still shows what the others add.
            let is_useful =
                rejected >= needed || filter.saves == Saving::Decoding && rejected >= useful;
            rest.length = match is_useful {
                true => 0,
                false => (2 * rest.length + 1).min(MAX_REST_BATCHES),
            };
            rest.left = rest.length;
        }
        match kept.filter(|_| pays) {
            Some(kept) => Ok(filter_record_batch(&batch, &BooleanArray::new(kept, None))?),
            None => Ok(batch),
        }
    }
}
