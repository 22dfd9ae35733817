//! Iceberg's `bucket` transform.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};

use super::key_type::{KeyType, in_one_class};
use super::murmur3::{Tail, murmur3};
use super::values::{ValueHash, hash_rows, with_shortest_bytes};
use super::{BucketHash, take_remainders_without_sign};

/// `iceberg`: standard Murmur3 over one column, with a bucket apart for NULL. Iceberg forbids
/// booleans and floats.
#[derive(Clone, Copy, Debug, Default)]
pub struct Iceberg;

impl BucketHash for Iceberg {
    fn name(&self) -> &str {
        "iceberg"
    }

    fn accepts(&self, key: &DataType) -> bool {
        use KeyType::*;
        !matches!(
            KeyType::of(key),
            None | Some(Boolean | Float32 | Float64 | Duration | Months)
        )
    }

    fn assign(&self, keys: &[ArrayRef], count: u32, buckets: &mut [u32]) -> Result<()> {
        self.check_column_count(keys.len())?;
        hash_rows(self, keys, buckets)?;
        take_remainders_without_sign(buckets, count);
        if let Some(nulls) = keys[0].logical_nulls() {
            (!nulls.inner())
                .set_indices()
                .for_each(|row| buckets[row] = count);
        }
        Ok(())
    }

    fn check_column_count(&self, columns: usize) -> Result<()> {
        match columns {
            1 => Ok(()),
            _ => plan_err!("the iceberg hash takes one bucket column, not {columns}"),
        }
    }

    fn has_null_bucket(&self) -> bool {
        true
    }

    fn hashes_alike(&self, a: &DataType, b: &DataType) -> bool {
        in_one_class(a, b, |key| match key {
            KeyType::Int8 | KeyType::Int16 | KeyType::Int32 => Some(KeyType::Int64),
            KeyType::Decimal { scale, .. } => Some(KeyType::Decimal {
                precision: 0,
                scale,
            }),
            other => Some(other),
        })
    }

    fn is_remainder(&self) -> bool {
        true
    }
}

impl ValueHash for Iceberg {
    const SEED: u32 = 0;

    fn null(state: u32) -> u32 {
        state
    }

    fn int32(state: u32, value: i32) -> u32 {
        Self::int64(state, value.into())
    }

    fn int64(state: u32, value: i64) -> u32 {
        Self::bytes(state, &value.to_le_bytes())
    }

    #[inline(always)]
    fn bytes(state: u32, value: &[u8]) -> u32 {
        murmur3(state, value, Tail::Standard)
    }

    fn decimal(state: u32, unscaled: i128, _: u8, _: u8) -> u32 {
        with_shortest_bytes(unscaled, |bytes| Self::bytes(state, bytes))
    }
}
