//! Tests of what the crates share.

mod estimate;
