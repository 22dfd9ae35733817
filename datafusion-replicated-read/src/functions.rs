//! The table functions `replicated_read_cache()` and `replicated_read_cache_clear()`.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{TableFunction, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;

use crate::storage::{Backend, StoreName};
use crate::{CacheEntry, DimensionCache};

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![
        Field::new("layer", DataType::Utf8, false),
        Field::new("location", DataType::Utf8, false),
        Field::new("store", DataType::Utf8, true),
        Field::new("version", DataType::Utf8, true),
        Field::new("bytes", DataType::UInt64, false),
        Field::new("hits", DataType::UInt64, false),
    ]))
});

/// Lists what the cache holds of the session's stores. It does so when it is executed,
/// so that `EXPLAIN` clears nothing.
#[derive(Clone, Copy, Debug)]
struct Listing {
    name: &'static str,
    then_clears: bool,
}

pub fn register(functions: &mut HashMap<String, Arc<TableFunction>>) {
    for (name, then_clears) in [
        ("replicated_read_cache", false),
        ("replicated_read_cache_clear", true),
    ] {
        let function = TableFunction::new(name.into(), Arc::new(Listing { name, then_clears }));
        functions.entry(name.into()).or_insert(Arc::new(function));
    }
}

impl TableFunctionImpl for Listing {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        if !args.exprs().is_empty() {
            return plan_err!("{}() takes no arguments", self.name);
        }
        Ok(Arc::new(StreamingTable::try_new(
            SCHEMA.clone(),
            vec![Arc::new(*self)],
        )?))
    }
}

impl PartitionStream for Listing {
    fn schema(&self) -> &SchemaRef {
        &SCHEMA
    }

    fn execute(&self, task: Arc<TaskContext>) -> SendableRecordBatchStream {
        let cache =
            DimensionCache::of(task.session_config()).unwrap_or_else(DimensionCache::global);
        let then_clears = self.then_clears;
        let batch = async move {
            let list = SpawnedTask::spawn_blocking(move || {
                let is_own = |store: &StoreName| has_store(&task.runtime_env(), store);
                let entries = cache.entries_of(&is_own);
                if then_clears {
                    cache.clear_of(&is_own);
                }
                entries
            });
            let entries = list.join_unwind().await;
            to_batch(&entries.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?)
        };
        Box::pin(RecordBatchStreamAdapter::new(
            SCHEMA.clone(),
            futures::stream::once(batch),
        ))
    }
}

fn has_store(runtime: &RuntimeEnv, store: &StoreName) -> bool {
    let url = store.prefix.parse().ok();
    let own = url.and_then(|url| Backend::in_runtime(runtime, &url).ok());
    own.is_some_and(|backend| backend.name == *store)
}

fn to_batch(entries: &[CacheEntry]) -> Result<RecordBatch> {
    let text = |field: fn(&CacheEntry) -> Option<String>| -> ArrayRef {
        Arc::new(entries.iter().map(field).collect::<StringArray>())
    };
    let number = |field: fn(&CacheEntry) -> u64| -> ArrayRef {
        Arc::new(entries.iter().map(field).collect::<UInt64Array>())
    };
    let columns = vec![
        text(|entry| Some(entry.layer.to_string())),
        text(|entry| Some(entry.location.clone())),
        text(|entry| entry.store.clone()),
        text(|entry| entry.version.clone()),
        number(|entry| entry.bytes as u64),
        number(|entry| entry.hits),
    ];
    Ok(RecordBatch::try_new(SCHEMA.clone(), columns)?)
}
