//! The size of the join of a set of relations. It depends on the set alone and not on the order
//! of its joins, so that the search compares orders by one estimate.

use std::collections::HashMap;

use super::graph::{JoinGraph, RelationSet, contains, singleton};
use crate::join_order::cost::Size;
use datafusion_joins_common::estimate::{KeyMatch, MAX_ROWS};

pub struct Cardinalities<'a> {
    graph: &'a JoinGraph,
    /// The inputs of inner joins, facts before dimensions.
    inner: Vec<usize>,
    known: HashMap<RelationSet, Size, foldhash::fast::FixedState>,
}

impl<'a> Cardinalities<'a> {
    pub fn new(graph: &'a JoinGraph) -> Self {
        let mut inner = graph.by_size();
        inner.retain(|&relation| graph.relations[relation].non_inner.is_none());
        Self {
            graph,
            inner,
            known: HashMap::default(),
        }
    }

    pub fn of(&mut self, set: RelationSet) -> Size {
        if let Some(&size) = self.known.get(&set) {
            return size;
        }
        let slots = self.graph.live_slots(set).into_iter();
        let size = Size {
            rows: self.rows(set).clamp(1.0, MAX_ROWS),
            width: slots.map(|slot| self.graph.slots[slot].width).sum(),
        };
        self.known.insert(set, size);
        size
    }

    fn rows(&self, set: RelationSet) -> f64 {
        let graph = self.graph;
        if let Some(relation) = graph.single(set) {
            return relation.estimate.rows;
        }
        let (mut joined, mut rows) = (0, 1.0);
        // For each relation, the share of its key range that overlaps the relations joined before it.
        let mut overlap = vec![1f64; graph.relations.len()];
        while let Some(next) = self.next_to_join(joined, set) {
            let mut keys = Vec::new();
            for slots in graph.keys(joined, singleton(next)) {
                let [earlier, added] = slots.map(|slot| &graph.slots[slot]);
                let key = [earlier, added].map(|it| it.column.confined(overlap[earlier.relation]));
                rows *= key[1].distinct / added.column.distinct;
                keys.push(key);
                overlap[next] = overlap[next].min(added.column.share_in_range_of(&earlier.column));
            }
            rows *= graph.relations[next].estimate.rows * KeyMatch::of(&mut keys).pairs;
            rows = rows.min(MAX_ROWS);
            joined |= singleton(next);
        }
        let predicates = graph.predicates.iter();
        let predicates = predicates.filter(|predicate| contains(set, predicate.relations));
        let non_inner_joins = graph
            .non_inner_joins()
            .filter(|(own, _)| contains(set, *own));
        let factors =
            (predicates.map(|it| it.selectivity)).chain(non_inner_joins.map(|(_, it)| it.fan_out));
        factors.fold(rows, |rows, factor| (rows * factor).min(MAX_ROWS))
    }

    fn next_to_join(&self, joined: RelationSet, set: RelationSet) -> Option<usize> {
        let mut left =
            (self.inner.iter().copied()).filter(|&it| contains(set & !joined, singleton(it)));
        let connected = left
            .clone()
            .find(|&it| self.graph.connects(joined, singleton(it)));
        // The written order may have a cross join.
        connected.or_else(|| left.next())
    }
}
