//! What a walk from the root carries down: how much of a node's layout its ancestors rely on.

use datafusion::physical_expr::AcrossPartitions;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_joins_common::Plan;
use datafusion_joins_common::node::{NodeRegistry, Reliance};
use datafusion_joins_common::repair::can_restore;

/// What the ancestors need of a node's output.
#[derive(Clone, Copy)]
pub struct Needs {
    pub partitioning: Partitions,
    pub order: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Partitions {
    Any,
    /// A hash partitioning, which an exchange can restore.
    Restorable,
    /// Rows must stay where they are.
    Fixed,
}

impl Needs {
    /// What the caller of a query needs.
    pub const ROOT: Self = Self {
        partitioning: Partitions::Any,
        order: true,
    };

    pub fn of_input(self, node: &dyn ExecutionPlan, input: usize, nodes: &NodeRegistry) -> Self {
        let partitioning = match nodes.partitioning_reliance(node, input) {
            Reliance::Never => Partitions::Any,
            Reliance::PassedOn => self.partitioning,
            Reliance::Always if can_restore(node.children()[input].output_partitioning()) => {
                Partitions::Restorable
            }
            Reliance::Always => Partitions::Fixed,
        };
        let order = nodes.relies_on_order(node, input, self.order);
        Self {
            partitioning,
            order,
        }
    }

    /// Whether `node` has an order for anything to rely on. A single partition may have one without
    /// declaring it, once a projection has dropped the sort column.
    pub fn order_of(self, node: &Plan) -> bool {
        let constants = node.equivalence_properties().constants();
        self.order
            && (node.output_ordering().is_some()
                || node.output_partitioning().partition_count() == 1
                || constants
                    .iter()
                    .any(|constant| constant.across_partitions == AcrossPartitions::Heterogeneous))
    }
}
