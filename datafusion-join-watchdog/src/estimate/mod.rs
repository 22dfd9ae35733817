//! How many rows and bytes flow out of a plan node.
//!
//! DataFusion's own statistics would raise false alarms: it takes a `GROUP BY` to keep every row
//! and most filters to keep a fifth, and has nothing for CSV or JSON. These estimates lean towards
//! too few rows, and give up where a guess could be far too many.

mod column;
mod expression;
mod filter;
mod join;
mod sample;
mod series;
mod source;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, internal_err};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility, create_udf};
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};

use column::Column;
pub(crate) use source::has_known_size;

#[derive(Clone)]
pub(crate) struct Estimate {
    pub rows: Option<f64>,
    pub tables: Vec<Table>,
    /// One for each field of the node's schema.
    columns: Vec<Column>,
}

/// One mention of a table in a query.
#[derive(Clone)]
pub(crate) struct Table {
    pub name: Arc<str>,
    /// Its place among the scans of the logical plan, where known.
    pub position: Option<usize>,
}

/// The tables' names, each once.
pub(crate) fn table_names<'a>(tables: impl IntoIterator<Item = &'a Table>) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for table in tables {
        if !names.iter().any(|name| **name == *table.name) {
            names.push(table.name.to_string());
        }
    }
    names
}

/// Estimates are made over physical expressions.
pub(crate) fn to_physical(expr: &Expr, schema: &DFSchema) -> Option<PhysicalExprRef> {
    let replace_subquery = |expr: Expr| {
        if !matches!(expr, Expr::ScalarSubquery(_)) {
            return Ok(Transformed::no(expr));
        }
        // It has no physical form yet. To an estimate, it is a function without arguments.
        let never_called = Arc::new(|_: &[_]| internal_err!("an estimate ran a subquery"));
        let (data_type, volatility) = (expr.get_type(schema)?, Volatility::Stable);
        let stand_in = create_udf("subquery", Vec::new(), data_type, volatility, never_called);
        Ok(Transformed::yes(stand_in.call(Vec::new())))
    };
    let expr = expr.clone().transform(replace_subquery).ok()?.data;
    let context = PhysicalPlanningContext::default();
    create_physical_expr(&expr, schema, &ExecutionProps::new(), &context).ok()
}

impl Estimate {
    /// An input of which only the schema, and perhaps the row count, is known.
    pub fn of_rows(rows: Option<f64>, schema: &Schema) -> Self {
        let bare = Self {
            rows,
            tables: Vec::new(),
            columns: Vec::new(),
        };
        bare.fitted_to(schema)
    }

    pub fn bytes(&self) -> Option<f64> {
        Some((self.rows? * self.row_width()).round())
    }

    /// Whether the input is known to hold more than `bytes`.
    pub fn passes(&self, bytes: f64) -> bool {
        self.bytes().is_some_and(|own| own > bytes)
    }

    /// For each column, whether it holds a single value.
    pub fn constants(&self) -> impl Iterator<Item = bool> {
        self.columns.iter().map(|column| column.is_constant)
    }

    pub fn first_position(&self) -> Option<usize> {
        self.tables.iter().filter_map(|table| table.position).min()
    }

    /// Credits this estimate with the tables that `inputs` read.
    pub fn reading(mut self, inputs: Vec<Self>) -> Self {
        self.tables = inputs.into_iter().flat_map(|input| input.tables).collect();
        self
    }

    /// Keeps the leading columns, and knows only the type of any that `schema` adds.
    pub fn fitted_to(mut self, schema: &Schema) -> Self {
        let fields = schema.fields();
        self.columns.truncate(fields.len());
        let added = fields.iter().skip(self.columns.len());
        self.columns
            .extend(added.map(|field| Column::of_type(field.data_type(), self.rows)));
        self
    }

    pub fn select(mut self, indices: &[usize]) -> Self {
        let selected = indices.iter().filter_map(|&index| self.columns.get(index));
        self.columns = selected.cloned().collect();
        self
    }

    /// `None` stands for an expression that could not be examined.
    pub fn project<'a>(
        mut self,
        exprs: impl IntoIterator<Item = Option<&'a PhysicalExprRef>>,
        schema: &Schema,
    ) -> Self {
        let projected = exprs.into_iter().zip(schema.fields()).map(|(expr, field)| {
            expr.and_then(|expr| Column::of_expr(expr, &self.columns))
                .map_or_else(
                    || Column::of_type(field.data_type(), self.rows),
                    |column| column.with_type(field.data_type()),
                )
        });
        self.columns = projected.collect();
        self
    }

    /// One row for each distinct combination of the present columns.
    pub fn distinct(mut self) -> Self {
        if self.columns.is_empty() {
            self.rows = Some(1.0);
            return self;
        }
        // Columns with the same ceiling came through the same input, so that is also the ceiling
        // of their combinations. A key of unknown spread adds no groups.
        let mut combinations = BTreeMap::new();
        for column in &self.columns {
            if let Some(distinct) = column.distinct() {
                let count = combinations.entry(column.ceiling.to_bits()).or_insert(1.0);
                *count = column.ceiling.min(*count * distinct);
            }
        }
        let groups = combinations.into_values().reduce(|a, b| a * b);
        let rows = self.rows.zip(groups).map(|(rows, groups)| rows.min(groups));
        self.shrink_to(rows);
        for column in &mut self.columns {
            column.domain = column.domain.min(column.ceiling.max(1.0));
        }
        self
    }

    pub fn limit(mut self, skip: usize, fetch: Option<usize>) -> Self {
        let most = fetch.map_or(f64::INFINITY, |fetch| fetch as f64);
        let rows = match self.rows {
            Some(rows) => Some((rows - skip as f64).clamp(0.0, most)),
            // A limit says little about an input of unknown size, unless it makes it a scalar.
            None => (most <= 1.0).then_some(most),
        };
        self.shrink_to(rows);
        self
    }

    /// Branches of unknown size count as empty, unless all are.
    pub fn union(inputs: Vec<Self>, schema: &Schema) -> Self {
        let known = inputs.iter().filter_map(|input| input.rows);
        let mut union = Self::of_rows(known.reduce(|a, b| a + b), schema);
        for (index, column) in union.columns.iter_mut().enumerate() {
            let branches = inputs
                .iter()
                .filter_map(|input| Some((input.columns.get(index)?, input.rows?)));
            column.merge(&branches.collect::<Vec<_>>());
        }
        union.reading(inputs)
    }

    fn row_width(&self) -> f64 {
        self.columns.iter().map(|column| column.width).sum()
    }

    fn shrink_to(&mut self, rows: Option<f64>) {
        self.rows = rows;
        for column in &mut self.columns {
            column.ceiling = column.ceiling.min(rows.unwrap_or(f64::INFINITY));
        }
    }
}
