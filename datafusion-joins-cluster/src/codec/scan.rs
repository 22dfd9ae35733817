//! What DataFusion's encoding of a file scan leaves out.

use datafusion::common::{Result, ScalarValue, Statistics, internal_err};
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_joins::replicated_read::{PinnedFile, pin_scan, pinned_files};
use datafusion_joins::segmented_join::overlay::with_overlay_readers;
use prost::Message;

use super::overlay::Overlays;
use super::replica::File;
use crate::Plan;
use crate::portable::survives;
use crate::scans::as_file_scan;

#[derive(Clone, PartialEq, Message)]
pub(super) struct FileScan {
    /// Empty beneath a replicated read, which pins its files itself.
    #[prost(message, repeated, tag = "1")]
    versions: Vec<File>,
    #[prost(bool, tag = "2")]
    preserve_order: bool,
    #[prost(message, required, tag = "3")]
    overlays: Overlays,
}

impl FileScan {
    pub fn new(scan: &FileScanConfig, is_replicated: bool) -> Self {
        let versions = (!is_replicated).then(|| pinned_files(scan));
        Self {
            versions: versions.iter().flatten().map(File::new).collect(),
            preserve_order: scan.preserve_order,
            overlays: Overlays::of(scan),
        }
    }

    /// `node`, which DataFusion decoded, as it was sent, and bound to the versions of its files.
    pub fn restore(&self, node: &Plan, is_remote: bool, task: &TaskContext) -> Result<Plan> {
        let Some(scan) = as_file_scan(node) else {
            return internal_err!("a scan arrived as a {}", node.name());
        };
        let mut scan = without_changed_statistics(scan.clone());
        scan.preserve_order = self.preserve_order;
        self.overlays.attach_to(&mut scan)?;
        let versions = self.versions.iter().cloned().map(File::into_pinned);
        let mut versions = versions.collect::<Result<Vec<_>>>()?;
        if is_remote && scan.object_store_url == ObjectStoreUrl::local_filesystem() {
            for file in &mut versions {
                file.version = version_of_copy(file).unwrap_or(file.version.clone());
            }
        }
        let scan = match versions.is_empty() {
            true => with_overlay_readers(scan),
            false => pin_scan(scan, &versions, task)?,
        };
        Ok(DataSourceExec::from_data_source(scan))
    }
}

/// A minimum or maximum that changed its type on the way would fail the comparisons that prune.
fn without_changed_statistics(mut scan: FileScanConfig) -> FileScanConfig {
    let schema = scan.file_source.table_schema().table_schema().clone();
    // DataFusion panics when asked for the default of a map.
    let samples = schema
        .fields()
        .iter()
        .filter(|it| it.data_type().is_primitive());
    let mut samples = samples.filter_map(|it| ScalarValue::new_default(it.data_type()).ok());
    if samples.all(|value| survives(&value)) {
        return scan;
    }
    for group in &mut scan.file_groups {
        (0..group.len()).for_each(|position| group[position].statistics = None);
    }
    let unknown = Statistics::new_unknown(&schema);
    FileScanConfigBuilder::from(scan)
        .with_statistics(unknown)
        .build()
}

/// The version of this machine's copy of a local file, if it has the original's modification time and
/// size. `None` too if it is no copy, as on a shared file system.
#[cfg(unix)]
fn version_of_copy(original: &PinnedFile) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    let copy = std::fs::metadata(format!("/{}", original.path)).ok()?;
    let modified = copy.modified().ok()?.duration_since(std::time::UNIX_EPOCH);
    let here = format!("{:x}", copy.ino());
    let contents = format!(
        "{:x}-{:x}",
        modified.unwrap_or_default().as_micros(),
        copy.len()
    );
    // A local version is INODE-MODIFIED-SIZE, and the change time may follow a plus.
    let (inode, rest) = original.version.split('+').next()?.split_once('-')?;
    (inode != here && rest == contents).then(|| {
        format!(
            "{here}-{rest}+changed:{}.{:09}",
            copy.ctime(),
            copy.ctime_nsec()
        )
    })
}

#[cfg(not(unix))]
fn version_of_copy(_: &PinnedFile) -> Option<String> {
    None
}
