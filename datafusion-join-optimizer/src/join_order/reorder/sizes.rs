//! The size of the join of a set of relations. It depends on the set alone, so that no order wins
//! by being estimated more kindly than another.

use std::collections::HashMap;

use super::graph::{Graph, Set, contains, only};
use crate::join_order::cost::Size;
use datafusion_joins_common::estimate::{KeyMatch, MAX_ROWS};

pub struct Sizes<'a> {
    graph: &'a Graph,
    /// The inputs of inner joins, facts before dimensions.
    inner: Vec<usize>,
    known: HashMap<Set, Size, foldhash::fast::FixedState>,
}

impl<'a> Sizes<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let mut inner = graph.by_size();
        inner.retain(|&relation| graph.relations[relation].attachment.is_none());
        Self {
            graph,
            inner,
            known: HashMap::default(),
        }
    }

    pub fn of(&mut self, set: Set) -> Size {
        if let Some(&size) = self.known.get(&set) {
            return size;
        }
        let slots = self.graph.live_slots(set).into_iter();
        let size = Size {
            rows: self.rows(set).clamp(1.0, MAX_ROWS),
            width: slots.map(|slot| self.graph.slots[slot].column.width).sum(),
        };
        self.known.insert(set, size);
        size
    }

    fn rows(&self, set: Set) -> f64 {
        let graph = self.graph;
        if let Some(relation) = graph.single(set) {
            return relation.estimate.rows;
        }
        let (mut joined, mut rows) = (0, 1.0);
        // The share of each relation that lies in the key ranges of those that it has been joined to.
        let mut reach = vec![1f64; graph.relations.len()];
        while let Some(next) = self.next_to_join(joined, set) {
            let mut keys = Vec::new();
            for slots in graph.keys(joined, only(next)) {
                let [earlier, added] = slots.map(|slot| &graph.slots[slot]);
                let key = [earlier, added].map(|it| it.column.confined(reach[earlier.relation]));
                rows *= key[1].distinct / added.column.distinct;
                keys.push(key);
                reach[next] = reach[next].min(added.column.share_in_range_of(&earlier.column));
            }
            rows *= graph.relations[next].estimate.rows * KeyMatch::of(&mut keys).pairs;
            rows = rows.min(MAX_ROWS);
            joined |= only(next);
        }
        let conditions = graph.conditions.iter();
        let conditions = conditions.filter(|condition| contains(set, condition.relations));
        let attachments = graph.attachments().filter(|(own, _)| contains(set, *own));
        let factors = (conditions.map(|it| it.share)).chain(attachments.map(|(_, it)| it.factor));
        factors.fold(rows, |rows, factor| (rows * factor).min(MAX_ROWS))
    }

    fn next_to_join(&self, joined: Set, set: Set) -> Option<usize> {
        self.inner.iter().copied().find(|&relation| {
            contains(set & !joined, only(relation))
                && (joined == 0 || self.graph.connects(joined, only(relation)))
        })
    }
}
