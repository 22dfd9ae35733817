//! The table function `bucket_files('t')`: files, rows and bytes by partition and bucket.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{
    Session, TableFunction, TableFunctionArgs, TableFunctionImpl, TableProvider,
};
use datafusion::common::{Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Expr, TableType};
use datafusion_joins_common::Plan;
use datafusion_joins_common::async_methods;

use super::BucketedTable;
use super::files::Needs;

const NAME: &str = "bucket_files";

pub(crate) fn install_function(builder: &mut SessionStateBuilder) {
    let function = || Arc::new(TableFunction::new(NAME.to_owned(), Arc::new(BucketFiles)));
    let functions = builder.table_functions().get_or_insert_default();
    functions.entry(NAME.to_owned()).or_insert_with(function);
}

#[derive(Debug)]
struct BucketFiles;

impl TableFunctionImpl for BucketFiles {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        if let [Expr::Literal(name, _)] = args.exprs()
            && let Some(Some(name)) = name.try_as_str()
        {
            return Ok(Arc::new(Summary(name.into())));
        }
        plan_err!("{NAME} takes the name of a table, as in {NAME}('sales')")
    }
}

#[derive(Debug)]
struct Summary(TableReference);

impl Summary {
    async fn table(&self, state: &dyn Session) -> Result<BucketedTable> {
        let defaults = &state.config_options().catalog;
        let name = (self.0.clone()).resolve(&defaults.default_catalog, &defaults.default_schema);
        let catalog = state.catalog_list().catalog(&name.catalog);
        let table = match catalog.and_then(|catalog| catalog.schema(&name.schema)) {
            Some(schema) => schema.table(&name.table).await?,
            None => None,
        };
        (table.and_then(|table| table.downcast_ref().cloned()))
            .ok_or_else(|| plan_datafusion_err!("there is no bucketed table {}", self.0))
    }
}

impl TableProvider for Summary {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new("partition", DataType::Utf8, false),
            Field::new("bucket", DataType::UInt32, true),
            Field::new("files", DataType::UInt64, false),
            Field::new("rows", DataType::UInt64, false),
            Field::new("bytes", DataType::UInt64, false),
        ]))
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async_methods!(Summary: scan);
}

impl Summary {
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let table = self.table(state).await?;
        let (files, _) = table.files(state, &[], Needs::Contents).await?;
        let rows = table.footers(state)?.row_counts(&files).await;
        let mut sums: BTreeMap<_, [u64; 3]> = BTreeMap::new();
        for (file, rows) in files.iter().zip(rows) {
            let values = (table.partitioning.columns.iter()).zip(&file.file.partition_values);
            let partition: Vec<_> = values
                .map(|(it, value)| format!("{}={value}", it.name()))
                .collect();
            let [count, all_rows, bytes] =
                sums.entry((partition.join("/"), file.bucket)).or_default();
            *count += 1;
            *all_rows += rows?;
            *bytes += file.file.object_meta.size;
        }
        let numbered = |bucket| Some(bucket).filter(|it| *it < table.spec().count());
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(StringArray::from_iter_values(sums.keys().map(|it| &it.0))),
            Arc::new(UInt32Array::from_iter(sums.keys().map(|it| numbered(it.1)))),
        ];
        for sum in 0..3 {
            columns.push(Arc::new(UInt64Array::from_iter_values(
                sums.values().map(|it| it[sum]),
            )));
        }
        let batch = RecordBatch::try_new(self.schema(), columns)?;
        Ok(MemorySourceConfig::try_new_exec(
            &[vec![batch]],
            self.schema(),
            projection.cloned(),
        )?)
    }
}
