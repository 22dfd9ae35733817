//! The rules. Both checks describe a join in the same terms and get the same verdict.

use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::joins::utils::JoinFilter;

use crate::condition::condition;
use crate::config::JoinWatchdogConfig;
use crate::estimate::{Estimate, table_names};
use crate::finding::{Finding, Reason};
use crate::hint::hint;

/// An input with no more rows than this is a lookup list, whatever it is paired with.
const LOOKUP_ROWS: f64 = 1000.0;
const MOST_TABLES: usize = 32;

/// How a join holds its left input while the right streams past.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Build {
    /// In partitions, not at all, or in a way that has yet to be chosen.
    NotWhole,
    /// Whole, as DataFusion chose to.
    Whole,
    /// Whole, because `NOT IN` over nullable values can run no other way.
    NullAware,
}

pub(crate) struct Join<'a> {
    pub join_type: JoinType,
    pub left: &'a Estimate,
    pub right: &'a Estimate,
    pub keys: &'a [(PhysicalExprRef, PhysicalExprRef)],
    pub filter: Option<&'a JoinFilter>,
    pub build: Build,
}

/// What is wrong with `join`, if anything. The finding's `sql` is left empty.
pub(crate) fn judge(join: &Join, config: &JoinWatchdogConfig) -> Option<Finding> {
    let paired = join.inputs_if_product();
    if let Some((left, right)) = &paired
        && is_large_product(left, right, config)
    {
        let product = Join {
            left,
            right,
            ..*join
        };
        return Some(describe(&product, Reason::Cartesian, config));
    }

    let held_whole = join.build != Build::NotWhole;
    if join.keys.is_empty() {
        // Joining to one row is how DataFusion evaluates some scalar subqueries.
        let is_scalar = join.right.rows.is_some_and(|rows| rows <= 1.0);
        let buffers_large_side = join.join_type != JoinType::Inner
            && held_whole
            && join.left.passes(config.broadcast_threshold as f64);
        (buffers_large_side && !is_scalar).then(|| describe(join, Reason::SecondBNLJ, config))
    } else {
        let limit = config.broadcast_limit();
        let oversized =
            join.left.passes(limit) && (held_whole || (config.strict && join.right.passes(limit)));
        oversized.then(|| describe(join, Reason::OversizedBroadcastFallback, config))
    }
}

fn is_large_product(left: &Estimate, right: &Estimate, config: &JoinWatchdogConfig) -> bool {
    let Some((left_rows, right_rows)) = left.rows.zip(right.rows) else {
        return false;
    };
    let threshold = config.broadcast_threshold as f64;
    let fewer_rows = left_rows.min(right_rows).round();
    (fewer_rows > 1.0 && left.passes(threshold) && right.passes(threshold))
        || (fewer_rows > LOOKUP_ROWS && left_rows * right_rows > config.max_pairs as f64)
}

fn describe(join: &Join, reason: Reason, config: &JoinWatchdogConfig) -> Finding {
    // DataFusion swaps inputs to build on the smaller. The user knows the order they wrote.
    let swapped = matches!(
        (join.left.first_position(), join.right.first_position()),
        (Some(left), Some(right)) if left > right
    );
    let (join_type, left, right) = if swapped {
        (join.join_type.swap(), join.right, join.left)
    } else {
        (join.join_type, join.left, join.right)
    };
    let whole = |estimate: Option<f64>| estimate.map(|value| value.round() as u64);
    let mut tables = table_names(left.tables.iter().chain(&right.tables));
    tables.truncate(MOST_TABLES);
    Finding {
        sql: String::new(),
        join_type,
        reason,
        left_size: whole(left.bytes()),
        right_size: whole(right.bytes()),
        broadcast_threshold: config.broadcast_threshold,
        broadcast_ratio: config.broadcast_ratio,
        tables,
        condition: condition(join, swapped),
        hint: hint(join, reason),
        left_rows: whole(left.rows),
        right_rows: whole(right.rows),
        action: config.action,
    }
}
