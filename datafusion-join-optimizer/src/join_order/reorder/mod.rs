//! Puts selective joins first: reorders inner and outer joins, and moves semi and anti joins to
//! where they cost least.
//!
//! ```text
//! Semi: order in big_orders              Inner
//!   Inner                                  Inner
//!     Inner                       =>         Semi: order in big_orders
//!       customer                               orders
//!       orders                               customer
//!     lineitem                             lineitem
//! ```
//!
//! Adjacent joins that may move ([`movable`]) are read into a graph ([`flatten`]). If [`search`]
//! finds a clearly cheaper order than the written one, [`assemble`] makes its plan.

mod assemble;
mod cardinality;
mod colocation;
mod flatten;
mod graph;
mod movable;
mod search;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};

use assemble::Assembler;
use graph::JoinGraph;
use search::Search;

use super::{JoinOptimizer, Plan};

impl JoinOptimizer<'_> {
    /// `plan` with each group of joins in a better order, where there is one.
    #[recursive::recursive]
    pub(super) fn reorder(&mut self, plan: Plan) -> Result<Transformed<Plan>> {
        let Some(graph) = flatten::flatten(&plan, &self.config, &mut self.estimator) else {
            return plan.map_children(|input| self.reorder(input));
        };
        let group = match self.reordered(&graph, &plan)? {
            Some(reordered) => Transformed::yes(reordered),
            None => Transformed::no(plan),
        };
        group.transform_data(|group| self.reorder_beneath(group, &graph))
    }

    fn reordered(&self, graph: &JoinGraph, written: &Plan) -> Result<Option<Plan>> {
        let mut search = Search::new(graph, !self.config.reorder_joins, self.options);
        let Some(order) = search.better_order() else {
            return Ok(None);
        };
        let assembler = Assembler {
            graph,
            order,
            search,
            options: self.options,
        };
        let plan = assembler.assemble(&written.schema())?;
        Ok((plan.schema() == written.schema()).then_some(plan))
    }

    /// Reorders within each relation of `graph`. `node` is one of them, or a node above them.
    #[recursive::recursive]
    fn reorder_beneath(&mut self, node: Plan, graph: &JoinGraph) -> Result<Transformed<Plan>> {
        match graph
            .relations
            .iter()
            .any(|it| Arc::ptr_eq(&it.plan, &node))
        {
            true => self.reorder(node),
            false => node.map_children(|input| self.reorder_beneath(input, graph)),
        }
    }
}
