//! Wraps stores as they are looked up, so that registering one again cannot drop the wrapper.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::object_store::ObjectStoreRegistry;
use object_store::ObjectStore;
use url::Url;

use super::{Backend, Client, VersionedStore};
use crate::DimensionCache;
use crate::planning::Query;

#[derive(Debug)]
pub struct VersionedRegistry {
    pub inner: Arc<dyn ObjectStoreRegistry>,
    pub cache: DimensionCache,
}

impl ObjectStoreRegistry for VersionedRegistry {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.inner.register_store(url, store)
    }

    fn deregister_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.inner.deregister_store(url)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let store = self.inner.get_store(url)?;
        if let Some(query) = Query::current() {
            return Ok(query.view(url, &store).handle());
        }
        let client = Client::new(Backend::of(url, &store), self.cache.clone());
        Ok(VersionedStore::outside_query(client).handle())
    }
}

/// The registry of a subplan that scans one store.
#[derive(Debug)]
pub struct OneStore(pub Arc<dyn ObjectStore>);

impl ObjectStoreRegistry for OneStore {
    fn register_store(&self, _: &Url, _: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        None
    }

    fn get_store(&self, _: &Url) -> Result<Arc<dyn ObjectStore>> {
        Ok(self.0.clone())
    }
}
