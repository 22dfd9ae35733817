//! Replicated reads and the dimension cache, on a real S3 server.

mod access;
mod caching;
mod disk;
mod faults;
mod freshness;
mod lake;
mod memory;
mod pinning;
mod plans;
mod settings;
