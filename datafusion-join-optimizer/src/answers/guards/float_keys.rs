//! Makes all NaNs one key, greater than any number, and -0.0 the same key as 0.0 inside lists and structs.
//!
//! DataFusion hashes and compares floats by their bits, and `normalize_float_zero` reaches only a
//! plain column. So the keys themselves are rewritten, and every exchange, filter, spill file and join
//! operator then sees one form. Groups and window partitions get the same form: a subquery or a set
//! operation joins them back, and would find two where it expects one.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, make_array};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float16Type, Float32Type, Float64Type};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion_joins_common::cast::FLOAT_KEY;
use datafusion_joins_common::rules::Logical;

use super::wrappers::{Rewritten, guard_logical, register};

static CANONICAL: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Arc::new(Canonical(Signature::any(1, Volatility::Immutable)).into()));

pub fn install_on(builder: &mut SessionStateBuilder) {
    register(builder, CANONICAL.clone());
    // By this rule subqueries are joins, and no filter has been inferred from a key.
    guard_logical(builder, EliminateCrossJoin::new(), before_rule);
}

fn before_rule(rule: &Logical, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    // Without a join or a set operation, a query keeps the plans that rely on a sorted float column.
    let search = plan.apply_with_subqueries(|node| {
        Ok(match node {
            LogicalPlan::Join(_) | LogicalPlan::Union(_) | LogicalPlan::Subquery(_) => {
                TreeNodeRecursion::Stop
            }
            _ => TreeNodeRecursion::Continue,
        })
    })?;
    match search {
        TreeNodeRecursion::Stop => rewrite(plan)?.transform_data(|plan| rule.rewrite(plan, config)),
        _ => rule.rewrite(plan, config),
    }
}

#[recursive::recursive]
fn rewrite(plan: LogicalPlan) -> Rewritten {
    (plan.map_uncorrelated_subqueries(rewrite)?)
        .transform_sibling(|plan| plan.map_children(rewrite))?
        .transform_data(rewrite_keys)
}

fn rewrite_keys(mut plan: LogicalPlan) -> Rewritten {
    let mut is_changed = false;
    let mut canonicalize = |key: &mut Expr, input: &DFSchema| {
        let is_done = matches!(key, Expr::ScalarFunction(call) if call.func == *CANONICAL);
        if !is_done && key.get_type(input).is_ok_and(|it| holds_floats(&it)) {
            *key = CANONICAL.call(vec![std::mem::take(key)]);
            is_changed = true;
        }
    };
    match &mut plan {
        LogicalPlan::Join(join) => {
            let (left, right) = (join.left.schema(), join.right.schema());
            for (left_key, right_key) in &mut join.on {
                canonicalize(left_key, left);
                canonicalize(right_key, right);
            }
            // The sides of a set operation may share names, but such a join has no filter.
            if let Some(filter) = &mut join.filter
                && let Ok(both) = left.join(right)
            {
                for_each_compared(filter, |operand| canonicalize(operand, &both))?;
            }
        }
        LogicalPlan::Filter(filter) => {
            let input = filter.input.schema();
            for_each_compared(&mut filter.predicate, |it| canonicalize(it, input))?;
        }
        LogicalPlan::Projection(projection) => {
            let input = projection.input.schema();
            for value in &mut projection.expr {
                in_comparisons(value, |it| canonicalize(it, input))?;
            }
        }
        LogicalPlan::Aggregate(aggregate) => {
            let input = aggregate.input.schema();
            for function in &mut aggregate.aggr_expr {
                in_comparisons(function, |it| canonicalize(it, input))?;
            }
            for key in &mut aggregate.group_expr {
                keeping_name(key, &mut |key| canonicalize(key, input))?;
            }
        }
        LogicalPlan::Window(window) => {
            let input = window.input.schema();
            for function in &mut window.window_expr {
                keeping_name(function, &mut |function| {
                    if let Expr::WindowFunction(function) = function {
                        let keys = function.params.partition_by.iter_mut();
                        keys.for_each(|key| canonicalize(key, input));
                    }
                })?;
            }
        }
        _ => {}
    }
    Ok(Transformed::new_transformed(plan, is_changed))
}

