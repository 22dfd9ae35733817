//! How many rows the keys of an equi-join pair up.
//!
//! One side is taken to hold the other's keys, as a foreign key does, and filters to fall evenly on
//! the keys. Keys between the same two tables count as one compound key.

use super::column::Column;
use super::filter::MATCH_SHARE;

/// The effect of a join's keys.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct KeyMatch {
    /// The share of all pairs of rows that match.
    pub pairs: f64,
    /// The share of each side's rows that have a match.
    pub matched: [f64; 2],
    /// Whether statistics back these figures.
    pub is_counted: bool,
}

impl KeyMatch {
    /// For these pairs of a left and a right column.
    pub fn of(keys: &mut [[Column; 2]]) -> Self {
        let sources = |key: &[Column; 2]| [key[0].source.id, key[1].source.id];
        keys.sort_by_key(sources);
        keys.iter_mut().flatten().for_each(Column::examine);
        let is_counted = keys.iter().flatten().any(|column| column.is_counted);
        let mut total = Self {
            pairs: 1.0,
            matched: [1.0; 2],
            is_counted,
        };
        let compound_keys = keys.chunk_by(|a, b| sources(a) == sources(b));
        for (position, key) in compound_keys.enumerate() {
            let mut part = Self::of_compound(key);
            // The rows are found by one key. A further one of unknown spread is only a filter.
            if !part.is_counted && (is_counted || position > 0) {
                (part.pairs, part.matched) = (MATCH_SHARE, [1.0; 2]);
            }
            total.pairs *= part.pairs;
            total.matched = [0, 1].map(|side| total.matched[side] * part.matched[side]);
        }
        total
    }

    fn of_compound(key: &[[Column; 2]]) -> Self {
        let [left, right] = [0, 1].map(|side| Overlap::of(key, side));
        let is_count = |it: &Column| it.is_sampled || it.is_primary_key;
        let columns = || key.iter().flatten();
        let values = match (left.is_primary_key, right.is_primary_key) {
            _ if columns().all(is_count) && columns().any(|it| it.is_sampled) => {
                left.domain.max(right.domain)
            }
            (true, false) => left.domain,
            (false, true) => right.domain,
            _ => left.domain.min(right.domain),
        };
        // The chance that a key from the other side is still there.
        let coverage = |side: &Overlap| (side.distinct / side.domain.max(values)).min(1.0);
        Self {
            pairs: (left.rows * right.rows / values).max(pairs_of_frequent_values(key)),
            matched: [left.rows * coverage(&right), right.rows * coverage(&left)],
            is_counted: key.iter().flatten().any(|column| column.is_counted),
        }
    }
}

/// The share of all pairs that the values which are frequent on both sides make by themselves.
pub(super) fn pairs_of_frequent_values(key: &[[Column; 2]]) -> f64 {
    let [[left, right]] = key else { return 0.0 };
    let (Some(left), Some(right)) = (&left.frequent, &right.frequent) else {
        return 0.0;
    };
    let pairs =
        |(value, share): &(u64, f64)| Some(share * right.iter().find(|it| it.0 == *value)?.1);
    left.iter().filter_map(pairs).sum()
}

/// The part of one side that lies in the other side's range of keys.
struct Overlap {
    /// Its share of the side's rows.
    rows: f64,
    domain: f64,
    distinct: f64,
    is_primary_key: bool,
}

impl Overlap {
    fn of(key: &[[Column; 2]], side: usize) -> Self {
        let (mut rows, mut domain, mut distinct) = (1.0, 1.0, 1.0);
        for pair in key {
            let column = &pair[side];
            let mut inside = column.clone();
            let share = pair[1 - side].range.and_then(|range| inside.narrow(range));
            // A filter on a calendar picks days on which something happened, so what a filter has
            // left is taken to lie in the overlap, as far as it fits.
            let values = column.distinct.min(column.domain * share.unwrap_or(1.0));
            rows *= (1.0 - column.null_share) * values / column.distinct;
            domain *= inside.domain;
            distinct *= values;
        }
        let source = key[0][side].source;
        Self {
            rows,
            domain: domain.min(source.rows),
            distinct: distinct.min(source.live_rows),
            is_primary_key: key.iter().any(|pair| pair[side].is_primary_key),
        }
    }
}
