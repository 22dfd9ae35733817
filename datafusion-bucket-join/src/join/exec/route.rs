//! How the rows of one join input find the buckets of the other.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::joins::HashJoinExec;

use crate::BucketSpec;
use crate::join::UnusedLayout;
use crate::join::layout::{Key, Match, Side};

/// How the rows of one join input find the buckets of the other, which stays.
#[derive(Clone, Debug, PartialEq)]
pub struct BucketRoute {
    /// How the side that stays is bucketed.
    pub spec: BucketSpec,
    /// For each of its bucket columns, the routed side's join key.
    pub keys: Vec<PhysicalExprRef>,
    /// For each of its bucket columns, the type in which it was hashed.
    pub stored: Vec<DataType>,
}

impl BucketRoute {
    /// The route to the side of `join` that `stays`, which has `spec` and `key`.
    pub(crate) fn to(
        stays: Side,
        spec: &BucketSpec,
        key: &Key,
        join: &HashJoinExec,
    ) -> Result<Self, UnusedLayout> {
        let routed = stays.other().keys(join);
        let pick = |matches: &Vec<Match>| {
            (
                routed[matches[0].position].clone(),
                matches[0].stored.clone(),
            )
        };
        let (keys, stored) = key.among_keys(join, stays)?.iter().map(pick).unzip();
        Ok(Self {
            spec: spec.clone(),
            keys,
            stored,
        })
    }

    /// The bucket of each row. A value outside the stored type goes with the NULLs, and matches none.
    pub fn buckets(&self, batch: &RecordBatch) -> Result<Vec<u32>> {
        let values = |key: &PhysicalExprRef| key.evaluate(batch)?.into_array(batch.num_rows());
        let keys: Result<Vec<_>> = self.keys.iter().map(values).collect();
        self.spec.buckets_as(&keys?, &self.stored)
    }
}
