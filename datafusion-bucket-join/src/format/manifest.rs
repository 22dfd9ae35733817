//! The record of a table's layout. Its format is kept for good: see docs/stored-formats.md.

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::datasource::table_schema::TableSchema;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::BucketSpec;
use crate::hash::{BucketHashes, value_type};

const PATH: &str = "_bucket/manifest.json";
pub(super) const VERSION: u64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    version: u64,
    hash: String,
    count: u32,
    bucket_columns: Vec<Column>,
    partition_columns: Vec<Column>,
    /// The columns in the files, as of the first write.
    columns: Vec<Column>,
}

/// The type is parsed only where it is needed, so that no exotic column makes a table unreadable.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Column {
    name: String,
    #[serde(rename = "type")]
    type_name: String,
}

impl Column {
    fn data_type(&self) -> Result<DataType> {
        let (name, type_name) = (&self.name, &self.type_name);
        type_name.parse().map_err(|_| {
            plan_datafusion_err!("{PATH} gives column '{name}' the unknown type {type_name}")
        })
    }
}

/// What all versions have in common.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

impl Manifest {
    pub fn of(spec: &BucketSpec, columns: &TableSchema) -> Result<Self> {
        let column = |field: &Field| Column {
            name: field.name().clone(),
            type_name: plain_type(field.data_type()).to_string(),
        };
        let in_files = columns.file_schema();
        let key = spec.key_indices(in_files)?.into_iter();
        let partitions = columns.table_partition_cols().iter();
        Ok(Self {
            version: VERSION,
            hash: spec.hash().name().to_owned(),
            count: spec.count(),
            bucket_columns: key.map(|index| column(in_files.field(index))).collect(),
            partition_columns: partitions.map(|field| column(field)).collect(),
            columns: in_files
                .fields()
                .iter()
                .map(|field| column(field))
                .collect(),
        })
    }

    /// The manifest of the table in `folder`, if it has one.
    pub async fn read(folder: &Folder) -> Result<Option<Self>> {
        let path = folder.path(PATH)?;
        let bytes = match folder.store.get(&path).await {
            Ok(object) => object.bytes().await?,
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            // S3 answers "forbidden" for a missing object if the right to list is limited by prefix.
            Err(_) if is_unlisted(folder, &path).await || folder.is_file().await => {
                return Ok(None);
            }
            Err(error) => return Err(error.into()),
        };
        let damaged = |error| plan_datafusion_err!("{path} is not a valid manifest: {error}");
        let Versioned { version } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if version != VERSION {
            return plan_err!(
                "{path} has version {version}, and this release reads only version {VERSION}"
            );
        }
        Ok(Some(serde_json::from_slice(&bytes).map_err(damaged)?))
    }

    /// Refuses a partition of a table that has a manifest: a write there, and a read at the table's
    /// root, would look for commit markers in different places.
    pub async fn refuse_partition(folder: &Folder) -> Result<()> {
        let mut above = folder.clone();
        while above.root.filename().is_some_and(|name| name.contains('=')) {
            above.root = above.root.parent().unwrap_or_default();
            // The user may have no right to read there.
            if let Ok(Some(_)) = Self::read(&above).await {
                return plan_err!(
                    "{} is a partition of the table at {}. Open that, and filter",
                    folder.root,
                    above.root
                );
            }
        }
        Ok(())
    }

    /// Stores this manifest, unless `folder` has one. That one must then describe the same layout.
    pub(super) async fn create_or_check(&self, spec: &BucketSpec, folder: &Folder) -> Result<()> {
        let mut stored = Self::read(folder).await?;
        if stored.is_none() {
            let json = serde_json::to_string_pretty(self);
            let json = json.map_err(|error| DataFusionError::External(error.into()))?;
            let created = folder.create(&folder.path(PATH)?, json + "\n").await;
            // Another writer may have come first, and stores report that in different ways.
            stored = Self::read(folder).await?;
            if stored.is_none() {
                return created;
            }
        }
        let Some(stored) = stored else { return Ok(()) };
        stored.check_layout(self, spec, folder)?;
        for (old, new) in stored.partition_columns.iter().zip(&self.partition_columns) {
            // A column that is recorded as text can read any folder's name.
            if old.data_type()? != new.data_type()? && old.data_type()? != DataType::Utf8 {
                return plan_err!(
                    "cannot write partition column '{}' as {}: {PATH} records {}",
                    new.name,
                    new.type_name,
                    old.type_name
                );
            }
        }
        Ok(())
    }

    /// Refuses the layout `declared`, whose spec is `spec`, if it differs from this one.
    pub fn check_layout(&self, declared: &Self, spec: &BucketSpec, folder: &Folder) -> Result<()> {
        let hashes_alike = |(a, b): (&Column, &Column)| {
            let types = a.data_type().ok().zip(b.data_type().ok());
            a.type_name == b.type_name
                || types.is_some_and(|(a, b)| spec.hash().hashes_alike(&a, &b))
        };
        let mut key = self.bucket_columns.iter().zip(&declared.bucket_columns);
        if self.hash == declared.hash
            && self.count == declared.count
            && names(&self.bucket_columns) == names(&declared.bucket_columns)
            && key.all(hashes_alike)
            && self.partition_names() == declared.partition_names()
        {
            return Ok(());
        }
        plan_err!(
            "{} records the layout {}, but the table is declared as {}",
            folder.path(PATH)?,
            self.describe(),
            declared.describe()
        )
    }

    pub fn spec(&self, hashes: &BucketHashes) -> Result<BucketSpec> {
        let spec = (hashes.get(&self.hash))
            .and_then(|hash| BucketSpec::try_new(names(&self.bucket_columns), self.count, hash));
        spec.map_err(|error| error.context(format!("cannot use the layout in {PATH}")))
    }

    pub fn partition_names(&self) -> Vec<String> {
        names(&self.partition_columns)
    }

    pub fn partition_schema(&self) -> Result<Schema> {
        schema(&self.partition_columns)
    }

    pub fn file_schema(&self) -> Result<Schema> {
        schema(&self.columns)
    }

    fn describe(&self) -> String {
        let key: Vec<_> = (self.bucket_columns.iter())
            .map(|column| format!("{} {}", column.name, column.type_name))
            .collect();
        let buckets = format!(
            "{}({}) into {} buckets",
            self.hash,
            key.join(", "),
            self.count
        );
        match self.partition_names().join(", ") {
            partitions if partitions.is_empty() => buckets,
            partitions => format!("{buckets}, partitioned by {partitions}"),
        }
    }
}

/// `data_type` without the choices that only matter in memory.
pub(crate) fn plain_type(data_type: &DataType) -> DataType {
    match value_type(data_type) {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        other => other.clone(),
    }
}

/// Whether a listing shows for certain that there is no manifest at `path`.
async fn is_unlisted(folder: &Folder, path: &Path) -> bool {
    let listing = folder
        .store
        .list_with_delimiter(path.parent().as_ref())
        .await;
    listing.is_ok_and(|listing| listing.objects.iter().all(|it| it.location != *path))
}

fn schema(columns: &[Column]) -> Result<Schema> {
    let field = |column: &Column| Ok(Field::new(&column.name, column.data_type()?, true));
    Ok(Schema::new(
        columns.iter().map(field).collect::<Result<Vec<_>>>()?,
    ))
}

fn names(columns: &[Column]) -> Vec<String> {
    columns.iter().map(|column| column.name.clone()).collect()
}
