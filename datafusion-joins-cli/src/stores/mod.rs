//! Opens the object store behind each location that a statement names.
//!
//! datafusion-cli asks Amazon for a bucket's region when none is set or a request fails, and
//! forgets a bucket's endpoint at the next statement, whatever endpoint the user gave. Here a
//! bucket that has an endpoint keeps it, and Amazon is never asked about that bucket.

mod builders;

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::Arc;

use datafusion::common::{config_err, exec_err};
use datafusion::config::{ConfigExtension, ExtensionOptions};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{CreateExternalTable, DdlStatement, LogicalPlan};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::Value;
use datafusion_cli::object_storage::{AwsOptions, GcpOptions, is_stdin_location};
use datafusion_joins::replicated_read::register_store;
use datafusion_joins_cluster::{Coordinator, StoreAccess};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::http::HttpBuilder;
use object_store::memory::InMemory;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt};
use tokio::io::AsyncReadExt;
use tokio::sync::{Mutex, OnceCell};
use url::Url;

use crate::cache::{gcs_identity, s3_identity};
use builders::{check_keys, gcs_builder, has_endpoint, s3_builder, with_environment};

type Options = HashMap<String, String>;

pub(crate) struct Stores {
    ctx: SessionContext,
    /// The options with which each S3-compatible bucket was last opened.
    buckets: Mutex<HashMap<String, AwsOptions>>,
    /// The `aws.*` and `gcp.*` options of the statement that last opened each store.
    opened_with: Mutex<HashMap<String, Options>>,
    /// The format in which standard input was read as a table.
    stdin_format: OnceCell<String>,
    stdin_holds_sql: bool,
    coordinator: Option<Coordinator>,
}

impl Stores {
    pub(crate) fn new(ctx: &SessionContext) -> Self {
        ctx.register_table_options_extension(AwsOptions::default());
        ctx.register_table_options_extension(GcpOptions::default());
        Self {
            ctx: ctx.clone(),
            buckets: Mutex::default(),
            opened_with: Mutex::default(),
            stdin_format: OnceCell::new(),
            stdin_holds_sql: false,
            coordinator: None,
        }
    }

    pub(crate) fn reserve_stdin_for_sql(&mut self) {
        self.stdin_holds_sql = true;
    }

    /// Lets the workers of `coordinator` open each store that is opened from now on.
    pub(crate) fn share_with(&mut self, coordinator: Coordinator) {
        self.coordinator = Some(coordinator);
    }

    /// Tells workers the options of the store just registered, and those in this process's environment.
    async fn share(&self, location: &ListingTableUrl, options: &Options) -> Result<()> {
        let Some(coordinator) = &self.coordinator else {
            return Ok(());
        };
        let store = location.object_store();
        let aws = self.buckets.lock().await.get(store.as_str()).cloned();
        let aws = aws.map(with_environment);
        let (prefix, entries) = match &aws {
            Some(options) => ("aws", options.entries()),
            None => ("gcp", select::<GcpOptions>(options)?.entries()),
        };
        let mut access = StoreAccess::new(store.as_str())?;
        // `entries` leaves this one out.
        if let Some(skip) = aws.and_then(|options| options.skip_signature) {
            access = access.with_option("aws.skip_signature", skip.to_string());
        }
        for entry in entries {
            if let Some(value) = entry.value {
                access = access.with_option(format!("{prefix}.{}", entry.key), value);
            }
        }
        coordinator.share_store(access);
        Ok(())
    }

    /// Every store that `dfjoin` opens is registered here. The dimension cache shares and persists
    /// only what comes from a store with an `identity`.
    fn register(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
        identity: Option<String>,
    ) -> Result<()> {
        match identity {
            Some(identity) => register_store(&self.ctx.runtime_env(), url, store, &identity)?,
            None => drop(self.ctx.register_object_store(url, store)),
        }
        Ok(())
    }

    /// Opens the store for `FROM 's3://bucket/file.parquet'`.
    pub(crate) async fn open_for_table_name(&self, name: &str) -> Result<()> {
        if name.contains("://") {
            self.open(name, &Options::new()).await?;
        }
        Ok(())
    }

