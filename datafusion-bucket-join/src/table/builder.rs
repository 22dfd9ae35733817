//! Opens a table from what was declared, what its manifest records and what its files show.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::logical_expr::SortExpr;
use object_store::ObjectMeta;

use super::footers::Footers;
use super::{BucketCatalog, BucketedTable, Ddl, catalog, columns};
use crate::BucketSpec;
use crate::format::{Folder, ListedFile, Manifest, list_files, names};
use crate::hash::BucketHashes;
use crate::scan::Verifier;

/// Describes a [`BucketedTable`]. All is optional for a table that has a manifest.
#[derive(Clone, Debug)]
pub struct BucketedTableBuilder {
    location: String,
    spec: Option<BucketSpec>,
    schema: Option<SchemaRef>,
    partition_columns: Vec<String>,
    catalog: Option<Arc<dyn BucketCatalog>>,
    parquet: Option<TableParquetOptions>,
    sort_order: Vec<Vec<SortExpr>>,
}

impl BucketedTableBuilder {
    pub(super) fn new(location: String) -> Self {
        Self {
            location,
            spec: None,
            schema: None,
            partition_columns: Vec::new(),
            catalog: None,
            parquet: None,
            sort_order: Vec::new(),
        }
    }

    /// Says how the table is bucketed. It must agree with the manifest, if there is one.
    pub fn with_spec(mut self, spec: BucketSpec) -> Self {
        self.spec = Some(spec);
        self
    }

    /// Gives all columns, partition columns included. Otherwise they are read from the files.
    pub fn with_schema(mut self, schema: SchemaRef) -> Self {
        self.schema = Some(schema);
        self
    }

    /// Names the partition columns, outermost folder first. They become the table's last columns.
    pub fn with_partition_columns(
        mut self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.partition_columns = names.into_iter().map(Into::into).collect();
        self
    }

    /// Takes the files from `catalog`. The location then only names their object store, and the
    /// table cannot be written to.
    pub fn with_catalog(mut self, catalog: Arc<dyn BucketCatalog>) -> Self {
        self.catalog = Some(catalog);
        self
    }

    /// Sets how Parquet is read and written. The default is the session's.
    pub fn with_parquet_options(mut self, options: TableParquetOptions) -> Self {
        self.parquet = Some(options);
        self
    }

    /// Promises that each file is sorted by `order`, as `WITH ORDER` does. Writes keep to the first
    /// order given.
    pub fn with_sort_order(mut self, order: Vec<SortExpr>) -> Self {
        self.sort_order.push(order);
        self
    }

