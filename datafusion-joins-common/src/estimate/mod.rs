//! Estimates how many rows a plan gives, and what values its columns hold.
//!
//! DataFusion's own estimates lose key ranges above a filter, take a `GROUP BY` to keep every row,
//! and have nothing for CSV or JSON. These follow each [`Column`] from its scan through filters,
//! joins and aggregates. [`Estimator`] applies the model to a physical plan, and
//! [`Estimate::of_logical`] to a logical one. [`sample_tables`] reads the samples of files that it uses.
//!
//! Where the evidence is weak, an [`Estimate`] is a range. A plan is chosen by `rows`, since too low
//! a guess costs the most. An alarm is raised by `low_rows`, since it must not be false.

mod column;
mod expression;
mod fan_out;
mod filter;
mod join;
mod keys;
mod logical;
mod lookup;
mod physical;
mod range;
mod sample;
mod sampled_files;
mod sampling;
mod source;
mod trial;

use std::rc::Rc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::physical_expr::PhysicalExprRef;

pub use column::{Column, width_of};
use column::{Source, combinations};
pub use expression::literal_number;
pub use fan_out::FanOut;
pub use filter::selectivity;
pub use join::{JoinMatch, JoinShape};
pub use keys::KeyMatch;
pub use lookup::is_lookup;
pub use physical::Estimator;
pub use sampled_files::FileSamples;
pub use sampling::sample_tables;
pub use source::has_known_size;

/// Keeps products of row counts finite.
pub const MAX_ROWS: f64 = 1e30;

/// The output of one plan node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Estimate {
    /// The rows to plan for. At least one.
    pub rows: f64,
    /// The rows that the evidence supports, at most `rows`. `None` if they may be a handful.
    pub low_rows: Option<f64>,
    /// Whether every scan beneath reports its rows, or was sampled. If not, they come from sizes in bytes or the like.
    pub has_row_counts: bool,
    /// The rows that the scans beneath read.
    pub scanned_rows: f64,
    /// One for each field of the node's schema.
    pub columns: Vec<Column>,
}

impl Estimate {
    /// A table of which only the schema, and perhaps the number of rows, is known.
    fn of_rows(rows: Option<f64>, schema: &Schema) -> Self {
        let source = Source::new(rows.unwrap_or(1.0).clamp(1.0, MAX_ROWS));
        let fields = schema.fields().iter();
        let columns = fields.map(|field| Column::unknown(source, field.data_type()));
        Self {
            rows: source.rows,
            low_rows: rows,
            has_row_counts: false,
            scanned_rows: source.rows,
            columns: columns.collect(),
        }
    }

    /// The bytes in a row.
    pub fn width(&self) -> f64 {
        self.columns.iter().map(|column| column.width).sum()
    }

    /// The bytes in `rows`.
    pub fn bytes(&self) -> f64 {
        self.rows * self.width()
    }

    /// The values of `expr`, which has `data_type`, over these rows.
    pub fn column(&self, expr: &PhysicalExprRef, data_type: &DataType) -> Column {
        Column::projected(expr, data_type, &self.columns, || self.as_source())
    }

    /// The rows that a partial aggregate leaves, if any key may occur in each of its partitions.
    pub fn partial_groups(&self, keys: &[Column], partitions: usize) -> f64 {
        let places = self.groups(keys.iter()) * partitions as f64;
        places * -(-self.rows / places).exp_m1()
    }

