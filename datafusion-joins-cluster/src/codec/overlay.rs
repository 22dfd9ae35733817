//! The column mappings and deleted rows of a lake table's files, on the wire.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion_joins::segmented_join::overlay::{LiveRows, MappedColumn, Overlay};
use prost::Message;

use crate::scans::files;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Overlays {
    /// Most files share one. Each is the children of a column without a name.
    #[prost(message, repeated, tag = "1")]
    mappings: Vec<Column>,
    /// By path, since a file may be read in several ranges.
    #[prost(btree_map = "string, message", tag = "2")]
    files: BTreeMap<String, File>,
}

#[derive(Clone, PartialEq, Message)]
struct File {
    #[prost(uint64, tag = "1")]
    mapping: u64,
    /// Empty if no row is deleted.
    #[prost(uint64, repeated, tag = "2")]
    runs: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
struct Column {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, optional, tag = "2")]
    id: Option<i32>,
    #[prost(string, repeated, tag = "3")]
    stored_names: Vec<String>,
    #[prost(string, optional, tag = "4")]
    if_missing: Option<String>,
    #[prost(message, repeated, tag = "5")]
    children: Vec<Column>,
}

impl Overlays {
    pub fn of(scan: &FileScanConfig) -> Self {
        let (mut known, mut all) = (Vec::new(), Self::default());
        for (path, overlay) in files(scan).filter_map(|it| Some((it.path(), Overlay::of(it)?))) {
            let mapping = known.iter().position(|it| *it == &overlay.columns);
            let mapping = mapping.unwrap_or_else(|| {
                known.push(&overlay.columns);
                all.mappings.push(Column {
                    children: overlay.columns.iter().map(Column::new).collect(),
                    ..Column::default()
                });
                known.len() - 1
            });
            all.files.entry(path.to_string()).or_insert_with(|| File {
                mapping: mapping as u64,
                runs: overlay.live_rows.iter().flat_map(LiveRows::runs).collect(),
            });
        }
        all
    }

    pub fn attach_to(&self, scan: &mut FileScanConfig) -> Result<()> {
        if self.files.is_empty() {
            return Ok(());
        }
        let mappings = self.mappings.iter().map(|it| it.to_mapped().children);
        let mappings: Vec<Arc<[_]>> = mappings.map(Into::into).collect();
        let mut overlays = BTreeMap::new();
        for (path, file) in &self.files {
            let overlay = mappings.get(file.mapping as usize).map(|columns| Overlay {
                columns: columns.clone(),
                live_rows: (!file.runs.is_empty()).then(|| LiveRows::from_runs(&file.runs)),
            });
            overlays.extend(overlay.map(|it| (path.as_str(), it)));
        }
        for group in &mut scan.file_groups {
            for position in 0..group.len() {
                let file = &mut group[position];
                match overlays.get(file.path().as_ref()) {
                    Some(overlay) => overlay.clone().attach(file),
                    None => return internal_err!("{} arrived without its deletes", file.path()),
                }
            }
        }
        Ok(())
    }
}

impl Column {
    fn new(column: &MappedColumn) -> Self {
        Self {
            name: column.name.clone(),
            id: column.id,
            stored_names: column.stored_names.clone(),
            if_missing: column.if_missing.clone(),
            children: column.children.iter().map(Self::new).collect(),
        }
    }

    fn to_mapped(&self) -> MappedColumn {
        MappedColumn {
            name: self.name.clone(),
            id: self.id,
            stored_names: self.stored_names.clone(),
            if_missing: self.if_missing.clone(),
            children: self.children.iter().map(Self::to_mapped).collect(),
        }
    }
}
