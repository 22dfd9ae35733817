//! What the criterion benchmarks and `dfjoin-bench` share.

pub mod join_cases;
