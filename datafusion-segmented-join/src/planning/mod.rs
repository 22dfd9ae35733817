//! The rewrites that put the operator into a plan, as plain functions.
//!
//! They take a plan that DataFusion's rules have finished with, and the options of a session in which
//! [`register_nodes`] or [`install_on`](crate::install_on) has run.

mod needs;
mod operators;
mod runtime_filters;
mod share;
mod swap;
mod top_rows;

use datafusion::execution::SessionStateBuilder;
use datafusion_joins_common::node::NodeRegistry;

pub use crate::float_bounds::distrust_float_bounds;
pub(crate) use operators::use_own_operators;
pub use runtime_filters::add_runtime_filters;
pub use share::replace_build_sides;
pub use swap::use_segmented_joins;

use crate::exec::SegmentedHashJoinExec;
use crate::operators::OperatorExec;
use crate::runtime_filter::RuntimeFilterExec;
use crate::scan::SelectiveScanExec;

/// Makes this crate's plan nodes known to the rules of a session, and adds no rule.
pub fn register_nodes(builder: &mut SessionStateBuilder) {
    NodeRegistry::register::<SegmentedHashJoinExec>(builder);
    NodeRegistry::register::<RuntimeFilterExec>(builder);
    NodeRegistry::register::<OperatorExec>(builder);
    NodeRegistry::register::<SelectiveScanExec>(builder);
}
