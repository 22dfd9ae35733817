//! Counts each allocation once, however many batches and partitions of a join point into it.

use std::sync::{Arc, Weak};

use datafusion::arrow::array::{Array, ArrayData, RecordBatch};
use datafusion::common::Result;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Held, batch_bytes};
use crate::gather::compact;

/// Buffers are padded and grown in steps; a copy that saves less than this saves nothing.
const SLACK_PER_COLUMN: usize = 1024;

#[derive(Default)]
pub struct Ledger {
    charged: Mutex<Charged>,
}

#[derive(Default)]
struct Charged {
    by_address: HashMap<usize, Weak<Held>>,
    /// Entries outlive their allocations; they are swept whenever their number has doubled.
    sweep_at: usize,
}

/// The allocations beneath one batch.
pub struct Bill {
    paid: Vec<Arc<Held>>,
    /// Address and size.
    unpaid: Vec<(usize, usize)>,
}

impl Bill {
    pub fn unpaid_bytes(&self) -> usize {
        self.unpaid.iter().map(|(_, bytes)| bytes).sum()
    }
}

impl Ledger {
    /// `batch`, or a copy of its rows if they use little of the unpaid buffers that they pin.
    pub fn without_bulk(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let worth_keeping = 2 * batch_bytes(&batch) + SLACK_PER_COLUMN * batch.num_columns();
        if self.bill(&batch).unpaid_bytes() <= worth_keeping {
            return Ok(batch);
        }
        Ok(compact(&batch)?)
    }

    pub fn bill(&self, batch: &RecordBatch) -> Bill {
        let mut allocations = HashMap::default();
        for column in batch.columns() {
            find_allocations(&column.to_data(), &mut allocations);
        }
        let mut bill = Bill {
            paid: Vec::new(),
            unpaid: Vec::new(),
        };
        let charged = self.charged.lock();
        for (address, bytes) in allocations {
            match charged.by_address.get(&address).and_then(Weak::upgrade) {
                Some(held) => bill.paid.push(held),
                None => bill.unpaid.push((address, bytes)),
            }
        }
        bill
    }

    /// Pays `bill` out of `funds`. Keep the result for as long as the batch.
    pub fn pay(&self, bill: Bill, funds: &mut Held) -> Vec<Arc<Held>> {
        let Bill { mut paid, unpaid } = bill;
        let mut charged = self.charged.lock();
        for (address, bytes) in unpaid {
            let share = funds.split(bytes);
            // Another partition may have paid since the bill was made.
            let entry = charged.by_address.entry(address).or_default();
            let held = entry.upgrade().unwrap_or_else(|| Arc::new(share));
            *entry = Arc::downgrade(&held);
            paid.push(held);
        }
        if charged.by_address.len() > charged.sweep_at {
            charged.by_address.retain(|_, held| held.strong_count() > 0);
            charged.sweep_at = 2 * charged.by_address.len() + 64;
        }
        paid
    }
}

fn find_allocations(data: &ArrayData, found: &mut HashMap<usize, usize>) {
    for buffer in data
        .buffers()
        .iter()
        .chain(data.nulls().map(|nulls| nulls.buffer()))
    {
        let bytes = found
            .entry(buffer.data_ptr().as_ptr() as usize)
            .or_default();
        *bytes = buffer.capacity().max(buffer.len()).max(*bytes);
    }
    data.child_data()
        .iter()
        .for_each(|child| find_allocations(child, found));
}
