//! Makes `EXCEPT ALL` and `INTERSECT ALL` count copies.
//!
//! DataFusion plans them as a null-safe anti or semi join on every column, so one match decides for
//! all copies of a row. Here the left copies are numbered and the right ones counted, and copy `n`
//! matches only if the right side has at least `n`.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DFSchema, NullEquality, Result, plan_datafusion_err};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, ExprSchemable, Join, JoinConstraint, JoinType, LogicalPlan,
    LogicalPlanBuilder, ident, lit,
};

const COPY: &str = "__copy";
const COPIES: &str = "__copies";

pub fn count_copies(join: Join) -> Result<Transformed<LogicalPlan>> {
    // The distinct forms have one copy of each left row, for which the plain join is right.
    if !is_set_operation(&join) || matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_))) {
        return Ok(Transformed::no(LogicalPlan::Join(join)));
    }
    let (left, right) = (join.left.schema(), join.right.schema());
    let (mut left_keys, mut right_keys, mut on) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (left_field, right_field)) in left.fields().iter().zip(right.fields()).enumerate() {
        let common = common_type(left_field.data_type(), right_field.data_type())?;
        let (left_key, name) = (key(left, index, &common)?, format!("__key_{index}"));
        on.push((left_key.clone(), ident(&name)));
        left_keys.push(left_key);
        right_keys.push(key(right, index, &common)?.alias(name));
    }
    let columns = left.columns();
    let copy = row_number().partition_by(left_keys).build()?.alias(COPY);
    let numbered = LogicalPlanBuilder::from(join.left).window([copy])?;
    let counted = LogicalPlanBuilder::from(join.right).project(right_keys)?;
    let groups = counted.schema().columns().into_iter().map(Expr::Column);
    let counted = counted.aggregate(groups, [count(lit(1)).alias(COPIES)])?;
    let (numbered, counted) = (numbered.build()?, counted.build()?);
    let copies = ident(COPIES).cast_to(&DataType::UInt64, counted.schema())?;
    let join = Join::try_new(
        Arc::new(numbered),
        Arc::new(counted),
        on,
        Some(ident(COPY).lt_eq(copies)),
        join.join_type,
        JoinConstraint::On,
        NullEquality::NullEqualsNull,
        false,
    )?;
    let rows = LogicalPlanBuilder::from(LogicalPlan::Join(join));
    let rows = rows.project(columns.into_iter().map(Expr::Column))?;
    rows.build().map(Transformed::yes)
}

/// The optimizer can give `EXISTS (... IS NOT DISTINCT FROM ...)` the very shape of a set operation.
/// `Using` tells the two apart, and changes nothing else in a join that returns one side.
pub fn mark_as_plain_join(mut join: Join) -> Transformed<LogicalPlan> {
    let is_lookalike = is_set_operation(&join);
    if is_lookalike {
        join.join_constraint = JoinConstraint::Using;
    }
    Transformed::new_transformed(LogicalPlan::Join(join), is_lookalike)
}

/// Whether `join` has the shape that `LogicalPlanBuilder::except` and `intersect` build.
pub fn is_set_operation(join: &Join) -> bool {
    // The builder finds each key by its bare name. In a view, the key may have been cast since.
    let are_columns_of = |side: &LogicalPlan, keys: Vec<&Expr>| {
        let names = side
            .schema()
            .fields()
            .iter()
            .map(|it| Some(it.name().as_str()));
        names.eq(keys
            .iter()
            .map(|it| it.get_as_join_column().map(Column::name)))
    };
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && join.join_constraint == JoinConstraint::On
        && join.filter.is_none()
        && !join.on.is_empty()
        && are_columns_of(&join.left, join.on.iter().map(|it| &it.0).collect())
        && are_columns_of(&join.right, join.on.iter().map(|it| &it.1).collect())
}

fn common_type(left: &DataType, right: &DataType) -> Result<DataType> {
    let is_mixed = |a: &DataType, b: &DataType| a.is_decimal() && b.is_floating();
    if is_mixed(left, right) || is_mixed(right, left) {
        // DataFusion would choose a decimal, which large floats overflow.
        return Ok(DataType::Float64);
    }
    comparison_coercion(left, right).ok_or_else(|| {
        plan_datafusion_err!("EXCEPT ALL and INTERSECT ALL cannot compare {left} with {right}")
    })
}

fn key(schema: &DFSchema, index: usize, data_type: &DataType) -> Result<Expr> {
    Expr::from(schema.qualified_field(index)).cast_to(data_type, schema)
}