    /// Finds the table's files, and checks them as `bucket_join.verify` asks.
    pub async fn open(self, state: &dyn Session) -> Result<BucketedTable> {
        let location = ListingTableUrl::parse(&self.location)?;
        if location.get_glob().is_some() {
            return plan_err!(
                "a bucketed table is a folder, not a pattern: {}",
                self.location
            );
        }
        let folder = Folder::at(&location, state.runtime_env())?;
        let options = self.parquet.clone();
        let options = options.unwrap_or_else(|| state.default_table_options().parquet);
        let format = Arc::new(ParquetFormat::new().with_options(options));
        let footers = Footers {
            state,
            store: folder.store.clone(),
            format: &format,
        };

        let (spec, columns, files) = if let Some(catalog) = &self.catalog {
            let Some(spec) = &self.spec else {
                return plan_err!("a table whose files come from a catalog needs a bucket spec");
            };
            let files = catalog.files(state, &[]).await?;
            let schema = self
                .schema(&footers, &catalog::objects(&files), None)
                .await?;
            let columns = self.columns(state, &schema, &[], None)?;
            let files = catalog::accept(files, spec, columns.table_partition_cols())?;
            (columns::resolve(spec, &columns)?, columns, files)
        } else {
            Manifest::refuse_partition(&folder).await?;
            let manifest = Manifest::read(&folder).await?;
            let spec = self.spec(state, manifest.as_ref())?;
            let files = list_files(&folder, state, &spec).await;
            if files.as_ref().ok().is_none_or(Vec::is_empty) && folder.is_file().await {
                return plan_err!(
                    "a bucketed table is a folder, not a file: {}",
                    self.location
                );
            }
            let files = files?;
            let objects: Vec<_> = files.iter().map(|file| &file.object).collect();
            let schema = self.schema(&footers, &objects, manifest.as_ref()).await?;
            let columns = self.columns(state, &schema, &files, manifest.as_ref())?;
            let spec = columns::resolve(&spec, &columns)?;
            if let Some(manifest) = manifest {
                manifest.check_layout(&Manifest::of(&spec, &columns)?, &spec, &folder)?;
            }
            let partitions = columns.table_partition_cols();
            for name in partitions.iter().map(|column| column.name()) {
                if !matches!(names::bucket_of_folder(&spec, name, "0"), Ok(None)) {
                    return plan_err!(
                        "partition column '{name}' is named like the folders of buckets"
                    );
                }
            }
            let files = files.into_iter().map(|file| file.in_table(partitions));
            let files = files.collect::<Result<_>>()?;
            (spec, columns, files)
        };

        // DataFusion would drop an order whose column is missing, and writes would not sort.
        for sort in self.sort_order.iter().flatten() {
            for column in sort.expr.column_refs() {
                if columns.table_schema().fields().find(&column.name).is_none() {
                    return plan_err!(
                        "sort column '{}' is not among the table's columns",
                        column.name
                    );
                }
            }
        }
        let table = BucketedTable {
            verifier: Arc::new(Verifier::try_new(spec, columns.file_schema())?),
            location,
            catalog: self.catalog,
            columns,
            format,
            sort_order: self.sort_order,
            ddl: Ddl::default(),
        };
        table.declared_orderings(state)?;
        table.verify(state, &files).await?;
        Ok(table)
    }

    fn spec(&self, state: &dyn Session, manifest: Option<&Manifest>) -> Result<BucketSpec> {
        match (&self.spec, manifest) {
            (Some(spec), _) => Ok(spec.clone()),
            (None, Some(manifest)) => manifest.spec(&BucketHashes::of(state.config())),
            (None, None) => plan_err!(
                "{} has no bucket manifest, so the table needs a bucket spec",
                self.location
            ),
        }
    }

    async fn schema(
        &self,
        footers: &Footers<'_>,
        objects: &[&ObjectMeta],
        manifest: Option<&Manifest>,
    ) -> Result<Schema> {
        match (&self.schema, manifest) {
            (Some(schema), _) => Ok(schema.as_ref().clone()),
            _ if !objects.is_empty() => columns::infer(footers, objects).await,
            (None, Some(manifest)) => manifest.file_schema(),
            (None, None) => plan_err!(
                "{} holds no data file from which to learn the table's columns. Declare them",
                self.location
            ),
        }
    }

    fn columns(
        &self,
        state: &dyn Session,
        schema: &Schema,
        files: &[ListedFile],
        manifest: Option<&Manifest>,
    ) -> Result<TableSchema> {
        let is_inferred = self.schema.is_none();
        let options = &state.config_options().execution;
        let partitions = match manifest {
            _ if !self.partition_columns.is_empty() => self.partition_columns.clone(),
            Some(manifest) => manifest.partition_names(),
            None if is_inferred && options.listing_table_factory_infer_partitions => {
                columns::infer_partitions(files, schema)
            }
            None => Vec::new(),
        };
        let recorded = manifest.map_or(Ok(Schema::empty()), Manifest::partition_schema)?;
        columns::split(schema, &partitions, |name| {
            let recorded = recorded.fields().find(name);
            (recorded.map(|(_, field)| field.data_type().clone()))
                .or_else(|| is_inferred.then(columns::text_partition_type))
        })
    }
}
