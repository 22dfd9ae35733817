//! Data, queries and answer checks for `dfjoin demo` and the benchmarks.

mod answer;
pub mod bucketed;
pub mod cluster;
mod comparison;
mod dataset;
pub mod tpch;

pub use answer::{Answer, Cell};
pub use comparison::{Comparison, Engines, Run, Side, Summary};
pub use dataset::{Dataset, Table};
