//! A file's footer: which row groups may match, and where the scan's columns lie.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileSource;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::{LiteralGuarantee, collect_columns, reassign_expr_columns};
use datafusion::physical_expr_adapter::replace_columns_with_literals;
use datafusion::physical_expr_common::physical_expr::snapshot_generation;
use datafusion::physical_optimizer::pruning::{FilePruner, build_pruning_predicate};
use datafusion::physical_plan::metrics::Count;
use datafusion_datasource_parquet::{
    DefaultParquetFileReaderFactory, ParquetAccessPlan, ParquetFileMetrics,
    ParquetFileReaderFactory, RowGroupAccessPlanFilter,
};

use super::decode::{Layout, can_decode};
use super::queue::{Piece, Reader};
use crate::overlay::Overlay;

/// A column that takes more bytes a row has many values, so its Bloom filters spare more than we could.
const MAX_BYTES_BESIDE_BLOOM_FILTER: i64 = 2;

#[derive(Debug)]
pub struct OpenFile {
    file: PartitionedFile,
    pub footer: Arc<ParquetMetaData>,
    /// The columns that are read, all nullable.
    pub schema: SchemaRef,
    /// For each of them, its place among the file's leaves.
    pub columns: Vec<(usize, Layout)>,
    /// The scan's output, over the columns in `output_columns`.
    pub outputs: Vec<PhysicalExprRef>,
    pub output_columns: Vec<usize>,
    pub metrics: ParquetFileMetrics,
    /// A bit for each row of the file, if any are deleted.
    live: Option<BooleanBuffer>,
    /// All the file's columns, the predicate over them, and its generation when it last pruned.
    pruning: Option<(SchemaRef, PhysicalExprRef, u64)>,
}

impl OpenFile {
    /// The parts of `whole` that may match `predicate`.
    pub async fn pieces(
        reader: &Reader,
        whole: PartitionedFile,
        predicate: Option<PhysicalExprRef>,
    ) -> Result<Vec<Piece>> {
        let (file, predicate) = (&whole, predicate.as_ref());
        let unsupported = || Ok(vec![Piece::Unsupported(Box::new(whole.clone()))]);
        let (source, table) = (&reader.source, reader.source.table_schema());
        let names = table
            .table_partition_cols()
            .iter()
            .map(|it| it.name().as_str());
        let constants: HashMap<&str, &ScalarValue> = names.zip(&file.partition_values).collect();
        let in_file =
            |expr: &PhysicalExprRef| replace_columns_with_literals(expr.clone(), &constants);
        let predicate = predicate.map(in_file).transpose()?;
        let metrics =
            ParquetFileMetrics::new(reader.partition, file.path().as_ref(), source.metrics());
        let pruner = (predicate.clone())
            .and_then(|it| FilePruner::try_new(it, table.file_schema(), file, Count::new()));
        if pruner.map(|mut it| it.should_prune()).transpose()? == Some(true) {
            metrics.files_ranges_pruned_statistics.add_pruned(1);
            return Ok(Vec::new());
        }
        let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Skip);
        let footer = open(reader, file)?.get_metadata(Some(&options)).await?;

        let live = Overlay::of(file).and_then(|it| Some(it.live_rows.as_ref()?.mask()));
        let rows = footer.row_groups().iter().map(|it| it.num_rows() as usize);
        if live
            .as_ref()
            .is_some_and(|it| it.len() != rows.sum::<usize>())
        {
            return unsupported();
        }

