//! Reads a tree of joins into a [`JoinGraph`].

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::projection::ProjectionExec;

use super::graph::{
    EquivalenceClass, JoinGraph, JoinPredicate, JoinTree, NonInnerJoin, Relation, RelationSet,
    Slot, contains, singleton,
};
use super::movable::{Scope, is_movable, plain_column};
use crate::join_order::Plan;
use datafusion_joins_common::estimate::{Estimator, JoinShape, is_lookup, selectivity, width_of};

/// The group of movable joins that ends in `plan`. `None` if there is none, or a [`JoinGraph`] cannot
/// express it.
pub fn flatten(plan: &Plan, scope: Scope, estimator: &mut Estimator) -> Option<JoinGraph> {
    if !is_movable(plan, scope, estimator) {
        return None;
    }
    let mut builder = GraphBuilder {
        scope,
        estimator,
        graph: JoinGraph {
            relations: Vec::new(),
            slots: Vec::new(),
            classes: Vec::new(),
            predicates: Vec::new(),
            lookups: Vec::new(),
            output: Vec::new(),
            written: JoinTree::new(),
        },
        equalities: Vec::new(),
        names: HashSet::new(),
        joins: 0,
    };
    builder.graph.output = builder.read(plan)?.slots;
    builder.finish()
}

struct GraphBuilder<'a> {
    scope: Scope,
    estimator: &'a mut Estimator,
    graph: JoinGraph,
    equalities: Vec<[usize; 2]>,
    names: HashSet<String>,
    joins: u32,
}

/// A node of the written tree.
struct Part {
    relations: RelationSet,
    /// The slot of each of its columns.
    slots: Vec<usize>,
}

