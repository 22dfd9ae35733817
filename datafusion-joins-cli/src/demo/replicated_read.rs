//! The demo's section on replicated reads: a join on slow storage, cold and warm.

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_joins::replicated_read::DimensionCache;
use datafusion_joins_workloads::{Engines, Summary};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use object_store::throttle::{ThrottleConfig, ThrottledStore};

use super::{Demo, heading};
use crate::error::{Error, Result};
use crate::output::print_line;

const LATENCY: Duration = Duration::from_millis(20);
const TABLES: [&str; 3] = ["partsupp", "part", "supplier"];
const QUERY: &str = "SELECT p_brand, count(*), max(p_name), max(s_name), sum(ps_availqty)
    FROM partsupp JOIN part ON ps_partkey = p_partkey JOIN supplier ON ps_suppkey = s_suppkey
    GROUP BY p_brand";

pub(super) async fn show(demo: &Demo) -> Result<()> {
    heading("Replicated reads: dimensions on object storage")?;
    print_line(format_args!(
        "partsupp joins part and supplier, in a simulated store that adds {LATENCY:?} to each request.\n"
    ))?;
    let engines = on_slow_storage(demo).await?;
    print_line(Summary::HEADER)?;
    let mut summary = Summary::default();
    for state in ["cold", "warm"] {
        print_line(summary.add(state, &engines.compare(QUERY, 1).await?))?;
    }
    print_line("\nThe cache now holds:")?;
    let [_, ours] = engines.contexts();
    let cache = DimensionCache::of(&ours.copied_config());
    for entry in cache.iter().flat_map(DimensionCache::entries) {
        let (layer, kib) = (entry.layer.to_string(), entry.bytes.div_ceil(1024));
        print_line(format_args!("{layer:<6} {kib:>8} KiB  {}", entry.location))?;
    }
    match summary.faults() {
        0 => Ok(()),
        _ => Err(Error::Failed(
            "the rows differ from stock DataFusion's".into(),
        )),
    }
}

async fn on_slow_storage(demo: &Demo) -> datafusion::error::Result<Engines> {
    let delays = ThrottleConfig {
        wait_get_per_call: LATENCY,
        wait_list_per_call: LATENCY,
        ..ThrottleConfig::default()
    };
    let store = Arc::new(ThrottledStore::new(InMemory::new(), delays));
    let (engines, url) = (
        crate::engines(&[]).await?,
        ObjectStoreUrl::parse("s3://demo")?,
    );
    for ctx in engines.contexts() {
        ctx.register_object_store(url.as_ref(), store.clone());
    }
    for table in TABLES {
        let file = format!("{table}.parquet");
        let contents = std::fs::read(demo.dir.join(&file))?;
        store.put(&file.as_str().into(), contents.into()).await?;
        for ctx in engines.contexts() {
            ctx.register_parquet(table, format!("{url}{file}"), Default::default())
                .await?;
        }
    }
    Ok(engines)
}
