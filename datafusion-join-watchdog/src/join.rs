//! A join in the terms that both checks use.

use datafusion::arrow::datatypes::SchemaRef;
use datafusion_joins_common::estimate::{Estimate, JoinShape};
use datafusion_joins_common::node::JoinRunner;
use datafusion_joins_common::secrets::redact_sql;

/// How a join holds its left input while the right streams past.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Build {
    /// In partitions, not at all, or in a way that has yet to be chosen.
    NotWhole,
    /// Whole, as DataFusion chose to.
    Whole,
    /// Whole, because `NOT IN` over nullable values can run no other way.
    NullAware,
}

pub(crate) struct Join<'a> {
    pub spec: &'a JoinShape<'a>,
    pub inputs: [&'a Estimate; 2],
    pub build: Build,
    /// Whether an index will answer a condition that has no equal keys.
    pub is_indexed: bool,
}

pub(crate) fn is_indexed(join: &JoinShape, runner: Option<JoinRunner>) -> bool {
    (runner.zip(join.filter.as_ref())).is_some_and(|(runner, filter)| (runner.has_index)(filter))
}

/// The size of an input by the low end of its estimate, so that a finding is no false alarm.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub rows: Option<f64>,
    width: f64,
}

impl Size {
    pub fn of(input: &Estimate) -> Self {
        Self {
            rows: input.low_rows,
            width: input.width(),
        }
    }

    pub fn with_rows(self, rows: Option<f64>) -> Self {
        Self { rows, ..self }
    }

    pub fn bytes(self) -> Option<f64> {
        Some((self.rows? * self.width).round())
    }

    /// Whether the input is known to hold more than `bytes`.
    pub fn passes(self, bytes: f64) -> bool {
        self.bytes().is_some_and(|own| own > bytes)
    }
}

/// One mention of a table in a query.
#[derive(Clone)]
pub(crate) struct Table {
    pub name: String,
    /// Its place among the scans of the logical plan, where known.
    pub position: Option<usize>,
    /// All its columns, where known.
    pub schema: Option<SchemaRef>,
}

/// The tables' names, each once.
pub(crate) fn table_names<'a>(tables: impl IntoIterator<Item = &'a Table>) -> Vec<String> {
    let mut names = Vec::new();
    for table in tables {
        // A table may go by a URL.
        let name = redact_sql(&table.name);
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}
