//! Apache Iceberg. A [`Folder`] or a catalog says which metadata is current, and that gives a
//! [`IcebergSnapshot`].

mod catalog;
mod deletes;
mod folder;
mod header;
mod manifest;
mod partitions;
mod schema;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, not_impl_err, plan_datafusion_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_segmented_join::overlay::LiveRows;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{ManifestList, SnapshotRef, TableMetadata};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::AsOf;
use crate::location::{Location, READS_AT_ONCE, library_error};
use crate::snapshot::{Column, Contents, DataFile, EqualityDeletes, FileSet, Snapshot};
pub use catalog::IcebergCatalog;
use deletes::PositionDeletes;
pub(crate) use folder::Folder;
use manifest::{Manifest, Paths};

/// The manifests of the snapshot that was last read, by path. The next one shares most of them.
type Manifests = Arc<Mutex<HashMap<String, Arc<Manifest>>>>;

struct IcebergSnapshot {
    metadata: Arc<TableMetadata>,
    /// `None` if nothing has been written.
    snapshot: Option<SnapshotRef>,
    paths: Paths,
    columns: Vec<Column>,
    manifests: Manifests,
    files: OnceCell<(Contents, PositionDeletes)>,
}

impl IcebergSnapshot {
    fn try_new(
        metadata: Arc<TableMetadata>,
        paths: Paths,
        as_of: AsOf,
        manifests: Manifests,
    ) -> Result<Self> {
        let root = &paths.root;
        let snapshot = pick(&metadata, as_of, root)?;
        if snapshot.is_some_and(|it| it.encryption_key_id().is_some()) {
            return not_impl_err!("{root} needs Iceberg's table encryption");
        }
        // An older snapshot has the columns of its time.
        let schema = match snapshot.filter(|_| as_of != AsOf::Latest) {
            Some(snapshot) => snapshot.schema(&metadata).map_err(library_error)?,
            None => metadata.current_schema().clone(),
        };
        Ok(Self {
            columns: schema::columns(&metadata, schema.as_struct().fields())?,
            snapshot: snapshot.cloned(),
            files: OnceCell::new(),
            metadata,
            paths,
            manifests,
        })
    }

    async fn files(&self, runtime: &RuntimeEnv) -> Result<&(Contents, PositionDeletes)> {
        let read = || async {
            let manifests = self.read_manifests(runtime).await?;
            let contents = Contents {
                data: manifests.iter().map(|it| it.data.clone()).collect(),
                equality_deletes: self.equality_deletes(&manifests)?,
            };
            Ok((contents, PositionDeletes::of(&manifests)))
        };
        self.files.get_or_try_init(read).await
    }

    async fn read_manifests(&self, runtime: &RuntimeEnv) -> Result<Vec<Arc<Manifest>>> {
        let Some(snapshot) = &self.snapshot else {
            return Ok(Vec::new());
        };
        let location = self.paths.resolve(snapshot.manifest_list())?;
        let (version, table) = (self.metadata.format_version(), self.metadata.uuid());
        let list = location.parse(runtime, None, move |bytes| {
            ManifestList::parse_with_version(&bytes, version).map_err(library_error)
        });
        let list = list.await?;
        // Avro cannot tell that a file was cut off between two blocks.
        let files = snapshot
            .summary()
            .additional_properties
            .get("total-data-files");
        if list.entries().is_empty() && files.is_some_and(|count| count != "0") {
            return Err(location.unreadable("it lists no manifest, and the snapshot has files"));
        }
        let reads = list.consume_entries().into_iter().map(|entry| async move {
            let name = format!("{table} {}", entry.manifest_path);
            let known = self.manifests.lock().get(&name).cloned();
            Result::<_>::Ok(match known {
                Some(manifest) => (name, manifest),
                None => {
                    let read = Manifest::read(runtime, entry, &self.paths, table.as_u128());
                    (name, Arc::new(read.await?))
                }
            })
        });
        let reads = stream::iter(reads.collect::<Vec<_>>()).buffered(READS_AT_ONCE);
        let manifests: Vec<_> = reads.try_collect().await?;
        *self.manifests.lock() = manifests.iter().cloned().collect();
        Ok(manifests.into_iter().map(|it| it.1).collect())
    }

    fn equality_deletes(&self, manifests: &[Arc<Manifest>]) -> Result<Vec<EqualityDeletes>> {
        let mut groups: BTreeMap<_, Vec<DataFile>> = BTreeMap::new();
        for manifest in manifests {
            for (ids, file) in &manifest.equality_deletes {
                let group = groups.entry((ids, !file.partition.is_empty()));
                group.or_default().push(file.clone());
            }
        }
        let deletes = groups.into_iter().map(|((ids, is_by_partition), files)| {
            Ok(EqualityDeletes {
                columns: schema::equality_columns(&self.metadata, ids)?,
                is_by_partition,
                files: Arc::new(FileSet {
                    files,
                    ..FileSet::default()
                }),
            })
        });
        deletes.collect()
    }
}

fn pick<'a>(
    metadata: &'a TableMetadata,
    as_of: AsOf,
    root: &Location,
) -> Result<Option<&'a SnapshotRef>> {
    let id = match as_of {
        AsOf::Latest => return Ok(metadata.current_snapshot()),
        AsOf::Version(id) => id,
        AsOf::Time(time) => {
            let entry = (metadata.history().iter()).rfind(|it| it.timestamp_ms() <= time);
            let missing = || plan_datafusion_err!("{root} has no snapshot that is so old");
            entry.ok_or_else(missing)?.snapshot_id
        }
    };
    let missing = || plan_datafusion_err!("{root} has no snapshot {id}");
    metadata.snapshot_by_id(id).map(Some).ok_or_else(missing)
}

#[async_trait]
impl Snapshot for IcebergSnapshot {
    fn root(&self) -> &Location {
        &self.paths.root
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
        let deletes = &self.files(runtime).await?.1;
        deletes.live_rows(runtime, &self.paths, files).await
    }
}
