//! The Parquet scan of chosen files.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{
    ColumnStatistics, Result, ScalarValue, Statistics, internal_datafusion_err,
};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion_bucket_join::planning::BucketScanParts;
use datafusion_bucket_join::{BucketJoinConfig, BucketScanExec};
use datafusion_joins_common::Plan;
use datafusion_replicated_read::ReplicatedReadConfig;
use datafusion_segmented_join::overlay::{IMMUTABLE, MappedColumn, Overlay, with_overlay_readers};
use object_store::ObjectMeta;

use super::Chosen;
use super::prune::{bounds, bucket_spec};
use crate::snapshot::{Bounds, Buckets, Column, FileSet, digest};

/// The two columns that say where a row comes from.
const ORIGIN: [&str; 2] = ["__lake_sequence", "__lake_partition"];

pub(super) struct FileScan<'a> {
    /// Those of one set lie together.
    pub files: Vec<Chosen<'a>>,
    pub output: Vec<Column>,
    /// The columns by which a bucket layout may be claimed.
    pub bucket_keys: &'a [Column],
    /// A number for each partition, if the output should end with each row's sequence and partition.
    pub origins: Option<&'a HashMap<&'a str, i64>>,
}

impl FileScan<'_> {
    pub async fn plan(&self, state: &dyn Session) -> Result<Plan> {
        let mut by_store: BTreeMap<&ObjectStoreUrl, Vec<&Chosen>> = BTreeMap::new();
        for chosen in &self.files {
            let store = &chosen.file().location.store;
            by_store.entry(store).or_default().push(chosen);
        }
        let mut scans = Vec::new();
        for (store, files) in by_store {
            scans.push(self.plan_in(state, store, &files).await?);
        }
        if scans.is_empty() {
            let fields = self.output.iter().map(Column::field);
            let fields: Vec<_> = fields.chain(self.origin_fields()).collect();
            scans.push(Arc::new(EmptyExec::new(Arc::new(Schema::new(fields)))));
        }
        UnionExec::try_new(scans)
    }

    fn origin_fields(&self) -> impl Iterator<Item = Field> {
        let names = self.origins.into_iter().flat_map(|_| ORIGIN);
        names.map(|name| Field::new(name, DataType::Int64, true))
    }

    async fn plan_in(
        &self,
        state: &dyn Session,
        store: &ObjectStoreUrl,
        chosen: &[&Chosen<'_>],
    ) -> Result<Plan> {
        let is_constant =
            |column: &&Column| (chosen.iter()).all(|it| it.set.constants.contains_key(&column.key));
        // Only what is read is described, which keeps the plan of a wide table small.
        let mut seen = HashSet::new();
        let wanted = self
            .output
            .iter()
            .filter(|it| seen.insert(&it.mapping.name));
        let (constants, mut stored): (Vec<_>, Vec<_>) = wanted.partition(is_constant);
        let layout = self.layout(chosen).filter(|it| !is_constant(&it.1));
        let layout = layout.filter(|_| !is_replicated(state, store, chosen));
        if let Some((_, key)) = layout
            .as_ref()
            .filter(|it| !seen.contains(&it.1.mapping.name))
        {
            stored.push(key);
        }
        let fields = |columns: &[&Column]| columns.iter().map(|it| it.field()).collect::<Vec<_>>();
        let mut partition_fields = fields(&constants);
        partition_fields.extend(self.origin_fields());
        let schema = TableSchema::builder(Arc::new(Schema::new(fields(&stored))))
            .with_table_partition_cols(partition_fields)
            .build();
        let table = schema.table_schema().clone();
        let output = self.output.iter().map(Column::field);
        let output = (output.chain(self.origin_fields())).map(|it| table.index_of(it.name()));
        let projection = output.collect::<Result<_, _>>()?;

        let mut files = Vec::with_capacity(chosen.len());
        for run in chosen.chunk_by(|a, b| std::ptr::eq(a.set, b.set)) {
            let bounds: Vec<_> = stored.iter().map(|it| bounds(run[0].set, it)).collect();
            let columns = mappings(run[0].set, &stored);
            for chosen in run {
                files.push(self.describe(chosen, &constants, &bounds, columns.clone())?);
            }
        }
        // A file's statistics prune, and count its deleted rows. Only the scan's could answer a query.
        let statistics = files.iter().filter_map(|file| file.statistics.as_deref());
        let statistics = Statistics::try_merge_iter(statistics, &table)?.to_inexact();
        let rows: Option<u64> = chosen.iter().map(|it| it.rows()).sum();
        let rows = rows.map_or(Precision::Absent, |it| Precision::Exact(it as usize));

        let format = ParquetFormat::new().with_options(parquet_options(state));
        let scan = FileScanConfigBuilder::new(store.clone(), format.file_source(schema))
            .with_file_groups(FileGroup::new(files).split_files(state.config().target_partitions()))
            .with_statistics(statistics.with_num_rows(rows))
            .with_projection_indices(Some(projection))?;
        let plan = format.create_physical_plan(state, scan.build()).await?;
        let scan = plan.downcast_ref::<DataSourceExec>();
        let scan = (scan.and_then(|it| it.data_source().downcast_ref::<FileScanConfig>()))
            .ok_or_else(|| internal_datafusion_err!("Parquet is scanned by {}", plan.name()))?;
        let plan = DataSourceExec::from_data_source(with_overlay_readers(scan.clone()));
        Ok(match layout {
            Some((parts, _)) => Arc::new(BucketScanExec::from_parts(plan.as_ref(), parts)?),
            None => plan,
        })
    }

    /// The first bucket transform that all `chosen` files have, and its key.
    fn layout(&self, chosen: &[&Chosen]) -> Option<(BucketScanParts, &Column)> {
        chosen.first()?.set.buckets.iter().find_map(|wanted| {
            let (spec, key) = bucket_spec(wanted, self.bucket_keys)?;
            let is_same = |it: &&Buckets| it.key == wanted.key && it.count == wanted.count;
            let bucket = |it: &&Chosen| {
                let numbers = &it.set.buckets.iter().find(is_same)?.numbers;
                Some((it.file().location.path.clone(), numbers[it.index]))
            };
            let parts = BucketScanParts {
                file_buckets: chosen.iter().map(bucket).collect::<Option<_>>()?,
                foreign_files: HashSet::new(),
                unread_files: Vec::new(),
                groups: None,
                spec,
            };
            // A bucket scan knows a file by its path, and a table may list one twice.
            (parts.file_buckets.len() == chosen.len()).then_some((parts, key))
        })
    }

    fn describe(
        &self,
        chosen: &Chosen,
        constants: &[&Column],
        bounds: &[Option<Bounds>],
        columns: Arc<[MappedColumn]>,
    ) -> Result<PartitionedFile> {
        let (file, index) = (chosen.file(), chosen.index);
        let constant = |column: &&Column| {
            let value = ScalarValue::try_from_array(&chosen.set.constants[&column.key], index)?;
            value.cast_to(&column.data_type)
        };
        let mut values: Vec<_> = constants.iter().map(constant).collect::<Result<_>>()?;
        if let Some(partitions) = self.origins {
            let partition = partitions.get(file.partition.as_str()).copied();
            values.extend([Some(file.sequence), partition].map(ScalarValue::Int64));
        }
        let count = |count: Option<u64>| {
            count.map_or(Precision::Absent, |it| Precision::Exact(it as usize))
        };
        let bound = |values: &ArrayRef| match ScalarValue::try_from_array(values, index) {
            Ok(value) if !value.is_null() => Precision::Exact(value),
            _ => Precision::Absent,
        };
        let column = |bounds: &Option<Bounds>| match bounds {
            None => ColumnStatistics::new_unknown(),
            Some(Bounds { min, max, nulls }) => ColumnStatistics::new_unknown()
                .with_min_value(bound(min))
                .with_max_value(bound(max))
                .with_null_count(count(nulls.is_valid(index).then(|| nulls.value(index)))),
        };
        let statistics = Statistics {
            num_rows: count(file.rows),
            total_byte_size: Precision::Absent,
            column_statistics: bounds.iter().map(column).collect(),
        };
        // DataFusion's cache of footers tells files of one path apart by size and time alone.
        let time = digest((file.version, &file.location.store)) >> 14;
        let object = ObjectMeta {
            location: file.location.path.clone(),
            last_modified: (UNIX_EPOCH + Duration::from_micros(time)).into(),
            size: file.size,
            e_tag: Some(format!("{IMMUTABLE}{:x}", file.version)),
            version: None,
        };
        let mut described = PartitionedFile::new_from_meta(object)
            .with_partition_values(values)
            .with_statistics(Arc::new(statistics));
        let live_rows = chosen.live_rows.clone();
        Overlay { columns, live_rows }.attach(&mut described);
        Ok(described)
    }
}

