//! Hive's two bucketing versions, which Trino writes too.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use super::key_type::{KeyType, in_one_class};
use super::murmur3::{Tail, murmur3};
use super::values::{ValueHash, hash_rows, java_bits_32, java_bits_64, with_shortest_bytes};
use super::{BucketHash, take_remainders_without_sign};

const V2_SEED: u32 = 104_729;
const ANY_DECIMAL: KeyType = KeyType::Decimal {
    precision: 0,
    scale: 0,
};

/// `hive-v1`: Java's hash codes. Its writers disagree on binary, floats and timestamps, so those
/// are refused.
#[derive(Clone, Copy, Debug, Default)]
pub struct HiveV1;

/// `hive-v1-varchar`: `hive-v1` for a key whose text columns are `VARCHAR(n)` in Hive. Hive starts
/// their hash from 1, and that of a `STRING` from 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct HiveV1Varchar;

/// `hive-v2`: Murmur3 over big-endian values, the default since Hive 3. Its writers disagree on
/// binary and timestamps, so those are refused.
#[derive(Clone, Copy, Debug, Default)]
pub struct HiveV2;

fn is_stable(key: KeyType) -> bool {
    use KeyType::*;
    matches!(
        key,
        Boolean | Int8 | Int16 | Int32 | Int64 | Decimal { .. } | String | Date
    )
}

fn combine(state: u32, hash: u32) -> u32 {
    state.wrapping_mul(31).wrapping_add(hash)
}

/// The unscaled value and the scale, without trailing zeros in the fraction.
fn trimmed(mut unscaled: i128, mut scale: u8) -> (i128, u8) {
    while scale > 0 && unscaled % 10 == 0 {
        (unscaled, scale) = (unscaled / 10, scale - 1);
    }
    (unscaled, scale)
}

impl BucketHash for HiveV1 {
    fn name(&self) -> &str {
        "hive-v1"
    }

    fn accepts(&self, key: &DataType) -> bool {
        KeyType::of(key).is_some_and(is_stable)
    }

    fn assign(&self, keys: &[ArrayRef], count: u32, buckets: &mut [u32]) -> Result<()> {
        hash_rows(self, keys, buckets).map(|()| take_remainders_without_sign(buckets, count))
    }

    fn hashes_alike(&self, a: &DataType, b: &DataType) -> bool {
        in_one_class(a, b, |key| match key {
            KeyType::Int8 | KeyType::Int16 => Some(KeyType::Int32),
            KeyType::Decimal { .. } => Some(ANY_DECIMAL),
            other => Some(other),
        })
    }

    fn is_remainder(&self) -> bool {
        true
    }
}

impl ValueHash for HiveV1 {
    const SEED: u32 = 0;

    fn null(state: u32) -> u32 {
        combine(state, 0)
    }

    fn int32(state: u32, value: i32) -> u32 {
        combine(state, value as u32)
    }

    fn int64(state: u32, value: i64) -> u32 {
        combine(state, (value ^ value >> 32) as u32)
    }

    fn bytes(state: u32, value: &[u8]) -> u32 {
        let signed = value.iter().map(|&byte| byte as i8 as u32);
        combine(state, signed.fold(0, combine))
    }

    // Java's `BigDecimal.hashCode`.
    fn decimal(state: u32, unscaled: i128, _: u8, scale: u8) -> u32 {
        let (unscaled, scale) = trimmed(unscaled, scale);
        let words = [96, 64, 32, 0].map(|shift| (unscaled.unsigned_abs() >> shift) as u32);
        let digits = words
            .into_iter()
            .fold(0, combine)
            .wrapping_mul(unscaled.signum() as u32);
        combine(state, combine(digits, scale.into()))
    }
}

impl BucketHash for HiveV1Varchar {
    fn name(&self) -> &str {
        "hive-v1-varchar"
    }

    fn accepts(&self, key: &DataType) -> bool {
        HiveV1.accepts(key)
    }

    fn assign(&self, keys: &[ArrayRef], count: u32, buckets: &mut [u32]) -> Result<()> {
        hash_rows(self, keys, buckets).map(|()| take_remainders_without_sign(buckets, count))
    }

    fn hashes_alike(&self, a: &DataType, b: &DataType) -> bool {
        HiveV1.hashes_alike(a, b)
    }

    fn is_remainder(&self) -> bool {
        true
    }
}

impl ValueHash for HiveV1Varchar {
    const SEED: u32 = 0;

    fn null(state: u32) -> u32 {
        HiveV1::null(state)
    }

    fn int32(state: u32, value: i32) -> u32 {
        HiveV1::int32(state, value)
    }

    fn int64(state: u32, value: i64) -> u32 {
        HiveV1::int64(state, value)
    }

    fn bytes(state: u32, value: &[u8]) -> u32 {
        let signed = value.iter().map(|&byte| byte as i8 as u32);
        combine(state, signed.fold(1, combine))
    }

    fn decimal(state: u32, unscaled: i128, precision: u8, scale: u8) -> u32 {
        HiveV1::decimal(state, unscaled, precision, scale)
    }
}

impl BucketHash for HiveV2 {
    fn name(&self) -> &str {
        "hive-v2"
    }

    fn accepts(&self, key: &DataType) -> bool {
        key.is_floating() || HiveV1.accepts(key)
    }

    fn assign(&self, keys: &[ArrayRef], count: u32, buckets: &mut [u32]) -> Result<()> {
        hash_rows(self, keys, buckets).map(|()| take_remainders_without_sign(buckets, count))
    }

    fn hashes_alike(&self, a: &DataType, b: &DataType) -> bool {
        in_one_class(a, b, |key| match key {
            // -0.0 and 0.0 hash apart.
            KeyType::Float32 | KeyType::Float64 => None,
            KeyType::Decimal { .. } => Some(ANY_DECIMAL),
            other => Some(other),
        })
    }

    fn is_remainder(&self) -> bool {
        true
    }
}

impl ValueHash for HiveV2 {
    const SEED: u32 = 0;

    fn null(state: u32) -> u32 {
        combine(state, 0)
    }

    fn int8(state: u32, value: i8) -> u32 {
        combine(state, value as u32)
    }

    fn int16(state: u32, value: i16) -> u32 {
        Self::bytes(state, &value.to_be_bytes())
    }

    fn int32(state: u32, value: i32) -> u32 {
        Self::bytes(state, &value.to_be_bytes())
    }

    fn int64(state: u32, value: i64) -> u32 {
        Self::bytes(state, &value.to_be_bytes())
    }

    // Hive converts the bits to a float by value, and hashes that float.
    fn float32(state: u32, value: f32) -> u32 {
        Self::bytes(state, &(java_bits_32(value) as f32).to_be_bytes())
    }

    fn float64(state: u32, value: f64) -> u32 {
        Self::bytes(state, &(java_bits_64(value) as f64).to_be_bytes())
    }

    #[inline(always)]
    fn bytes(state: u32, value: &[u8]) -> u32 {
        combine(state, murmur3(V2_SEED, value, Tail::SignExtended))
    }

    fn decimal(state: u32, unscaled: i128, _: u8, scale: u8) -> u32 {
        with_shortest_bytes(trimmed(unscaled, scale).0, |bytes| {
            Self::bytes(state, bytes)
        })
    }
}
