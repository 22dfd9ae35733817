//! Builds `NOT IN` on its list when that is short. DataFusion always builds on the outer rows,
//! because only its left anti join knows about nulls.
//!
//! ```text
//! HashJoinExec: LeftAnti, null_aware     FilterExec: rows = 0 OR (rows = keys AND key IS NOT NULL)
//!   outer                            =>    CrossJoinExec
//!   list                                     AggregateExec: count(*) AS rows, count(key) AS keys
//!                                              list
//!                                            HashJoinExec: RightAnti
//!                                              list
//!                                              outer
//! ```
//!
//! The filter is SQL's rule: an empty list keeps every row, a null in the list keeps none, and
//! otherwise a null key is dropped. The list is read twice, so it must be cheap and repeatable.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::datasource::source::DataSourceExec;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, is_not_null, lit};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, HashJoinExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;

use super::cost::{self, Size};
use super::{JoinOptimizer, Plan};

/// The cost of reading a row of the list's tables once more, and filtering it.
const RESCAN_ROW: f64 = 20.0;
const COUNTS: [&str; 2] = ["__list_rows", "__list_keys"];

impl JoinOptimizer<'_> {
    /// `plan` built on its list, if it is a `NOT IN` and that clearly pays.
    pub(super) fn stream_not_in(&mut self, plan: &Plan) -> Result<Option<Plan>> {
        let join = plan.downcast_ref::<HashJoinExec>().filter(|join| {
            join.null_aware
                && join.filter.is_none()
                && join.projection.is_none()
                && join.null_equality == NullEquality::NullEqualsNothing
        });
        let Some((join, [(outer_key, list_key)])) = join.map(|join| (join, join.on())) else {
            return Ok(None);
        };
        let (Some(outer_column), Some(inputs)) = (
            outer_key.downcast_ref::<Column>(),
            self.estimator.of_inputs(join),
        ) else {
            return Ok(None);
        };
        let outer = Size::of(&join.left, &inputs[0]);
        let list = Size::of(&join.right, &inputs[1]);
        let streamed = cost::of_hash_join(list, outer) + inputs[1].scanned_rows * RESCAN_ROW;
        if !cost::is_clear_gain(cost::of_hash_join(outer, list), streamed)
            || outer_key.data_type(&join.left.schema())?.is_nested()
            || is_volatile(list_key)
            || join.right.exists(|node| Ok(!is_repeatable(node)))?
        {
            return Ok(None);
        }

        let on = vec![(list_key.clone(), outer_key.clone())];
        let (list_plan, outer_plan) = (join.right.clone(), join.left.clone());
        let unlisted = HashJoinExecBuilder::new(list_plan, outer_plan, on, JoinType::RightAnti)
            .with_partition_mode(cost::partition_mode(list, &join.left, self.options))
            .build_exec()?;
        let counts = counts(reset_plan_states(join.right.clone())?, list_key)?;
        let counted = Arc::new(CrossJoinExec::new(counts, unlisted));
        let outer_columns = (0..plan.schema().fields().len()).map(|index| COUNTS.len() + index);
        let filter = FilterExecBuilder::new(null_rule(outer_column)?, counted)
            .apply_projection(Some(outer_columns.collect()))?
            .with_default_selectivity(100);
        Ok(Some(Arc::new(filter.build()?)))
    }
}

/// Whether `node` gives the same rows each time that it runs on the same input.
fn is_repeatable(node: &Plan) -> bool {
    if node.fetch().is_some() {
        false
    } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
        !is_volatile(filter.predicate())
    } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        !projection.expr().iter().any(|it| is_volatile(&it.expr))
    } else {
        node.is::<DataSourceExec>()
    }
}

fn counts(list: Plan, key: &PhysicalExprRef) -> Result<Plan> {
    let schema = list.schema();
    let count = |(argument, name): (PhysicalExprRef, &str)| {
        let count = AggregateExprBuilder::new(count_udaf(), vec![argument]);
        Ok(Arc::new(count.schema(schema.clone()).alias(name).build()?))
    };
    let arguments = [lit(1i64), key.clone()].into_iter().zip(COUNTS);
    Ok(Arc::new(AggregateExec::try_new(
        AggregateMode::Single,
        PhysicalGroupBy::new(Vec::new(), Vec::new(), Vec::new(), false),
        arguments.map(count).collect::<Result<_>>()?,
        vec![None; COUNTS.len()],
        list,
        schema.clone(),
    )?))
}

fn null_rule(key: &Column) -> Result<PhysicalExprRef> {
    let binary = |left, op, right| Arc::new(BinaryExpr::new(left, op, right)) as PhysicalExprRef;
    let count = |index: usize| Arc::new(Column::new(COUNTS[index], index)) as PhysicalExprRef;
    let key = Arc::new(Column::new(key.name(), COUNTS.len() + key.index()));
    let has_no_null = binary(count(0), Operator::Eq, count(1));
    Ok(binary(
        binary(count(0), Operator::Eq, lit(0i64)),
        Operator::Or,
        binary(has_no_null, Operator::And, is_not_null(key)?),
    ))
}