        let outputs = source.projection().into_iter().flat_map(|it| it.as_ref());
        let outputs = outputs
            .map(|it| in_file(&it.expr))
            .collect::<Result<Vec<_>>>()?;
        let output_names = names_in(&outputs);
        let names = &output_names | &names_in(predicate.as_slice());
        let Some((stored, columns)) = locate(&footer, table.file_schema(), &names) else {
            return unsupported();
        };
        let field = |(name, column): (&String, &(usize, Layout))| {
            Field::new(name, column.1.data_type.clone(), true)
        };
        let schema = Arc::new(Schema::new(
            names.iter().zip(&columns).map(field).collect::<Vec<_>>(),
        ));
        let output_columns = output_names.iter().map(|name| schema.index_of(name));
        let output_columns = output_columns.collect::<Result<Vec<_>, _>>()?;
        let output_schema = schema.project(&output_columns)?;
        let outputs = outputs
            .into_iter()
            .map(|it| reassign_expr_columns(it, &output_schema));
        let predicate = predicate.filter(|_| source.table_parquet_options().global.pruning);
        let predicate = predicate
            .map(|it| reassign_expr_columns(it, &stored))
            .transpose()?;
        let open = Self {
            file: file.clone(),
            outputs: outputs.collect::<Result<_>>()?,
            pruning: predicate.map(|it| (Arc::new(stored), it.clone(), snapshot_generation(&it))),
            footer,
            schema,
            columns,
            output_columns,
            metrics,
            live,
        };
        let count = open.footer.num_row_groups();
        let mut row_groups = RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(count));
        if let Some(range) = &file.range {
            row_groups.prune_by_range(open.footer.row_groups(), range);
        }
        if !open.can_read(row_groups.row_group_indexes().collect()) {
            return unsupported();
        }
        open.metrics.files_ranges_pruned_statistics.add_matched(1);
        let (indices, open) = (open.prune(row_groups).into_iter(), Arc::new(open));
        Ok(indices
            .map(|it| Piece::RowGroup(open.clone(), it))
            .collect())
    }

    pub fn name(&self) -> &str {
        self.file.path().as_ref()
    }

    fn can_read(&self, row_groups: Vec<usize>) -> bool {
        let equalities = self
            .pruning
            .iter()
            .flat_map(|it| LiteralGuarantee::analyze(&it.1));
        let looked_up: Vec<_> = equalities.map(|it| it.column.name).collect();
        let can_read = |chunk: &ColumnChunkMetaData| {
            let wants_bloom_filter = chunk.bloom_filter_offset().is_some()
                && chunk.compressed_size() / MAX_BYTES_BESIDE_BLOOM_FILTER > chunk.num_values()
                && looked_up.iter().any(|it| it == chunk.column_descr().name());
            can_decode(chunk) && !wants_bloom_filter
        };
        row_groups.into_iter().all(|index| {
            u32::try_from(self.footer.row_group(index).num_rows()).is_ok()
                && self.chunks(index).all(can_read)
        })
    }

    fn prune(&self, mut row_groups: RowGroupAccessPlanFilter) -> Vec<usize> {
        if let Some((schema, predicate, _)) = &self.pruning
            && let Some(predicate) =
                build_pruning_predicate(predicate.clone(), schema, &Count::new())
        {
            let leaves = self.footer.file_metadata().schema_descr();
            row_groups.prune_by_statistics(
                schema,
                leaves,
                self.footer.row_groups(),
                &predicate,
                &self.metrics,
            );
        }
        row_groups.row_group_indexes().collect()
    }

    /// The threshold of a top-k sort tightens while the file is read.
    pub fn may_still_match(&self, row_group: usize) -> bool {
        if (self.pruning.as_ref()).is_none_or(|it| snapshot_generation(&it.1) == it.2) {
            return true;
        }
        let mut only = ParquetAccessPlan::new_none(self.footer.num_row_groups());
        only.scan(row_group);
        !self.prune(RowGroupAccessPlanFilter::new(only)).is_empty()
    }

    /// A bit for each row of `row_group`, if the file has deleted rows.
    pub fn live_rows(&self, row_group: usize) -> Option<BooleanBuffer> {
        let rows = |index| self.footer.row_group(index).num_rows() as usize;
        let live = self.live.as_ref()?;
        Some(live.slice((0..row_group).map(rows).sum(), rows(row_group)))
    }

    /// One for each of the columns that are read.
    pub fn chunks(&self, row_group: usize) -> impl Iterator<Item = &ColumnChunkMetaData> {
        let row_group = self.footer.row_group(row_group);
        self.columns.iter().map(|column| row_group.column(column.0))
    }

    pub async fn fetch(&self, reader: &Reader, row_group: usize) -> Result<Vec<Bytes>> {
        let ranges = self.chunks(row_group).map(ColumnChunkMetaData::byte_range);
        let ranges: Vec<_> = ranges
            .map(|(start, length)| start..start + length)
            .collect();
        if ranges.is_empty() {
            return Ok(Vec::new());
        }
        Ok(open(reader, &self.file)?.get_byte_ranges(ranges).await?)
    }
}

fn open(reader: &Reader, file: &PartitionedFile) -> Result<Box<dyn AsyncFileReader + Send>> {
    let (source, partition) = (&reader.source, reader.partition);
    let hint =
        (file.metadata_size_hint).or(source.table_parquet_options().global.metadata_size_hint);
    let open = |readers: &dyn ParquetFileReaderFactory| {
        readers.create_reader(partition, file.clone(), hint, source.metrics())
    };
    match source.parquet_file_reader_factory() {
        Some(readers) => open(readers.as_ref()),
        None => {
            let store = reader
                .task
                .runtime_env()
                .object_store(&reader.scan.object_store_url)?;
            open(&DefaultParquetFileReaderFactory::new(store))
        }
    }
}

fn names_in(exprs: &[PhysicalExprRef]) -> BTreeSet<String> {
    let columns = exprs.iter().flat_map(collect_columns);
    columns.map(|column| column.name().to_owned()).collect()
}

/// The file's schema, and the leaf and layout of each of `names`, if it has them in the `table`'s types.
fn locate(
    footer: &ParquetMetaData,
    table: &Schema,
    names: &BTreeSet<String>,
) -> Option<(Schema, Vec<(usize, Layout)>)> {
    let (leaves, hints) = (
        footer.file_metadata().schema_descr(),
        footer.file_metadata().key_value_metadata(),
    );
    let mut fields = parquet_to_arrow_schema(leaves, hints)
        .ok()?
        .fields()
        .to_vec();
    let mut columns = Vec::new();
    for name in names {
        let wanted = table.field_with_name(name).ok()?.data_type();
        let field = fields.iter_mut().find(|it| it.name() == name)?;
        if field.data_type().is_string() && *wanted == DataType::Utf8View {
            Arc::make_mut(field).set_data_type(DataType::Utf8View);
        }
        let leaf = (leaves.columns().iter())
            .position(|it| it.path().parts() == std::slice::from_ref(name))?;
        let layout = Layout::of(&leaves.column(leaf), field.data_type());
        columns.push((leaf, layout.filter(|it| it.data_type == *wanted)?));
    }
    Some((Schema::new(fields), columns))
}
