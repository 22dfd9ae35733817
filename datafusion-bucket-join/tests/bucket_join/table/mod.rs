//! Reading and writing bucketed tables, without joins.

mod catalog;
mod changes;
mod commits;
mod engines;
mod faulty_store;
pub mod lake;
mod lost_files;
mod protocol;
mod pruning;
mod reading;
mod refusals;
mod scans;
mod writing;
