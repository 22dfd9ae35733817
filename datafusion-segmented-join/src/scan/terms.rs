//! The tests that drop rows inside the scan: the terms of its predicate, and the key sets of joins.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::datasource::physical_plan::FileSource;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExprRef, conjunction, conjunction_opt, split_conjunction};
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use datafusion_join_optimizer::join_order::is_safe_to_speculate;

use super::decode::{ColumnReader, Rows, Verdicts};
use super::file::OpenFile;
use super::queue::Reader;
use super::row_group::read_batch;
use crate::float_bounds::{hide_float_terms, revealed};
use crate::runtime_filter::{Publisher, filtered_column};
use crate::table::{KeySet, Keys, is_true};

/// A term that keeps more of a batch costs more than it saves, and rests.
const MAX_KEPT_SHARE: f64 = 0.7;
/// A resting term is tried again this often, since sorted data may change its worth.
const MAX_REST_BATCHES: u32 = 32;

pub struct Terms {
    /// The scan's predicate, with the thresholds of range joins, over the table.
    pub predicate: Option<PhysicalExprRef>,
    table: SchemaRef,
    terms: Vec<Term>,
}

enum Test {
    Predicate(PhysicalExprRef),
    Keys(Arc<KeySet>),
}

struct Term {
    /// Over the table.
    test: Test,
    kept_share: f64,
    rest: u32,
    last_rest: u32,
    /// `None` where the file lacks a column, as it does one that a folder's name gives.
    bound: Option<Bound>,
    names: BTreeSet<String>,
}

/// A term in one row group.
struct Bound {
    test: Test,
    columns: Vec<usize>,
    schema: SchemaRef,
    /// The stored bytes that a row's test reads, as a measure of its time.
    cost: f64,
    verdicts: Verdicts,
}

impl Terms {
    pub fn new(reader: &Reader) -> Self {
        let (source, joins) = (&reader.source, Publisher::nearest(&reader.task));
        let table = source.table_schema().table_schema().clone();
        let (mut parts, mut terms) = (Vec::from_iter(source.filter()), Vec::new());
        for (filter, joins) in reader
            .filters
            .iter()
            .filter_map(|it| Some((it, joins.as_ref()?)))
        {
            let output = source
                .projection()
                .map(|it| &it.as_ref()[filter.column].expr);
            let Some(column) = output.and_then(|it| filtered_column(it, &table)) else {
                continue;
            };
            let name = table.field(column).name();
            terms.extend(
                (joins.set(filter.id)).map(|it| Term::new(Test::Keys(it), [name.clone()].into())),
            );
            parts.extend(
                joins
                    .threshold(filter.id)
                    .and_then(|it| it.test(column, &table)),
            );
        }
        // Both ends of a range may keep many rows, and only the two together few.
        let mut by_columns: BTreeMap<BTreeSet<String>, Vec<PhysicalExprRef>> = BTreeMap::new();
        // A join's dynamic filter says less than its key set, and DataFusion's others are fit only to prune.
        let is_wanted = |part: &&PhysicalExprRef| is_safe_to_speculate(part, &table);
        for part in (parts
            .iter()
            .flat_map(split_conjunction)
            .map(revealed)
            .filter(is_wanted))
        .chain(&reader.threshold)
        {
            let names: BTreeSet<_> =
                (collect_columns(part).iter().map(|it| it.name().to_owned())).collect();
            if !names.is_empty() {
                by_columns.entry(names).or_default().push(part.clone());
            }
        }
        let predicates = by_columns.into_iter();
        terms.extend(
            predicates.map(|(names, all)| Term::new(Test::Predicate(conjunction(all)), names)),
        );
        Self {
            predicate: conjunction_opt(parts).map(|it| hide_float_terms(it, &table)),
            table,
            terms,
        }
    }

    pub fn start(&mut self, file: &OpenFile, row_group: usize) -> Result<()> {
        for term in &mut self.terms {
            term.bound = term.bind(&self.table, file, row_group)?;
        }
        Ok(())
    }

