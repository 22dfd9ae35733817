//! Tests that run the `dfjoin` binary.

mod answers;
mod bucketed_writes;
mod cache;
mod cases;
mod cluster_buckets;
mod cluster_faults;
mod cluster_flags;
mod cluster_stores;
mod cluster_tpch;
mod dfjoin;
mod docs;
mod flags;
mod join_report;
mod lake;
mod s3_endpoint;
mod scripts;
mod secrets;
mod tables;
mod text_files;
mod tpch;
mod watchdog;
mod workers;
