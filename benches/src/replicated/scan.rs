//! Whether hot dimensions are still cached after one pass over many small tables.

use datafusion::arrow::array::RecordBatch;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion_joins::replicated_read::{CacheLayer, DimensionCache};
use datafusion_joins_test_s3::bytes_fetched;
use datafusion_joins_workloads::{Engines, Side};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::Lake;
use super::star::dimension_batch;
use crate::Result;

const CACHE_BYTES: usize = 32 << 20;
const HOT_TABLES: usize = 10;

fn parquet(rows: i64) -> Result<Vec<u8>> {
    let batch =
        RecordBatch::try_from_iter(dimension_batch(0..rows, &mut StdRng::seed_from_u64(1)))?;
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None)?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?)
}

async fn join_each(engines: &Engines, tables: &[String]) -> Result<()> {
    for table in tables {
        let sql = format!("SELECT max(name) FROM {table} JOIN range(1000) ON key = value");
        engines.run(Side::Ours, &sql).await?;
    }
    Ok(())
}

pub async fn run(mut lake: Lake) -> Result<()> {
    let (hot_file, cold_file) = (parquet(5_000)?, parquet(20_000)?);
    for number in 0..HOT_TABLES {
        lake.add(&format!("hot{number}"), hot_file.clone()).await;
    }
    for number in 0..(10 * CACHE_BYTES).div_ceil(cold_file.len()) {
        lake.add(&format!("once{number}"), cold_file.clone()).await;
    }
    let cache = DimensionCache::builder().with_memory(CACHE_BYTES).build();
    let engines = lake.open(&cache, |_| true).await?;
    engines
        .prepare("SET datafusion.optimizer.join_reordering = false")
        .await?;

    let (hot, once) = lake.tables.split_at(HOT_TABLES);
    join_each(&engines, hot).await?;
    join_each(&engines, hot).await?;
    join_each(&engines, once).await?;
    let entries = cache.entries();
    let kept = |layer| {
        entries
            .iter()
            .filter(|it| it.layer == layer && it.location.contains("/hot"))
            .count()
    };
    lake.server.take_requests();
    join_each(&engines, hot).await?;
    println!(
        "After {} tables of {} bytes passed through a cache of {CACHE_BYTES}, it held the built tables of {} \
         and the bytes of {} of {HOT_TABLES} hot dimensions, and their joins fetched {} bytes.",
        once.len(),
        cold_file.len(),
        kept(CacheLayer::Table),
        kept(CacheLayer::Memory),
        bytes_fetched(&lake.server.take_requests(), "/hot"),
    );
    Ok(())
}
