//! Each fault gives a clear error, and leaves no memory reserved and no file behind.

use std::io::Write;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use datafusion::prelude::SessionContext;
use futures::Stream;
use parking_lot::Mutex;

use crate::session::{assert_all_released, config, installed_on, run, try_run};

const JOINS: [&str; 2] = ["JOIN", "FULL JOIN"];

fn query(join: &str, build_key: &str, probe_key: &str) -> String {
    format!(
        "SELECT count(*), sum(a.value) FROM range(60000) a {join} range(60000) b ON {build_key} = {probe_key}"
    )
}

fn context(partitions: usize, disk: DiskManagerBuilder) -> SessionContext {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(2 << 20, 1.0)
        .with_disk_manager_builder(disk);
    installed_on(
        config(partitions).with_batch_size(1024),
        runtime.build_arc().unwrap(),
    )
}

async fn assert_fails(
    disk: impl Fn() -> DiskManagerBuilder,
    keys: [&str; 2],
    cause: &str,
) -> DataFusionError {
    let mut errors = Vec::new();
    for (partitions, join) in [1, 3]
        .into_iter()
        .flat_map(|partitions| JOINS.map(|join| (partitions, join)))
    {
        let ctx = context(partitions, disk());
        let plan = crate::session::plan(&ctx, &query(join, keys[0], keys[1])).await;
        let error = datafusion::physical_plan::collect(plan, ctx.task_ctx())
            .await
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_all_released(&ctx.runtime_env()).await;
        assert_eq!(try_run(&ctx, "SELECT 1").await.unwrap().rows(), ["1"]);
        errors.push(error);
    }
    errors.remove(0)
}

#[tokio::test]
async fn spilling_switched_off() {
    let disk = || DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let error = assert_fails(disk, ["a.value", "b.value"], "spilling is switched off").await;
    assert!(matches!(
        error.find_root(),
        DataFusionError::ResourcesExhausted(_)
    ));
}

#[tokio::test]
async fn the_disk_limit() {
    // The first limit is reached by the build side, the second by the probe side.
    for limit in [100_000, 700_000] {
        let disk = || DiskManagerBuilder::default().with_max_temp_directory_size(limit);
        assert_fails(disk, ["a.value", "b.value"], "max_temp_directory_size").await;
    }
}

#[tokio::test]
async fn an_input_that_fails_midway() {
    for keys in [
        ["a.value + 1 / (50000 - a.value)", "b.value"],
        ["a.value", "b.value + 1 / (50000 - b.value)"],
    ] {
        assert_fails(DiskManagerBuilder::default, keys, "Divide by zero").await;
    }
}

#[tokio::test]
async fn a_full_disk() {
    assert_fails(
        || Device::of(200_000),
        ["a.value", "b.value"],
        "Spilling a join to disk failed",
    )
    .await;
}

#[tokio::test]
async fn an_applications_own_spill_files_work() {
    let outcome = run(
        &context(2, Device::of(usize::MAX)),
        &query("FULL JOIN", "a.value", "b.value"),
    )
    .await;
    assert_eq!(
        outcome.rows(),
        [format!("60000,{}", (0..60000i64).sum::<i64>())]
    );
    assert!(outcome.metric("spill_count") > 0);
}

/// Spill files without paths, on a device with so many bytes free.
#[derive(Clone)]
struct Device(Arc<AtomicUsize>);

#[derive(Clone)]
struct DeviceFile(Device, Arc<Mutex<Vec<u8>>>);

impl Device {
    fn of(bytes: usize) -> DiskManagerBuilder {
        DiskManagerBuilder::default().with_mode(DiskManagerMode::Custom(Arc::new(Self(Arc::new(
            bytes.into(),
        )))))
    }
}

impl TempFileFactory for Device {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(DeviceFile(self.clone(), Arc::default())))
    }
}

impl SpillFile for DeviceFile {
    fn size(&self) -> Option<u64> {
        Some(self.1.lock().len() as u64)
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        Ok(Box::pin(futures::stream::iter([Ok(self
            .1
            .lock()
            .clone()
            .into())])))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for DeviceFile {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let taken = self
            .0
            .0
            .fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes.len()));
        taken.map_err(|_| std::io::ErrorKind::StorageFull)?;
        self.1.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for DeviceFile {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