    /// Opens the store of a COPY, explained or not, and takes the store's options out of the statement:
    /// DataFusion shows and logs a COPY with its options.
    pub(crate) async fn open_for_copy(&self, mut statement: &mut Statement) -> Result<()> {
        while let Statement::Explain(explain) = statement {
            statement = &mut explain.statement;
        }
        let Statement::CopyTo(copy) = statement else {
            return Ok(());
        };
        let is_for_store = |(key, _): &mut (String, _)| is_store_option(&key.to_lowercase());
        let options = copy.options.extract_if(.., is_for_store);
        let text = |value: Value| value.clone().into_string().unwrap_or(value.to_string());
        let options = options.map(|(key, value)| (key.to_lowercase(), text(value)));
        let options = options.collect();
        self.open(&copy.target, &options).await
    }

    /// Opens the stores for CREATE EXTERNAL TABLE.
    pub(crate) async fn open_for_plan(&self, plan: &mut LogicalPlan) -> Result<()> {
        let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) = plan else {
            return Ok(());
        };
        let (format, options) = (table.file_type.to_lowercase(), table.options.clone());
        for location in &mut table.locations {
            if is_stdin_location(location) {
                *location = self.read_stdin(&format).await?;
            } else {
                self.open(location, &options).await?;
            }
        }
        Ok(())
    }

    async fn open(&self, location: &str, options: &Options) -> Result<()> {
        let location = ListingTableUrl::parse(location)?;
        let url: &Url = location.as_ref();
        let mut store_options = options.clone();
        store_options.retain(|key, _| is_store_option(key));
        let store_url = location.object_store().to_string();
        // A new store would have to prove its access, and read its footers, all over again.
        let is_unchanged = store_options.is_empty()
            || self.opened_with.lock().await.get(&store_url) == Some(&store_options);
        let is_open = self.ctx.runtime_env().object_store(&location).is_ok();
        if is_open && is_unchanged {
            return Ok(());
        }
        let identity;
        let store: Arc<dyn ObjectStore> = match url.scheme() {
            "s3" | "oss" | "cos" => {
                let options = self.bucket_options(&location, options).await?;
                let builder = s3_builder(url, &options, false).await?;
                identity = s3_identity(&builder);
                Arc::new(builder.build()?)
            }
            "gs" | "gcs" => {
                let builder = gcs_builder(url, &select(options)?)?;
                identity = gcs_identity(&builder);
                Arc::new(builder.build()?)
            }
            "http" | "https" => {
                identity = Some(url.origin().ascii_serialization());
                Arc::new(
                    HttpBuilder::new()
                        .with_url(url.origin().ascii_serialization())
                        .with_client_options(ClientOptions::new().with_allow_http(true))
                        .build()?,
                )
            }
            _ if is_open => return Ok(()),
            scheme => {
                return config_err!(
                    "Unsupported object store scheme '{scheme}': use s3, oss, cos, gs, http, https or a local path"
                );
            }
        };
        self.register(url, store, identity)?;
        self.opened_with
            .lock()
            .await
            .insert(store_url, store_options);
        self.share(&location, options).await
    }

    /// The statement's `aws.*` options, with the bucket's earlier endpoint and keys if it names none.
    async fn bucket_options(
        &self,
        location: &ListingTableUrl,
        options: &Options,
    ) -> Result<AwsOptions> {
        let mut options: AwsOptions = select(options)?;
        check_keys(&options)?;
        let bucket = location.object_store().to_string();
        let mut buckets = self.buckets.lock().await;
        if let Some(earlier) = buckets.get(&bucket)
            && earlier.endpoint.is_some()
            && options.endpoint.is_none()
        {
            options.endpoint = earlier.endpoint.clone();
            options.allow_http = options.allow_http.or(earlier.allow_http);
            options.region = options.region.or(earlier.region.clone());
            // Or the environment's keys would go to an endpoint that was given its own.
            if options.access_key_id.is_none() && options.skip_signature.is_none() {
                options.access_key_id = earlier.access_key_id.clone();
                options.secret_access_key = earlier.secret_access_key.clone();
                options.session_token = earlier.session_token.clone();
                options.skip_signature = earlier.skip_signature;
            }
        }
        buckets.insert(bucket, options.clone());
        Ok(options)
    }

    /// After `error`, reopens a bucket on Amazon S3 itself in the region that Amazon reports.
    /// Returns whether the statement is worth another try.
    pub(crate) async fn correct_region(
        &self,
        table: &CreateExternalTable,
        error: &DataFusionError,
    ) -> bool {
        let is_s3_error = matches!(error.find_root(), DataFusionError::ObjectStore(cause)
            if matches!(**cause, object_store::Error::Generic { store: "S3", .. }));
        let Some(Ok(location)) = table.locations.first().map(ListingTableUrl::parse) else {
            return false;
        };
        let bucket = location.object_store().to_string();
        let Some(options) = self.buckets.lock().await.get(&bucket).cloned() else {
            return false;
        };
        if !is_s3_error || location.scheme() != "s3" || has_endpoint(&options) {
            return false;
        }
        log::warn!("asking Amazon S3 for the region of {bucket}; set 'aws.region' to skip this");
        let builder = s3_builder(location.as_ref(), &options, true).await;
        let identity = builder.as_ref().ok().and_then(s3_identity);
        let region = builder
            .as_ref()
            .ok()
            .and_then(|it| it.get_config_value(&AmazonS3ConfigKey::Region));
        let Ok(Ok(store)) = builder.map(AmazonS3Builder::build) else {
            return false;
        };
        if self
            .register(location.as_ref(), Arc::new(store), identity)
            .is_err()
        {
            return false;
        }
        self.buckets
            .lock()
            .await
            .insert(bucket, AwsOptions { region, ..options });
        self.share(&location, &Options::new()).await.is_ok()
    }

    /// Buffers standard input, which cannot seek, and returns a location for it.
    async fn read_stdin(&self, format: &str) -> Result<String> {
        if self.stdin_holds_sql || std::io::stdin().is_terminal() {
            return exec_err!(
                "standard input holds no table data: pipe the data in and give the SQL with -c or -f"
            );
        }
        let name = format!("stdin.{format}");
        let location = ListingTableUrl::parse(format!("stdin:///{name}"))?;
        let buffer = || async {
            let mut bytes = Vec::new();
            tokio::io::stdin().read_to_end(&mut bytes).await?;
            let store = InMemory::new();
            store.put(&name.as_str().into(), bytes.into()).await?;
            self.register(location.as_ref(), Arc::new(store), None)?;
            Ok::<_, DataFusionError>(format.to_string())
        };
        let first_format = self.stdin_format.get_or_try_init(buffer).await?;
        if first_format != format {
            return exec_err!("standard input was already read as {first_format}");
        }
        Ok(location.to_string())
    }
}

fn is_store_option(key: &str) -> bool {
    key.starts_with("aws.") || key.starts_with("gcp.")
}

/// Opens, on a worker, a store that a session has shared.
pub(crate) async fn open_shared_store(access: StoreAccess) -> Result<Arc<dyn ObjectStore>> {
    let ctx = SessionContext::new();
    for (name, value) in access.options() {
        crate::secrets::seen().add_option(name, value);
    }
    let options = access
        .options()
        .map(|(key, value)| (key.into(), value.into()));
    Stores::new(&ctx)
        .open(access.url().as_str(), &options.collect())
        .await?;
    ctx.runtime_env()
        .object_store_registry
        .get_store(access.url())
}

/// The options under `T`'s prefix. The rest are the file format's to check.
fn select<T: ConfigExtension + ExtensionOptions + Default>(options: &Options) -> Result<T> {
    let mut selected = T::default();
    for (key, value) in options {
        if key.split('.').next() == Some(T::PREFIX) {
            selected
                .set(key, value)
                .map_err(|error| error.context(format!("Invalid option '{key}'")))?;
        }
    }
    Ok(selected)
}
