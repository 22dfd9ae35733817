//! A table that is opened by its root or by a metadata file, with no catalog to ask.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use iceberg::io::FileIO;
use iceberg::spec::TableMetadata;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use parking_lot::Mutex;

use super::{IcebergSnapshot, Manifests, Paths};
use crate::AsOf;
use crate::location::{Location, version_of};
use crate::snapshot::{Snapshot, Source};

const HINT: &str = "version-hint.text";

pub struct Folder {
    location: Location,
    as_of: AsOf,
    /// With the version of the file that made it current.
    latest: Mutex<Option<(String, Arc<IcebergSnapshot>)>>,
    manifests: Manifests,
}

impl Folder {
    pub fn new(url: &ListingTableUrl, as_of: AsOf) -> Self {
        Self {
            location: Location::of(url),
            latest: Mutex::default(),
            manifests: Manifests::default(),
            as_of,
        }
    }

    /// The current metadata file, or else the hint that names it.
    async fn pointer(&self, runtime: &RuntimeEnv) -> Result<ObjectMeta> {
        let root = &self.location;
        if is_metadata(root.path.filename().unwrap_or_default()) {
            let head = root.object_store(runtime)?.head(&root.path).await;
            return head.map_err(|error| root.unreadable(error));
        }
        // No manifest's name sorts so late, which keeps this to one request.
        let folder = root.join("metadata")?;
        let files = folder.list_after(runtime, "v").await?;
        // Without a catalog, a commit is the atomic creation of the next `vN`. The hint may lag.
        let numbered = files.iter().filter_map(|file| {
            let version = name(file).strip_prefix('v').filter(|it| is_metadata(it))?;
            Some((version.split('.').next()?.parse::<u64>().ok()?, file))
        });
        let newest = numbered.max_by_key(|it| it.0);
        let hint = files.iter().find(|file| name(file) == HINT);
        let (Some((number, newest)), hint) = (newest, hint) else {
            return match hint {
                Some(hint) => Ok(hint.clone()),
                None => self.only_metadata(runtime, &folder).await,
            };
        };
        let latest = self.latest.lock().clone();
        if latest.is_none_or(|it| it.0 != version_of(newest)) {
            self.check_newest(runtime, &folder, number, hint).await?;
        }
        Ok(newest.clone())
    }

    /// Fails if anything shows that `v{number}` is not the last commit.
    async fn check_newest(
        &self,
        runtime: &RuntimeEnv,
        folder: &Location,
        number: u64,
        hint: Option<&ObjectMeta>,
    ) -> Result<()> {
        if hint.is_some() {
            let hint = folder.join(HINT)?.read(runtime).await.unwrap_or_default();
            let hint = String::from_utf8_lossy(&hint).trim().parse::<u64>();
            if let Some(hint) = hint.ok().filter(|&hint| hint > number) {
                let file = folder.join(&format!("v{hint}.metadata.json"))?;
                // It may have been committed since the listing.
                let head = file.object_store(runtime)?.head(&file.path).await;
                head.map_err(|error| file.unreadable(error))?;
            }
        }
        // A catalog that takes a table over goes on under other names.
        let files = metadata_files(runtime, folder).await?;
        let is_ours = |file: &&ObjectMeta| name(file).starts_with('v');
        let times = files.iter().filter(is_ours).map(|it| it.last_modified);
        let newest = times.max();
        let mut others = files.iter().filter(|it| !is_ours(it));
        match others.rfind(|it| Some(it.last_modified) > newest) {
            Some(later) => self.ambiguous(folder, later),
            None => Ok(()),
        }
    }

    async fn only_metadata(&self, runtime: &RuntimeEnv, folder: &Location) -> Result<ObjectMeta> {
        match &metadata_files(runtime, folder).await?[..] {
            [] => plan_err!("{folder} has no .metadata.json file, so it is no Iceberg table's"),
            [only] => Ok(only.clone()),
            [.., last] => self.ambiguous(folder, last),
        }
    }