    /// Those of the `kept` rows of `window` that may pass. `None` stands for all.
    pub fn keep(
        &mut self,
        window: Range<usize>,
        mut kept: Option<Vec<u32>>,
        left_in_group: usize,
        columns: &mut [ColumnReader],
    ) -> Result<Option<Vec<u32>>> {
        let rank = |it: &Term| it.bound.as_ref().map_or(0.0, |it| it.cost) / (1.01 - it.kept_share);
        self.terms.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        for term in &mut self.terms {
            let rows = kept
                .as_deref()
                .map_or(Rows::All(window.clone()), Rows::Some);
            let Some(bound) = term
                .bound
                .as_mut()
                .filter(|_| term.rest == 0 && rows.len() > 0)
            else {
                term.rest = term.rest.saturating_sub(1);
                continue;
            };
            let passing =
                bound.passing(&rows, left_in_group * rows.len() / window.len(), columns)?;
            let (count, tested) = (passing.count_set_bits(), rows.len());
            let share = count as f64 / tested as f64;
            term.kept_share += (share - term.kept_share) / 4.0;
            let pays = share <= MAX_KEPT_SHARE;
            term.last_rest = u32::from(!pays) * (2 * term.last_rest + 1).min(MAX_REST_BATCHES);
            term.rest = term.last_rest;
            if pays || kept.is_some() {
                let mut left = Vec::with_capacity(count);
                let positions = passing.set_indices_u32();
                match rows {
                    Rows::All(all) => left.extend(positions.map(|it| all.start as u32 + it)),
                    Rows::Some(rows) => left.extend(positions.map(|it| rows[it as usize])),
                }
                kept = Some(left);
            }
        }
        Ok(kept)
    }
}

impl Term {
    fn new(test: Test, names: BTreeSet<String>) -> Self {
        Self {
            test,
            kept_share: 0.5,
            rest: 0,
            last_rest: 0,
            bound: None,
            names,
        }
    }

    fn bind(&self, table: &Schema, file: &OpenFile, row_group: usize) -> Result<Option<Bound>> {
        let columns = self
            .names
            .iter()
            .map(|name| file.schema.index_of(name).ok());
        let Some(columns) = columns.collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let schema = Arc::new(file.schema.project(&columns)?);
        let test = match &self.test {
            Test::Keys(set) => Test::Keys(set.clone()),
            Test::Predicate(test) => match snapshot_physical_expr(test.clone())? {
                test if !is_safe_to_speculate(&test, table) => return Ok(None),
                test => Test::Predicate(reassign_expr_columns(test, &schema)?),
            },
        };
        let chunks = file
            .chunks(row_group)
            .enumerate()
            .filter(|it| columns.contains(&it.0));
        let bytes =
            chunks.map(|(_, it)| it.uncompressed_size() as f64 / it.num_values().max(1) as f64);
        Ok(Some(Bound {
            cost: bytes.map(|bytes| 1.0 + bytes).sum(),
            verdicts: None,
            test,
            columns,
            schema,
        }))
    }
}

impl Bound {
    /// About `expected` rows of the row group have yet to be tested.
    fn passing(
        &mut self,
        rows: &Rows,
        expected: usize,
        columns: &mut [ColumnReader],
    ) -> Result<BooleanBuffer> {
        let test = |batch: &RecordBatch| match &self.test {
            Test::Predicate(test) => is_true(test, batch),
            Test::Keys(set) => Ok(set.contains(&Keys::new(batch, &[0]))),
        };
        let [column] = self.columns[..] else {
            return test(&read_batch(columns, &self.columns, &self.schema, rows)?);
        };
        let test = |values| test(&RecordBatch::try_new(self.schema.clone(), vec![values])?);
        columns[column].passing(rows, &test, &mut self.verdicts, expected / 2)
    }
}
