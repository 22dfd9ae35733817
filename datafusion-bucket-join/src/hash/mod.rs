//! The functions by which engines give a key its bucket.

mod doris;
mod hive;
mod iceberg;
mod key_type;
mod murmur3;
mod registry;
mod spark;
mod values;

use std::any::Any;
use std::fmt::Debug;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

pub(crate) use datafusion_joins_common::cast::value_type;
pub use doris::Doris;
pub use hive::{HiveV1, HiveV1Varchar, HiveV2};
pub use iceberg::Iceberg;
pub(crate) use key_type::decoded;
pub use registry::BucketHashes;
pub use spark::Spark;

/// Gives each key its bucket. Implement it for a layout of your own.
///
/// Dictionary and run-end encodings are removed before any method sees a type or an array.
///
/// ```
/// # use datafusion::arrow::array::{ArrayRef, AsArray};
/// # use datafusion::arrow::datatypes::{DataType, Int64Type};
/// # use datafusion::error::Result;
/// use datafusion_bucket_join::hash::BucketHash;
///
/// #[derive(Debug)]
/// struct Modulo;
///
/// impl BucketHash for Modulo {
///     fn name(&self) -> &str {
///         "modulo"
///     }
///
///     fn accepts(&self, key: &DataType) -> bool {
///         *key == DataType::Int64
///     }
///
///     fn assign(&self, keys: &[ArrayRef], count: u32, buckets: &mut [u32]) -> Result<()> {
///         for (bucket, key) in buckets.iter_mut().zip(keys[0].as_primitive::<Int64Type>()) {
///             *bucket = key.unwrap_or(0).rem_euclid(count.into()) as u32;
///         }
///         Ok(())
///     }
/// }
/// ```
pub trait BucketHash: Any + Debug + Send + Sync {
    /// The value of `bucket.hash`. Hashes of one Rust type and one name must be the same function.
    fn name(&self) -> &str;

    /// Whether a column of this type can be part of a key.
    fn accepts(&self, key: &DataType) -> bool;

    /// Writes the bucket of each row of `keys`, a number below `count`, to `buckets`.
    fn assign(&self, keys: &[ArrayRef], count: u32, buckets: &mut [u32]) -> Result<()>;

    /// Refuses a key of this many columns, if the hash has a limit.
    fn check_column_count(&self, _columns: usize) -> Result<()> {
        Ok(())
    }

    /// Whether [`Self::assign`] gives NULL keys, and no others, the bucket numbered `count`.
    fn has_null_bucket(&self) -> bool {
        false
    }

    /// Whether values of these two types that compare equal always get the same bucket. In a join,
    /// -0.0 equals 0.0.
    fn hashes_alike(&self, a: &DataType, b: &DataType) -> bool {
        a == b && !a.is_floating()
    }

    /// Whether a bucket is the remainder of a number that does not depend on the count. Tables are
    /// then colocated also when one's count divides the other's.
    fn is_remainder(&self) -> bool {
        false
    }
}

/// Replaces each of `hashes` by its remainder.
fn take_remainders(hashes: &mut [u32], count: u32) {
    if count.is_power_of_two() {
        hashes.iter_mut().for_each(|hash| *hash &= count - 1);
    } else {
        hashes.iter_mut().for_each(|hash| *hash %= count);
    }
}

/// Java's `(hash & Integer.MAX_VALUE) % count`.
fn take_remainders_without_sign(hashes: &mut [u32], count: u32) {
    hashes.iter_mut().for_each(|hash| *hash &= i32::MAX as u32);
    take_remainders(hashes, count);
}
