//! For rules that rewrite joins: repairing a plan around a rewrite, and installing the rule.

pub(crate) mod namesakes;
mod reliance;
mod repair;
pub(crate) mod rule;
mod session;
mod share;

pub use crate::ordering::buckets::{BucketLayout, recognise_bucket_scans};
pub use crate::ordering::can_collect;
pub use reliance::relies_on_order;
pub use repair::replace_inputs;
pub use session::{insert_rule, rebuild_context};
pub use share::replace_build_sides;
