//! A group of adjacent joins, without their order: relations, and conditions between them.

use std::collections::HashMap;
use std::rc::Rc;

use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExprRef;

use crate::join_order::Plan;
use datafusion_joins_common::estimate::{Column, Estimate};

/// Relations, one bit each.
pub type Set = u64;

/// An order of joins: for each set of relations that it forms, one of the two that it is made of.
pub type Order = HashMap<Set, Set>;

pub struct Graph {
    pub relations: Vec<Relation>,
    pub slots: Vec<Slot>,
    pub classes: Vec<Class>,
    /// What inner joins test besides their keys. Each spans two relations or more.
    pub conditions: Vec<Condition>,
    /// The slots that the group puts out.
    pub output: Vec<usize>,
    pub written: Order,
}

/// An input of the group.
pub struct Relation {
    pub plan: Plan,
    pub estimate: Rc<Estimate>,
    /// `None` for an input of an inner join.
    pub attachment: Option<Attachment>,
}

/// How the subquery of a semi or anti join, or the optional side of an outer join, is joined.
///
/// Each of these treats one row of its other input at a time, and so gives the same result before
/// an inner join as after it. It may be attached to any set that has the columns that it reads.
pub struct Attachment {
    /// `LeftSemi`, `LeftAnti` or `Left`, with this relation on the right.
    pub join_type: JoinType,
    /// Pairs of a slot of the other input and one of this relation.
    pub keys: Vec<[usize; 2]>,
    pub condition: Option<Condition>,
    /// Rows that come out for each row of the other input.
    pub factor: f64,
}

/// A column of one relation.
pub struct Slot {
    pub relation: usize,
    /// Over the relation's own schema.
    pub expr: PhysicalExprRef,
    /// Unique in the group, because DataFusion pushes filters down by name.
    pub name: String,
    pub column: Column,
}

/// Slots that the keys of inner joins make equal, so that any stands for the others. Each is of
/// another relation, and the one with the most rows to scan comes first.
pub struct Class {
    pub slots: Vec<usize>,
    pub relations: Set,
    /// Those whose slot has statistics.
    pub counted: Set,
    /// `relations`, and the attachments that have one of the slots as a key.
    pub users: Set,
}

pub struct Condition {
    /// Its columns' indices are slots.
    pub expr: PhysicalExprRef,
    pub slots: Vec<usize>,
    pub relations: Set,
    /// The share of rows that it keeps.
    pub share: f64,
}

pub fn only(relation: usize) -> Set {
    1 << relation
}

pub fn contains(set: Set, part: Set) -> bool {
    part & !set == 0
}

impl Graph {
    pub fn all(&self) -> Set {
        Set::MAX >> (Set::BITS as usize - self.relations.len())
    }

    pub fn holds(&self, set: Set, slot: usize) -> bool {
        contains(set, only(self.slots[slot].relation))
    }

    /// The relation that `set` consists of, if it has only one.
    pub fn single(&self, set: Set) -> Option<&Relation> {
        set.is_power_of_two()
            .then(|| &self.relations[set.ilog2() as usize])
    }

    /// How `set` is attached, if it is one attachment.
    pub fn attachment(&self, set: Set) -> Option<&Attachment> {
        self.single(set)?.attachment.as_ref()
    }

    pub fn attachments(&self) -> impl Iterator<Item = (Set, &Attachment)> {
        let relations = self.relations.iter().enumerate();
        relations.filter_map(|(index, it)| Some((only(index), it.attachment.as_ref()?)))
    }

    /// Whether the two sets can be joined, on a key whose effect is known.
    pub fn connects(&self, a: Set, b: Set) -> bool {
        let attaches = |attachment: &Attachment, own: Set, other: Set| {
            let mut keys = attachment.keys.iter();
            keys.all(|&[slot, _]| self.equal_slot(slot, other).is_some())
                && (attachment.condition.iter()).all(|it| contains(own | other, it.relations))
        };
        match (self.attachment(a), self.attachment(b)) {
            (Some(_), Some(_)) => false,
            (Some(attachment), None) => attaches(attachment, a, b),
            (None, Some(attachment)) => attaches(attachment, b, a),
            (None, None) => self.classes.iter().any(|class| {
                class.relations & a != 0 && class.relations & b != 0 && class.counted & (a | b) != 0
            }),
        }
    }

    /// The keys of an inner join of the two sets.
    pub fn keys(&self, a: Set, b: Set) -> impl Iterator<Item = [usize; 2]> {
        let classes = self.classes.iter();
        classes.filter_map(move |class| Some([self.member(class, a)?, self.member(class, b)?]))
    }

    /// The slot that stands for `slot`, a key of an attachment, in `set`.
    pub fn equal_slot(&self, slot: usize, set: Set) -> Option<usize> {
        let class = self.classes.iter().find(|it| it.slots.contains(&slot))?;
        self.member(class, set)
    }

    fn member(&self, class: &Class, set: Set) -> Option<usize> {
        let mut slots = class.slots.iter().copied();
        slots.find(|&slot| self.holds(set, slot))
    }

    /// The slots that the join of `set` must put out, for the later joins and for the result.
    pub fn live_slots(&self, set: Set) -> Vec<usize> {
        let mut slots = self.output.clone();
        let open_classes = self.classes.iter().filter(|it| !contains(set, it.users));
        slots.extend(open_classes.filter_map(|class| self.member(class, set)));
        let open_conditions = self.conditions.iter();
        let open_conditions = open_conditions.filter(|it| !contains(set, it.relations));
        slots.extend(open_conditions.flat_map(|condition| &condition.slots));
        for (own, attachment) in self.attachments() {
            if set == own {
                slots.extend(attachment.keys.iter().map(|[_, own]| own));
            }
            if set == own || !contains(set, own) {
                slots.extend(attachment.condition.iter().flat_map(|it| &it.slots));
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
            (b.scanned.total_cmp(&a.scanned)).then(b.rows.total_cmp(&a.rows))
        });
        relations
    }
}
