//! What the datafusion-joins crates share.
