//! Estimates the rows of a physical plan from the row counts, minima and maxima of its scans.
//!
//! DataFusion's own estimates lose track of key ranges above a filter, and keep a join as large as
//! its larger input. These follow each column's values through filters, joins and aggregates.

#![allow(missing_docs)]

mod column;
mod filter;
mod join;
mod keys;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::JoinType;
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, StatisticsArgs, StatisticsContext,
};

pub use column::{Column, literal_number, width_of};
use column::{Range, Source, combinations};
pub use filter::kept_by;
pub use join::Pairing;
pub use keys::KeyMatch;

use crate::Plan;
use crate::node::{NodeRegistry, RowFlow};

/// Keeps products of row counts finite.
pub const MAX_ROWS: f64 = 1e30;

/// The size of a join's input or output.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub rows: f64,
    /// Bytes in a row.
    pub width: f64,
}

#[derive(Clone, Debug)]
pub struct Estimate {
    /// At least one.
    pub rows: f64,
    pub columns: Vec<Column>,
    /// The rows that the scans beneath read.
    pub scanned: f64,
}

impl Estimate {
    fn new(rows: f64, mut columns: Vec<Column>, scanned: f64) -> Self {
        let rows = rows.clamp(1.0, MAX_ROWS);
        for column in &mut columns {
            column.distinct = column.distinct.min(rows);
            column.source.live_rows = column.source.live_rows.min(rows);
        }
        Self {
            rows,
            columns,
            scanned,
        }
    }

    pub fn size(&self) -> Size {
        Size {
            rows: self.rows,
            width: self.columns.iter().map(|column| column.width).sum(),
        }
    }

    /// A source for columns that are computed from these rows.
    fn as_source(&self) -> Source {
        let ids = self.columns.iter().map(|column| column.source.id);
        Source {
            // Scans are numbered from zero, so this is the id of none of them.
            id: !ids.max().unwrap_or(0),
            rows: self.rows,
            live_rows: self.rows,
        }
    }

    fn select(mut self, projection: Option<&[usize]>) -> Self {
        if let Some(indices) = projection {
            self.columns = indices.iter().map(|&index| self.columns[index]).collect();
        }
        self
    }

    fn filter(&self, predicate: &PhysicalExprRef) -> Self {
        let mut columns = self.columns.clone();
        let share = kept_by(predicate, &mut columns);
        for (column, before) in columns.iter_mut().zip(&self.columns) {
            let thinned = before.thinned(self.rows, share);
            column.distinct = column.distinct.min(thinned.distinct);
            column.source = thinned.source;
        }
        Self::new(self.rows * share, columns, self.scanned)
    }

    /// The values of `expr` over these rows.
    pub fn column(&self, expr: &PhysicalExprRef, width: f64) -> Column {
        let constant = || Column {
            source: self.as_source(),
            range: None,
            domain: 1.0,
            distinct: 1.0,
            is_counted: false,
            is_primary_key: false,
            null_share: 0.0,
            width,
        };
        let column = Column::of_expr(expr, &self.columns).unwrap_or_else(constant);
        Column { width, ..column }
    }

    fn evaluate<'a>(
        &self,
        exprs: impl Iterator<Item = &'a PhysicalExprRef>,
        schema: &Schema,
    ) -> Vec<Column> {
        let columns = exprs.zip(schema.fields());
        columns
            .map(|(expr, field)| self.column(expr, width_of(field.data_type())))
            .collect()
    }

    /// Adds the columns of `schema` that follow those known so far.
    fn extended_to(mut self, schema: &Schema) -> Self {
        let source = self.as_source();
        let added = schema.fields().iter().skip(self.columns.len());
        self.columns
            .extend(added.map(|field| Column::unknown(source, field.data_type())));
        self
    }

    fn aggregate(&self, aggregate: &AggregateExec) -> Self {
        let (schema, group_by) = (aggregate.schema(), aggregate.group_expr());
        let keys = self.evaluate(group_by.expr().iter().map(|(key, _)| key), &schema);
        let groups = |absent: &Vec<bool>| {
            let present = keys.iter().zip(absent).filter(|(_, absent)| !**absent);
            combinations(&present.map(|(key, _)| *key).collect::<Vec<_>>()).min(self.rows)
        };
        let rows = group_by.groups().iter().map(groups).sum();
        Self::new(rows, keys, self.scanned).extended_to(&schema)
    }

    /// The rows that a partial aggregate leaves, if each of its partitions gets any of the keys.
    pub fn partial_groups(&self, keys: &[Column], partitions: usize) -> f64 {
        let places = combinations(keys).min(self.rows) * partitions as f64;
        places * -(-self.rows / places).exp_m1()
    }

    fn union(inputs: &[Rc<Estimate>]) -> Option<Self> {
        let mut all = Estimate::clone(inputs.first()?);
        for input in &inputs[1..] {
            all.rows += input.rows;
            all.scanned += input.scanned;
            for (column, other) in all.columns.iter_mut().zip(&input.columns) {
                column.range = column.range.zip(other.range).map(|(a, b)| Range {
                    min: a.min.min(b.min),
                    max: a.max.max(b.max),
                    ..a
                });
                column.is_counted &= other.is_counted;
                column.is_primary_key = false;
                column.domain += other.domain;
                if let Some(range) = column.range.filter(|range| range.is_whole) {
                    column.domain = column.domain.min(range.length()).max(1.0);
                }
                column.distinct = column.domain.min(column.distinct + other.distinct);
                column.null_share = column.null_share.min(other.null_share);
                column.source.rows += other.source.rows;
                column.source.live_rows += other.source.live_rows;
            }
        }
        Some(all)
    }
}

