//! What a worker needs beside a task's plan: the session's settings and its object stores.
//!
//! Both travel in a header of the call that delivers the plan, so no plan holds a secret.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::config::ConfigOptions;
use prost::Message;
use tonic::codegen::http::HeaderMap;
use tonic::metadata::{MetadataMap, MetadataValue};

use crate::StoreAccess;

const HEADER: &str = "x-dfjoin-setup-bin";

/// The engine sends its own settings, and the watchdog judges on the coordinator alone.
const KEPT_BACK: [&str; 2] = ["distributed", "join_watchdog"];

/// Settings whose default depends on the machine.
const ALWAYS_SENT: [&str; 1] = ["datafusion.execution.target_partitions"];

static DEFAULTS: LazyLock<HashSet<(String, Option<String>)>> = LazyLock::new(|| {
    let entries = ConfigOptions::new().entries().into_iter();
    let fixed = entries.filter(|entry| !ALWAYS_SENT.contains(&&*entry.key));
    fixed.map(|entry| (entry.key, entry.value)).collect()
});

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub(crate) struct TaskSetup {
    #[prost(btree_map = "string, string", tag = "1")]
    settings: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "2")]
    stores: Vec<Store>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
struct Store {
    #[prost(string, tag = "1")]
    url: String,
    #[prost(btree_map = "string, string", tag = "2")]
    options: BTreeMap<String, String>,
}

impl TaskSetup {
    pub fn new(options: &ConfigOptions, stores: &[StoreAccess]) -> Self {
        let mut settings = BTreeMap::new();
        for entry in options.entries() {
            let entry = (entry.key, entry.value);
            if entry.0.starts_with("datafusion.") && !DEFAULTS.contains(&entry) {
                settings.extend(entry.1.map(|value| (entry.0, value)));
            }
        }
        let extensions = options.extensions.iter();
        for (prefix, extension) in extensions.filter(|(prefix, _)| !KEPT_BACK.contains(prefix)) {
            let prefix = format!("{prefix}.");
            for entry in extension.entries() {
                // Some extensions list their keys with the prefix, and some without.
                let key = entry.key.strip_prefix(&prefix).unwrap_or(&entry.key);
                settings.extend(entry.value.map(|value| (format!("{prefix}{key}"), value)));
            }
        }
        let stores = stores.iter().map(|store| Store {
            url: store.url().to_string(),
            options: store.options().map(|(k, v)| (k.into(), v.into())).collect(),
        });
        Self {
            settings,
            stores: stores.collect(),
        }
    }

    pub fn to_headers(&self) -> HeaderMap {
        let mut value = MetadataValue::from_bytes(&self.encode_to_vec());
        value.set_sensitive(true);
        let mut metadata = MetadataMap::new();
        metadata.insert_bin(HEADER, value);
        metadata.into_headers()
    }

    pub fn from_headers(headers: HeaderMap) -> Result<Self> {
        let metadata = MetadataMap::from_headers(headers);
        let Some(value) = metadata.get_bin(HEADER) else {
            return Ok(Self::default());
        };
        let setup = value.to_bytes().ok().and_then(|it| Self::decode(it).ok());
        setup.ok_or_else(|| exec_datafusion_err!("the {HEADER} header is damaged"))
    }

    /// Sets all settings but those of extensions that the worker does not have.
    pub fn apply(&self, options: &mut ConfigOptions) -> Result<(), DataFusionError> {
        let mut known: HashSet<_> = options.extensions.iter().map(|it| it.0).collect();
        known.insert("datafusion");
        for (key, value) in &self.settings {
            if key.split('.').next().is_some_and(|it| known.contains(it)) {
                options.set(key, value)?;
            }
        }
        Ok(())
    }

    pub fn stores(&self) -> impl Iterator<Item = Result<StoreAccess>> {
        self.stores.iter().map(|store| {
            let options = store.options.iter();
            Ok(
                options.fold(StoreAccess::new(&store.url)?, |access, (key, value)| {
                    access.with_option(key, value)
                }),
            )
        })
    }
}
