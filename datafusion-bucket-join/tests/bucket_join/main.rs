//! Tests of the crate through its public API.

mod hashes;
mod join;
mod table;
