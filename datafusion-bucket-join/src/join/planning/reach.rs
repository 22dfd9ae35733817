//! The buckets that a filtered input can be routed to.
//!
//! DataFusion carries a filter to the other side of a join only between plain columns, so a table
//! that is joined through a cast has not been pruned by it.

use datafusion::arrow::compute::cast;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee, collect_columns};
use datafusion::physical_plan::filter::FilterExec;
use datafusion_joins_common::node::NodeRegistry;

use super::Plan;
use crate::join::BucketRoute;
use crate::join::layout::source_column;

/// The most keys that are hashed. Far fewer already reach most buckets.
const MAX_KEYS: usize = 1 << 16;

/// The buckets to which `route` can send rows of `input`, if its filters list the keys.
pub fn reachable_buckets(
    route: &BucketRoute,
    input: &Plan,
    nodes: &NodeRegistry,
) -> Option<Vec<u32>> {
    let schema = input.schema();
    let lists = route
        .keys
        .iter()
        .map(|key| listed_values(input, source_column(key, &schema)?, nodes));
    let lists: Vec<_> = lists.collect::<Option<_>>()?;
    let combinations = lists
        .iter()
        .try_fold(1_usize, |keys, list| keys.checked_mul(list.len()));
    let combinations = combinations.filter(|keys| (1..=MAX_KEYS).contains(keys))?;
    let mut columns = Vec::new();
    let mut stride = 1;
    for (key, list) in route.keys.iter().zip(&lists) {
        let values = (0..combinations).map(|row| list[row / stride % list.len()].clone());
        let values = ScalarValue::iter_to_array(values).ok()?;
        columns.push(cast(&values, &key.data_type(&schema).ok()?).ok()?);
        stride *= list.len();
    }
    route.spec.buckets_as(&columns, &route.stored).ok()
}

/// The only values that `column` of `node` can have, by the nearest filter that lists them.
fn listed_values(
    mut node: &Plan,
    mut column: usize,
    nodes: &NodeRegistry,
) -> Option<Vec<ScalarValue>> {
    loop {
        let outputs = nodes.input_exprs(node.as_ref())?;
        let input = *node.children().first()?;
        column = source_column(&outputs[column], &input.schema())?;
        let filter = node.downcast_ref::<FilterExec>();
        if let Some(values) = filter.and_then(|it| list_in(it.predicate(), column)) {
            return Some(values);
        }
        node = input;
    }
}

fn list_in(predicate: &PhysicalExprRef, column: usize) -> Option<Vec<ScalarValue>> {
    // A guarantee knows its column by name alone, and a join can bring two of one name together.
    let columns = collect_columns(predicate);
    let name = columns.iter().find(|it| it.index() == column)?.name();
    if columns
        .iter()
        .any(|it| it.name() == name && it.index() != column)
    {
        return None;
    }
    let mut guarantees = LiteralGuarantee::analyze(predicate).into_iter();
    let list = guarantees.find(|it| it.guarantee == Guarantee::In && it.column.name == name)?;
    Some(list.literals.into_iter().collect())
}
