//! A hash that the application supplies.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;
use datafusion_bucket_join::hash::{BucketHash, BucketHashes};
use datafusion_segmented_join::JoinMode::{BucketShuffle, Colocated};

use super::pair::Pair;

/// Equal ranges of 0 to 255, so that bucket 1 of 4 is not part of bucket 1 of 2.
#[derive(Debug)]
struct Ranges;

impl BucketHash for Ranges {
    fn name(&self) -> &str {
        "ranges"
    }

    fn accepts(&self, key: &DataType) -> bool {
        *key == DataType::Int64
    }

    fn assign(&self, keys: &[ArrayRef], count: u32, buckets: &mut [u32]) -> Result<()> {
        for (bucket, key) in buckets.iter_mut().zip(keys[0].as_primitive::<Int64Type>()) {
            *bucket = key.unwrap_or(0).clamp(0, 255) as u32 * count / 256;
        }
        Ok(())
    }
}

#[tokio::test]
async fn only_equal_counts_are_colocated_unless_it_is_a_remainder() {
    let pair = Pair::new().await;
    let hashes = Arc::new(BucketHashes::default().with(Arc::new(Ranges)).unwrap());
    pair.lake
        .ctx
        .state_ref()
        .write()
        .config_mut()
        .set_extension(hashes);
    pair.keys("a", "ranges 4 k", 400).await;
    pair.keys("b", "ranges 4 k", 300).await;
    pair.keys("c", "ranges 2 k", 300).await;
    pair.expect("SELECT * FROM a JOIN b ON a.k = b.k", &[Colocated])
        .await;
    pair.expect("SELECT * FROM a JOIN c ON a.k = c.k", &[BucketShuffle])
        .await;
}
