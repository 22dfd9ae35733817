//! The rules. Both checks describe a join in the same terms and get the same verdict.

use datafusion::common::JoinType;
use datafusion_joins_common::estimate::FanOut;

use crate::config::JoinWatchdogConfig;
use crate::finding::Reason;
use crate::join::{Build, Join, Size};

/// An input with no more rows than this is a lookup list, whatever it is paired with.
const LOOKUP_ROWS: f64 = 1000.0;

/// An exploding join makes at least this many times the rows of its inputs.
const MIN_FAN_OUT: f64 = 10.0;

pub(crate) struct Verdict {
    pub reason: Reason,
    /// The sizes of the inputs, as far as they count toward the reason.
    pub sizes: [Size; 2],
    pub blow_up: Option<BlowUp>,
}

/// The evidence for [`Reason::ExplodingJoin`].
#[derive(Clone, Copy)]
pub(crate) enum BlowUp {
    Estimated(FanOut),
    /// The pairs that a running join has compared so far.
    Counted(f64),
}

/// What is wrong with `join`, if anything. `runs_to_its_end` is false beneath a `LIMIT`.
pub(crate) fn judge(
    join: &Join,
    runs_to_its_end: bool,
    config: &JoinWatchdogConfig,
) -> Option<Verdict> {
    by_shape(join, config).or_else(|| by_fan_out(join, config).filter(|_| runs_to_its_end))
}

/// The same for a join that has compared `pairs` of the `rows` that it has read.
pub(crate) fn judge_running(join: &Join, pairs: f64, rows: [f64; 2]) -> Option<Verdict> {
    let is_loop = join.spec.keys.is_empty() && !join.is_indexed;
    let is_harmless = is_loop && rows[0] <= LOOKUP_ROWS;
    (!is_harmless && pairs > MIN_FAN_OUT * (rows[0] + rows[1])).then(|| Verdict {
        reason: match is_loop {
            true => Reason::Cartesian,
            false => Reason::ExplodingJoin,
        },
        sizes: [0, 1].map(|side| Size::of(join.inputs[side]).with_rows(Some(rows[side]))),
        blow_up: Some(BlowUp::Counted(pairs)),
    })
}

fn by_fan_out(join: &Join, config: &JoinWatchdogConfig) -> Option<Verdict> {
    let sizes @ [left, right] = join.inputs.map(Size::of);
    let least = (MIN_FAN_OUT * (left.rows? + right.rows?)).max(config.max_pairs as f64);
    // A product has rules of its own.
    let is_product = !join.is_indexed && join.spec.product_rows(join.inputs).is_some();
    let fan_out = join
        .spec
        .fan_out(join.inputs, least)
        .filter(|_| !is_product)?;
    Some(Verdict {
        reason: Reason::ExplodingJoin,
        sizes,
        blow_up: Some(BlowUp::Estimated(fan_out)),
    })
}

fn by_shape(join: &Join, config: &JoinWatchdogConfig) -> Option<Verdict> {
    let sizes @ [left, right] = join.inputs.map(Size::of);
    let product = join.spec.product_rows(join.inputs);
    if product.is_some() && join.is_indexed {
        return None;
    } else if let Some(rows) = product {
        let sizes = [left.with_rows(rows[0]), right.with_rows(rows[1])];
        if is_large_product(sizes, config) {
            let reason = Reason::Cartesian;
            return Some(Verdict {
                reason,
                sizes,
                blow_up: None,
            });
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
    reason.map(|reason| Verdict {
        reason,
        sizes,
        blow_up: None,
    })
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
