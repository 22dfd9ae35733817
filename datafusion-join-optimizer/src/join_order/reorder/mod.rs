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
use movable::Scope;
use search::Search;

use super::{JoinOptimizer, Plan};

impl JoinOptimizer<'_> {
    /// `plan` with each group of joins in a better order, where there is one.
    #[recursive::recursive]
    pub(super) fn reorder(&mut self, plan: Plan) -> Result<Transformed<Plan>> {
        let scope = |keyless_joins| Scope {
            semi_joins: self.config.move_semi_joins,
            keyless_joins,
        };
        let (narrow, wide) = (scope(false), scope(true));
        // A group that a cross join holds together has no order at all, so it is tried without those next.
        if self.has_keyless_joins
            && let Some(graph) = flatten::flatten(&plan, wide, &mut self.estimator)
            && let Some(reordered) = self.reordered(&graph, &plan)?
        {
            return Transformed::yes(reordered)
                .transform_data(|group| self.reorder_beneath(group, &graph));
        }
        let Some(graph) = flatten::flatten(&plan, narrow, &mut self.estimator) else {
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
