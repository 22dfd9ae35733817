//! Reading and writing bucketed tables, without joins.

mod catalog;
mod commits;
mod faulty_store;
pub mod lake;
mod pruning;
mod reading;
mod refusals;
mod scans;
mod writing;
