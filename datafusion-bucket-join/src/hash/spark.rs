//! Spark's `bucketBy`.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::Result;

use super::key_type::{KeyType, in_one_class};
use super::murmur3::{Tail, murmur3};
use super::values::{ValueHash, hash_rows, with_shortest_bytes};
use super::{BucketHash, take_remainders};

/// The most digits of a decimal that Spark holds in a long.
const LONG_DIGITS: u8 = 18;

/// `spark`: Murmur3 with seed 42, where each column's hash seeds the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spark;

impl BucketHash for Spark {
    fn name(&self) -> &str {
        "spark"
    }

    fn accepts(&self, key: &DataType) -> bool {
        KeyType::of(key).is_some()
    }

    fn assign(&self, keys: &[ArrayRef], count: u32, buckets: &mut [u32]) -> Result<()> {
        hash_rows(self, keys, buckets)?;
        if count.is_power_of_two() {
            take_remainders(buckets, count);
        } else {
            for hash in buckets {
                *hash = (*hash as i32).rem_euclid(count as i32) as u32;
            }
        }
        Ok(())
    }

    fn hashes_alike(&self, a: &DataType, b: &DataType) -> bool {
        in_one_class(a, b, |key| {
            Some(match key {
                KeyType::Int8 | KeyType::Int16 => KeyType::Int32,
                KeyType::Int64 => KeyType::Decimal {
                    precision: LONG_DIGITS,
                    scale: 0,
                },
                KeyType::Decimal { precision, scale } => KeyType::Decimal {
                    precision: precision.clamp(LONG_DIGITS, LONG_DIGITS + 1),
                    scale,
                },
                other => other,
            })
        })
    }

    fn is_remainder(&self) -> bool {
        true
    }
}

impl ValueHash for Spark {
    const SEED: u32 = 42;
    const TIME_UNIT: TimeUnit = TimeUnit::Nanosecond;

    fn null(state: u32) -> u32 {
        state
    }

    fn int32(state: u32, value: i32) -> u32 {
        Self::bytes(state, &value.to_le_bytes())
    }

    fn int64(state: u32, value: i64) -> u32 {
        Self::bytes(state, &value.to_le_bytes())
    }

    #[inline(always)]
    fn bytes(state: u32, value: &[u8]) -> u32 {
        murmur3(state, value, Tail::BlockPerByte)
    }

    fn decimal(state: u32, unscaled: i128, precision: u8, _: u8) -> u32 {
        match precision {
            ..=LONG_DIGITS => Self::int64(state, unscaled as i64),
            _ => with_shortest_bytes(unscaled, |bytes| Self::bytes(state, bytes)),
        }
    }
}