impl GraphBuilder<'_> {
    #[recursive::recursive]
    fn read(&mut self, plan: &Plan) -> Option<Part> {
        // A `RelationSet` has a bit for each relation, so further joins start a group of their own.
        if self.joins + 1 == RelationSet::BITS || !is_movable(plan, self.scope, self.estimator) {
            self.relation(plan)
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            self.projection(projection)
        } else {
            self.joins += 1;
            self.join(plan, &JoinShape::of(plan.as_ref())?)
        }
    }

    fn relation(&mut self, plan: &Plan) -> Option<Part> {
        let (relation, estimate) = (self.graph.relations.len(), self.estimator.of(plan)?);
        let schema = plan.schema();
        let slots = schema.fields().iter().enumerate().map(|(index, field)| {
            self.add(Slot {
                relation,
                expr: Arc::new(Column::new(field.name(), index)),
                name: field.name().clone(),
                column: estimate.columns[index].clone(),
                width: width_of(field.data_type()),
            })
        });
        let slots = slots.collect();
        self.graph.relations.push(Relation {
            plan: plan.clone(),
            estimate,
            non_inner: None,
        });
        Some(Part {
            relations: singleton(relation),
            slots,
        })
    }

    fn add(&mut self, mut slot: Slot) -> usize {
        while !self.names.insert(slot.name.clone()) {
            slot.name = format!("{}#{}", slot.name, slot.relation);
        }
        self.graph.slots.push(slot);
        self.graph.slots.len() - 1
    }

    fn projection(&mut self, projection: &ProjectionExec) -> Option<Part> {
        let (input, schema) = (self.read(projection.input())?, projection.input().schema());
        let slots = projection.expr().iter().map(|item| {
            let slot = input.slots[plain_column(&item.expr, &schema)?];
            if item.expr.is::<Column>() {
                return Some(slot);
            }
            // A cast keeps nulls, so it can be made before any join.
            let operand = &self.graph.slots[slot];
            let cast = Slot {
                relation: operand.relation,
                expr: (item
                    .expr
                    .clone()
                    .with_new_children(vec![operand.expr.clone()]))
                .ok()?,
                name: item.alias.clone(),
                column: operand.column.clone(),
                width: width_of(&item.expr.data_type(&schema).ok()?),
            };
            let is_same = |it: &Slot| it.relation == cast.relation && it.expr.eq(&cast.expr);
            let known = self.graph.slots.iter().position(is_same);
            Some(known.unwrap_or_else(|| self.add(cast)))
        });
        Some(Part {
            slots: slots.collect::<Option<_>>()?,
            relations: input.relations,
        })
    }

    fn join(&mut self, plan: &Plan, join: &JoinShape) -> Option<Part> {
        let non_inner_side = match join.join_type {
            JoinType::Inner => None,
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => Some(1),
            _ => Some(0),
        };
        let mut input = |side, plan| match non_inner_side == Some(side) {
            true => self.relation(plan),
            false => self.read(plan),
        };
        let inputs = [input(0, plan.children()[0])?, input(1, plan.children()[1])?];
        let slot = |side: usize, key: &PhysicalExprRef| {
            Some(inputs[side].slots[key.downcast_ref::<Column>()?.index()])
        };
        let keys = (join.keys.iter()).map(|(left, right)| Some([slot(0, left)?, slot(1, right)?]));
        let keys = keys.collect::<Option<Vec<_>>>()?;
        let filter = match &join.filter {
            Some(filter) => Some(self.over_slots(filter, &inputs)?),
            None => None,
        };
        match non_inner_side {
            None => {
                self.equalities.extend(keys);
                for term in filter.iter().flat_map(split_conjunction) {
                    self.graph.predicates.push(self.predicate(term));
                }
            }
            Some(side) => {
                let [left, right] = self.estimator.of_inputs(plan.as_ref())?;
                let rows = join.matches([&left, &right]).rows();
                let non_inner = NonInnerJoin {
                    join_type: [join.join_type.swap(), join.join_type][side],
                    keys: keys.iter().map(|key| [key[1 - side], key[side]]).collect(),
                    predicate: filter.map(|filter| self.predicate(&filter)),
                    fan_out: rows / [right, left][side].rows,
                };
                let relation = inputs[side].relations.ilog2() as usize;
                self.graph.relations[relation].non_inner = Some(non_inner);
            }
        }

        let [left, right] = inputs;
        let relations = left.relations | right.relations;
        self.graph.written.insert(relations, left.relations);
        let mut slots = match join.join_type {
            JoinType::LeftSemi | JoinType::LeftAnti => left.slots,
            JoinType::RightSemi | JoinType::RightAnti => right.slots,
            _ => [left.slots, right.slots].concat(),
        };
        if let Some(projection) = join.projection {
            slots = projection.iter().map(|&index| slots[index]).collect();
        }
        Some(Part { relations, slots })
    }

    fn over_slots(&self, filter: &JoinFilter, inputs: &[Part; 2]) -> Option<PhysicalExprRef> {
        let renumbered = filter.expression().clone().transform_up(|node| {
            let Some(column) = node.downcast_ref::<Column>() else {
                return Ok(Transformed::no(node));
            };
            let source = &filter.column_indices()[column.index()];
            let slot = inputs[usize::from(source.side == JoinSide::Right)].slots[source.index];
            let column = Column::new(&self.graph.slots[slot].name, slot);
            Ok(Transformed::yes(Arc::new(column)))
        });
        Some(renumbered.ok()?.data)
    }

    fn predicate(&self, expr: &PhysicalExprRef) -> JoinPredicate {
        let slots: Vec<_> = collect_columns(expr).iter().map(Column::index).collect();
        let columns = self.graph.slots.iter().map(|slot| slot.column.clone());
        JoinPredicate {
            expr: expr.clone(),
            relations: self.relations_of(slots.iter().copied()),
            slots,
            selectivity: selectivity(expr, columns.collect()),
        }
    }

    fn relations_of(&self, slots: impl Iterator<Item = usize>) -> RelationSet {
        slots.fold(0, |set, slot| {
            set | singleton(self.graph.slots[slot].relation)
        })
    }

    fn finish(mut self) -> Option<JoinGraph> {
        for &slot in self.equalities.iter().flatten() {
            self.graph.slots[slot].column.examine();
        }
        self.graph.classes = self.classes();
        self.find_lookups();
        // A predicate or key is tested by the inner join that brings its relations together. So the
        // group is declined if one reads a single relation, or the optional side of an outer join.
        let non_inner = self
            .graph
            .non_inner_joins()
            .fold(0, |set, (own, _)| set | own);
        let is_between_inner = |set: RelationSet| set.count_ones() >= 2 && set & non_inner == 0;
        let is_plain = |class: &EquivalenceClass| {
            class.slots.len() == 1
                || class.slots.len() == class.relations.count_ones() as usize
                    && is_between_inner(class.relations)
        };
        let mut predicates = self.graph.predicates.iter();
        (self.graph.classes.iter().all(is_plain)
            && predicates.all(|predicate| is_between_inner(predicate.relations)))
        .then_some(self.graph)
    }

    /// Finds the pairs of relations that only a range or an `OR` ties together, and sets its selectivity.
    fn find_lookups(&mut self) {
        let graph = &mut self.graph;
        for first in 0..graph.predicates.len() {
            let pair = graph.predicates[first].relations;
            let has_key = graph.classes.iter().any(|it| contains(it.relations, pair));
            if pair.count_ones() != 2 || has_key || graph.lookups.contains(&pair) {
                continue;
            }
            let own = graph.predicates.iter().filter(|it| it.relations == pair);
            let terms: Vec<_> = own.clone().map(|it| &it.expr).collect();
            if is_lookup(&terms, |slot| Some(graph.slots[slot].relation)) {
                let rows = [pair.trailing_zeros(), pair.ilog2()]
                    .map(|it| graph.relations[it as usize].estimate.rows);
                let guessed: f64 = own.map(|it| it.selectivity).product();
                graph.predicates[first].selectivity /= (guessed * rows[0].min(rows[1])).max(1.0);
                graph.lookups.push(pair);
            }
        }
    }

    fn classes(&self) -> Vec<EquivalenceClass> {
        let graph = &self.graph;
        let non_inner_keys = || {
            let non_inner_joins = graph.non_inner_joins();
            non_inner_joins.flat_map(|(own, it)| it.keys.iter().map(move |&[slot, _]| (own, slot)))
        };
        let lone_keys = non_inner_keys().map(|(_, slot)| [slot; 2]);
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for pair in self.equalities.iter().copied().chain(lone_keys) {
            let touched = groups.extract_if(.., |group| pair.iter().any(|it| group.contains(it)));
            let merged = touched.flatten().chain(pair).collect();
            groups.push(merged);
        }
        let by_size = graph.by_size();
        let rank = |slot: usize| (by_size.iter()).position(|&it| it == graph.slots[slot].relation);
        let class = |mut slots: Vec<usize>| {
            slots.sort_by_key(|&slot| (rank(slot), slot));
            slots.dedup();
            let relations = self.relations_of(slots.iter().copied());
            let counted = (slots.iter().copied()).filter(|&it| graph.slots[it].column.is_counted);
            let keyed = non_inner_keys().filter(|(_, slot)| slots.contains(slot));
            EquivalenceClass {
                relations,
                counted: self.relations_of(counted),
                users: keyed.fold(relations, |set, (own, _)| set | own),
                slots,
            }
        };
        groups.into_iter().map(class).collect()
    }
}
