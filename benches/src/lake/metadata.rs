//! Writes Iceberg metadata around Parquet files that exist.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::parquet::arrow::ArrowWriter;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, Literal, ManifestListWriter,
    ManifestWriterBuilder, Struct, TableMetadata,
};
use serde_json::json;

use super::BUCKETS;
use crate::Result;

const FILES_IN_A_MANIFEST: usize = 100;

#[derive(Clone)]
pub struct File {
    pub path: String,
    pub size: u64,
    pub rows: u64,
    pub bucket: u32,
    /// The least and the greatest key.
    pub keys: (i64, i64),
}

impl File {
    fn entry(&self, content: DataContentType, target: Option<&File>) -> Result<DataFile> {
        let bound = |key| HashMap::from_iter(target.is_none().then(|| (1, Datum::long(key))));
        let entry = DataFileBuilder::default()
            .content(content)
            .file_path(self.path.clone())
            .file_format(DataFileFormat::Parquet)
            .partition(Struct::from_iter([Some(Literal::int(self.bucket as i32))]))
            .record_count(self.rows)
            .file_size_in_bytes(self.size)
            .lower_bounds(bound(self.keys.0))
            .upper_bounds(bound(self.keys.1))
            .referenced_data_file(target.map(|it| it.path.clone()))
            .build();
        Ok(entry?)
    }

    /// Writes a file at `path` that deletes the rows at these `positions`.
    pub fn delete(&self, positions: Vec<i64>, path: &Path) -> Result<DataFile> {
        let rows = positions.len();
        let paths: ArrayRef = Arc::new(StringArray::new_repeated(&self.path, rows));
        let positions: ArrayRef = Arc::new(Int64Array::from(positions));
        let batch = RecordBatch::try_from_iter([("file_path", paths), ("pos", positions)])?;
        let mut writer = ArrowWriter::try_new(fs::File::create(path)?, batch.schema(), None)?;
        writer.write(&batch)?;
        writer.close()?;
        let file = Self {
            path: path.display().to_string(),
            size: path.metadata()?.len(),
            rows: rows as u64,
            ..self.clone()
        };
        file.entry(DataContentType::PositionDeletes, Some(self))
    }
}

/// Makes `root` a table of `files`, bucketed by the first of its `columns`: names and Iceberg types.
pub async fn write(
    root: &Path,
    columns: &[(&str, &str)],
    files: &[File],
    deletes: Vec<DataFile>,
) -> Result<()> {
    let at = |name: &str| root.join("metadata").join(name).display().to_string();
    let fields = (1..)
        .zip(columns)
        .map(|(id, it)| json!({"id": id, "name": it.0, "type": it.1, "required": false}));
    let names = (1..)
        .zip(columns)
        .map(|(id, it)| json!({"field-id": id, "names": [it.0]}));
    let bucket = json!({"source-id": 1, "field-id": 1000, "name": "bucket", "transform": format!("bucket[{BUCKETS}]")});
    let table = json!({
        "format-version": 2, "table-uuid": "6f1b5f0e-3a52-4c3e-9d57-0c1f2a7b8e41", "location": root,
        "last-sequence-number": 1, "last-updated-ms": 1, "last-column-id": columns.len(),
        "current-schema-id": 0, "schemas": [{"schema-id": 0, "type": "struct", "fields": fields.collect::<Vec<_>>()}],
        "default-spec-id": 0, "partition-specs": [{"spec-id": 0, "fields": [bucket]}], "last-partition-id": 1000,
        "default-sort-order-id": 0, "sort-orders": [{"order-id": 0, "fields": []}],
        "properties": {"schema.name-mapping.default": json!(names.collect::<Vec<_>>()).to_string()},
        "current-snapshot-id": 1,
        "snapshots": [{"snapshot-id": 1, "sequence-number": 1, "timestamp-ms": 1,
            "manifest-list": at("snap-1.avro"), "summary": {"operation": "overwrite"}}],
    });
    let (metadata, io): (TableMetadata, _) = (
        serde_json::from_value(table.clone())?,
        FileIO::new_with_fs(),
    );
    let data = files.iter().map(|it| it.entry(DataContentType::Data, None));
    let data: Vec<_> = data.collect::<Result<_>>()?;
    let mut manifests = Vec::new();
    for entries in data
        .chunks(FILES_IN_A_MANIFEST)
        .chain(deletes.chunks(FILES_IN_A_MANIFEST))
    {
        let output = io.new_output(at(&format!("manifest-{}.avro", manifests.len())))?;
        let (schema, spec) = (metadata.current_schema(), metadata.default_partition_spec());
        let builder = ManifestWriterBuilder::new(output, Some(1), schema.clone(), (**spec).clone());
        let mut manifest = match entries[0].content_type() {
            DataContentType::Data => builder.build_v2_data(),
            _ => builder.build_v2_deletes(),
        };
        entries
            .iter()
            .try_for_each(|it| manifest.add_file(it.clone(), 1))?;
        manifests.push(manifest.write_manifest_file().await?);
    }
    let output = io.new_output(at("snap-1.avro"))?.writer().await?;
    let mut list = ManifestListWriter::v2(output, 1, None, 1);
    list.add_manifests(manifests.into_iter())?;
    list.close().await?;
    Ok(fs::write(at("v1.metadata.json"), table.to_string())?)
}
