//! Turns a graph and an order of its joins into a plan.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, JoinType, Result, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExprRef, conjunction};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExecBuilder, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;

use super::graph::{JoinGraph, JoinPredicate, JoinTree, Relation, RelationSet, contains};
use super::search::Search;
use crate::join_order::{Plan, cost};

pub struct Assembler<'a> {
    pub graph: &'a JoinGraph,
    pub order: JoinTree,
    pub search: Search<'a>,
    pub options: &'a ConfigOptions,
}

/// A plan, and the slot of each of its columns.
struct Part {
    plan: Plan,
    slots: Vec<usize>,
}

impl Assembler<'_> {
    /// The plan for the whole graph, with the column names and metadata of `schema`.
    pub fn assemble(mut self, schema: &Schema) -> Result<Plan> {
        let whole = self.part(self.graph.all())?;
        let columns = self.graph.output.iter().zip(schema.fields());
        let columns = columns.map(|(&slot, field)| Ok((whole.column(slot)?, field.name().clone())));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let named = ProjectionExec::try_new_with_schema_metadata(columns, whole.plan, schema)?;
        Ok(Arc::new(named))
    }

    fn part(&mut self, set: RelationSet) -> Result<Part> {
        match self.graph.single(set) {
            Some(relation) => self.relation(relation, set),
            None => self.join(self.order[&set], set ^ self.order[&set]),
        }
    }

    fn relation(&self, relation: &Relation, set: RelationSet) -> Result<Part> {
        self.live_columns(&relation.plan, set, |slot| {
            Ok(self.graph.slots[slot].expr.clone())
        })
    }

    fn join(&mut self, a: RelationSet, b: RelationSet) -> Result<Part> {
        let graph = self.graph;
        let sets = self.search.sides(a, b);
        let inputs = [self.part(sets[0])?, self.part(sets[1])?];
        let non_inner = (0..2).find_map(|side| Some((side, graph.non_inner(sets[side])?)));
        let (join_type, keys, predicates): (_, Vec<_>, Vec<_>) = match non_inner {
            Some((side, non_inner)) => {
                let key = |&[other, own]: &[usize; 2]| {
                    let other = graph.equal_slot(other, sets[1 - side]).unwrap_or(other);
                    [[own, other], [other, own]][side]
                };
                (
                    [non_inner.join_type.swap(), non_inner.join_type][side],
                    non_inner.keys.iter().map(key).collect(),
                    non_inner.predicate.iter().collect(),
                )
            }
            None => {
                let is_due = |it: &&JoinPredicate| {
                    [a | b, a, b].map(|set| contains(set, it.relations)) == [true, false, false]
                };
                (
                    JoinType::Inner,
                    graph.keys(sets[0], sets[1]).collect(),
                    graph.predicates.iter().filter(is_due).collect(),
                )
            }
        };

        let filter = join_filter(&predicates, &inputs)?;
        let [build, probe] = inputs;
        let on = (keys.iter()).map(|key| Ok((build.column(key[0])?, probe.column(key[1])?)));
        let on = on.collect::<Result<_>>()?;
        let mode = cost::partition_mode(self.search.sizes.of(sets[0]), &probe.plan, self.options);
        let joined = Part {
            plan: match keys.is_empty() {
                true => Arc::new(NestedLoopJoinExec::try_new(
                    build.plan, probe.plan, filter, &join_type, None,
                )?),
                false => HashJoinExecBuilder::new(build.plan, probe.plan, on, join_type)
                    .with_filter(filter)
                    .with_partition_mode(mode)
                    .build_exec()?,
            },
            slots: match join_type {
                JoinType::LeftSemi | JoinType::LeftAnti => build.slots,
                JoinType::RightSemi | JoinType::RightAnti => probe.slots,
                _ => [build.slots, probe.slots].concat(),
            },
        };
        if a | b == graph.all() {
            return Ok(joined);
        }
        self.live_columns(&joined.plan, a | b, |slot| joined.column(slot))
    }

    /// `plan`, the join of `set`, cut down to the columns that are still needed.
    fn live_columns(
        &self,
        plan: &Plan,
        set: RelationSet,
        expr_of: impl Fn(usize) -> Result<PhysicalExprRef>,
    ) -> Result<Part> {
        let slots = self.graph.live_slots(set);
        let column = |&slot: &usize| Ok((expr_of(slot)?, self.graph.slots[slot].name.clone()));
        let columns = slots.iter().map(column).collect::<Result<Vec<_>>>()?;
        let is_in_place = |(index, (expr, name)): (usize, &(PhysicalExprRef, String))| {
            expr.downcast_ref() == Some(&Column::new(name, index))
        };
        let is_unchanged = columns.len() == plan.schema().fields().len()
            && columns.iter().enumerate().all(is_in_place);
        let plan = match is_unchanged {
            true => plan.clone(),
            false => Arc::new(ProjectionExec::try_new(columns, plan.clone())?),
        };
        Ok(Part { plan, slots })
    }
}

impl Part {
    fn column(&self, slot: usize) -> Result<PhysicalExprRef> {
        let index = position(&self.slots, slot)?;
        let schema = self.plan.schema();
        Ok(Arc::new(Column::new(schema.field(index).name(), index)))
    }
}

fn position(slots: &[usize], slot: usize) -> Result<usize> {
    let position = slots.iter().position(|&it| it == slot);
    position.ok_or_else(|| internal_datafusion_err!("reordering joins lost a column"))
}

fn join_filter(predicates: &[&JoinPredicate], inputs: &[Part; 2]) -> Result<Option<JoinFilter>> {
    if predicates.is_empty() {
        return Ok(None);
    }
    let (mut slots, mut sources, mut fields) = (Vec::new(), Vec::new(), Vec::new());
    for (input, side) in inputs.iter().zip([JoinSide::Left, JoinSide::Right]) {
        for (index, slot) in input.slots.iter().enumerate() {
            if predicates.iter().any(|it| it.slots.contains(slot)) {
                slots.push(*slot);
                sources.push(ColumnIndex { index, side });
                fields.push(input.plan.schema().field(index).clone());
            }
        }
    }
    let expr = conjunction(predicates.iter().map(|predicate| predicate.expr.clone()));
    let expr = expr.transform_up(|node| match node.downcast_ref::<Column>() {
        Some(column) => {
            let column = Column::new(column.name(), position(&slots, column.index())?);
            Ok(Transformed::yes(Arc::new(column)))
        }
        None => Ok(Transformed::no(node)),
    })?;
    let schema = Arc::new(Schema::new(fields));
    Ok(Some(JoinFilter::new(expr.data, sources, schema)))
}
