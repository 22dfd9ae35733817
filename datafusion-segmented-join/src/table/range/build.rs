//! Sorts the build rows of each key.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::common::utils::normalize_float_zero;
use datafusion::physical_expr::PhysicalSortExpr;

use super::codes::{Codes, Scale};
use super::{MaxTree, RangeIndex, SortedGroups};
use crate::condition::{Bound, Bounds, FirstMatchOrder};
use crate::gather::{Addresses, is_valid};
use crate::table::{BuildRows, Index, evaluate, mix};
use crate::tasks::{cooperate, divide, in_parallel};

/// Rows are sorted in pieces of about this many, between which a query can be cancelled.
const PIECE_ROWS: usize = 256 << 10;
const SAMPLES_PER_PIECE: usize = 32;

/// A row's group, its code and its rank among ties, from the high bits down.
type Entry = u128;

impl RangeIndex {
    /// `keys` divides `rows` into groups, if the join has keys.
    pub async fn build(
        bounds: &Bounds,
        order: Option<&FirstMatchOrder>,
        keys: Option<&Index>,
        rows: &BuildRows<'_>,
    ) -> Result<Self> {
        let coded = |bound: Option<&Bound>| {
            bound.map_or(Ok(Default::default()), |it| {
                Scale::of_build(it, &rows.operands)
            })
        };
        let leading = bounds.lower.as_ref().or(bounds.upper.as_ref());
        let (start_scale, starts) = coded(leading)?;
        let (end_scale, ends) = coded(bounds.other.as_ref())?;
        let code_of = |codes: &[Codes], address: u32, otherwise: u64| {
            let (segment, row) = Addresses::locate(address, rows.shift);
            codes.get(segment).map_or(Some(otherwise), |codes| {
                is_valid(&codes.valid, row).then(|| codes.values[row])
            })
        };
        let start_flip = if bounds.lower.is_none() { u64::MAX } else { 0 };
        let tie_keys = order.map_or(&[][..], |it| &it.keys[usize::from(it.is_led_by_bounds)..]);
        let ties = Ties::new(tie_keys, leading, rows)?;

        let (mut entries, mut lengths) = (Vec::with_capacity(rows.count), Vec::new());
        let mut add_group = |addresses: &mut dyn Iterator<Item = u32>| {
            let (group, before) = (lengths.len() as u32, entries.len());
            entries.extend(addresses.filter_map(|address| {
                let start = code_of(&starts, address, 0)? ^ start_flip;
                code_of(&ends, address, 0)?;
                let rank = ties.rank(address);
                Some(Entry::from(group) << 96 | Entry::from(start) << 32 | Entry::from(rank))
            }));
            lengths.push((entries.len() - before) as u32);
            group
        };
        let mut group_of = Vec::new();
        match keys {
            None => drop(add_group(&mut rows.addresses())),
            Some(keys) => {
                group_of = vec![0; rows.address_space()];
                for entry in keys.entries() {
                    let addresses = keys.groups.rows(&entry);
                    group_of[addresses[0] as usize] = add_group(&mut addresses.iter().copied());
                }
            }
        }
        drop(starts);

        let count = entries.len();
        let (mut codes, mut addresses) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for piece in sort(entries, rows.options.tasks(count)).await? {
            codes.extend(piece.iter().map(|&entry| (entry >> 32) as u64));
            addresses.extend(piece.iter().map(|&entry| ties.address(entry as u32)));
            cooperate().await;
        }
        let sorted = SortedGroups::new(codes, &lengths);
        let ends = (bounds.other.is_some() || rows.options.retires).then(|| {
            let values = addresses
                .iter()
                .map(|&it| code_of(&ends, it, 1).unwrap_or(0));
            let groups = (0..sorted.group_count()).map(|group| sorted.positions(group));
            MaxTree::new(values, groups.map(|it| it.start as usize..it.end as usize))
        });
        Ok(Self {
            bounds: bounds.clone(),
            scales: [start_scale, end_scale],
            group_of,
            sorted,
            addresses,
            ends,
        })
    }
}

