//! Builds each join on the input that is really the smaller.
//!
//! ```text
//! HashJoinExec: Left                         HashJoinExec: Right
//!   orders                            =>       lineitem of a few parts
//!   lineitem of a few parts                    orders
//! ```

use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion_joins_common::first_match;

use super::cost::{self, Size};
use super::{JoinOptimizer, Plan};

impl JoinOptimizer<'_> {
    /// `plan` with its inputs swapped, if it is a join and that clearly pays.
    pub(super) fn choose_build_side(&mut self, plan: &Plan) -> Result<Option<Plan>> {
        if first_match::is_in_node(plan.as_ref()) {
            return Ok(None);
        }
        let Some(join) = plan.downcast_ref::<HashJoinExec>() else {
            return self.choose_side_of_loop(plan);
        };
        if join.null_aware || !join.join_type.supports_swap() {
            return Ok(None);
        }
        let Some([left, right]) = self.estimator.of_inputs(join) else {
            return Ok(None);
        };
        let (left, right) = (Size::of(&join.left, &left), Size::of(&join.right, &right));
        let (now, swapped) = (
            cost::of_hash_join(left, right),
            cost::of_hash_join(right, left),
        );
        if !cost::is_clear_gain(now, swapped) {
            return Ok(None);
        }
        let mode = cost::partition_mode(right, &join.left, self.options);
        join.swap_inputs(mode).map(Some)
    }

    /// Without keys a spill reads the probe side again and again, so even a guess is worth following.
    fn choose_side_of_loop(&mut self, plan: &Plan) -> Result<Option<Plan>> {
        let (nested, cross) = (
            plan.downcast_ref::<NestedLoopJoinExec>(),
            plan.downcast_ref::<CrossJoinExec>(),
        );
        let can_swap = cross.is_some() || nested.is_some_and(|it| it.join_type().supports_swap());
        if !can_swap || plan.boundedness().is_unbounded() || !cost::can_collect(plan.children()[0])
        {
            return Ok(None);
        }
        let [left, right] = [0, 1].map(|side| {
            let input = plan.children()[side];
            Size::of(input, &self.estimator.guess(input))
        });
        if !cost::is_clear_gain(
            cost::of_hash_join(left, right),
            cost::of_hash_join(right, left),
        ) {
            return Ok(None);
        }
        (nested.map(NestedLoopJoinExec::swap_inputs))
            .or(cross.map(CrossJoinExec::swap_inputs))
            .transpose()
    }
}
