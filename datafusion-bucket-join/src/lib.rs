//! Bucketed tables for Apache DataFusion, and joins that leave them where they are.

mod config;
pub mod hash;
mod scan;
mod spec;

pub use config::{BucketJoinConfig, Verify};
pub use scan::{BucketScanExec, BucketScanParts};
pub use spec::BucketSpec;
