//! The join graph of adjacent joins: relations, and the predicates between them, in no order.

use std::collections::HashMap;
use std::rc::Rc;

use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExprRef;

use crate::join_order::Plan;
use datafusion_joins_common::estimate::{Column, Estimate};

/// Relations, one bit each.
pub type RelationSet = u64;

/// A join order. Maps the relations beneath each join to those beneath one of its two inputs.
pub type JoinTree = HashMap<RelationSet, RelationSet>;

pub struct JoinGraph {
    pub relations: Vec<Relation>,
    pub slots: Vec<Slot>,
    pub classes: Vec<EquivalenceClass>,
    /// What inner joins test besides their keys. Each spans two relations or more.
    pub predicates: Vec<JoinPredicate>,
    /// Pairs of relations without a key whose predicates an index answers: ranges and `OR`s.
    pub lookups: Vec<RelationSet>,
    /// The slots that the group puts out.
    pub output: Vec<usize>,
    /// The order in which the plan had its joins.
    pub written: JoinTree,
}

/// An input of the group.
pub struct Relation {
    pub plan: Plan,
    pub estimate: Rc<Estimate>,
    /// `None` for an input of an inner join.
    pub non_inner: Option<NonInnerJoin>,
}

/// The semi, anti or outer join that brings in a relation, as its subquery or its optional side.
///
/// Such a join treats each row of its other input alone, so it commutes with inner joins. Its other
/// input may be any set of relations that has the columns that it reads.
pub struct NonInnerJoin {
    /// `LeftSemi`, `LeftAnti` or `Left`, with this relation on the right.
    pub join_type: JoinType,
    /// Pairs of a slot of the other input and one of this relation.
    pub keys: Vec<[usize; 2]>,
    pub predicate: Option<JoinPredicate>,
    /// Rows that come out for each row of the other input.
    pub fan_out: f64,
}

/// A column of one relation. The graph refers to it by its index in `slots`, which no order changes.
pub struct Slot {
    pub relation: usize,
    /// Over the relation's own schema.
    pub expr: PhysicalExprRef,
    /// Unique in the group, because DataFusion pushes filters down by name.
    pub name: String,
    pub column: Column,
    /// As in [`Size`](crate::join_order::cost::Size).
    pub width: f64,
}

/// Slots that the keys of inner joins make equal, so that any can stand for the others. No two are
/// of one relation, and the slot of the relation that scans the most rows comes first.
pub struct EquivalenceClass {
    pub slots: Vec<usize>,
    pub relations: RelationSet,
    /// The relations whose statistics bound their slot's distinct values.
    pub counted: RelationSet,
    /// `relations`, and those whose non-inner join has one of the slots as a key.
    pub users: RelationSet,
}

pub struct JoinPredicate {
    /// Its columns' indices are slots.
    pub expr: PhysicalExprRef,
    pub slots: Vec<usize>,
    pub relations: RelationSet,
    /// The share of rows that it keeps.
    pub selectivity: f64,
}

pub fn singleton(relation: usize) -> RelationSet {
    1 << relation
}

pub fn contains(set: RelationSet, part: RelationSet) -> bool {
    part & !set == 0
}

impl JoinGraph {
    pub fn all(&self) -> RelationSet {
        RelationSet::MAX >> (RelationSet::BITS as usize - self.relations.len())
    }

    pub fn holds(&self, set: RelationSet, slot: usize) -> bool {
        contains(set, singleton(self.slots[slot].relation))
    }

    /// The relation that `set` consists of, if it has only one.
    pub fn single(&self, set: RelationSet) -> Option<&Relation> {
        set.is_power_of_two()
            .then(|| &self.relations[set.ilog2() as usize])
    }

    /// The non-inner join that brings in `set`, if that is one relation and has one.
    pub fn non_inner(&self, set: RelationSet) -> Option<&NonInnerJoin> {
        self.single(set)?.non_inner.as_ref()
    }

    pub fn non_inner_joins(&self) -> impl Iterator<Item = (RelationSet, &NonInnerJoin)> {
        let relations = self.relations.iter().enumerate();
        relations.filter_map(|(index, it)| Some((singleton(index), it.non_inner.as_ref()?)))
    }

    /// Whether the two sets can be joined, by a key whose selectivity is known or by a lookup.
    pub fn connects(&self, a: RelationSet, b: RelationSet) -> bool {
        let can_join = |non_inner: &NonInnerJoin, own: RelationSet, other: RelationSet| {
            let mut keys = non_inner.keys.iter();
            keys.all(|&[slot, _]| self.equal_slot(slot, other).is_some())
                && (non_inner.predicate.iter()).all(|it| contains(own | other, it.relations))
        };
        match (self.non_inner(a), self.non_inner(b)) {
            (Some(_), Some(_)) => false,
            (Some(non_inner), None) => can_join(non_inner, a, b),
            (None, Some(non_inner)) => can_join(non_inner, b, a),
            (None, None) => {
                self.classes.iter().any(|class| {
                    class.relations & a != 0
                        && class.relations & b != 0
                        && class.counted & (a | b) != 0
                }) || self
                    .lookups
                    .iter()
                    .any(|pair| pair & a != 0 && pair & b != 0)
            }
        }
    }

    /// The keys of an inner join of the two sets.
    pub fn keys(&self, a: RelationSet, b: RelationSet) -> impl Iterator<Item = [usize; 2]> {
        let classes = self.classes.iter();
        classes.filter_map(move |class| Some([self.member(class, a)?, self.member(class, b)?]))
    }

    /// The slot that stands for `slot`, a key of a non-inner join, in `set`.
    pub fn equal_slot(&self, slot: usize, set: RelationSet) -> Option<usize> {
        let class = self.classes.iter().find(|it| it.slots.contains(&slot))?;
        self.member(class, set)
    }

    fn member(&self, class: &EquivalenceClass, set: RelationSet) -> Option<usize> {
        let mut slots = class.slots.iter().copied();
        slots.find(|&slot| self.holds(set, slot))
    }

    /// The slots that the join of `set` must put out, for the later joins and for the result.
    pub fn live_slots(&self, set: RelationSet) -> Vec<usize> {
        let mut slots = self.output.clone();
        let open_classes = self.classes.iter().filter(|it| !contains(set, it.users));
        slots.extend(open_classes.filter_map(|class| self.member(class, set)));
        let open_predicates = self.predicates.iter();
        let open_predicates = open_predicates.filter(|it| !contains(set, it.relations));
        slots.extend(open_predicates.flat_map(|predicate| &predicate.slots));
        for (own, non_inner) in self.non_inner_joins() {
            if set == own {
                slots.extend(non_inner.keys.iter().map(|[_, own]| own));
            }
            if set == own || !contains(set, own) {
                slots.extend(non_inner.predicate.iter().flat_map(|it| &it.slots));
            }
        }
        slots.retain(|&slot| self.holds(set, slot));
        slots.sort_unstable();
        slots.dedup();
        slots
    }

    /// The relations, those with the most rows to scan first.
    pub fn by_size(&self) -> Vec<usize> {
        let mut relations: Vec<_> = (0..self.relations.len()).collect();
        relations.sort_by(|&a, &b| {
            let [a, b] = [a, b].map(|index| &self.relations[index].estimate);
            (b.scanned_rows.total_cmp(&a.scanned_rows)).then(b.rows.total_cmp(&a.rows))
        });
        relations
    }
}
