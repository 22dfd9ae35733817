//! Finds the cheapest order of a graph's joins.

use datafusion::common::JoinType;
use datafusion::config::ConfigOptions;

use super::cardinality::Cardinalities;
use super::colocation::Colocation;
use super::graph::{JoinGraph, JoinTree, RelationSet, singleton};
use crate::join_order::cost;

/// Dynamic programming over this many inputs takes about a millisecond. More are first paired greedily.
const MAX_DP_INPUTS: usize = 9;

pub struct Search<'a> {
    graph: &'a JoinGraph,
    pub sizes: Cardinalities<'a>,
    colocation: Colocation,
    /// Whether only semi and anti joins may move.
    keeps_written_order: bool,
}

impl<'a> Search<'a> {
    pub fn new(graph: &'a JoinGraph, keeps_written_order: bool, options: &ConfigOptions) -> Self {
        Self {
            graph,
            sizes: Cardinalities::new(graph),
            colocation: Colocation::new(graph, options),
            keeps_written_order,
        }
    }

    /// An order that is clearly cheaper than the written one.
    pub fn better_order(&mut self) -> Option<JoinTree> {
        let mut order = JoinTree::new();
        let mut inputs: Vec<_> = (0..self.graph.relations.len()).map(singleton).collect();
        while inputs.len() > MAX_DP_INPUTS {
            let [a, b] = self.greedy_pair(&inputs)?;
            inputs.retain(|&input| input != a && input != b);
            inputs.push(a | b);
            order.insert(a | b, a);
        }
        self.dynamic_programming(&inputs, &mut order)?;
        let (graph, all) = (self.graph, self.graph.all());
        let before = self.cost_of_order(&graph.written, all);
        cost::is_clear_gain(before, self.cost_of_order(&order, all)).then_some(order)
    }

    /// The two sets as build side and probe side.
    pub fn sides(&mut self, a: RelationSet, b: RelationSet) -> [RelationSet; 2] {
        let (a_size, b_size) = (self.sizes.of(a), self.sizes.of(b));
        match cost::of_hash_join(a_size, b_size) <= cost::of_hash_join(b_size, a_size) {
            true => [a, b],
            false => [b, a],
        }
    }

    /// The cost of joining `a` to `b`, without that of making them. `order` says how they are made.
    fn cost_of_join(&mut self, order: &JoinTree, a: RelationSet, b: RelationSet) -> f64 {
        let [build, probe] = self.sides(a, b).map(|side| self.sizes.of(side));
        let mut matching = cost::of_hash_join(build, probe);
        if self.colocation.is_possible() {
            let [a, b] = [a, b].map(|set| self.probe_relation(order, set));
            if self.colocation.pairs(a, b) {
                matching *= cost::COLOCATED_SHARE;
            }
        }
        matching + cost::of_output(self.sizes.of(a | b))
    }

    /// The relation that is on the probe side of every join of `set`, and so keeps its layout.
    fn probe_relation(&mut self, order: &JoinTree, mut set: RelationSet) -> usize {
        while let Some(&part) = order.get(&set) {
            set = self.sides(part, set ^ part)[1];
        }
        set.ilog2() as usize
    }

    fn cost_of_order(&mut self, order: &JoinTree, set: RelationSet) -> f64 {
        order.get(&set).map_or(0.0, |&a| {
            let b = set ^ a;
            self.cost_of_order(order, a)
                + self.cost_of_order(order, b)
                + self.cost_of_join(order, a, b)
        })
    }

    fn allows(&self, a: RelationSet, b: RelationSet) -> bool {
        self.graph.connects(a, b) && (!self.keeps_written_order || self.is_written(a, b))
    }

    /// Whether the written order has this join, leaving semi and anti joins aside.
    fn is_written(&self, a: RelationSet, b: RelationSet) -> bool {
        let non_inner_joins = self.graph.non_inner_joins();
        let filters =
            non_inner_joins.filter(|(_, non_inner)| non_inner.join_type != JoinType::Left);
        let fixed = !filters.fold(0, |set, (own, _)| set | own);
        let (a, b) = (a & fixed, b & fixed);
        let mut written = self.graph.written.iter();
        a == 0
            || b == 0
            || written.any(|(set, part)| set & fixed == a | b && [a, b].contains(&(part & fixed)))
    }

    /// The two inputs whose join has the fewest rows.
    fn greedy_pair(&mut self, inputs: &[RelationSet]) -> Option<[RelationSet; 2]> {
        let mut smallest = None;
        for (position, &a) in inputs.iter().enumerate() {
            for &b in &inputs[..position] {
                if self.allows(a, b) {
                    let rows = self.sizes.of(a | b).rows;
                    if smallest.is_none_or(|(least, _)| rows < least) {
                        smallest = Some((rows, [a, b]));
                    }
                }
            }
        }
        smallest.map(|(_, pair)| pair)
    }

    /// Adds the cheapest way to join each subset of `inputs` to `order`. `None` if there is no way
    /// to join them all.
    fn dynamic_programming(&mut self, inputs: &[RelationSet], order: &mut JoinTree) -> Option<()> {
        // `sets` and `costs` are indexed by a subset of `inputs`, one bit each.
        let subsets = 1usize << inputs.len();
        let (mut sets, mut costs) = (vec![0; subsets], vec![None; subsets]);
        for subset in 1..subsets {
            let rest = subset & (subset - 1);
            sets[subset] = sets[rest] | inputs[subset.trailing_zeros() as usize];
            costs[subset] = (rest == 0).then_some(0.0);
            // The first input is never in `part`, so that each split is tried once.
            let mut part = rest;
            while part != 0 {
                let (a, b) = (sets[part], sets[subset ^ part]);
                if let (Some(a_cost), Some(b_cost)) = (costs[part], costs[subset ^ part])
                    && self.allows(a, b)
                {
                    let cost = a_cost + b_cost + self.cost_of_join(order, a, b);
                    if costs[subset].is_none_or(|least| cost < least) {
                        costs[subset] = Some(cost);
                        order.insert(a | b, a);
                    }
                }
                part = (part - 1) & rest;
            }
        }
        costs[subsets - 1].map(|_| ())
    }
}
