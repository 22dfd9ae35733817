//! The rules. Both checks describe a join in the same terms and get the same verdict.

use datafusion::common::JoinType;

use crate::config::JoinWatchdogConfig;
use crate::finding::Reason;
use crate::join::{Build, Join, Size};

/// An input with no more rows than this is a lookup list, whatever it is paired with.
const LOOKUP_ROWS: f64 = 1000.0;

pub(crate) struct Verdict {
    pub reason: Reason,
    /// The sizes of the inputs, as far as they count toward the reason.
    pub sizes: [Size; 2],
}

/// What is wrong with `join`, if anything.
pub(crate) fn judge(join: &Join, config: &JoinWatchdogConfig) -> Option<Verdict> {
    let sizes @ [left, right] = join.inputs.map(Size::of);
    if let Some(rows) = join.spec.product_rows(join.inputs) {
        let sizes = [left.with_rows(rows[0]), right.with_rows(rows[1])];
        if is_large_product(sizes, config) {
            let reason = Reason::Cartesian;
            return Some(Verdict { reason, sizes });
        }
    }

    let held_whole = join.build != Build::NotWhole;
    let reason = if join.spec.keys.is_empty() {
        // Joining to one row is how DataFusion evaluates some scalar subqueries.
        let is_scalar = right.rows.is_some_and(|rows| rows <= 1.0);
        let buffers_large_side = join.spec.join_type != JoinType::Inner
            && held_whole
            && left.passes(config.broadcast_threshold as f64);
        (buffers_large_side && !is_scalar).then_some(Reason::SecondBNLJ)
    } else {
        let limit = config.broadcast_limit();
        let oversized =
            left.passes(limit) && (held_whole || (config.strict && right.passes(limit)));
        oversized.then_some(Reason::OversizedBroadcastFallback)
    };
    reason.map(|reason| Verdict { reason, sizes })
}

fn is_large_product([left, right]: [Size; 2], config: &JoinWatchdogConfig) -> bool {
    let Some((left_rows, right_rows)) = left.rows.zip(right.rows) else {
        return false;
    };
    let threshold = config.broadcast_threshold as f64;
    let fewer_rows = left_rows.min(right_rows).round();
    (fewer_rows > 1.0 && left.passes(threshold) && right.passes(threshold))
        || (fewer_rows > LOOKUP_ROWS && left_rows * right_rows > config.max_pairs as f64)
}