    fn groups<'a>(&self, keys: impl Iterator<Item = &'a Column>) -> f64 {
        let counts = keys.map(|key| (key.source, key.examined().distinct));
        combinations(counts.collect()).min(self.rows)
    }

    fn with_rows(mut self, rows: f64, low_rows: Option<f64>) -> Self {
        self.rows = rows.clamp(1.0, MAX_ROWS);
        self.low_rows = low_rows.map(|low| low.min(self.rows));
        for column in &mut self.columns {
            column.distinct = column.distinct.min(self.rows);
            column.source.live_rows = column.source.live_rows.min(self.rows);
            column.cap_inferred(self.low_rows.unwrap_or(MAX_ROWS));
        }
        self
    }

    /// A source for columns that are computed from these rows.
    fn as_source(&self) -> Source {
        let ids = self.columns.iter().map(|column| column.source.id);
        Source {
            // Tables are numbered upwards from zero, so this is the id of none of them.
            id: !ids.max().unwrap_or(0),
            rows: self.rows,
            live_rows: self.rows,
        }
    }

    /// Keeps the leading columns, and knows only the type of those that `schema` adds.
    fn fitted_to(mut self, schema: &Schema) -> Self {
        let source = self.as_source();
        self.columns.truncate(schema.fields().len());
        let added = schema.fields().iter().skip(self.columns.len());
        (self.columns).extend(added.map(|field| Column::unknown(source, field.data_type())));
        self
    }

    fn select(mut self, projection: Option<&[usize]>) -> Self {
        if let Some(indices) = projection {
            let selected = indices.iter().filter_map(|&index| self.columns.get(index));
            self.columns = selected.cloned().collect();
        }
        self
    }

    /// `None` stands for an expression that has no physical form.
    fn project<'a>(
        &self,
        exprs: impl Iterator<Item = Option<&'a PhysicalExprRef>>,
        schema: &Schema,
    ) -> Self {
        let columns = exprs.zip(schema.fields()).map(|(expr, field)| match expr {
            Some(expr) => self.column(expr, field.data_type()),
            None => Column::unknown(self.as_source(), field.data_type()),
        });
        Self {
            columns: columns.collect(),
            ..*self
        }
    }

    /// Groups by all columns, once for each of `sets`, which flag the columns that they leave out.
    fn grouped(mut self, sets: &[Vec<bool>]) -> Self {
        let rows = sets.iter().map(|absent| {
            let keys = self.columns.iter().zip(absent);
            self.groups(keys.filter(|(_, absent)| !**absent).map(|(key, _)| key))
        });
        let rows = rows.sum();
        // Toward the low figure, a key of unknown spread adds no groups.
        let known = self.columns.iter().filter_map(|key| {
            let key = key.examined();
            Some((key.source, key.inferred_distinct?.min(key.distinct)))
        });
        let low_rows = match known.collect::<Vec<_>>() {
            _ if self.columns.is_empty() => Some(1.0),
            known if known.is_empty() => None,
            known => self.low_rows.map(|low| low.min(combinations(known))),
        };
        for key in &mut self.columns {
            key.forget_sample();
            key.knows_nulls &= sets.len() == 1;
        }
        self.with_rows(rows, low_rows)
    }

    fn limit(self, skip: usize, fetch: Option<usize>) -> Self {
        let most = fetch.map_or(MAX_ROWS, |fetch| fetch as f64);
        let left = |rows: f64| (rows - skip as f64).clamp(0.0, most);
        // A limit says little about an input of unknown size, unless it makes it a scalar.
        let low_rows = self.low_rows.map(left).or((most <= 1.0).then_some(most));
        let rows = left(self.rows);
        self.with_rows(rows, low_rows)
    }

    /// Unnesting is taken to add no rows.
    fn unnested(&self, schema: &Schema) -> Self {
        Self::of_rows(self.low_rows, schema)
    }

    fn union(inputs: &[Rc<Self>]) -> Option<Self> {
        let mut all = Self::clone(inputs.first()?);
        for input in &inputs[1..] {
            for (column, other) in all.columns.iter_mut().zip(&input.columns) {
                column.append(all.rows, other, input.rows);
            }
            all.rows += input.rows;
            let known = [all.low_rows, input.low_rows].into_iter().flatten();
            all.low_rows = known.reduce(|a, b| a + b);
            all.has_row_counts &= input.has_row_counts;
            all.scanned_rows += input.scanned_rows;
        }
        Some(all)
    }
}
