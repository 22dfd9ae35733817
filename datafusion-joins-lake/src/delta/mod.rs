//! Delta Lake. The kernel replays the [`Log`] into a [`DeltaSnapshot`].

mod files;
mod log;
mod schema;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_segmented_join::overlay::LiveRows;
use delta_kernel::scan::state::DvInfo;
use delta_kernel::scan::{PartitionValuesOptions, Scan, StatsOptions};
use delta_kernel::{Engine, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::OnceCell;

pub use self::log::Log;
use crate::location::{Location, READS_AT_ONCE, blocking, library_error};
use crate::snapshot::{Column, Contents, DataFile, Snapshot};

type Vectors = HashMap<Location, DvInfo>;

struct DeltaSnapshot {
    root: Location,
    scan: Arc<Scan>,
    columns: Vec<Column>,
    files: OnceCell<(Contents, Vectors)>,
    live_rows: Mutex<HashMap<Location, LiveRows>>,
}

/// The kernel's calls block, so they are made through [`blocking`].
fn engine(root: &Location, runtime: &RuntimeEnv) -> Result<Arc<dyn Engine>> {
    let (builder, tasks) = (
        DefaultEngineBuilder::new(root.object_store(runtime)?),
        Handle::current(),
    );
    Ok(match tasks.runtime_flavor() {
        RuntimeFlavor::MultiThread => {
            let executor = Arc::new(TokioMultiThreadExecutor::new(tasks));
            Arc::new(builder.with_task_executor(executor).build())
        }
        _ => Arc::new(builder.build()),
    })
}

impl DeltaSnapshot {
    fn try_new(root: Location, snapshot: SnapshotRef) -> Result<Self> {
        let scan = (snapshot.clone().scan_builder())
            .with_stats(StatsOptions::all_struct())
            .with_partition_values(PartitionValuesOptions::with_struct())
            .without_row_transforms();
        Ok(Self {
            scan: Arc::new(scan.build().map_err(library_error)?),
            columns: schema::columns(&snapshot)?,
            files: OnceCell::new(),
            live_rows: Mutex::default(),
            root,
        })
    }

    async fn files(&self, runtime: &RuntimeEnv) -> Result<&(Contents, Vectors)> {
        let read = || async {
            let (engine, scan) = (engine(&self.root, runtime)?, self.scan.clone());
            match blocking(move || files::read(&scan, engine.as_ref())).await {
                Err(error) => Err(log::explain(&self.root, runtime, error).await),
                files => files,
            }
        };
        self.files.get_or_try_init(read).await
    }
}

#[async_trait]
impl Snapshot for DeltaSnapshot {
    fn root(&self) -> &Location {
        &self.root
    }

    fn columns(&self) -> &[Column] {
        &self.columns
    }

    async fn contents(&self, runtime: &RuntimeEnv) -> Result<&Contents> {
        Ok(&self.files(runtime).await?.0)
    }

    async fn live_rows(
        &self,
        runtime: &RuntimeEnv,
        files: &[&DataFile],
    ) -> Result<Vec<Option<LiveRows>>> {
        let vectors = &self.files(runtime).await?.1;
        let mut unread = files.to_vec();
        unread.retain(|file| {
            let location = &file.location;
            vectors.contains_key(location) && !self.live_rows.lock().contains_key(location)
        });
        if !unread.is_empty() {
            let engine = engine(&self.root, runtime)?;
            let read = |file: &DataFile| {
                let (engine, root) = (engine.clone(), self.scan.table_root().clone());
                let (vector, file) = (vectors[&file.location].clone(), file.clone());
                blocking(move || {
                    let live = files::live_rows(&file, &vector, engine.as_ref(), &root)?;
                    Ok((file.location, live))
                })
            };
            let reads: Vec<_> = unread.into_iter().map(read).collect();
            let reads = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
            let read: Vec<_> = reads.try_collect().await?;
            self.live_rows.lock().extend(read);
        }
        let known = self.live_rows.lock();
        let live_rows = files.iter().map(|file| known.get(&file.location).cloned());
        Ok(live_rows.collect())
    }
}
