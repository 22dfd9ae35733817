//! The index of one branch: a hash index on its keys and the join's, and a range index if it pays.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, UInt8Array, UInt32Array, UInt64Array,
};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{Result, exec_err};

use crate::condition::{BUILD, Branch, Key, PROBE, canonical, is_string};
use crate::gather::{Addresses, batch_of};
use crate::memory::{Budget, batch_bytes};
use crate::table::by_key::ByKey;
use crate::table::candidates::{Candidates, Matched, PairIndex, Pairs, Probe, is_settled};
use crate::table::range::RangeIndex;
use crate::table::{BuildRows, Index, evaluate, is_true};

pub struct BranchIndex {
    branch: Branch,
    keys: Option<Index>,
    range: Option<RangeIndex>,
    /// If the build side has a list, the index is over its elements. This has the row of each.
    origins: Option<(Vec<Vec<u32>>, u32)>,
    /// The keys that are not columns of the table.
    computed_bytes: usize,
}

impl BranchIndex {
    pub async fn build(
        branch: &Branch,
        rows: &BuildRows<'_>,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let (mut batches, mut origins, mut computed_bytes) = (Vec::new(), Vec::new(), 0);
        for (number, (segment, operands)) in (0..).zip(rows.segments.iter().zip(&rows.operands)) {
            let probe = Probe {
                keys: (&segment.batch, rows.options.key_columns),
                operands,
            };
            let (keys, origin) = keys_of(branch, BUILD, probe)?;
            let is_stored = |key: &ArrayRef| {
                segment
                    .batch
                    .columns()
                    .iter()
                    .any(|it| Arc::ptr_eq(it, key))
            };
            let computed = (0..keys.num_columns()).filter(|&it| !is_stored(keys.column(it)));
            computed_bytes += batch_bytes(&keys.project(&computed.collect::<Vec<_>>())?);
            let Some(origin) = origin else {
                batches.push(keys);
                continue;
            };
            for (start, part) in (0..)
                .step_by(1 << rows.shift)
                .zip(origin.chunks(1 << rows.shift))
            {
                batches.push(keys.slice(start, part.len()));
                origins.push(part.iter().map(|row| number << rows.shift | row).collect());
            }
        }
        let join_keys = rows
            .options
            .key_columns
            .iter()
            .map(|_| rows.options.nulls_match());
        let own_keys = branch.keys.iter().map(|key| key.nulls_match);
        let filter = has_filters(branch).then_some(false);
        let nulls_match: Vec<_> = join_keys.chain(own_keys).chain(filter).collect();
        let columns: Vec<_> = (0..nulls_match.len()).collect();
        let mut keys = None;
        if !columns.is_empty() {
            let batches: Vec<_> = batches.iter().collect();
            let index = Index::of(
                &batches,
                (&columns, &nulls_match),
                rows.shift,
                rows.options,
                budget,
            );
            keys = Some(index.await?);
        }
        let range = match &branch.bounds {
            Some(bounds) if keys.as_ref().is_none_or(Index::is_crowded) => {
                Some(RangeIndex::build(bounds, None, keys.as_ref(), rows).await?)
            }
            _ => None,
        };
        let has_list = branch.keys.iter().any(|key| key.is_list[BUILD]);
        Ok(Self {
            branch: branch.clone(),
            keys,
            range,
            origins: has_list.then_some((origins, rows.shift)),
            computed_bytes,
        })
    }

    pub fn bytes(&self) -> usize {
        let origins = self.origins.iter().flat_map(|(origins, _)| origins);
        self.computed_bytes
            + self.keys.as_ref().map_or(0, Index::bytes)
            + self.range.as_ref().map_or(0, RangeIndex::bytes)
            + origins.map(|it| size_of_val(&it[..])).sum::<usize>()
    }

    /// Whether it can give a pair twice, because a list has an element twice.
    pub fn may_repeat(&self) -> bool {
        self.branch.keys.iter().any(Key::has_list)
    }

    pub fn candidates<'a>(&'a self, matched: Option<Matched<'a>>) -> Box<dyn Candidates + 'a> {
        let inner = match (&self.range, &self.keys) {
            (Some(range), keys) => range.candidates(keys.as_ref(), matched),
            (None, Some(keys)) => Box::new(ByKey::new(keys, matched)),
            (None, None) => unreachable!("a branch has keys or bounds"),
        };
        Box::new(BranchCandidates {
            index: self,
            inner,
            origins: None,
        })
    }
}

