//! How a table is bucketed.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, exec_err, plan_datafusion_err, plan_err};

use crate::hash::{BucketHash, decoded, value_type};

/// The columns, the count and the hash by which a table is bucketed.
///
/// Buckets are numbered from 0. A hash that keeps NULL keys apart, as Iceberg's does, has one more
/// bucket for them, whose number is the count.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion::arrow::array::Int64Array;
/// use datafusion_bucket_join::{BucketSpec, hash::Iceberg};
///
/// let spec = BucketSpec::try_new(["id"], 32, Arc::new(Iceberg))?;
/// let ids = Int64Array::from(vec![Some(34), None]);
/// assert_eq!(spec.buckets(&[Arc::new(ids)])?, [19, 32]);
/// # Ok::<(), datafusion::error::DataFusionError>(())
/// ```
#[derive(Clone, Debug)]
pub struct BucketSpec {
    columns: Arc<[String]>,
    count: u32,
    hash: Arc<dyn BucketHash>,
}

impl BucketSpec {
    /// The most buckets that a table may have, as in Spark.
    pub const MAX_COUNT: u32 = 100_000;

    /// Refuses a count outside 1 to [`Self::MAX_COUNT`], no columns, and a column named twice.
    pub fn try_new(
        columns: impl IntoIterator<Item = impl Into<String>>,
        count: u32,
        hash: Arc<dyn BucketHash>,
    ) -> Result<Self> {
        let columns: Arc<[String]> = columns.into_iter().map(Into::into).collect();
        if !(1..=Self::MAX_COUNT).contains(&count) {
            return plan_err!(
                "bucket.count must be from 1 to {}, not {count}",
                Self::MAX_COUNT
            );
        }
        if columns.is_empty() {
            return plan_err!("bucket.columns must name at least one column");
        }
        if let Some(twice) = (1..columns.len()).find(|&i| columns[..i].contains(&columns[i])) {
            return plan_err!("bucket.columns names '{}' twice", columns[twice]);
        }
        hash.check_column_count(columns.len())?;
        Ok(Self {
            columns,
            count,
            hash,
        })
    }

    /// The names of the key's columns, in the order in which they are hashed.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The declared number of buckets, without the null bucket.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The function that gives a key its bucket.
    pub fn hash(&self) -> &Arc<dyn BucketHash> {
        &self.hash
    }

    /// The number of the bucket that holds only NULL keys, if the hash has one.
    pub fn null_bucket(&self) -> Option<u32> {
        self.hash.has_null_bucket().then_some(self.count)
    }

    /// The number of buckets, the null bucket included.
    pub fn total_buckets(&self) -> usize {
        self.count as usize + usize::from(self.hash.has_null_bucket())
    }

    /// Where the key's columns are in `schema`. Refuses a column that is not there, or whose type
    /// the hash does not take.
    pub fn key_indices(&self, schema: &Schema) -> Result<Vec<usize>> {
        let index = |name: &String| {
            let (index, field) = schema.column_with_name(name).ok_or_else(|| {
                let known: Vec<_> = schema.fields().iter().map(|f| f.name().as_str()).collect();
                plan_datafusion_err!(
                    "bucket column '{name}' is not among the table's columns: {}",
                    known.join(", ")
                )
            })?;
            if !self.hash.accepts(value_type(field.data_type())) {
                return plan_err!(
                    "bucket column '{name}' has type {}, which the {} hash does not take as a bucket key",
                    field.data_type(),
                    self.hash.name()
                );
            }
            Ok(index)
        };
        self.columns.iter().map(index).collect()
    }

    /// The bucket of each row. `keys` has an array for each of [`Self::columns`], in the type in
    /// which the table was written, and in any encoding of it.
    pub fn buckets(&self, keys: &[ArrayRef]) -> Result<Vec<u32>> {
        let rows = keys.first().map_or(0, |key| key.len());
        if keys.len() != self.columns.len() || keys.iter().any(|key| key.len() != rows) {
            return exec_err!("a key of {self} needs one array for each column, all of one length");
        }
        let keys = keys.iter().map(decoded).collect::<Result<Vec<_>>>()?;
        let mut buckets = vec![0; rows];
        self.hash.assign(&keys, self.count, &mut buckets)?;
        match buckets.iter().max() {
            Some(&last) if last as usize >= self.total_buckets() => exec_err!(
                "the {} hash gave bucket {last} of {}",
                self.hash.name(),
                self.count
            ),
            _ => Ok(buckets),
        }
    }

    /// The only bucket in which a table with key types `stored` can hold each row of `values`, which
    /// may be of wider types. A value outside the stored type is in no bucket, and gets that of NULL.
    pub(crate) fn buckets_as(&self, values: &[ArrayRef], stored: &[DataType]) -> Result<Vec<u32>> {
        let as_stored = |(values, stored): (&ArrayRef, &DataType)| {
            let (values, stored) = (decoded(values)?, value_type(stored));
            Ok(match self.hash.hashes_alike(values.data_type(), stored) {
                true => values,
                false => cast(&values, stored)?,
            })
        };
        let keys: Result<Vec<_>> = values.iter().zip(stored).map(as_stored).collect();
        self.buckets(&keys?)
    }

    /// Whether keys that compare equal share a bucket. Neither pruning nor a join may rely on the
    /// layout otherwise: `hive-v2` parts -0.0 from 0.0.
    pub(crate) fn keeps_equal_keys_together(&self, stored: &[DataType]) -> bool {
        let mut types = stored.iter().map(value_type);
        types.all(|stored| self.hash.hashes_alike(stored, stored))
    }

    /// The one with fewer buckets.
    pub(crate) fn coarser<'a>(a: &'a Self, b: &'a Self) -> &'a Self {
        if a.count <= b.count { a } else { b }
    }

    pub(crate) fn has_hash_of(&self, other: &Self) -> bool {
        let kind = |spec: &Self| (spec.hash.as_ref() as &dyn Any).type_id();
        self.hash.name() == other.hash.name() && kind(self) == kind(other)
    }
}

impl PartialEq for BucketSpec {
    fn eq(&self, other: &Self) -> bool {
        self.columns == other.columns && self.count == other.count && self.has_hash_of(other)
    }
}

impl Eq for BucketSpec {}

/// As in `spark(a, b) into 32 buckets`.
impl fmt::Display for BucketSpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (hash, columns) = (self.hash.name(), self.columns.join(", "));
        write!(f, "{hash}({columns}) into {} buckets", self.count)
    }
}
