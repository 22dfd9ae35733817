//! Tests that run the `dfjoin` binary.

mod cases;
mod dfjoin;
mod flags;
mod s3_endpoint;
mod scripts;
mod tables;
mod tpch;
mod watchdog;
