//! Bucketed tables for Apache DataFusion, and joins that leave them where they are.

mod config;
pub mod hash;
mod spec;

pub use config::{BucketJoinConfig, Verify};
pub use spec::BucketSpec;
