//! Why a join did not use a table's bucket layout.

use std::fmt;

/// Why a join did not use a table's bucket layout. `EXPLAIN` shows it on the table's scan, as
/// `layout_unused=`, and [`BucketScanExec::unused_layout`](crate::BucketScanExec::unused_layout)
/// returns it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UnusedLayout {
    /// `bucket_join.enabled` is false.
    Disabled,
    /// The join is not a hash join, as when it has no equality. Holds the node's name.
    NotHashJoin(String),
    /// A bucket column is not among the join's keys, or only within an expression or a lossy cast.
    KeysDoNotCover,
    /// An outer join has put NULL keys in every bucket, and in this join NULLs match.
    NullPadded,
    /// The hash gives some equal keys different buckets, as `hive-v2` does -0.0 and 0.0.
    EqualKeysApart,
    /// The join is a `NOT IN`, where one NULL affects every bucket.
    NullAware,
    /// A node between the scan and the join does not keep the layout. Holds its name.
    LostAt(String),
    /// There is a limit between the scan and the join.
    Limit,
    /// An input of the join has no end.
    Unbounded,
    /// The plan relies on the order of the join's rows.
    OrderNeeded,
    /// A node above relies on how the plain join partitions its rows. Holds its name.
    PartitioningNeeded(String),
    /// This side is routed to the other's buckets, which have another hash.
    OtherHash,
    /// This side is routed to the other's buckets, and neither count divides the other.
    OtherCount,
    /// This side is routed to the other's buckets, whose columns or types hash differently.
    OtherKey,
    /// The build side is so small that the plain join is faster. `bucket_join.force` overrides this.
    SmallBuildSide,
    /// The buckets would leave cores idle. `bucket_join.force` overrides this.
    FewOrSkewedBuckets,
    /// The side to be routed is the larger, and the plain join would stream it. `bucket_join.force`
    /// overrides this.
    LargeRoutedSide,
}

impl UnusedLayout {
    /// Whether the bucket join is legal, and `bucket_join.force` would take it.
    pub fn is_by_cost(&self) -> bool {
        matches!(
            self,
            Self::SmallBuildSide | Self::FewOrSkewedBuckets | Self::LargeRoutedSide
        )
    }
}

impl fmt::Display for UnusedLayout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::NotHashJoin(node) => return write!(f, "{node} is not a hash join on equal keys"),
            Self::LostAt(node) => return write!(f, "the layout does not survive {node}"),
            Self::PartitioningNeeded(node) => {
                return write!(f, "{node} relies on the plain join's partitioning");
            }
            Self::Disabled => "bucket_join.enabled is false",
            Self::KeysDoNotCover => "the join keys do not cover the bucket columns",
            Self::NullPadded => "an outer join put NULL keys in every bucket and NULLs match here",
            Self::EqualKeysApart => "the hash puts some equal keys in different buckets",
            Self::NullAware => "NOT IN must see all rows at once",
            Self::Limit => "a limit lies between the scan and the join",
            Self::Unbounded => "an input of the join is unbounded",
            Self::OrderNeeded => "the plan relies on the order of the join's rows",
            Self::OtherHash => "the other side stays and has another hash",
            Self::OtherCount => "the other side stays and neither bucket count divides the other",
            Self::OtherKey => {
                "the other side stays and its key's columns or types hash differently"
            }
            Self::SmallBuildSide => "the build side is small enough for one table",
            Self::FewOrSkewedBuckets => "the buckets are too few or too skewed for the partitions",
            Self::LargeRoutedSide => "the side to be routed is the larger one",
        })
    }
}
