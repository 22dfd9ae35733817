//! Turns a verdict into a finding, in the terms of the query as it was written.

mod condition;
mod hint;

use crate::config::JoinWatchdogConfig;
use crate::finding::Finding;
use crate::join::{Join, Table, table_names};
use crate::policy::Verdict;

const MOST_TABLES: usize = 32;

/// `tables` are those that each input reads. The finding's `sql` is left empty.
pub(crate) fn describe(
    join: &Join,
    verdict: &Verdict,
    tables: &[Vec<Table>; 2],
    config: &JoinWatchdogConfig,
) -> Finding {
    // DataFusion swaps inputs to build on the smaller. The user knows the order they wrote.
    let first = |side: usize| tables[side].iter().filter_map(|it| it.position).min();
    let swapped = first(0)
        .zip(first(1))
        .is_some_and(|(left, right)| left > right);
    let (join_type, left, right) = match swapped {
        true => (join.spec.join_type.swap(), 1, 0),
        false => (join.spec.join_type, 0, 1),
    };
    let whole = |estimate: Option<f64>| estimate.map(|value| value.round() as u64);
    let mut names = table_names(tables[left].iter().chain(&tables[right]));
    names.truncate(MOST_TABLES);
    Finding {
        sql: String::new(),
        join_type,
        reason: verdict.reason,
        left_size: whole(verdict.sizes[left].bytes()),
        right_size: whole(verdict.sizes[right].bytes()),
        broadcast_threshold: config.broadcast_threshold,
        broadcast_ratio: config.broadcast_ratio,
        tables: names,
        condition: condition::condition(join.spec, swapped),
        hint: hint::hint(join, verdict, tables),
        left_rows: whole(verdict.sizes[left].rows),
        right_rows: whole(verdict.sizes[right].rows),
        action: config.action,
    }
}
