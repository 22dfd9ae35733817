//! Generates a case's tables, and works out its answer without a join.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::prelude::*;

use super::{Case, Keys, Kind, WIDE_COLUMNS};

/// A case's tables and answer.
pub struct Data {
    /// The batches of `b` and of `p`, with their names.
    pub tables: [(&'static str, Vec<RecordBatch>); 2],
    /// `count(*)` and the sum.
    pub answer: [i64; 2],
}

impl Data {
    /// Deals each table out to as many partitions as there are cores, in place of any of its name.
    pub fn register(&self, ctx: &SessionContext) -> Result<()> {
        let count = ctx.copied_config().target_partitions();
        for (name, batches) in &self.tables {
            let partition = |first| batches.iter().skip(first).step_by(count).cloned().collect();
            let table =
                MemTable::try_new(batches[0].schema(), (0..count).map(partition).collect())?;
            ctx.deregister_table(*name)?;
            ctx.register_table(*name, Arc::new(table))?;
        }
        Ok(())
    }
}

impl Case {
    /// The same rows on every call.
    pub fn data(&self) -> Data {
        // A row's number stands for its key: numbers below `distinct` are on the build side.
        let rng = &mut StdRng::seed_from_u64(1);
        let distinct = (self.build_rows / self.rows_per_key) as u32;
        let mut build: Vec<u32> = (0..self.build_rows as u32)
            .map(|row| row % distinct)
            .collect();
        build.shuffle(rng);
        let probe_number = |_| match rng.random_bool(self.match_share) {
            true if self.is_skewed => zipf(rng, distinct),
            true => rng.random_range(0..distinct),
            false => rng.random_range(distinct..u32::MAX),
        };
        let probe: Vec<u32> = (0..self.probe_rows).map(probe_number).collect();
        Data {
            tables: [
                ("b", self.batches(&build, self.is_wide)),
                ("p", self.batches(&probe, false)),
            ],
            answer: self.answer(&build, &probe, distinct),
        }
    }

    fn answer(&self, build: &[u32], probe: &[u32], distinct: u32) -> [i64; 2] {
        let mut counts_and_sums = vec![[0, 0]; distinct as usize];
        for (row, &number) in build.iter().enumerate() {
            let [count, sum] = &mut counts_and_sums[number as usize];
            *count += 1;
            *sum += value_of(row);
            if self.is_wide {
                *sum += (0..WIDE_COLUMNS.len())
                    .map(|column| wide_value_of(row, column))
                    .sum::<i64>();
                *sum += wide_text_of(row).len() as i64;
            }
        }
        let [mut count, mut sum] = [0, 0];
        for (row, &number) in probe.iter().enumerate() {
            let partners = counts_and_sums.get(number as usize);
            let [copies, build_sum] = match (self.kind, partners) {
                (Kind::Inner | Kind::Left, Some(&partners)) => partners,
                (Kind::Left | Kind::Anti, None) | (Kind::Semi, Some(_)) => [1, 0],
                (Kind::Inner | Kind::Semi, None) | (Kind::Anti, Some(_)) => [0, 0],
            };
            count += copies;
            sum += build_sum + copies * value_of(row);
        }
        [count, sum]
    }

    fn batches(&self, numbers: &[u32], is_wide: bool) -> Vec<RecordBatch> {
        let batch_size = SessionConfig::new().batch_size();
        let batch = |(index, numbers): (usize, &[u32])| {
            let rows = || (index * batch_size..).take(numbers.len());
            let mut columns = self.key_columns(numbers);
            columns.push(("v", integers(rows().map(value_of))));
            if is_wide {
                for (column, name) in WIDE_COLUMNS.into_iter().enumerate() {
                    columns.push((name, integers(rows().map(|row| wide_value_of(row, column)))));
                }
                columns.push(("s", strings(rows().map(wide_text_of))));
            }
            RecordBatch::try_from_iter(columns).expect("the columns are equally long")
        };
        numbers.chunks(batch_size).enumerate().map(batch).collect()
    }

    fn key_columns(&self, numbers: &[u32]) -> Vec<(&'static str, ArrayRef)> {
        let each = || numbers.iter().map(|&number| u64::from(number));
        let keys = |key: fn(u64) -> u64| integers(each().map(|number| key(number) as i64));
        let text = |number| format!("id-{:016x}", scramble(number));
        match self.keys {
            Keys::Dense => vec![("k", keys(|number| number))],
            Keys::Random => vec![("k", keys(scramble))],
            Keys::Strings => vec![("k", strings(each().map(text)))],
            Keys::TwoColumns => vec![
                ("k", keys(scramble)),
                ("k2", keys(|number| scramble(!number))),
            ],
        }
    }
}

fn integers(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn strings(values: impl Iterator<Item = String>) -> ArrayRef {
    Arc::new(StringViewArray::from_iter_values(values))
}

/// SplitMix64's finaliser: one-to-one, so distinct numbers give distinct random keys.
fn scramble(number: u64) -> u64 {
    let mixed = (number ^ number >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ mixed >> 31
}

/// A number below `count`, where `n` comes in proportion to `1 / (n + 1)`.
fn zipf(rng: &mut impl Rng, count: u32) -> u32 {
    loop {
        // This draws a rank in proportion to `ln(1 + 1 / rank)`; rejection corrects that.
        let rank = (f64::from(count) + 1.0).powf(rng.random()).floor();
        if rng.random::<f64>() * rank * rank.recip().ln_1p() < std::f64::consts::LN_2 {
            return (rank as u32).min(count) - 1;
        }
    }
}

fn value_of(row: usize) -> i64 {
    row as i64 % 1000
}

/// Each column has its own modulus, so that no two have the same sum.
fn wide_value_of(row: usize, column: usize) -> i64 {
    (row % (1001 + column)) as i64
}

/// 16 to 31 bytes.
fn wide_text_of(row: usize) -> String {
    format!("{:0width$x}", scramble(row as u64), width = 16 + row % 16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skewed_numbers_follow_zipfs_law() {
        let (rng, mut counts) = (&mut StdRng::seed_from_u64(1), [0; 4]);
        (0..100_000).for_each(|_| counts[zipf(rng, 4) as usize] += 1);
        // 1 : 1/2 : 1/3 : 1/4
        for (count, expected) in counts.into_iter().zip([48_000, 24_000, 16_000, 12_000]) {
            assert!(i32::abs(count - expected) < 600, "{counts:?}");
        }
    }
}
