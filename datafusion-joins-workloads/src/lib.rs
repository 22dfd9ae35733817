//! Data, queries and answer checks for `dfjoin demo` and the benchmarks.
//!
//! A [`Dataset`], such as [`tpch::dataset`], writes generated tables to a folder. [`Engines`] runs a
//! query on stock DataFusion and on our joins, and compares their [`Answer`]s and times. The caller
//! supplies each [`Engine`], so that the sessions measured are those that `dfjoin` gives its users.

mod answer;
pub mod bucketed;
pub mod cluster;
mod comparison;
mod dataset;
pub mod tpch;

pub use answer::{Answer, Cell};
pub use comparison::{Comparison, Engine, Engines, Run, Side, Summary};
pub use dataset::{Dataset, Table};