    fn ambiguous<T>(&self, folder: &Location, last: &ObjectMeta) -> Result<T> {
        plan_err!(
            "{} does not say which of its metadata files is current: only its catalog knows. Open \
             it through that, or by the file, as in STORED AS ICEBERG LOCATION '{}'",
            self.location,
            folder.join(name(last))?
        )
    }

    /// The file that `pointer` is or names.
    async fn follow(&self, runtime: &RuntimeEnv, pointer: &ObjectMeta) -> Result<Location> {
        let at = |file: &ObjectMeta| self.location.of_listed(file);
        if name(pointer) != HINT {
            return Ok(at(pointer));
        }
        let hint = at(pointer).read(runtime).await?;
        let hint = String::from_utf8_lossy(&hint);
        let (hint, folder) = (hint.trim(), self.location.join("metadata")?);
        let number = |text: &str| text.split(['-', '.']).next()?.parse::<u64>().ok();
        let mut files = metadata_files(runtime, &folder).await?;
        files.retain(|file| match hint.parse::<u64>() {
            Ok(hint) => number(name(file)) == Some(hint),
            Err(_) => !hint.is_empty() && name(file).starts_with(hint),
        });
        match &files[..] {
            [] => Err(at(pointer).unreadable(format!("no metadata file has version {hint:?}"))),
            [only] => Ok(at(only)),
            [.., last] => self.ambiguous(&folder, last),
        }
    }
}

#[async_trait]
impl Source for Folder {
    async fn snapshot(&self, runtime: &RuntimeEnv) -> Result<Arc<dyn Snapshot>> {
        let pointer = self.pointer(runtime).await?;
        let (version, latest) = (version_of(&pointer), self.latest.lock().clone());
        if let Some((_, snapshot)) = latest.filter(|it| it.0 == version) {
            return Ok(snapshot);
        }
        let file = self.follow(runtime, &pointer).await?;
        let metadata = Arc::new(read_metadata(runtime, &file).await?);
        let paths = paths(runtime, &metadata, &file).await?;
        let snapshot =
            IcebergSnapshot::try_new(metadata, paths, self.as_of, self.manifests.clone());
        let snapshot = Arc::new(snapshot?);
        *self.latest.lock() = Some((version, snapshot.clone()));
        Ok(snapshot)
    }
}

fn name(file: &ObjectMeta) -> &str {
    file.location.filename().unwrap_or_default()
}

fn is_metadata(name: &str) -> bool {
    name.trim_end_matches(".gz").ends_with(".metadata.json")
}

async fn metadata_files(runtime: &RuntimeEnv, folder: &Location) -> Result<Vec<ObjectMeta>> {
    let mut files = folder.list_after(runtime, "0").await?;
    files.retain(|file| is_metadata(name(file)));
    Ok(files)
}

async fn read_metadata(runtime: &RuntimeEnv, file: &Location) -> Result<TableMetadata> {
    let bytes = file.read(runtime).await?;
    // The library unpacks gzip only for what it reads by itself.
    let (memory, name) = (FileIO::new_with_memory(), "memory:/metadata");
    let parsed = async {
        memory.new_output(name)?.write(bytes).await?;
        TableMetadata::read_from(&memory, name).await
    };
    parsed.await.map_err(|error| file.unreadable(error))
}

/// Metadata holds absolute paths. In a table that was copied or moved whole, they stand for the copies.
async fn paths(runtime: &RuntimeEnv, metadata: &TableMetadata, file: &Location) -> Result<Paths> {
    let in_place = Paths::in_place(metadata)?;
    let parts: Vec<_> = file.path.parts().collect();
    let [root @ .., folder, _] = &parts[..] else {
        return Ok(in_place);
    };
    let root = Location {
        store: file.store.clone(),
        path: Path::from_iter(root.iter().cloned()),
    };
    if folder.as_ref() != "metadata" || root == in_place.root {
        return Ok(in_place);
    }
    let moved = in_place.clone().moved_to(root);
    let Some(snapshot) = metadata.current_snapshot() else {
        return Ok(moved);
    };
    let list = moved.resolve(snapshot.manifest_list())?;
    let has_list =
        list.store == file.store && (file.object_store(runtime)?.head(&list.path).await).is_ok();
    Ok(if has_list { moved } else { in_place })
}
