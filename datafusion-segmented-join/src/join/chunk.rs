//! Build rows that are held in memory and paid for, before and after they become a table.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};

use super::JoinContext;
use crate::memory::{Budget, Held};
use crate::table::{Table, Visited};

/// Pays for a table's memory for as long as a join holds it.
pub type Lease = Arc<dyn std::any::Any + Send + Sync>;

/// The arrays, and the table's handles on them, apart from their buffers.
const OVERHEAD_PER_COLUMN: usize = 256;

/// A build batch, with the memory for its buffers and for its share of the index.
pub struct Chunk {
    pub batch: RecordBatch,
    /// The input partition that it came from.
    pub source: usize,
    /// What the chunk added to the budget.
    pub bytes: usize,
    buffers: Vec<Arc<Held>>,
    index: Held,
}

impl Chunk {
    /// Pays for `batch`. Its rows are in memory already, so they are paid for even if the budget refuses; the refusal
    /// is returned too.
    pub fn admit(
        cx: &JoinContext,
        budget: &Arc<Budget>,
        batch: RecordBatch,
        source: usize,
    ) -> Result<(Self, Option<DataFusionError>)> {
        let batch = cx.ledger.without_bulk(batch)?;
        let bill = cx.ledger.bill(&batch);
        let overhead = OVERHEAD_PER_COLUMN * batch.num_columns();
        let bytes = bill.unpaid_bytes() + overhead + cx.spec.index_bytes(&batch);
        let (mut funds, refusal) = match budget.try_hold(bytes) {
            Ok(funds) => (funds, None),
            Err(refusal) => (budget.hold(bytes), Some(refusal)),
        };
        let mut buffers = cx.ledger.pay(bill, &mut funds);
        buffers.push(Arc::new(funds.split(overhead)));
        Ok((
            Self {
                batch,
                source,
                bytes,
                buffers,
                index: funds,
            },
            refusal,
        ))
    }
}

/// A table in memory, with what one run of the join adds to it.
pub struct Resident {
    pub table: Arc<Table>,
    /// Empty unless the join type asks which build rows matched.
    pub visited: Visited,
    /// What the join's budget pays for it.
    pub bytes: usize,
    _memory: Lease,
}

impl Resident {
    pub async fn build(
        cx: &JoinContext,
        budget: &Arc<Budget>,
        mut chunks: Vec<Chunk>,
        max_tasks: usize,
    ) -> Result<Self> {
        // The order of matches must not depend on which partition was faster.
        chunks.sort_by_key(|chunk| chunk.source);
        let batches = chunks.iter().map(|chunk| chunk.batch.clone()).collect();
        let table = cx.build_table(batches, max_tasks, budget).await?;
        let visited = Visited::new(if cx.spec.tracks_build_rows() {
            table.address_space()
        } else {
            0
        });

        // The index keeps what it turned out to need of the estimates.
        let mut owed = table.index_bytes() + visited.bytes();
        let (mut memory, mut bytes) = (Vec::new(), owed);
        for mut chunk in chunks {
            bytes += chunk.bytes - chunk.index.bytes();
            let share = chunk.index.split(owed.min(chunk.index.bytes()));
            owed -= share.bytes();
            memory.extend(chunk.buffers.into_iter().chain([Arc::new(share)]));
        }
        memory.push(Arc::new(budget.hold(owed)));
        cx.metrics.record_table(&table, bytes);
        Ok(Self {
            table: Arc::new(table),
            visited,
            bytes,
            _memory: Arc::new(memory),
        })
    }

    /// A table that a cache pays for. Only for joins that do not ask which build rows matched.
    pub fn leased(table: Arc<Table>, lease: Lease) -> Self {
        Self {
            table,
            visited: Visited::new(0),
            bytes: 0,
            _memory: lease,
        }
    }
}