/// Estimates each node of a plan once.
pub struct Estimator {
    nodes: NodeRegistry,
    /// Holds each node, so that no other gets its address.
    known: HashMap<*const (), (Plan, Option<Rc<Estimate>>)>,
    sources: usize,
}

impl Estimator {
    pub fn new(options: &ConfigOptions) -> Self {
        Self {
            nodes: NodeRegistry::of(options).clone(),
            known: HashMap::new(),
            sources: 0,
        }
    }

    /// `None` if a scan beneath `plan` has no row count, or no end.
    #[recursive::recursive]
    pub fn of(&mut self, plan: &Plan) -> Option<Rc<Estimate>> {
        let address = Arc::as_ptr(plan).cast::<()>();
        if let Some((_, estimate)) = self.known.get(&address) {
            return estimate.clone();
        }
        let estimate = self.of_node(plan).map(|estimate| {
            let limit = plan.fetch().map_or(MAX_ROWS, |fetch| fetch as f64);
            let rows = estimate.rows.min(limit);
            Rc::new(Estimate::new(rows, estimate.columns, estimate.scanned))
        });
        self.known.insert(address, (plan.clone(), estimate.clone()));
        estimate
    }

    pub fn of_inputs(&mut self, join: &HashJoinExec) -> Option<[Rc<Estimate>; 2]> {
        Some([self.of(join.left())?, self.of(join.right())?])
    }

    fn of_node(&mut self, plan: &Plan) -> Option<Estimate> {
        if plan.boundedness().is_unbounded() {
            return None;
        }
        let inputs = plan.children().into_iter().map(|input| self.of(input));
        let inputs = inputs.collect::<Option<Vec<_>>>();
        let known = inputs
            .as_ref()
            .and_then(|inputs| operator(plan, inputs, &self.nodes));
        known.or_else(|| {
            let scanned = inputs?.iter().map(|input| input.scanned).sum();
            self.reported_by(plan.as_ref(), scanned)
        })
    }

    /// What a scan, or a node that is not known here, says of itself.
    fn reported_by(&mut self, plan: &dyn ExecutionPlan, scanned: f64) -> Option<Estimate> {
        let statistics = StatisticsContext::new().compute(plan, &StatisticsArgs::new());
        let (statistics, schema) = (statistics.ok()?, plan.schema());
        let rows = (*statistics.num_rows.get_value()? as f64).max(1.0);
        self.sources += 1;
        let source = Source {
            id: self.sources,
            rows,
            live_rows: rows,
        };
        let columns = schema.fields().iter().zip(&statistics.column_statistics);
        let columns = columns.map(|(field, it)| Column::measured(source, field.data_type(), it));
        Some(Estimate::new(rows, columns.collect(), scanned.max(rows)).extended_to(&schema))
    }
}

fn operator(plan: &Plan, inputs: &[Rc<Estimate>], nodes: &NodeRegistry) -> Option<Estimate> {
    let (input, schema) = (inputs.first()?, plan.schema());
    let sides = || [&*inputs[0], &*inputs[1]];
    if let Some(join) = nodes.as_hash_join(plan.as_ref()) {
        let output = Pairing::new(sides(), join.on(), join.filter()).output(join.join_type);
        Some(output.select(join.projection.as_deref()))
    } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        let output = Pairing::new(sides(), &[], join.filter()).output(*join.join_type());
        Some(output.select(join.projection().as_deref()))
    } else if plan.is::<CrossJoinExec>() {
        Some(Pairing::new(sides(), &[], None).output(JoinType::Inner))
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        let kept = input.filter(filter.predicate());
        Some(kept.select(filter.projection().as_deref()))
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let columns = input.evaluate(projection.expr().iter().map(|it| &it.expr), &schema);
        Some(Estimate::new(input.rows, columns, input.scanned))
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        Some(input.aggregate(aggregate))
    } else if plan.is::<UnionExec>() {
        Estimate::union(inputs)
    } else {
        // Sorts, limits, windows and their like.
        let keeps_rows = plan.fetch().is_some()
            || nodes.row_flow(plan.as_ref()) == RowFlow::PassThrough
            || matches!(plan.cardinality_effect(), CardinalityEffect::Equal);
        let keeps_columns = (schema.fields()).starts_with(plan.children()[0].schema().fields());
        (keeps_rows && keeps_columns).then(|| Estimate::clone(input).extended_to(&schema))
    }
}

/// The rows and bytes that `plan` is estimated to give, before runtime filters.
pub fn estimated_size(plan: &Plan, options: &ConfigOptions) -> Option<(usize, usize)> {
    let size = Estimator::new(options).of(plan)?.size();
    Some((size.rows as usize, (size.rows * size.width) as usize))
}
