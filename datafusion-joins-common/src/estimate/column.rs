//! What is known of one column's values.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;

use super::range::Range;
use super::sample::{Frequent, Sample};

/// Bytes of a string or a nested value that nothing has measured: a view, and as much behind it.
const VARIABLE_WIDTH: f64 = 32.0;
/// A string takes a view of this many bytes in memory, however well its file encodes it.
pub(super) const VIEW_WIDTH: f64 = 16.0;
/// A sampled column with this many values to a row is taken for a primary key.
const MIN_UNIQUE_SHARE: f64 = 0.99;

/// The table that a column comes from. Its columns have no more combinations than it has rows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Source {
    pub id: usize,
    pub rows: f64,
    /// How many of `rows` filters and joins have left.
    pub live_rows: f64,
}

impl Source {
    pub fn new(rows: f64) -> Self {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            rows,
            live_rows: rows,
        }
    }
}

/// The values in one column of an [`Estimate`](super::Estimate).
#[derive(Clone, Debug)]
pub struct Column {
    pub(super) source: Source,
    pub(super) range: Option<Range>,
    /// How many values the whole source has in `range`, at most.
    pub(super) domain: f64,
    /// How many distinct values filters and joins have left, at most.
    pub distinct: f64,
    /// How many the column's range, encoded size or sample suggests. It gives the low figures.
    pub(super) inferred_distinct: Option<f64>,
    /// Whether statistics or a sample bound `distinct`. If not, only the number of rows does.
    pub is_counted: bool,
    /// Whether `domain` is a count from a sample, and so no mere bound.
    pub(super) is_sampled: bool,
    pub(super) frequent: Option<Frequent>,
    /// Whether the source has exactly as many values as rows, so that `domain` is no mere bound.
    pub(super) is_primary_key: bool,
    /// Whether every row has one value, and that is not NULL. Each branch of a union may have its own.
    pub is_constant: bool,
    pub(super) is_integer: bool,
    pub(super) null_share: f64,
    /// Whether a `null_share` of zero means that there are no NULLs.
    pub(super) knows_nulls: bool,
    /// Bytes in a row.
    pub(super) width: f64,
    /// Only a key, filter, grouping or computation pays for looking at it.
    pub(super) sample: Option<Arc<Sample>>,
    pub(super) is_examined: bool,
    /// Whether the rows are still those of the table, so that a predicate can be tried on `sample`.
    pub(super) has_sampled_rows: bool,
}

impl Column {
    pub(super) fn unknown(source: Source, data_type: &DataType) -> Self {
        Self {
            source,
            range: None,
            domain: source.rows,
            distinct: source.live_rows,
            inferred_distinct: (*data_type == DataType::Boolean).then_some(2.0),
            is_counted: false,
            is_sampled: false,
            frequent: None,
            is_primary_key: false,
            is_constant: false,
            is_integer: data_type.is_integer(),
            null_share: 0.0,
            knows_nulls: false,
            width: width_of(data_type),
            sample: None,
            is_examined: false,
            has_sampled_rows: true,
        }
    }

    /// Takes in what the sample shows, if there is one.
    pub fn examine(&mut self) {
        let sample = self.sample.clone().filter(|_| !self.is_examined);
        let Some(summary) = sample.as_ref().and_then(|it| it.summary()) else {
            return;
        };
        self.range = self.range.or(summary.range);
        self.frequent = Some(summary.frequent.clone());
        if !self.knows_nulls {
            self.null_share = summary.null_share;
        }
        // Skew hides values from a sample, so a count from statistics may be the better one.
        if !self.is_counted || summary.is_reliable {
            self.domain = self.domain.min(summary.distinct);
            self.distinct = self.distinct.min(summary.distinct);
            self.inferred_distinct = Some(self.distinct);
            self.is_primary_key |= self.domain >= MIN_UNIQUE_SHARE * self.source.rows;
            (self.is_counted, self.is_sampled) = (true, true);
        }
        self.is_examined = true;
    }

    pub(super) fn sampled_rows(&self) -> Option<ArrayRef> {
        let sample = self.sample.as_ref().filter(|_| self.has_sampled_rows)?;
        let summary = sample.summary().filter(|it| it.is_representative)?;
        Some(summary.rows.clone())
    }

    /// Records that the values, or how often each occurs, are no longer those of the sample.
    pub(super) fn forget_sample(&mut self) {
        self.examine();
        (self.sample, self.frequent) = (None, None);
    }

