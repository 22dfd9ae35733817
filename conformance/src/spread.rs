//! Turns each table in memory into two files while a query is planned, so that workers can share it.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::ipc::writer::FileWriter;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::{ArrowSource, FileGroup, FileScanConfigBuilder};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use tempfile::TempDir;

type Plan = Arc<dyn ExecutionPlan>;

/// The first physical rule. It writes Arrow files, which keep every type.
#[derive(Debug)]
pub struct Spread {
    folder: TempDir,
    files: AtomicUsize,
    is_on: AtomicBool,
    is_reversed: bool,
}

impl Spread {
    /// If `is_reversed`, the second half of each table is read first.
    pub fn install(ctx: &SessionContext, is_reversed: bool) -> Result<Arc<Self>> {
        let spread = Arc::new(Self {
            folder: TempDir::new()?,
            files: AtomicUsize::new(0),
            is_on: AtomicBool::new(false),
            is_reversed,
        });
        let mut rules = ctx.state().physical_optimizers().to_vec();
        rules.insert(0, spread.clone());
        datafusion_joins_common::install(ctx, |builder| {
            builder.with_physical_optimizer_rules(rules.clone())
        });
        Ok(spread)
    }

    /// Statements that fill tables are left alone, so that each table keeps its order.
    pub fn switch(&self, is_on: bool) {
        self.is_on.store(is_on, Relaxed);
    }

    fn as_files(&self, table: &MemorySourceConfig) -> Result<Plan> {
        let schema = table.original_schema();
        let rows = concat_batches(&schema, table.partitions().iter().flatten())?;
        let half = rows.num_rows() / 2;
        let halves = [
            rows.slice(0, half),
            rows.slice(half, rows.num_rows() - half),
        ];
        let mut files = halves
            .iter()
            .map(|it| self.write(it))
            .collect::<Result<Vec<_>>>()?;
        if self.is_reversed {
            files.reverse();
        }
        let source = Arc::new(ArrowSource::new_file_source(schema));
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source)
            .with_file_group(FileGroup::new(files))
            .with_projection_indices(table.projection().clone())?
            .with_limit(table.fetch());
        Ok(DataSourceExec::from_data_source(scan.build()))
    }

    fn write(&self, rows: &RecordBatch) -> Result<PartitionedFile> {
        let name = format!("{}.arrow", self.files.fetch_add(1, Relaxed));
        let path = self.folder.path().join(name);
        let mut writer = FileWriter::try_new(File::create(&path)?, &rows.schema())?;
        writer.write(rows)?;
        writer.finish()?;
        Ok(PartitionedFile::new(
            path.to_string_lossy(),
            path.metadata()?.len(),
        ))
    }
}

impl PhysicalOptimizerRule for Spread {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        if !self.is_on.load(Relaxed) {
            return Ok(plan);
        }
        plan.transform_up(|node| {
            let scan = node.downcast_ref::<DataSourceExec>();
            let table = scan.and_then(|it| it.data_source().downcast_ref::<MemorySourceConfig>());
            let table = table.filter(|it| it.sort_information().is_empty());
            Ok(match table.and_then(|it| self.as_files(it).ok()) {
                Some(files) => Transformed::yes(files),
                None => Transformed::no(node),
            })
        })
        .data()
    }

    fn name(&self) -> &str {
        "spread_as_files"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
