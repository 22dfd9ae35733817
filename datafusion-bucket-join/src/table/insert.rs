//! Plans an insert into a table, after checking that its files can take it.

use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::common::cast::as_uint64_array;
use datafusion::common::{Result, SchemaExt, not_impl_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{ExprSchemable, LogicalPlanBuilder, ident};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::DataFrame;

use super::BucketedTable;
use crate::format::names::Engine;
use crate::format::{Folder, list_files};
use crate::write::BucketedTableSink;

impl BucketedTable {
    /// Adds `rows` to the table, as `INSERT INTO` does, and returns their number.
    ///
    /// `rows` has the table's columns in any order. They are matched by name and cast to the
    /// table's types. Readers see all of the rows or none.
    pub async fn append(&self, rows: DataFrame) -> Result<u64> {
        let (schema, given) = (self.schema(), rows.schema());
        let mut names = given.fields().iter().map(|field| field.name());
        if let Some(extra) = names.find(|name| schema.fields().find(name).is_none()) {
            return plan_err!("the table has no column '{extra}'");
        }
        let mut columns = Vec::new();
        for field in schema.fields() {
            let column = ident(field.name()).cast_to(field.data_type(), given)?;
            columns.push(column.alias(field.name()));
        }
        let (state, input) = rows.select(columns)?.into_parts();
        let table = provider_as_source(Arc::new(self.clone()));
        let insert = LogicalPlanBuilder::insert_into(input, "bucketed", table, InsertOp::Append)?;
        let mut count = 0;
        for batch in DataFrame::new(state, insert.build()?).collect().await? {
            count += as_uint64_array(batch.column(0))?
                .values()
                .iter()
                .sum::<u64>();
        }
        Ok(count)
    }

    pub(super) async fn plan_insert(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if operation != InsertOp::Append {
            return not_impl_err!("{operation} on a bucketed table, which takes only INSERT INTO");
        }
        if self.catalog.is_some() {
            return plan_err!("cannot write to a table whose files come from a catalog");
        }
        (self.schema()).logically_equivalent_names_and_types(&input.schema())?;
        self.check_existing_files(state).await?;
        let order = self.declared_orderings(state)?.into_iter().next();
        let sink = BucketedTableSink::try_new(
            self.location.clone(),
            self.spec().clone(),
            self.columns.clone(),
            self.format.options(),
        )?;
        Ok(Arc::new(DataSinkExec::new(
            input,
            Arc::new(sink),
            order.map(Into::into),
        )))
    }

    /// Under a wrong declaration a write would mix two layouts, and record the wrong one.
    async fn check_existing_files(&self, state: &dyn Session) -> Result<()> {
        let folder = Folder::at(&self.location, state.runtime_env())?;
        let partition_columns = self.columns.table_partition_cols();
        let mut files = Vec::new();
        for file in list_files(&folder, state, self.spec()).await? {
            let folders = file.partition.iter().map(|(column, _)| column);
            let is_declared = folders.len() == partition_columns.len()
                && (folders.zip(partition_columns)).all(|(a, b)| a.eq_ignore_ascii_case(b.name()));
            // The files of an Iceberg table hold their partition's columns themselves.
            if !is_declared && Engine::of(self.spec()) != Engine::Iceberg {
                return plan_err!(
                    "cannot write to the table: PARTITIONED BY does not name the folders of {}, in their order",
                    file.object.location
                );
            }
            files.push(file.in_table(partition_columns)?);
        }
        if let Some((file, _)) = files.first() {
            self.check_types_against(state, file).await?;
        }
        self.verify(state, &files).await
    }
}
