//! A table's place in its object store.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};

#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub store: Arc<dyn ObjectStore>,
    pub root: Path,
}

impl Folder {
    pub fn at(location: &ListingTableUrl, runtime: &RuntimeEnv) -> Result<Self> {
        Ok(Self {
            store: runtime.object_store(location)?,
            root: location.prefix().clone(),
        })
    }

    /// The path `relative` below the root, taken as it is written.
    pub fn path(&self, relative: &str) -> Result<Path> {
        Ok(Path::parse(format!("{}/{relative}", self.root))?)
    }

    /// Whether the root is a file after all.
    pub async fn is_file(&self) -> bool {
        let object = self.store.head(&self.root).await;
        object.is_ok_and(|object| object.size > 0)
    }

    /// Creates an object that must not exist, as far as the store can promise that.
    pub(super) async fn create(&self, path: &Path, content: String) -> Result<()> {
        use object_store::Error::{NotImplemented, NotSupported};
        let (store, content) = (&self.store, PutPayload::from(content));
        let created = store.put_opts(path, content.clone(), PutMode::Create.into());
        match created.await {
            Err(NotImplemented { .. } | NotSupported { .. }) => store.put(path, content).await,
            result => result,
        }?;
        Ok(())
    }
}

/// Whether readers skip a path with this `segment`: by Hadoop's rule, or because `hdfs dfs -put`
/// is still copying the file.
pub(super) fn is_hidden(segment: &str) -> bool {
    segment.starts_with('.')
        || (segment.starts_with('_') && !segment.contains('='))
        || segment.ends_with("._COPYING_")
}