struct BranchCandidates<'a> {
    index: &'a BranchIndex,
    inner: Box<dyn Candidates + 'a>,
    /// If the probe side has a list, the row of each element.
    origins: Option<Vec<u32>>,
}

impl Candidates for BranchCandidates<'_> {
    fn look_up(&mut self, probe: Probe) -> Result<usize> {
        let keys;
        (keys, self.origins) = keys_of(&self.index.branch, PROBE, probe)?;
        let columns: Vec<_> = (0..keys.num_columns()).collect();
        self.inner.look_up(Probe {
            keys: (&keys, &columns),
            ..probe
        })
    }

    fn start_pass(&mut self, per_row: usize, settled: &[bool]) -> bool {
        match self.origins.as_ref().filter(|_| !settled.is_empty()) {
            Some(origins) => {
                let settled: Vec<_> = origins
                    .iter()
                    .map(|&row| is_settled(settled, row))
                    .collect();
                self.inner.start_pass(per_row, &settled)
            }
            None => self.inner.start_pass(per_row, settled),
        }
    }

    fn next(&mut self, limit: usize, pairs: &mut Pairs) -> Option<u32> {
        let mut next = self.inner.next(limit, pairs);
        if let Some((origins, shift)) = &self.index.origins {
            for address in &mut pairs.build {
                let (part, element) = Addresses::locate(*address, *shift);
                *address = origins[part][element];
            }
        }
        if let Some(origins) = &self.origins {
            let rows = pairs.probe.iter_mut().chain(&mut next);
            rows.for_each(|row| *row = origins[*row as usize]);
        }
        next
    }
}

fn has_filters(branch: &Branch) -> bool {
    branch.filters.iter().any(Option::is_some)
}

/// The join's keys, then the branch's, then one that is NULL where the branch's filter fails. If a key
/// is a list, there is a row for each element, and the row that each came from is returned too.
fn keys_of(branch: &Branch, side: usize, rows: Probe) -> Result<(RecordBatch, Option<Vec<u32>>)> {
    let ((batch, key_columns), count) = (rows.keys, rows.operands.num_rows());
    let mut columns: Vec<_> = key_columns
        .iter()
        .map(|&it| batch.column(it).clone())
        .collect();
    let mut list = None;
    for key in &branch.keys {
        let mut values = evaluate(&key.operands[side], rows.operands)?;
        if key.is_list[side] {
            let origins;
            (values, origins) = elements(&values)?;
            list = Some((columns.len(), UInt32Array::from(origins)));
        }
        columns.push(match is_string(values.data_type()) {
            true => values,
            false => canonical(values, &key.key_type)?,
        });
    }
    if has_filters(branch) {
        let filter = branch.filters[side].as_ref();
        let passes = filter.map(|it| is_true(it, rows.operands)).transpose()?;
        columns.push(Arc::new(UInt8Array::new(
            vec![0; count].into(),
            passes.map(Into::into),
        )));
    }
    if let Some((position, origins)) = &list {
        for (_, column) in columns
            .iter_mut()
            .enumerate()
            .filter(|(at, _)| at != position)
        {
            *column = take(column, origins, None)?;
        }
    }
    let fields = columns
        .iter()
        .map(|it| Field::new("key", it.data_type().clone(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let count = columns.first().map_or(count, |it| it.len());
    let origins = list.map(|(_, origins)| origins.values().to_vec());
    Ok((batch_of(&schema, columns, count)?, origins))
}

/// The elements of `lists`, and the row of each.
fn elements(lists: &ArrayRef) -> Result<(ArrayRef, Vec<u32>)> {
    let (values, offsets): (_, Vec<u64>) = if let Some(it) = lists.as_list_opt::<i32>() {
        (
            it.values(),
            it.offsets().iter().map(|&at| at as u64).collect(),
        )
    } else if let Some(it) = lists.as_list_opt::<i64>() {
        (
            it.values(),
            it.offsets().iter().map(|&at| at as u64).collect(),
        )
    } else if let Some(it) = lists.as_fixed_size_list_opt() {
        let length = it.value_length() as u64;
        (
            it.values(),
            (0..=it.len() as u64).map(|row| row * length).collect(),
        )
    } else {
        return exec_err!("cannot join on the elements of a {}", lists.data_type());
    };
    let (mut positions, mut origins) = (Vec::new(), Vec::new());
    for row in (0..lists.len()).filter(|&row| lists.is_valid(row)) {
        positions.extend(offsets[row]..offsets[row + 1]);
        origins.resize(positions.len(), row as u32);
    }
    let positions = UInt64Array::from(positions);
    Ok((take(values, &positions, None)?, origins))
}
