//! Reads a tree of joins into a [`Graph`].

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::projection::ProjectionExec;

use super::graph::{Attachment, Class, Condition, Graph, Order, Relation, Set, Slot, only};
use super::movable::{is_movable, plain_column};
use crate::join_order::JoinOrderOptions;
use crate::join_order::Plan;
use datafusion_joins_common::estimate::{Estimator, Pairing, kept_by, width_of};

/// The group of movable joins that ends in `plan`. `None` if there is none, or a [`Graph`] cannot
/// express it.
pub fn flatten(plan: &Plan, config: &JoinOrderOptions, estimator: &mut Estimator) -> Option<Graph> {
    if !is_movable(plan, config, estimator) {
        return None;
    }
    let mut reader = Reader {
        config,
        estimator,
        graph: Graph {
            relations: Vec::new(),
            slots: Vec::new(),
            classes: Vec::new(),
            conditions: Vec::new(),
            output: Vec::new(),
            written: Order::new(),
        },
        equalities: Vec::new(),
        names: HashSet::new(),
        joins: 0,
    };
    reader.graph.output = reader.read(plan)?.slots;
    reader.finish()
}

struct Reader<'a> {
    config: &'a JoinOrderOptions,
    estimator: &'a mut Estimator,
    graph: Graph,
    equalities: Vec<[usize; 2]>,
    names: HashSet<String>,
    joins: u32,
}

/// A node of the written tree.
struct Part {
    relations: Set,
    /// The slot of each of its columns.
    slots: Vec<usize>,
}

impl Reader<'_> {
    #[recursive::recursive]
    fn read(&mut self, plan: &Plan) -> Option<Part> {
        // A join beyond the last bit of a `Set` starts a group of its own.
        if self.joins + 1 == Set::BITS || !is_movable(plan, self.config, self.estimator) {
            self.relation(plan)
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            self.projection(projection)
        } else {
            self.joins += 1;
            self.join(plan.downcast_ref()?)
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
                column: estimate.columns[index],
            })
        });
        let slots = slots.collect();
        self.graph.relations.push(Relation {
            plan: plan.clone(),
            estimate,
            attachment: None,
        });
        Some(Part {
            relations: only(relation),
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
            let mut cast = Slot {
                relation: operand.relation,
                expr: (item
                    .expr
                    .clone()
                    .with_new_children(vec![operand.expr.clone()]))
                .ok()?,
                name: item.alias.clone(),
                column: operand.column,
            };
            cast.column.width = width_of(&item.expr.data_type(&schema).ok()?);
            let is_same = |it: &Slot| it.relation == cast.relation && it.expr.eq(&cast.expr);
            let known = self.graph.slots.iter().position(is_same);
            Some(known.unwrap_or_else(|| self.add(cast)))
        });
        Some(Part {
            slots: slots.collect::<Option<_>>()?,
            relations: input.relations,
        })
    }

    fn join(&mut self, join: &HashJoinExec) -> Option<Part> {
        let attached_side = match join.join_type {
            JoinType::Inner => None,
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => Some(1),
            _ => Some(0),
        };
        let mut input = |side, plan| match attached_side == Some(side) {
            true => self.relation(plan),
            false => self.read(plan),
        };
        let inputs = [input(0, &join.left)?, input(1, &join.right)?];
        let slot = |side: usize, key: &PhysicalExprRef| {
            Some(inputs[side].slots[key.downcast_ref::<Column>()?.index()])
        };
        let keys = (join.on.iter()).map(|(left, right)| Some([slot(0, left)?, slot(1, right)?]));
        let keys = keys.collect::<Option<Vec<_>>>()?;
        let filter = match &join.filter {
            Some(filter) => Some(self.over_slots(filter, &inputs)?),
            None => None,
        };
        match attached_side {
            None => {
                self.equalities.extend(keys);
                for term in filter.iter().flat_map(split_conjunction) {
                    self.graph.conditions.push(self.condition(term));
                }
            }
            Some(side) => {
                let [left, right] = self.estimator.of_inputs(join)?;
                let pairing = Pairing::new([&left, &right], &join.on, join.filter());
                let attachment = Attachment {
                    join_type: [join.join_type.swap(), join.join_type][side],
                    keys: keys.iter().map(|key| [key[1 - side], key[side]]).collect(),
                    condition: filter.map(|filter| self.condition(&filter)),
                    factor: pairing.rows(join.join_type) / [right, left][side].rows,
                };
                let relation = inputs[side].relations.ilog2() as usize;
                self.graph.relations[relation].attachment = Some(attachment);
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
        if let Some(projection) = &join.projection {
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

    fn condition(&self, expr: &PhysicalExprRef) -> Condition {
        let slots: Vec<_> = collect_columns(expr).iter().map(Column::index).collect();
        let mut columns: Vec<_> = self.graph.slots.iter().map(|slot| slot.column).collect();
        Condition {
            expr: expr.clone(),
            relations: self.relations_of(slots.iter().copied()),
            slots,
            share: kept_by(expr, &mut columns),
        }
    }

    fn relations_of(&self, slots: impl Iterator<Item = usize>) -> Set {
        slots.fold(0, |set, slot| set | only(self.graph.slots[slot].relation))
    }

    fn finish(mut self) -> Option<Graph> {
        self.graph.classes = self.classes();
        // A condition is tested by the inner join that brings its relations together. These shapes
        // have none such. DataFusion's own rules leave few of them.
        let attached = self.graph.attachments().fold(0, |set, (own, _)| set | own);
        let is_between_inner = |set: Set| set.count_ones() >= 2 && set & attached == 0;
        let is_plain = |class: &Class| {
            class.slots.len() == 1
                || class.slots.len() == class.relations.count_ones() as usize
                    && is_between_inner(class.relations)
        };
        let mut conditions = self.graph.conditions.iter();
        (self.graph.classes.iter().all(is_plain)
            && conditions.all(|condition| is_between_inner(condition.relations)))
        .then_some(self.graph)
    }

    fn classes(&self) -> Vec<Class> {
        let graph = &self.graph;
        let attachment_keys = || {
            let attachments = graph.attachments();
            attachments.flat_map(|(own, it)| it.keys.iter().map(move |&[slot, _]| (own, slot)))
        };
        let lone_keys = attachment_keys().map(|(_, slot)| [slot; 2]);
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
            let keyed = attachment_keys().filter(|(_, slot)| slots.contains(slot));
            Class {
                relations,
                counted: self.relations_of(counted),
                users: keyed.fold(relations, |set, (own, _)| set | own),
                slots,
            }
        };
        groups.into_iter().map(class).collect()
    }
}
