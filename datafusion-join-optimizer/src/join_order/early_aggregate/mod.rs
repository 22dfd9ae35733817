//! Aggregates a fact table by its join keys, before the joins that fetch the names to group by.
//!
//! ```text
//! AggregateExec: Final, by name               AggregateExec: Final, by name
//!   AggregateExec: Partial, by name             HashJoinExec: id = customer
//!     HashJoinExec: id = customer       =>        customers
//!       customers                                 AggregateExec: Partial, by customer
//!       sales                                       sales
//! ```
//!
//! This is eager aggregation. Rows that agree in every column that the joins and the `GROUP BY` read
//! match the same rows and end in the same group, so one partial state can stand for them. A join
//! repeats or drops that state as it would each of the rows, so no key need be unique. A
//! count through a many-to-many join thus makes a row for each state, and not for each pair.

mod grouping_sets;
mod step;

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_joins_common::estimate::{Estimator, width_of};

use super::cost::{self, Size};
use super::{JoinOptimizer, Plan};
use step::PushDownStep;

/// The new plan may cost at most this share of the aggregate and the joins that it passes.
const MAX_COST_SHARE: f64 = 0.5;
const MAX_EXPRESSION_NODES: usize = 256;

impl JoinOptimizer<'_> {
    /// `plan` beneath some of its joins, if it is a partial aggregate and that clearly pays.
    pub(super) fn aggregate_early(&mut self, plan: &Plan) -> Result<Option<Plan>> {
        let Some(aggregate) = plan.downcast_ref().filter(|it| can_move(it)) else {
            return Ok(None);
        };
        let top = PartialAggregate {
            input: aggregate.input().clone(),
            keys: aggregate.group_expr().expr().to_vec(),
            functions: aggregate.aggr_expr().to_vec(),
            arguments: (aggregate.aggr_expr().iter().map(|it| it.expressions())).collect(),
        };
        let moved = self.push_down(&top)?;
        let states = match aggregate.group_expr().is_single() {
            true => moved,
            false => self.group_once(aggregate, &top, moved)?,
        };
        Ok(states.filter(|states| states.schema() == plan.schema()))
    }

    /// The output of `top`, from an aggregate beneath some of its joins, if that clearly pays.
    fn push_down(&mut self, top: &PartialAggregate) -> Result<Option<Plan>> {
        let mut steps: Vec<PushDownStep> = Vec::new();
        while let Some(next) = PushDownStep::of(
            steps.last().map_or(top, |it| &it.below),
            &mut self.estimator,
        )? {
            steps.push(next);
        }
        let Some(deepest) = self.best_depth(top, &steps) else {
            return Ok(None);
        };
        let mut states = steps[deepest].below.aggregate()?;
        for step in steps[..=deepest].iter().rev() {
            states = step.over(states)?;
        }
        Ok(Some(states))
    }

    /// The position in `steps` of the one after which the aggregate saves the most.
    fn best_depth(&mut self, top: &PartialAggregate, steps: &[PushDownStep]) -> Option<usize> {
        let partitions = self.options.execution.target_partitions;
        let mut before = top.cost(partitions, &mut self.estimator)?.0;
        let mut best = None;
        for (depth, step) in steps.iter().enumerate() {
            let join = &step.above.input;
            let output = Size::of(join, &*self.estimator.of(join)?);
            before += cost::of_probe_and_output(output);
            let (own, share) = step.below.cost(partitions, &mut self.estimator)?;
            let after = own + before * share;
            if after <= before * MAX_COST_SHARE
                && cost::is_clear_gain(before, after)
                && best.is_none_or(|(_, gain)| before - after > gain)
            {
                best = Some((depth, before - after));
            }
        }
        best.map(|(depth, _)| depth)
    }
}

fn can_move(aggregate: &AggregateExec) -> bool {
    // These functions cannot fail on a row that a join would have dropped, and have small states.
    let is_simple = |function: &Arc<AggregateFunctionExpr>| {
        let kind = function.fun().inner();
        let is_known = kind.is::<Sum>()
            || kind.is::<Count>()
            || kind.is::<Avg>()
            || kind.is::<Min>()
            || kind.is::<Max>();
        is_known
            && !function.is_distinct()
            && function.order_bys().is_empty()
            && is_plain(function.field().data_type())
    };
    *aggregate.mode() == AggregateMode::Partial
        && (aggregate.group_expr().is_single() || !aggregate.group_expr().is_empty())
        && aggregate.limit_options().is_none()
        && aggregate.filter_expr().iter().all(Option::is_none)
        && aggregate.aggr_expr().iter().all(is_simple)
}

