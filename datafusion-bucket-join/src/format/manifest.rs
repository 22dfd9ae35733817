//! The record of a table's layout. Its format is kept for good: see docs/stored-formats.md.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::datasource::table_schema::TableSchema;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};

use super::columns::{Column, SortColumn, same_name, schema};
use super::folder::{Folder, is_unsupported};
use crate::BucketSpec;
use crate::hash::BucketHashes;

pub(super) const PATH: &str = "_bucket/manifest.json";
pub(super) const VERSION: u64 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    version: u64,
    hash: String,
    count: u32,
    bucket_columns: Vec<Column>,
    partition_columns: Vec<Column>,
    /// The columns in the files, as first declared.
    columns: Vec<Column>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    order: Vec<SortColumn>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    partition_time_zone: Option<String>,
}

/// What all versions have in common.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

impl Manifest {
    pub fn of(
        spec: &BucketSpec,
        columns: &TableSchema,
        order: Vec<SortColumn>,
        zone: Option<&str>,
    ) -> Result<Self> {
        let in_files = columns.file_schema();
        let key = spec.key_indices(in_files)?.into_iter();
        Ok(Self {
            version: VERSION,
            hash: spec.hash().name().to_owned(),
            count: spec.count(),
            bucket_columns: key.map(|index| Column::of(in_files.field(index))).collect(),
            partition_columns: Column::all(columns.table_partition_cols()),
            columns: Column::all(in_files.fields()),
            order,
            partition_time_zone: zone.map(str::to_owned),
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
        if !(1..=VERSION).contains(&version) {
            return plan_err!(
                "{path} has version {version}, and this release reads versions 1 to {VERSION}"
            );
        }
        Ok(Some(serde_json::from_slice(&bytes).map_err(damaged)?))
    }

    /// Refuses a partition of a table that has a manifest: a write there, and a read at the table's
    /// root, would look for commits in different places.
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

    /// Stores this manifest unless `folder` has one, and gives the one that it has then.
    pub async fn create(&self, folder: &Folder) -> Result<Self> {
        let created = match self.put(folder, PutMode::Create).await {
            Err(error) if is_unsupported(&error) && Self::read(folder).await?.is_none() => {
                self.put(folder, PutMode::Overwrite).await
            }
            result => result,
        };
        // Another writer may have come first, and stores report that in different ways.
        match Self::read(folder).await? {
            Some(stored) => Ok(stored),
            None => created.map(|()| self.clone()),
        }
    }

    /// Takes this stored manifest to the current version, which earlier releases refuse.
    pub(super) async fn upgrade(&self, declared: &Self, folder: &Folder) -> Result<()> {
        if self.version == VERSION {
            return Ok(());
        }
        let upgraded = Self {
            version: VERSION,
            order: declared.order.clone(),
            partition_time_zone: declared.partition_time_zone.clone(),
            ..self.clone()
        };
        upgraded.put(folder, PutMode::Overwrite).await
    }

    async fn put(&self, folder: &Folder, mode: PutMode) -> Result<()> {
        let json = serde_json::to_string_pretty(self);
        let json = json.map_err(|error| DataFusionError::External(error.into()))?;
        folder.put(PATH, (json + "\n").into(), mode).await
    }

    /// Refuses a writer that has `declared` a partition column in another type.
    pub(super) fn check_partition_types(&self, declared: &Self) -> Result<()> {
        for (old, new) in self
            .partition_columns
            .iter()
            .zip(&declared.partition_columns)
        {
            // A column that is recorded as text can read any folder's name.
            if ![new.field()?.data_type(), &DataType::Utf8].contains(&old.field()?.data_type()) {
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
            let types = a.field().ok().zip(b.field().ok());
            a.type_name == b.type_name
                || types
                    .is_some_and(|(a, b)| spec.hash().hashes_alike(a.data_type(), b.data_type()))
        };
        let mut key = self.bucket_columns.iter().zip(&declared.bucket_columns);
        if self.hash == declared.hash
            && self.count == declared.count
            && same_names(&self.bucket_columns, &declared.bucket_columns)
            && key.all(hashes_alike)
            && same_names(&self.partition_columns, &declared.partition_columns)
            && (self.zone().zip(declared.zone())).is_none_or(|(a, b)| a == b)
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
        schema(&self.partition_columns).map_err(|error| error.context(PATH))
    }

    pub fn file_schema(&self) -> Result<Schema> {
        schema(&self.columns).map_err(|error| error.context(PATH))
    }

    pub fn order(&self) -> &[SortColumn] {
        &self.order
    }

    pub fn zone(&self) -> Option<&str> {
        self.partition_time_zone.as_deref()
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
            partitions => {
                let zone = self.zone().map(|zone| format!(" in the time zone {zone}"));
                format!(
                    "{buckets}, partitioned by {partitions}{}",
                    zone.unwrap_or_default()
                )
            }
        }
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

fn names(columns: &[Column]) -> Vec<String> {
    columns.iter().map(|column| column.name.clone()).collect()
}

fn same_names(a: &[Column], b: &[Column]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_name(&a.name, &b.name))
}