    pub(super) fn examined(&self) -> Cow<'_, Self> {
        let mut column = Cow::Borrowed(self);
        if self.sample.is_some() && !self.is_examined {
            column.to_mut().examine();
        }
        column
    }

    pub(super) fn cap_inferred(&mut self, most: f64) {
        self.inferred_distinct = self.inferred_distinct.map(|it| it.min(most).max(1.0));
    }

    /// Records that one value is left.
    pub(super) fn pin(&mut self) {
        (self.is_constant, self.sample, self.frequent) = (true, None, None);
        (self.distinct, self.inferred_distinct) = (1.0, Some(1.0));
    }

    /// This column once `share` of its `rows` are left, picked without regard to its values.
    pub(super) fn thinned(&self, rows: f64, share: f64) -> Self {
        let left = |values: f64| {
            let copies = (rows / values).max(1.0);
            (values * (1.0 - (1.0 - share.min(1.0)).powf(copies))).max(1.0)
        };
        let mut column = self.clone();
        column.distinct = left(self.distinct);
        column.source.live_rows = left(self.source.live_rows);
        column.has_sampled_rows = false;
        column
    }

    /// This column once a range of another has cut its table down to `share`. The two are taken to
    /// rise together, as the days and weeks of a calendar do: that gives the larger joins.
    pub fn confined(&self, share: f64) -> Self {
        let mut column = self.clone();
        column.domain = (self.domain * share).max(1.0);
        column.distinct = self.distinct.min(column.domain);
        column
    }

    /// The share of this column's range that lies in the range of `other`.
    pub fn share_in_range_of(&self, other: &Self) -> f64 {
        let ranges = self.range.zip(other.range);
        ranges.map_or(1.0, |(own, other)| own.within(other).1)
    }

    /// Keeps the values in `bounds`, and gives their share.
    pub(super) fn narrow(&mut self, bounds: Range) -> Option<f64> {
        let (range, share) = self.range?.within(bounds);
        // A range that has become a point still holds one value.
        let least = f64::from(range.min <= range.max) / self.domain;
        let left = |values: f64| (values * share).max(1.0);
        self.range = Some(range);
        (self.domain, self.distinct) = (left(self.domain), left(self.distinct));
        self.inferred_distinct = self.inferred_distinct.map(left);
        Some(share.max(least))
    }

    /// Becomes the union of its own `rows` and those of `other`.
    pub(super) fn append(&mut self, rows: f64, other: &Self, other_rows: f64) {
        self.forget_sample();
        let other = other.examined();
        self.range = (self.range.zip(other.range)).map(|(own, other)| own.spanning(other));
        self.domain += other.domain;
        if let Some(range) = self.range.filter(|range| range.is_whole) {
            self.domain = self.domain.min(range.length()).max(1.0);
        }
        self.distinct = self.domain.min(self.distinct + other.distinct);
        let inferred = self.inferred_distinct.zip(other.inferred_distinct);
        self.inferred_distinct = inferred.map(|(own, other)| own + other);
        self.is_counted &= other.is_counted;
        // The rows of a branch all match the same rows, whether or not the branches share a value.
        self.is_constant &= other.is_constant && rows.min(other_rows) > 1.0;
        (self.is_primary_key, self.is_sampled, self.knows_nulls) = (false, false, false);
        self.null_share = self.null_share.min(other.null_share);
        self.width = (self.width * rows + other.width * other_rows) / (rows + other_rows);
        self.source.rows += other.source.rows;
        self.source.live_rows += other.source.live_rows;
    }
}

/// How many combinations columns with these sources and distinct counts have, at most.
pub(super) fn combinations(mut counts: Vec<(Source, f64)>) -> f64 {
    counts.sort_by_key(|(source, _)| source.id);
    let of_source = |counts: &[(Source, f64)]| {
        let product: f64 = counts.iter().map(|(_, distinct)| distinct).product();
        product.min(counts[0].0.live_rows)
    };
    let sources = counts.chunk_by(|a, b| a.0.id == b.0.id);
    sources.map(of_source).product()
}

/// The bytes that a value of this type takes in memory, by its type alone.
pub fn width_of(data_type: &DataType) -> f64 {
    fixed_width(data_type).unwrap_or(VARIABLE_WIDTH)
}

pub(super) fn fixed_width(data_type: &DataType) -> Option<f64> {
    match data_type {
        DataType::Null => Some(0.0),
        DataType::Boolean => Some(0.125),
        DataType::FixedSizeBinary(width) => Some(f64::from(*width)),
        DataType::FixedSizeList(item, length) => {
            Some(fixed_width(item.data_type())? * f64::from(*length))
        }
        DataType::Dictionary(key, _) => fixed_width(key),
        _ => data_type.primitive_width().map(|width| width as f64),
    }
}
