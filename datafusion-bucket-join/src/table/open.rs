//! Opens a table from what was declared, what its manifest records and what its files show.

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::file_format::parquet::{ParquetFormat, transform_schema_to_view};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::table_schema::TableSchema;
use datafusion_joins_common::table_format::TableRoot;
use object_store::ObjectMeta;

use super::files::{reads_subfolders, verify};
use super::footers::Footers;
use super::{BucketCatalog, BucketedTable, BucketedTableBuilder, Ddl, catalog, columns};
use crate::format::columns::{SortColumn, find, schema as recorded_schema};
use crate::format::{
    DataFile, Folder, ListedFile, Lister, Log, Manifest, Partitioning, Scope, names,
};
use crate::hash::BucketHashes;
use crate::scan::Verifier;
use crate::{BucketSpec, Verify};

impl BucketedTableBuilder {
    /// Also says whether the folder has neither a manifest nor a data file.
    pub(super) async fn open_and_tell_if_new(
        self,
        state: &dyn Session,
    ) -> Result<(BucketedTable, bool)> {
        let location = ListingTableUrl::parse(&self.location)?;
        if location.get_glob().is_some() {
            return plan_err!(
                "a bucketed table is a folder, not a pattern: {}",
                self.location
            );
        }
        let folder = Folder::at(&location, state.runtime_env())?;
        let options = self.parquet.clone();
        let mut options = options.unwrap_or_else(|| state.default_table_options().parquet);
        // As nanoseconds, an INT96 outside the years 1677 to 2262 wraps around.
        options
            .global
            .coerce_int96
            .get_or_insert_with(|| "us".to_owned());
        let format = Arc::new(ParquetFormat::new().with_options(options));
        let footers = Footers {
            state,
            store: folder.store.clone(),
            format: &format,
        };

        let log = Arc::new(Log::default());
        let Found {
            spec,
            columns,
            partitioning,
            files,
            manifest,
        } = match &self.catalog {
            Some(catalog) => self.ask(catalog.as_ref(), &footers).await?,
            None => self.look(&folder, &log, &footers).await?,
        };
        let order = SortColumn::all(self.sort_order.first().map_or(&[], Vec::as_slice));
        let declared = Manifest::of(&spec, &columns, order, partitioning.zone.as_deref())?;
        log.declare(spec.clone(), declared);
        let recorded_order = (manifest.iter().flat_map(Manifest::order))
            .map_while(|column| column.expr(columns.table_schema().fields()))
            .collect();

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
            partitioning,
            recorded_order,
            log,
            calendars: Arc::default(),
            format,
            sort_order: self.sort_order,
            ddl: Ddl::default(),
        };
        table.declared_orderings(state)?;
        table.verify_declaration(state, &files).await?;
        Ok((table, manifest.is_none() && files.is_empty()))
    }

    async fn ask(&self, catalog: &dyn BucketCatalog, footers: &Footers<'_>) -> Result<Found> {
        let Some(spec) = &self.spec else {
            return plan_err!("a table whose files come from a catalog needs a bucket spec");
        };
        let files = catalog.files(footers.state, &[]).await?;
        let schema = self
            .schema(footers, &catalog::objects(&files), None)
            .await?;
        let columns = self.columns(footers.state, &schema, &[], None)?;
        Ok(Found {
            files: catalog::accept(files, spec, columns.table_partition_cols())?,
            spec: columns::resolve(spec, &columns)?,
            partitioning: self.partitioning(spec, &columns, None)?,
            columns,
            manifest: None,
        })
    }

    async fn look(&self, folder: &Folder, log: &Log, footers: &Footers<'_>) -> Result<Found> {
        let state = footers.state;
        Manifest::refuse_partition(folder).await?;
        let manifest = Manifest::read(folder).await?;
        if manifest.is_none()
            && let Some(root) = TableRoot::above_data(&folder.store, &folder.root).await
        {
            return Err(root.refusal(&ListingTableUrl::parse(&self.location)?));
        }
        let spec = self.spec(state, manifest.as_ref())?;
        let shape = match manifest {
            Some(_) => log.shape(folder).await?,
            None => None,
        };
        // A table's commits say all that opening needs, so its size does not matter.
        let recorded = shape.and_then(|shape| recorded_schema(&shape.columns).ok());
        let mut listing = None;
        if recorded.is_none() || verify(state) == Verify::Full {
            let lister = Lister {
                log,
                folder,
                spec: &spec,
                reads_subfolders: reads_subfolders(state),
                needs_contents: recorded.is_some(),
            };
            let listed = lister.list(&Scope::all()).await;
            if listed.as_ref().ok().is_none_or(|it| it.files.is_empty()) && folder.is_file().await {
                return plan_err!(
                    "a bucketed table is a folder, not a file: {}",
                    self.location
                );
            }
            let mut listed = listed?;
            listed.files.retain(|file| file.object.size > 0);
            listing = Some(listed);
        }
        let files = listing.as_ref().map_or(&[][..], |it| &it.files);
        let schema = match recorded.filter(|_| self.schema.is_none()) {
            Some(recorded) => as_read(recorded, footers),
            None => {
                let objects: Vec<_> = files.iter().map(|file| &file.object).collect();
                self.schema(footers, &objects, manifest.as_ref()).await?
            }
        };
        let columns = self.columns(state, &schema, files, manifest.as_ref())?;
        let spec = columns::resolve(&spec, &columns)?;
        let partitioning = self.partitioning(&spec, &columns, manifest.as_ref())?;
        if let Some(manifest) = &manifest {
            let declared = Manifest::of(&spec, &columns, Vec::new(), partitioning.zone.as_deref())?;
            manifest.check_layout(&declared, &spec, folder)?;
        }
        for name in partitioning.columns.iter().map(|column| column.name()) {
            if !matches!(names::bucket_of_folder(&spec, name, "0"), Ok(None)) {
                return plan_err!("partition column '{name}' is named like the folders of buckets");
            }
        }
        Ok(Found {
            files: listing.map_or(Ok(Vec::new()), |it| it.data_files(&partitioning))?,
            spec,
            columns,
            partitioning,
            manifest,
        })
    }

    fn partitioning(
        &self,
        spec: &BucketSpec,
        columns: &TableSchema,
        manifest: Option<&Manifest>,
    ) -> Result<Partitioning> {
        let zone = (self.partition_time_zone.as_deref()).or(manifest.and_then(Manifest::zone));
        if let Some(zone) = zone.filter(|zone| zone.parse::<Tz>().is_err()) {
            return plan_err!(
                "bucket.partition_time_zone must be a zone such as Europe/Berlin or +02:00, not '{zone}'"
            );
        }
        Ok(Partitioning {
            columns: columns.table_partition_cols().clone(),
            zone: zone.map(Into::into),
            has_iceberg_folders: names::Engine::of(spec) == names::Engine::Iceberg,
        })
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
            _ if !objects.is_empty() => columns::infer(footers, objects, None).await,
            (None, Some(manifest)) => Ok(as_read(manifest.file_schema()?, footers)),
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
            let recorded = find(recorded.fields(), name);
            (recorded.map(|field| field.data_type().clone()))
                .or_else(|| is_inferred.then(columns::text_partition_type))
        })
    }
}

/// `schema` in the encodings that files would be read in.
fn as_read(schema: Schema, footers: &Footers) -> Schema {
    match footers.format.force_view_types() {
        true => transform_schema_to_view(&schema),
        false => schema,
    }
}

/// What a table's catalog or folder shows, with what was declared.
struct Found {
    spec: BucketSpec,
    columns: TableSchema,
    partitioning: Partitioning,
    /// Those that were looked at.
    files: Vec<DataFile>,
    manifest: Option<Manifest>,
}