fn is_plain(data_type: &DataType) -> bool {
    data_type.is_primitive() || data_type.is_string() || *data_type == DataType::Boolean
}

/// A partial aggregate over `input`. Its output is the keys, then the states.
#[derive(Clone)]
struct PartialAggregate {
    input: Plan,
    keys: Vec<(PhysicalExprRef, String)>,
    functions: Vec<Arc<AggregateFunctionExpr>>,
    /// The arguments of each aggregate function.
    arguments: Vec<Vec<PhysicalExprRef>>,
}

impl PartialAggregate {
    /// The aggregate's cost, and its output rows as a share of its input rows.
    fn cost(&self, partitions: usize, estimator: &mut Estimator) -> Option<(f64, f64)> {
        let (input, schema) = (estimator.of(&self.input)?, self.input.schema());
        let exprs = self.keys.iter().map(|(key, _)| key);
        let types = exprs.clone().map(|key| key.data_type(&schema).ok());
        let types = types.collect::<Option<Vec<_>>>()?;
        let keys: Vec<_> = exprs
            .zip(&types)
            .map(|(key, data_type)| input.column(key, data_type))
            .collect();
        let groups = Size {
            rows: input.partial_groups(&keys, partitions),
            width: types.iter().map(width_of).sum(),
        };
        let cost = match keys.is_empty() {
            true => cost::of_total(input.rows),
            false => cost::of_aggregate(input.rows, groups),
        };
        Some((cost, groups.rows / input.rows))
    }

    /// The same aggregate over the first node beneath that is not a projection.
    fn beneath_projections(&self) -> Result<Option<Self>> {
        let mut partial = self.clone();
        while let Some(projection) = partial.input.clone().downcast_ref::<ProjectionExec>() {
            partial.input = projection.input().clone();
            let keys = partial.keys.iter_mut().map(|(key, _)| key);
            for expr in keys.chain(partial.arguments.iter_mut().flatten()) {
                *expr = replace_columns(expr, |it| projection.expr()[it.index()].expr.clone())?;
                if is_too_large(expr)? {
                    return Ok(None);
                }
            }
        }
        Ok(Some(partial))
    }

    fn aggregate(&self) -> Result<Plan> {
        let schema = self.input.schema();
        let moved = self
            .functions
            .iter()
            .zip(&self.arguments)
            .map(|(old, arguments)| {
                let new = AggregateExprBuilder::new(Arc::new(old.fun().clone()), arguments.clone());
                Ok(Arc::new(
                    new.schema(schema.clone()).alias(old.name()).build()?,
                ))
            });
        Ok(Arc::new(AggregateExec::try_new(
            AggregateMode::Partial,
            PhysicalGroupBy::new_single(self.keys.clone()),
            moved.collect::<Result<_>>()?,
            vec![None; self.functions.len()],
            self.input.clone(),
            schema,
        )?))
    }
}

/// Inlining a projection can double an expression, so a chain of them needs a limit.
fn is_too_large(expr: &PhysicalExprRef) -> Result<bool> {
    let mut nodes = 0;
    expr.exists(|_| {
        nodes += 1;
        Ok(nodes > MAX_EXPRESSION_NODES)
    })
}

fn named_column(plan: &Plan, index: usize) -> (PhysicalExprRef, String) {
    let name = plan.schema().field(index).name().clone();
    (Arc::new(Column::new(&name, index)), name)
}

fn replace_columns(
    expr: &PhysicalExprRef,
    replacement: impl Fn(&Column) -> PhysicalExprRef,
) -> Result<PhysicalExprRef> {
    let replaced = expr.clone().transform_up(|node| {
        Ok(match node.downcast_ref::<Column>() {
            Some(column) => Transformed::yes(replacement(column)),
            None => Transformed::no(node),
        })
    });
    Ok(replaced?.data)
}
