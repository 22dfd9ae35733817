//! Measures batches, and reserves what a join holds in DataFusion's memory pool.

mod budget;
mod ledger;
mod size;

pub use budget::{Budget, Held, ProcessLimit, Usage, pool_limit};
pub use ledger::Ledger;
pub use size::{batch_bytes, max_row_bytes, row_bytes, slices};
