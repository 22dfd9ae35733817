//! Builds each hash join on the input that is really the smaller.
//!
//! ```text
//! HashJoinExec: Left                         HashJoinExec: Right
//!   orders                            =>       lineitem of a few parts
//!   lineitem of a few parts                    orders
//! ```

use datafusion::common::Result;
use datafusion::physical_plan::joins::HashJoinExec;

use super::cost::{self, Size};
use super::{JoinOptimizer, Plan};

impl JoinOptimizer<'_> {
    /// `plan` with its inputs swapped, if it is a hash join and that clearly pays.
    pub(super) fn choose_build_side(&mut self, plan: &Plan) -> Result<Option<Plan>> {
        let Some(join) = plan.downcast_ref::<HashJoinExec>() else {
            return Ok(None);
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
}
