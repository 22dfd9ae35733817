//! An Iceberg REST catalog as a DataFusion catalog.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, plan_datafusion_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::TableType;
use datafusion_joins_common::secrets::Secrets;
use futures::{StreamExt, stream};
use iceberg::io::MemoryStorageFactory;
use iceberg::{Catalog, CatalogBuilder, ErrorKind, NamespaceIdent, TableIdent};
use iceberg_catalog_rest::{RestCatalog, RestCatalogBuilder};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{IcebergSnapshot, Manifests, Paths};
use crate::location::READS_AT_ONCE;
use crate::snapshot::{Snapshot, Source};
use crate::{AsOf, LakeTable};

/// The library puts names into its URLs as they are.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');

/// The tables of an Iceberg REST catalog. Each namespace is a schema, and `"a.b"` names a nested one.
///
/// The session needs an object store for each table's [location](LakeTable::location). No error or
/// `Debug` form shows a token or a credential.
///
/// ```no_run
/// # use std::sync::Arc;
/// use datafusion_joins_lake::IcebergCatalog;
///
/// # async fn open(ctx: datafusion::prelude::SessionContext, token: &str) -> datafusion::error::Result<()> {
/// let properties = [("warehouse", "sales"), ("token", token)];
/// let catalog = IcebergCatalog::connect("https://catalog.example", properties).await?;
/// ctx.register_catalog("lake", Arc::new(catalog));
/// ctx.sql("SELECT count(*) FROM lake.shop.orders").await?.show().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct IcebergCatalog(Arc<Shared>);

struct Shared {
    client: Arc<Client>,
    /// As they were listed at first. A query may name any other.
    names: BTreeMap<String, Vec<String>>,
    tables: Mutex<HashMap<TableIdent, Arc<CatalogTable>>>,
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.client.secrets.redact(&self.client.properties["uri"]))
    }
}

