//! Moves a partial aggregate past one join.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_joins_common::estimate::Estimator;
use datafusion_joins_common::{Plan, first_match};

use super::{PartialAggregate, is_plain, named_column, replace_columns};
use crate::join_order::speculation::is_safe_to_speculate;

const SIDES: [JoinSide; 2] = [JoinSide::Left, JoinSide::Right];

/// A step of the aggregate from above a join to an input that the join never pads with NULLs.
pub(super) struct PushDownStep {
    pub above: PartialAggregate,
    pub below: PartialAggregate,
    side: usize,
    /// The columns of that input that are `below`'s keys, in order.
    group_columns: Vec<usize>,
}

impl PushDownStep {
    pub fn of(partial: &PartialAggregate, estimator: &mut Estimator) -> Result<Option<Self>> {
        let Some(above) = partial.beneath_projections()? else {
            return Ok(None);
        };
        let join = above.input.downcast_ref::<HashJoinExec>();
        let join = join.filter(|it| it.projection.is_none() && !first_match::is_in_node(*it));
        let Some((join, [left, right])) = join.and_then(|it| Some((it, estimator.of_inputs(it)?)))
        else {
            return Ok(None);
        };
        let read = columns_of(above.arguments.iter().flatten()).next();
        let side = match (join.join_type, read) {
            (JoinType::Inner, Some(column)) => usize::from(column >= left.columns.len()),
            (JoinType::Inner, None) => usize::from(right.rows >= left.rows),
            (JoinType::Left, _) => 0,
            (JoinType::Right, _) => 1,
            _ => return Ok(None),
        };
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
                functions: above.functions.clone(),
                input,
                arguments,
            },
            above,
            side,
            group_columns: group_columns.into_iter().collect(),
        }))
    }

    /// Rebuilds the join over `states`, the output of `below`, and gives the output of `above`.
    pub fn over(&self, states: Plan) -> Result<Plan> {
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

fn columns_of<'a>(exprs: impl Iterator<Item = &'a PhysicalExprRef>) -> impl Iterator<Item = usize> {
    exprs.flat_map(collect_columns).map(|column| column.index())
}

fn renumber(expr: &PhysicalExprRef, index: impl Fn(usize) -> usize) -> Result<PhysicalExprRef> {
    replace_columns(expr, |it| {
        Arc::new(Column::new(it.name(), index(it.index())))
    })
}