/// The order of rows with the same code.
enum Ties {
    /// By address, exclusive-or this. Rows that are sorted downwards run from the last to the first,
    /// so input that came in order is one run, and an as-of join finds the latest of its ties.
    Arrival(u32),
    /// The rank of each address, and the address of each rank.
    Sorted(Vec<u32>, Vec<u32>),
}

impl Ties {
    fn new(keys: &[PhysicalSortExpr], leading: Option<&Bound>, rows: &BuildRows) -> Result<Self> {
        let Some(first) = rows.operands.first().filter(|_| !keys.is_empty()) else {
            let is_downwards = leading
                .and_then(Bound::closed)
                .is_some_and(|it| !it.is_build_greater);
            return Ok(Self::Arrival(if is_downwards { u32::MAX } else { 0 }));
        };
        let converter = order_converter(keys, first)?;
        let encode = |batch| Ok(converter.convert_columns(&order_columns(keys, batch)?)?);
        let encoded = rows
            .operands
            .iter()
            .map(encode)
            .collect::<Result<Vec<_>>>()?;
        let mut addresses: Vec<_> = rows.addresses().collect();
        addresses.sort_by_key(|&address| {
            let (segment, row) = Addresses::locate(address, rows.shift);
            encoded[segment].row(row)
        });
        let mut ranks = vec![0; rows.address_space()];
        (0..)
            .zip(&addresses)
            .for_each(|(rank, &address)| ranks[address as usize] = rank);
        Ok(Self::Sorted(ranks, addresses))
    }

    fn rank(&self, address: u32) -> u32 {
        match self {
            Self::Arrival(flip) => address ^ flip,
            Self::Sorted(ranks, _) => ranks[address as usize],
        }
    }

    fn address(&self, rank: u32) -> u32 {
        match self {
            Self::Arrival(flip) => rank ^ flip,
            Self::Sorted(_, addresses) => addresses[rank as usize],
        }
    }
}

/// Turns [`order_columns`] into bytes that sort as `keys` say.
pub fn order_converter(keys: &[PhysicalSortExpr], operands: &RecordBatch) -> Result<RowConverter> {
    let field = |key: &PhysicalSortExpr| {
        let data_type = key.expr.data_type(operands.schema_ref())?;
        Ok(SortField::new_with_options(data_type, key.options))
    };
    Ok(RowConverter::new(
        keys.iter().map(field).collect::<Result<_>>()?,
    )?)
}

pub fn order_columns(keys: &[PhysicalSortExpr], operands: &RecordBatch) -> Result<Vec<ArrayRef>> {
    keys.iter()
        .map(|key| Ok(normalize_float_zero(&evaluate(&key.expr, operands)?)))
        .collect()
}

/// `entries` in order, piece by piece: a sample sort.
async fn sort(mut entries: Vec<Entry>, tasks: usize) -> Result<Vec<Vec<Entry>>> {
    let count = entries.len().div_ceil(PIECE_ROWS).max(tasks);
    if count == 1 || entries.len() < count * SAMPLES_PER_PIECE {
        entries.sort_unstable();
        return Ok(vec![entries]);
    }
    let pick = |number: usize| entries[mix(0, number as u64) as usize % entries.len()];
    let mut sample: Vec<_> = (0..count * SAMPLES_PER_PIECE).map(pick).collect();
    sample.sort_unstable();
    let splitters: Vec<_> = sample
        .into_iter()
        .step_by(SAMPLES_PER_PIECE)
        .skip(1)
        .collect();
    let expected = entries.len() / count;
    let mut pieces: Vec<_> = (0..count)
        .map(|_| Vec::with_capacity(expected + expected / 4))
        .collect();
    for chunk in entries.chunks(PIECE_ROWS) {
        for entry in chunk {
            pieces[splitters.partition_point(|splitter| splitter < entry)].push(*entry);
        }
        tokio::task::yield_now().await;
    }
    drop(entries);
    let jobs = divide(pieces, tasks)
        .into_iter()
        .map(|mut pieces| async move {
            for piece in &mut pieces {
                piece.sort_unstable();
                tokio::task::yield_now().await;
            }
            Ok(pieces)
        });
    let jobs: Vec<_> = jobs.collect();
    Ok(in_parallel(jobs).await?.into_iter().flatten().collect())
}
