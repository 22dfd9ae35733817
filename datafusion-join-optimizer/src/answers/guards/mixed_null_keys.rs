//! Hashes on every key of a join that has both `=` and `IS NOT DISTINCT FROM`.
//!
//! DataFusion's `ExtractEquijoinPredicate` leaves the second kind in the filter, which then tests every
//! pair that agrees on the first. Here such a key `k` becomes two that are never NULL: `k IS NULL`, and
//! `k` with a default in place of NULL.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::Operator;
use datafusion::logical_expr::utils::can_hash;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, case, cast, is_null, lit};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, conjunction_opt, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_joins_common::Plan;
use datafusion_joins_common::cast::value_type;
use datafusion_joins_common::rules::Step;

use super::columns_of;

pub fn install_on(builder: &mut SessionStateBuilder) {
    let step = Step::MixedNullKeys;
    step.install(builder, step.physical_rule(hash_null_safe_keys));
}

fn hash_null_safe_keys(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    let rewritten = plan.transform_up(|node| {
        let keyed = node.downcast_ref().map(with_all_keys).transpose()?;
        Ok(match keyed.flatten() {
            Some(join) => Transformed::yes(join),
            None => Transformed::no(node),
        })
    });
    Ok(rewritten?.data)
}

fn with_all_keys(join: &HashJoinExec) -> Result<Option<Plan>> {
    // A null-aware join gives NULL a meaning of its own in each key.
    let is_plain = !join.null_aware && join.projection.is_none();
    let Some(filter) = join.filter().filter(|_| is_plain) else {
        return Ok(None);
    };
    let (mut left_keys, mut right_keys, mut rest) = (Vec::new(), Vec::new(), Vec::new());
    for term in split_conjunction(filter.expression()) {
        match keys_of(term, join, filter) {
            Some([left, right]) => {
                left_keys.extend(left);
                right_keys.extend(right);
            }
            None => rest.push(term.clone()),
        }
    }
    if left_keys.is_empty() {
        return Ok(None);
    }
    let (left, left_keys) = with_key_columns(&join.left, left_keys, JoinSide::Left)?;
    let (right, right_keys) = with_key_columns(&join.right, right_keys, JoinSide::Right)?;
    let (_, sources) = build_join_schema(&left.schema(), &right.schema(), &join.join_type);
    let on = (join.on.iter().cloned()).chain(left_keys.into_iter().zip(right_keys));
    let rest = conjunction_opt(rest).map(|rest| {
        let columns = filter.column_indices().to_vec();
        JoinFilter::new(rest, columns, filter.schema().clone())
    });
    let keyed = join.builder().with_new_children(vec![left, right])?;
    let keyed = keyed.with_on(on.collect()).with_filter(rest);
    let keyed = keyed.recompute_properties().build_exec()?;

    let is_original = |source: &ColumnIndex| match source.side {
        JoinSide::Left => source.index < join.left.schema().fields().len(),
        JoinSide::Right => source.index < join.right.schema().fields().len(),
        JoinSide::None => true,
    };
    let columns = columns_of(&keyed).into_iter().zip(sources);
    let columns = columns.filter_map(|(column, source)| is_original(&source).then_some(column));
    Ok(Some(Arc::new(ProjectionExec::try_new(columns, keyed)?)))
}

/// `input` with `keys` as further columns, and those columns. A dynamic filter cannot follow keys
/// that are expressions with a part in common.
fn with_key_columns(
    input: &Plan,
    keys: Vec<PhysicalExprRef>,
    side: JoinSide,
) -> Result<(Plan, Vec<PhysicalExprRef>)> {
    let (mut columns, mut added) = (columns_of(input), Vec::<PhysicalExprRef>::new());
    for key in keys {
        let name = format!("__{side}_key_{}", added.len());
        added.push(Arc::new(Column::new(&name, columns.len())));
        columns.push((key, name));
    }
    Ok((
        Arc::new(ProjectionExec::try_new(columns, input.clone())?),
        added,
    ))
}

/// The left and the right keys that stand for `term`, if it is a null-safe equality of the two sides.
fn keys_of(
    term: &PhysicalExprRef,
    join: &HashJoinExec,
    filter: &JoinFilter,
) -> Option<[[PhysicalExprRef; 2]; 2]> {
    let equality = term.downcast_ref::<BinaryExpr>()?;
    if *equality.op() != Operator::IsNotDistinctFrom || is_volatile(term) {
        return None;
    }
    let keys = |side, input: &Plan| {
        let (operands, schema) = ([equality.left(), equality.right()], input.schema());
        let mut operands = operands.into_iter();
        let key = operands.find_map(|operand| over_input(operand, filter, side, &schema))?;
        without_nulls(key, &schema)
    };
    let (left, left_type) = keys(JoinSide::Left, &join.left)?;
    let (right, right_type) = keys(JoinSide::Right, &join.right)?;
    (left_type == right_type).then_some([left, right])
}

/// `operand` in terms of the input on `side`, if it reads that input and no other.
fn over_input(
    operand: &PhysicalExprRef,
    filter: &JoinFilter,
    side: JoinSide,
    input: &Schema,
) -> Option<PhysicalExprRef> {
    let source = |column: &Column| &filter.column_indices()[column.index()];
    let columns = collect_columns(operand);
    if columns.is_empty() || columns.iter().any(|column| source(column).side != side) {
        return None;
    }
    let renumbered = operand.clone().transform_up(|node| {
        Ok(match node.downcast_ref().map(|it| source(it).index) {
            Some(index) => {
                Transformed::yes(Arc::new(Column::new(input.field(index).name(), index)))
            }
            None => Transformed::no(node),
        })
    });
    Some(renumbered.ok()?.data)
}

fn without_nulls(key: PhysicalExprRef, input: &Schema) -> Option<([PhysicalExprRef; 2], DataType)> {
    let data_type = value_type(&key.data_type(input).ok()?).clone();
    let default = ScalarValue::new_default(&data_type).ok()?;
    if !can_hash(&data_type) || default.is_null() || default.data_type() != data_type {
        return None;
    }
    let is_missing = is_null(key.clone()).ok()?;
    let value = cast(key, input, data_type.clone()).ok()?;
    let value = case(None, vec![(is_missing.clone(), lit(default))], Some(value)).ok()?;
    Some(([is_missing, value], data_type))
}
