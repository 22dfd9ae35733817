//! How a worker comes by the object stores that a plan reads.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, config_datafusion_err};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_joins::replicated_read::register_store;
use object_store::ObjectStore;
use url::{Position, Url};

/// What it takes to open an object store: its URL, and options such as an endpoint and keys.
///
/// The `Debug` form hides the options' values.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct StoreAccess {
    url: ObjectStoreUrl,
    options: BTreeMap<String, String>,
}

impl StoreAccess {
    /// Access to the store that holds `url`, such as `s3://lake`. Any path in it is ignored.
    pub fn new(url: &str) -> Result<Self> {
        let url = Url::parse(url)
            .map_err(|error| config_datafusion_err!("a store's URL is not valid: {error}"))?;
        let host = &url[Position::BeforeHost..Position::AfterPort];
        Ok(Self {
            url: ObjectStoreUrl::parse(format!("{}://{host}", url.scheme()))?,
            options: BTreeMap::new(),
        })
    }

    /// Adds an option of [`object_store::parse_url_opts`], such as `aws_endpoint`.
    pub fn with_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// The store's scheme and host.
    pub fn url(&self) -> &Url {
        self.url.as_ref()
    }

    /// The options, secrets included.
    pub fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options.iter().map(|(key, value)| (&**key, &**value))
    }

    /// What tells this store from another of the same URL in a worker's dimension cache: its endpoint,
    /// without any credentials. A store that names none is cached in memory only, for these options.
    fn identity(&self) -> Option<String> {
        let endpoints = self
            .options()
            .filter(|(key, _)| key.to_lowercase().contains("endpoint"));
        let public = |(_, endpoint): (_, &str)| {
            let url = Url::parse(endpoint).ok()?;
            Some(format!(
                "{}://{}",
                url.scheme(),
                &url[Position::BeforeHost..Position::AfterPath]
            ))
        };
        let endpoints: Vec<_> = endpoints.map(public).collect::<Option<_>>()?;
        (!endpoints.is_empty()).then(|| endpoints.join(" "))
    }

    /// Opens the store, as a worker does by default.
    pub fn open(&self) -> Result<Arc<dyn ObjectStore>> {
        let store: Arc<dyn ObjectStore> = object_store::parse_url_opts(self.url(), self.options())?
            .0
            .into();
        if let Some(identity) = self.identity() {
            // The identity stays with the store, in whichever runtime it is registered later.
            register_store(&RuntimeEnv::default(), self.url(), store.clone(), &identity)?;
        }
        Ok(store)
    }
}

impl fmt::Debug for StoreAccess {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("StoreAccess")
            .field("url", &self.url.as_str())
            .field("options", &self.options.keys())
            .finish()
    }
}