/// Visits both operands of each comparison in `predicate`, unless one is a constant.
fn for_each_compared(predicate: &mut Expr, mut visit: impl FnMut(&mut Expr)) -> Result<()> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let varies = |it: &Expr| it.any_column_refs() || matches!(it, Expr::ScalarSubquery(_));
    let visited = std::mem::take(predicate).transform_up(|mut node| {
        if let Expr::BinaryExpr(test) = &mut node
            && matches!(
                test.op,
                Eq | NotEq | IsNotDistinctFrom | IsDistinctFrom | Lt | LtEq | Gt | GtEq
            )
            && varies(&test.left)
            && varies(&test.right)
        {
            visit(&mut test.left);
            visit(&mut test.right);
        }
        Ok(Transformed::no(node))
    });
    *predicate = visited?.data;
    Ok(())
}

/// [`for_each_compared`] for an expression that gives a column its name.
fn in_comparisons(value: &mut Expr, visit: impl FnMut(&mut Expr)) -> Result<()> {
    if value.try_as_col().is_some() {
        return Ok(());
    }
    let name = NamePreserver::new_for_projection().save(value);
    for_each_compared(value, visit)?;
    *value = name.restore(std::mem::take(value));
    Ok(())
}

/// Applies `change` beneath the aliases of `expr`, or to each member of a grouping set.
fn keeping_name(expr: &mut Expr, change: &mut dyn FnMut(&mut Expr)) -> Result<()> {
    *expr = match std::mem::take(expr) {
        parent @ (Expr::Alias(_) | Expr::GroupingSet(_)) => {
            let is_named = matches!(parent, Expr::Alias(_));
            let changed = parent.map_children(|mut child| {
                keeping_name(&mut child, change)?;
                Ok(Transformed::yes(if is_named {
                    child.unalias()
                } else {
                    child
                }))
            });
            changed?.data
        }
        mut plain => {
            let name = NamePreserver::new_for_projection().save(&plain);
            change(&mut plain);
            name.restore(plain)
        }
    };
    Ok(())
}

fn holds_floats(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Dictionary(_, values) => holds_floats(values),
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _)
        | RunEndEncoded(_, item) => holds_floats(item.data_type()),
        Struct(fields) => fields.iter().any(|it| holds_floats(it.data_type())),
        Union(fields, _) => fields.iter().any(|(_, it)| holds_floats(it.data_type())),
        other => other.is_floating(),
    }
}

/// `array` with one NaN for all, and no negative zero, at any depth.
fn canonical(array: ArrayRef) -> Result<ArrayRef> {
    macro_rules! floats {
        ($type:ty) => {{
            type Float = <$type as ArrowPrimitiveType>::Native;
            // Adding zero changes -0.0 and no other number.
            let canonical = |it: Float| match it.is_nan() {
                true => Float::NAN,
                false => it + Float::default(),
            };
            Arc::new(array.as_primitive::<$type>().unary::<_, $type>(canonical))
        }};
    }
    Ok(match array.data_type() {
        DataType::Float16 => floats!(Float16Type),
        DataType::Float32 => floats!(Float32Type),
        DataType::Float64 => floats!(Float64Type),
        other if !holds_floats(other) => array,
        _ => {
            let data = array.to_data();
            let children = data.child_data().iter();
            let children = children.map(|it| Ok(canonical(make_array(it.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Canonical(Signature);

impl ScalarUDFImpl for Canonical {
    fn name(&self) -> &str {
        FLOAT_KEY
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(call.arg_fields[0].clone())
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        canonical(call.args[0].to_array(call.number_rows)?).map(ColumnarValue::Array)
    }
}
