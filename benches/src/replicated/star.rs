//! A star query that selects a million of ten million fact rows, and reads all of three dimensions.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, StringArray,
};
use datafusion::arrow::error::ArrowError;
use datafusion_joins::replicated_read::DimensionCache;
use datafusion_joins_test_s3::bytes_fetched;
use datafusion_joins_workloads::{Dataset, Engines, Side, Table};
use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::Lake;
use crate::Result;

const FACT_ROWS: i64 = 10_000_000;
const ROWS_PER_DAY: i64 = 100_000;
const BATCH_ROWS: i64 = 10_000;
const NAME_LETTERS: usize = 80;
const DIMENSIONS: [(&str, i64); 3] = [
    ("dim_customer", 500_000),
    ("dim_product", 400_000),
    ("dim_supplier", 200_000),
];
pub const QUERY: &str = "
    SELECT c.class, p.class, count(*), sum(amount), max(c.name), max(p.name), max(s.name)
    FROM sales
    JOIN dim_customer c ON customer = c.key
    JOIN dim_product p ON product = p.key
    JOIN dim_supplier s ON supplier = s.key
    WHERE day < 10
    GROUP BY c.class, p.class";

type Columns = Vec<(&'static str, ArrayRef)>;

fn numbers(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn dimension_batch(keys: std::ops::Range<i64>, random: &mut StdRng) -> Columns {
    let names = keys
        .clone()
        .map(|_| Alphanumeric.sample_string(random, NAME_LETTERS));
    vec![
        ("name", Arc::new(StringArray::from_iter_values(names))),
        ("class", numbers(keys.clone().map(|key| key % 7))),
        ("key", numbers(keys)),
    ]
}

fn fact_batch(rows: std::ops::Range<i64>, random: &mut StdRng) -> Columns {
    let mut below = |bound| numbers(rows.clone().map(|_| random.random_range(0..bound)));
    vec![
        ("day", numbers(rows.clone().map(|row| row / ROWS_PER_DAY))),
        ("customer", below(DIMENSIONS[0].1)),
        ("product", below(DIMENSIONS[1].1)),
        ("supplier", below(DIMENSIONS[2].1)),
        ("amount", below(1000)),
    ]
}

fn table(
    name: &'static str,
    rows: i64,
    columns: fn(std::ops::Range<i64>, &mut StdRng) -> Columns,
) -> Table {
    Table::new(name, rows as u64, move || {
        let mut random = StdRng::seed_from_u64(rows as u64);
        let mut batch = move |range| -> std::result::Result<_, ArrowError> {
            RecordBatch::try_from_iter(columns(range, &mut random))
        };
        let schema = batch(0..1).expect("columns of one length").schema();
        let batches =
            (0..rows / BATCH_ROWS).map(move |at| batch(at * BATCH_ROWS..(at + 1) * BATCH_ROWS));
        RecordBatchIterator::new(batches, schema)
    })
}

#[derive(Default)]
struct Samples {
    times: Vec<Duration>,
    /// The most bytes of dimensions that a run fetched.
    fetched: usize,
}

impl Samples {
    /// Counts the requests since they were last taken.
    async fn add(&mut self, lake: &Lake, engines: &Engines, side: Side) -> Result<()> {
        self.times.push(engines.run(side, QUERY).await?.time);
        self.fetched = self
            .fetched
            .max(bytes_fetched(&lake.server.take_requests(), "/dim_"));
        Ok(())
    }

    fn median_ms(&self) -> f64 {
        let mut times = self.times.clone();
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1e3
    }
}

pub fn dataset() -> Dataset {
    let mut tables = Vec::from(DIMENSIONS.map(|(name, rows)| table(name, rows, dimension_batch)));
    tables.push(table("sales", FACT_ROWS, fact_batch));
    let label = "A star of three dimensions".into();
    Dataset { label, tables }
}

pub(super) async fn run(mut lake: Lake, data: &Path, runs: usize) -> Result<()> {
    lake.upload(dataset(), data).await?;

    let [
        mut stock_cold,
        mut stock_warm,
        mut cold,
        mut warm,
        mut uncached,
        mut to_disk,
        mut restarted,
    ] = std::array::from_fn(|_| Samples::default());
    for round in 0..runs {
        let engines = lake
            .open(&DimensionCache::builder().build(), |_| true)
            .await?;
        lake.server.take_requests();
        stock_cold.add(&lake, &engines, Side::Stock).await?;
        cold.add(&lake, &engines, Side::Ours).await?;
        stock_warm.add(&lake, &engines, Side::Stock).await?;
        warm.add(&lake, &engines, Side::Ours).await?;
        engines
            .run(Side::Ours, "SET replicated_read.cache = false")
            .await?;
        uncached.add(&lake, &engines, Side::Ours).await?;
        drop(engines);

        let folder = tempfile::tempdir()?;
        for samples in [&mut to_disk, &mut restarted] {
            let cache = DimensionCache::builder().with_disk(folder.path()).build();
            let engines = lake.open(&cache, |_| true).await?;
            // Stock's session has read its footers too. A test covers those of a restart.
            lake.server.take_requests();
            samples.add(&lake, &engines, Side::Ours).await?;
            if round == 0
                && let Some(fault) = engines.compare(QUERY, 1).await?.fault
            {
                return Err(fault.into());
            }
        }
    }

    println!("case                     stock ms   ours ms  speed-up  dimension bytes: stock, ours");
    for (case, stock, ours) in [
        ("cold", &stock_cold, &cold),
        ("cold, filling the disk", &stock_cold, &to_disk),
        ("after a restart", &stock_cold, &restarted),
        ("warm", &stock_warm, &warm),
        ("cache off", &stock_warm, &uncached),
    ] {
        let (stock_ms, ours_ms) = (stock.median_ms(), ours.median_ms());
        println!(
            "{case:<24}{stock_ms:>9.0}{ours_ms:>10.0}{:>9.2}x  {}, {}",
            stock_ms / ours_ms,
            stock.fetched,
            ours.fetched
        );
    }
    Ok(())
}
