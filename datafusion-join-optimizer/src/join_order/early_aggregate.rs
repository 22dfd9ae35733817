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
//! repeats or drops that state as it would each of the rows, so no key need be unique.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::projection::ProjectionExec;

use super::cost::{self, Size};
use super::speculation::is_safe_to_speculate;
use super::{JoinOptimizer, Plan};
use datafusion_joins_common::estimate::{Estimator, width_of};

/// The new plan may cost at most this share of the aggregate and the joins that it passes.
const MAX_COST_SHARE: f64 = 0.5;
const MAX_EXPRESSION_NODES: usize = 256;
const SIDES: [JoinSide; 2] = [JoinSide::Left, JoinSide::Right];

impl JoinOptimizer<'_> {
    /// `plan` beneath some of its joins, if it is a partial aggregate and that clearly pays.
    pub(super) fn aggregate_early(&mut self, plan: &Plan) -> Result<Option<Plan>> {
        let Some(aggregate) = plan.downcast_ref().filter(|it| can_move(it)) else {
            return Ok(None);
        };
        let functions = aggregate.aggr_expr();
        let top = PartialAggregate {
            input: aggregate.input().clone(),
            keys: aggregate.group_expr().expr().to_vec(),
            arguments: functions.iter().map(|it| it.expressions()).collect(),
        };
        let mut steps: Vec<PushDownStep> = Vec::new();
        while let Some(next) = PushDownStep::of(
            steps.last().map_or(&top, |it| &it.below),
            &mut self.estimator,
        )? {
            steps.push(next);
        }
        let Some(deepest) = self.best_depth(&top, &steps) else {
            return Ok(None);
        };
        let mut states = steps[deepest].below.aggregate(functions)?;
        for step in steps[..=deepest].iter().rev() {
            states = step.over(states)?;
        }
        Ok((states.schema() == plan.schema()).then_some(states))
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
        && aggregate.group_expr().is_single()
        && !aggregate.group_expr().is_empty()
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
        let cost = cost::of_aggregate(input.rows, groups);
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

    fn aggregate(&self, functions: &[Arc<AggregateFunctionExpr>]) -> Result<Plan> {
        let schema = self.input.schema();
        let moved = functions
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
            vec![None; functions.len()],
            self.input.clone(),
            schema,
        )?))
    }
}

/// A step of the aggregate from above an inner join to one of its inputs.
struct PushDownStep {
    above: PartialAggregate,
    below: PartialAggregate,
    side: usize,
    /// The columns of that input that are `below`'s keys, in order.
    group_columns: Vec<usize>,
}

impl PushDownStep {
    fn of(partial: &PartialAggregate, estimator: &mut Estimator) -> Result<Option<Self>> {
        let Some(above) = partial.beneath_projections()? else {
            return Ok(None);
        };
        let join = above.input.downcast_ref::<HashJoinExec>();
        let join = join.filter(|it| it.join_type == JoinType::Inner && it.projection.is_none());
        let Some((join, [left, right])) = join.and_then(|it| Some((it, estimator.of_inputs(it)?)))
        else {
            return Ok(None);
        };
        // Aggregating the smaller input would save little.
        let side = usize::from(right.rows >= left.rows);
        let input = [&join.left, &join.right][side].clone();
        let (schema, first) = (input.schema(), side * left.columns.len());
        let own = first..first + schema.fields().len();

        let keys = above.keys.iter().map(|(key, _)| key);
        let join_keys = join.on.iter().map(|(left, right)| [left, right][side]);
        let filter = join.filter.iter();
        let mut group_columns: BTreeSet<_> = columns_of(join_keys.clone()).collect();
        let own_keys = columns_of(keys.clone()).filter(|index| own.contains(index));
        group_columns.extend(own_keys.map(|index| index - first));
        let tested = filter.clone().flat_map(JoinFilter::column_indices);
        group_columns.extend(
            tested
                .filter(|it| it.side == SIDES[side])
                .map(|it| it.index),
        );

        // 0.0 and -0.0 would become one group, though an expression above can tell them apart.
        let is_exact = |it: &DataType| is_plain(it) && !it.is_floating();
        let mut once_for_each_group = keys
            .chain(join_keys)
            .chain(filter.map(|it| it.expression()));
        let mut arguments = above.arguments.iter().flatten();
        let can_push_down = !once_for_each_group.any(is_volatile)
            && group_columns
                .iter()
                .all(|&it| is_exact(schema.field(it).data_type()))
            && columns_of(arguments.clone()).all(|index| own.contains(&index))
            && arguments.all(|argument| is_safe_to_speculate(argument, &above.input.schema()));
        if !can_push_down || group_columns.is_empty() {
            return Ok(None);
        }

        let mut arguments = above.arguments.clone();
        for argument in arguments.iter_mut().flatten() {
            *argument = renumber(argument, |index| index - first)?;
        }
        let keys = group_columns
            .iter()
            .map(|&index| named_column(&input, index));
        Ok(Some(Self {
            below: PartialAggregate {
                keys: keys.collect(),
                input,
                arguments,
            },
            above,
            side,
            group_columns: group_columns.into_iter().collect(),
        }))
    }

    /// Rebuilds the join over `states`, the output of `below`, and gives the output of `above`.
    fn over(&self, states: Plan) -> Result<Plan> {
        let join = self.above.input.downcast_ref::<HashJoinExec>();
        let join = join.expect("`of` has checked the node");
        let width = |plan: &Plan| plan.schema().fields().len();
        let index_in = |side: usize, index: usize| match side == self.side {
            true => self.group_columns.partition_point(|&it| it < index),
            false => index,
        };
        let mut inputs = vec![join.left.clone(), join.right.clone()];
        inputs[self.side] = states.clone();
        let (old_left, new_left) = (width(&join.left), width(&inputs[0]));

        let on = join.on.iter().map(|(left, right)| {
            let key = |side, key| renumber(key, |index| index_in(side, index));
            Ok((key(0, left)?, key(1, right)?))
        });
        let filter = join.filter.as_ref().map(|filter| {
            let mut columns = filter.column_indices().to_vec();
            for column in &mut columns {
                column.index = index_in(usize::from(column.side == SIDES[1]), column.index);
            }
            JoinFilter::new(
                filter.expression().clone(),
                columns,
                filter.schema().clone(),
            )
        });
        let joined = (join.builder().with_new_children(inputs)?)
            .with_on(on.collect::<Result<_>>()?)
            .with_filter(filter)
            .build_exec()?;

        let keys = self.above.keys.iter().map(|(key, name)| {
            let key = renumber(key, |index| match index.checked_sub(old_left) {
                Some(index) => new_left + index_in(1, index),
                None => index_in(0, index),
            });
            Ok((key?, name.clone()))
        });
        let state_columns = (self.group_columns.len()..width(&states))
            .map(|index| Ok(named_column(&joined, self.side * new_left + index)));
        let columns = keys.chain(state_columns).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(ProjectionExec::try_new(columns, joined)?))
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

fn columns_of<'a>(exprs: impl Iterator<Item = &'a PhysicalExprRef>) -> impl Iterator<Item = usize> {
    exprs.flat_map(collect_columns).map(|column| column.index())
}

fn renumber(expr: &PhysicalExprRef, index: impl Fn(usize) -> usize) -> Result<PhysicalExprRef> {
    replace_columns(expr, |it| {
        Arc::new(Column::new(it.name(), index(it.index())))
    })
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