fn mappings(set: &FileSet, stored: &[&Column]) -> Arc<[MappedColumn]> {
    let mapping = |column: &&Column| {
        let mut mapping = column.mapping.clone();
        if set.constants.contains_key(&column.key) {
            mapping.if_missing = Some(format!(
                "only its partition holds column '{}'. That is not supported beside files that are \
                 not partitioned by it",
                mapping.name
            ));
        }
        mapping
    };
    stored.iter().map(mapping).collect()
}

/// A small remote table gains more from the cache than from its buckets, and cannot have both.
fn is_replicated(state: &dyn Session, store: &ObjectStoreUrl, chosen: &[&Chosen]) -> bool {
    let extensions = &state.config_options().extensions;
    let is_forced = (extensions.get::<BucketJoinConfig>()).is_some_and(|it| it.force);
    let bytes: u64 = chosen.iter().map(|it| it.file().size).sum();
    let scheme = AsRef::<url::Url>::as_ref(store).scheme();
    (extensions.get::<ReplicatedReadConfig>()).is_some_and(|config| {
        !is_forced && config.enabled && config.has_scheme(scheme) && bytes <= config.max_table_size
    })
}

fn parquet_options(state: &dyn Session) -> TableParquetOptions {
    let mut options = state.default_table_options().parquet;
    // As nanoseconds, an INT96 outside the years 1677 to 2262 wraps around.
    options.global.coerce_int96 = Some("us".into());
    options
}