impl IcebergCatalog {
    /// Connects to the catalog at `url`, and lists its tables.
    ///
    /// The `properties` are Iceberg's: `warehouse`, `token`, `credential` (OAuth2, as `id:secret`),
    /// `scope`, `oauth2-server-uri` and `header.NAME`.
    pub async fn connect(
        url: &str,
        properties: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self> {
        let properties = properties.into_iter().map(|it| (it.0.into(), it.1.into()));
        let client = Client::new(url, properties.collect());
        let catalog = client.catalog().await?;
        let namespaces = catalog.list_namespaces(None).await;
        let list = |namespace: NamespaceIdent| {
            let catalog = catalog.clone();
            async move {
                let escaped = NamespaceIdent::from_strs(namespace.iter().map(|it| escape(it)));
                // One namespace may be closed to the caller, and the others open.
                let tables = async { catalog.list_tables(&escaped?).await }.await;
                let names = tables.into_iter().flatten().map(|it| it.name);
                (namespace.join("."), names.collect())
            }
        };
        let lists = namespaces.map_err(|error| client.failure(error))?;
        let lists: Vec<_> = lists.into_iter().map(list).collect();
        Ok(Self(Arc::new(Shared {
            names: stream::iter(lists).buffered(READS_AT_ONCE).collect().await,
            client: Arc::new(client),
            tables: Mutex::default(),
        })))
    }

    /// Teaches `secrets` what is secret in the catalog property `name`.
    #[doc(hidden)]
    pub fn add_secrets(secrets: &mut Secrets, name: &str, value: &str) {
        let name = if name.starts_with("header.") {
            "token"
        } else {
            name
        };
        for part in [value, value.rsplit([':', ' ']).next().unwrap_or_default()] {
            secrets.add_option(name, part);
        }
    }
}

fn escape(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

impl CatalogProvider for IcebergCatalog {
    fn schema_names(&self) -> Vec<String> {
        self.0.names.keys().cloned().collect()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(Namespace {
            catalog: self.0.clone(),
            name: name.into(),
        }))
    }
}

#[derive(Debug)]
struct Namespace {
    catalog: Arc<Shared>,
    name: String,
}

#[async_trait]
impl SchemaProvider for Namespace {
    fn table_names(&self) -> Vec<String> {
        (self.catalog.names.get(&self.name).cloned()).unwrap_or_default()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.table_names().iter().any(|it| it == name)
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        Ok(self.table_exist(name).then_some(TableType::Base))
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let mut parts: Vec<_> = self.name.split('.').map(escape).collect();
        parts.push(escape(name));
        let is_name = parts.iter().all(|it| !it.trim_matches('.').is_empty());
        let Some(name) = TableIdent::from_strs(parts).ok().filter(|_| is_name) else {
            return Ok(None);
        };
        let known = self.catalog.tables.lock().get(&name).cloned();
        let table = known.unwrap_or_else(|| {
            Arc::new(CatalogTable {
                client: self.catalog.client.clone(),
                name: name.clone(),
                latest: Mutex::default(),
                manifests: Manifests::default(),
            })
        });
        let Some(snapshot) = table.load().await? else {
            return Ok(None);
        };
        self.catalog.tables.lock().insert(name, table.clone());
        let identity = format!("{:p} {}", table.client, table.name);
        let table = LakeTable::new(table, identity, snapshot.as_ref(), true);
        Ok(Some(Arc::new(table)))
    }
}

struct CatalogTable {
    client: Arc<Client>,
    name: TableIdent,
    latest: Mutex<Option<Arc<IcebergSnapshot>>>,
    manifests: Manifests,
}

impl CatalogTable {
    async fn load(&self) -> Result<Option<Arc<IcebergSnapshot>>> {
        let mut loaded = self.client.catalog().await?.load_table(&self.name).await;
        // The library keeps an OAuth2 token after it has expired.
        if (loaded.as_ref()).is_err_and(|error| error.to_string().contains("status: 401")) {
            self.client.catalog.lock().take();
            loaded = self.client.catalog().await?.load_table(&self.name).await;
        }
        let metadata = match loaded {
            Ok(table) => table.metadata_ref(),
            Err(error) if error.kind() == ErrorKind::TableNotFound => return Ok(None),
            Err(error) => return Err(self.client.failure(error)),
        };
        let mut latest = self.latest.lock();
        if latest.as_ref().is_none_or(|it| it.metadata != metadata) {
            let (paths, manifests) = (Paths::in_place(&metadata)?, self.manifests.clone());
            let snapshot = IcebergSnapshot::try_new(metadata, paths, AsOf::Latest, manifests)?;
            *latest = Some(Arc::new(snapshot));
        }
        Ok(latest.clone())
    }
}

#[async_trait]
impl Source for CatalogTable {
    async fn snapshot(&self, _: &RuntimeEnv) -> Result<Arc<dyn Snapshot>> {
        let gone = || plan_datafusion_err!("the catalog no longer has {}", self.name);
        Ok(self.load().await?.ok_or_else(gone)?)
    }
}

struct Client {
    properties: HashMap<String, String>,
    secrets: Secrets,
    catalog: Mutex<Option<Arc<RestCatalog>>>,
}

impl Client {
    fn new(url: &str, mut properties: HashMap<String, String>) -> Self {
        let mut secrets = Secrets::default();
        for (name, value) in &properties {
            IcebergCatalog::add_secrets(&mut secrets, name, value);
        }
        properties.insert("uri".into(), url.trim_end_matches('/').into());
        Self {
            catalog: Mutex::default(),
            properties,
            secrets,
        }
    }

    async fn catalog(&self) -> Result<Arc<RestCatalog>> {
        if let Some(catalog) = self.catalog.lock().clone() {
            return Ok(catalog);
        }
        // The library wants a storage, but files are read through the session's stores.
        let storage = Arc::new(MemoryStorageFactory);
        let builder = RestCatalogBuilder::default().with_storage_factory(storage);
        let catalog = builder.load("rest", self.properties.clone()).await;
        let catalog = Arc::new(catalog.map_err(|error| self.failure(error))?);
        *self.catalog.lock() = Some(catalog.clone());
        Ok(catalog)
    }

    fn failure(&self, error: iceberg::Error) -> DataFusionError {
        let text = format!(
            "the Iceberg catalog at {} failed: {error}",
            self.properties["uri"]
        );
        // A server may repeat the token that the library got for a credential.
        let mut minted = Secrets::default();
        for rest in text.split("Bearer ").skip(1) {
            let is_end = |it: char| it.is_whitespace() || "\"',\\".contains(it);
            minted.add_option("token", rest.split(is_end).next().unwrap_or_default());
        }
        exec_datafusion_err!("{}", minted.redact(&self.secrets.redact(&text)))
    }
}
