//! What the `datafusion-joins` crates share. Applications need it only to add a rule or a plan node
//! of their own that works with ours.
//!
//! A crate's `install_on` adds its rules at their [`Step`](rules::Step), and registers the
//! [`NodeProperties`](node::NodeProperties) of its plan nodes. [`install`] applies such a function
//! to a session that exists. The rules take sizes from [`estimate`], and put a plan together again
//! through [`repair`]. A crate declares its settings with [`settings!`].

mod async_methods;
pub mod cast;
pub mod depth;
pub mod estimate;
pub mod first_match;
mod install;
mod memory;
pub mod node;
pub mod planner;
pub mod repair;
pub mod rules;
mod safeguards;
pub mod secrets;
pub mod settings;
pub mod size;
pub mod table_format;
mod tasks;

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;

#[doc(hidden)]
pub use futures::future::BoxFuture;
pub use install::{builder_from, install};
pub use memory::default_memory_limit;
pub use safeguards::install_safeguards;
pub use tasks::in_parallel;

/// A physical plan.
pub type Plan = Arc<dyn ExecutionPlan>;
