//! A manifest's live files, with no more of each than scans need.

use std::sync::Arc;

use datafusion::common::{Result, exec_err, not_impl_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use iceberg::spec::{
    self, DataContentType, DataFileFormat, Datum, ManifestFile, Schema, TableMetadata,
};

use super::deletes::PositionDelete;
use super::{header, partitions, schema};
use crate::location::{Location, library_error};
use crate::snapshot::{Bounds, DataFile, FileSet, digest};

/// Turns the paths in a table's metadata into locations.
#[derive(Clone)]
pub struct Paths {
    pub root: Location,
    written_at: Location,
}

impl Paths {
    pub fn in_place(metadata: &TableMetadata) -> Result<Self> {
        let root = Location::unescaped(metadata.location())?;
        Ok(Self {
            written_at: root.clone(),
            root,
        })
    }

    pub fn moved_to(self, root: Location) -> Self {
        Self { root, ..self }
    }

    pub fn resolve(&self, path: &str) -> Result<Location> {
        if !path.starts_with('/') && !path.contains(":/") {
            return self.root.join(path);
        }
        let location = Location::unescaped(path)?;
        let is_moved = self.root != self.written_at && location.store == self.written_at.store;
        let inside = location.path.prefix_match(&self.written_at.path);
        let moved = inside.filter(|_| is_moved).map(|parts| Location {
            store: self.root.store.clone(),
            path: self.root.path.parts().chain(parts).collect(),
        });
        Ok(moved.unwrap_or(location))
    }
}

#[derive(Default)]
pub struct Manifest {
    pub data: Arc<FileSet>,
    pub position_deletes: Vec<PositionDelete>,
    /// Each with its sorted field ids.
    pub equality_deletes: Vec<(Vec<i32>, DataFile)>,
}

impl Manifest {
    pub async fn read(
        runtime: &RuntimeEnv,
        listed: ManifestFile,
        paths: &Paths,
        table: u128,
    ) -> Result<Self> {
        let (location, paths) = (paths.resolve(&listed.manifest_path)?, paths.clone());
        if listed
            .key_metadata
            .as_ref()
            .is_some_and(|it| !it.is_empty())
        {
            return not_impl_err!("{location} needs Iceberg's table encryption");
        }
        let size = Some(listed.manifest_length as u64).filter(|&size| size > 0);
        let parse = move |bytes: bytes::Bytes| {
            let bytes = header::with_plain_names(&bytes)?;
            let manifest = spec::Manifest::parse_avro(&bytes).map_err(library_error)?;
            Self::of(&manifest, &listed, &paths, table)
        };
        location.parse(runtime, size, parse).await
    }

    fn of(
        manifest: &spec::Manifest,
        listed: &ManifestFile,
        paths: &Paths,
        table: u128,
    ) -> Result<Self> {
        let (schema, spec) = (
            manifest.metadata().schema(),
            manifest.metadata().partition_spec(),
        );
        let (mut found, mut data, mut entries) = (Self::default(), FileSet::default(), Vec::new());
        for entry in manifest.entries().iter().filter(|it| it.is_alive()) {
            let stored = entry.data_file();
            let sequence = entry.sequence_number().unwrap_or(listed.sequence_number);
            let added_by = entry.snapshot_id().unwrap_or(listed.added_snapshot_id);
            let file = DataFile {
                location: paths.resolve(stored.file_path())?,
                size: stored.file_size_in_bytes(),
                rows: Some(stored.record_count()),
                version: digest((table, added_by)),
                partition: partitions::name(listed.partition_spec_id, spec, stored.partition()),
                sequence,
            };
            check_format(stored)?;
            match (stored.content_type(), stored.equality_ids()) {
                (DataContentType::Data, _) => {
                    data.files.push(file);
                    entries.push(stored);
                }
                (DataContentType::PositionDeletes, _) => {
                    (found.position_deletes).push(PositionDelete::new(file, stored, paths)?);
                }
                (DataContentType::EqualityDeletes, Some(mut ids)) if !ids.is_empty() => {
                    ids.sort_unstable();
                    found.equality_deletes.push((ids, file));
                }
                _ => return exec_err!("its delete file {} names no column", file.location),
            }
        }
        add_bounds(&mut data, schema, &entries);
        partitions::add(&mut data, schema, spec, &entries);
        found.data = Arc::new(data);
        Ok(found)
    }
}

fn check_format(file: &spec::DataFile) -> Result<()> {
    let (path, format) = (file.file_path(), file.file_format());
    let is_vector =
        format == DataFileFormat::Puffin && file.content_type() == DataContentType::PositionDeletes;
    if format != DataFileFormat::Parquet && !is_vector {
        return not_impl_err!("{format:?} files are not supported, and {path} is one");
    }
    match file.key_metadata().is_some_and(|it| !it.is_empty()) {
        true => not_impl_err!("table encryption is not supported, and {path} needs it"),
        false => Ok(()),
    }
}

fn add_bounds(set: &mut FileSet, schema: &Schema, files: &[&spec::DataFile]) {
    for field in schema.as_struct().fields() {
        let Some(data_type) = field.field_type.as_primitive_type().map(schema::data_type) else {
            continue;
        };
        let id = &field.id;
        let lower = files.iter().map(|it| it.lower_bounds().get(id));
        let upper = files.iter().map(|it| it.upper_bounds().get(id));
        let min = schema::array(lower.map(|it| it.map(Datum::literal)), &data_type);
        let max = schema::array(upper.map(|it| it.map(Datum::literal)), &data_type);
        let nulls = files
            .iter()
            .map(|it| it.null_value_counts().get(id).copied());
        if let Some((min, max)) = min.zip(max) {
            let nulls = nulls.collect();
            (set.bounds).insert(id.to_string(), Bounds { min, max, nulls });
        }
    }
}
