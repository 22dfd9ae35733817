//! A join's condition as SQL text.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::JoinSide;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion_joins_common::estimate::JoinShape;

use crate::finding::shorten;

const MOST_CHARS: usize = 1024;

/// `swapped` says that the user wrote the inputs in the other order.
pub(super) fn condition(join: &JoinShape, swapped: bool) -> Option<String> {
    let mut parts = Vec::new();
    for (left, right) in join.keys {
        let (left, right) = (fmt_sql(left.as_ref()), fmt_sql(right.as_ref()));
        parts.push(if swapped {
            format!("{right} = {left}")
        } else {
            format!("{left} = {right}")
        });
    }
    if let Some(filter) = &join.filter {
        let filter = with_sides_named(filter, swapped);
        let filter = fmt_sql(filter.as_ref());
        parts.push(if parts.is_empty() {
            filter.to_string()
        } else {
            format!("({filter})")
        });
    }
    (!parts.is_empty()).then(|| shorten(&parts.join(" AND "), MOST_CHARS))
}

/// Physical columns have no table, so `a.k < b.k` would read `k < k`. This makes it
/// `left.k < right.k`.
fn with_sides_named(filter: &JoinFilter, swapped: bool) -> PhysicalExprRef {
    let columns = collect_columns(filter.expression());
    let mut seen = HashSet::new();
    let names = columns.iter().map(Column::name);
    let repeated: HashSet<_> = names.filter(|&name| !seen.insert(name)).collect();
    let rename = |expr: PhysicalExprRef| {
        if let Some(column) = expr.downcast_ref::<Column>()
            && repeated.contains(column.name())
            && let Some(origin) = filter.column_indices().get(column.index())
        {
            let is_left = (origin.side == JoinSide::Left) != swapped;
            let side = if is_left { "left" } else { "right" };
            let name = format!("{side}.{}", column.name());
            return Ok(Transformed::yes(
                Arc::new(Column::new(&name, column.index())) as _,
            ));
        }
        Ok(Transformed::no(expr))
    };
    let original = || Arc::clone(filter.expression());
    original()
        .transform(rename)
        .map_or_else(|_| original(), |renamed| renamed.data)
}
