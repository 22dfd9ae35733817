//! Builds each hash join on the input that is really the smaller.
//!
//! ```text
//! HashJoinExec: Left                         HashJoinExec: Right
//!   orders                            =>       lineitem of a few parts
//!   lineitem of a few parts                    orders
//! ```

use datafusion::common::Result;
use datafusion::physical_plan::joins::HashJoinExec;

use super::{Plan, Planner, cost};

impl Planner<'_> {
    /// `plan` with its inputs swapped, if it is a hash join and that clearly pays.
    pub(super) fn choose_build_side(&mut self, plan: &Plan) -> Result<Option<Plan>> {
        let Some(join) = plan.downcast_ref::<HashJoinExec>() else {
            return Ok(None);
        };
        if join.null_aware || !join.join_type.supports_swap() {
            return Ok(None);
        }
        let Some(inputs) = self.estimator.of_inputs(join) else {
            return Ok(None);
        };
        let [left, right] = inputs.map(|input| input.size());
        let (now, swapped) = (
            cost::of_matching(left, right),
            cost::of_matching(right, left),
        );
        if !cost::is_clear_gain(now, swapped) {
            return Ok(None);
        }
        let mode = cost::partition_mode(right, &join.left, self.options);
        join.swap_inputs(mode).map(Some)
    }
}
