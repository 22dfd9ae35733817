//! Which relations of a graph are bucketed alike, by columns that the graph joins them on.

use datafusion::config::ConfigOptions;
use datafusion::physical_expr::expressions::Column;
use datafusion_joins_common::node::{BucketLayout, NodeRegistry};

use super::graph::JoinGraph;

/// Each relation's layout, with each key column replaced by its equivalence class.
pub struct Colocation(Vec<Option<BucketLayout>>);

impl Colocation {
    pub fn new(graph: &JoinGraph, options: &ConfigOptions) -> Self {
        let layout = |relation: usize| {
            let plan = graph.relations[relation].plan.as_ref();
            let mut layout = NodeRegistry::of(options).bucket_layout(plan, options)?;
            for column in &mut layout.key {
                *column = class_of(graph, relation, *column)?;
            }
            Some(layout)
        };
        Self((0..graph.relations.len()).map(layout).collect())
    }

    pub fn is_possible(&self) -> bool {
        self.0.iter().flatten().count() >= 2
    }

    pub fn pairs(&self, a: usize, b: usize) -> bool {
        let layouts = self.0[a].as_ref().zip(self.0[b].as_ref());
        layouts.is_some_and(|(a, b)| {
            let divides = a.count.is_multiple_of(b.count) || b.count.is_multiple_of(a.count);
            a.hash == b.hash && a.key == b.key && divides
        })
    }
}

fn class_of(graph: &JoinGraph, relation: usize, column: usize) -> Option<usize> {
    let mut slot = graph.slots.iter().position(|slot| {
        slot.relation == relation && slot.expr.downcast_ref().map(Column::index) == Some(column)
    })?;
    if let Some(non_inner) = &graph.relations[relation].non_inner {
        slot = non_inner.keys.iter().find(|key| key[1] == slot)?[0];
    }
    graph.classes.iter().position(|it| it.slots.contains(&slot))
}
