//! The rule that takes over `DELETE` from a bucketed table, and `COPY` with `bucket.*` options.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, TableReference, internal_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::dml::{CopyTo, InsertOp};
use datafusion::logical_expr::{
    DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, TableType, WriteOp,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion_joins_common::Plan;
use datafusion_joins_common::async_methods;
use datafusion_joins_common::rules::Step;

use super::factory::{builder, column_name, is_bucket_option};
use super::partitions::{Maintenance, bucketed};
use crate::format::columns::position;

#[derive(Debug)]
pub(crate) struct BucketedStatements;

impl AnalyzerRule for BucketedStatements {
    fn name(&self) -> &str {
        Step::BucketedStatements.name()
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite(plan)
    }
}

fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Dml(it) if it.op == WriteOp::Delete && bucketed(&it.target).is_some() => {
            Maintenance::Delete.plan(it)
        }
        LogicalPlan::Copy(copy) if copy.options.keys().any(|key| is_bucket_option(key)) => {
            as_insert(copy)
        }
        LogicalPlan::Analyze(_) => Ok(plan
            .map_children(|input| rewrite(input).map(Transformed::yes))?
            .data),
        other => Ok(other),
    }
}

fn as_insert(copy: CopyTo) -> Result<LogicalPlan> {
    let format = copy.file_type.get_ext();
    if format != "parquet" {
        return plan_err!("a bucketed table is stored as Parquet, not as {format}");
    }
    // The table has its partition columns last.
    let given = copy.input.schema().clone();
    let names = given.fields().iter().map(|field| field.name().as_str());
    let mut last = Vec::new();
    for name in &copy.partition_by {
        match position(names.clone(), &column_name(name, given.as_arrow())) {
            Some(index) => last.push(index),
            None => return plan_err!("partition column '{name}' is not among the query's columns"),
        }
    }
    let first = (0..given.fields().len()).filter(|index| !last.contains(index));
    let order: Vec<_> = first.chain(last.iter().copied()).collect();
    let field = |&index: &usize| {
        let field = given.field(index);
        Field::new(field.name(), field.data_type().clone(), true)
    };
    let schema = Schema::new(order.iter().map(field).collect::<Vec<_>>());
    DFSchema::try_from(schema.clone())?.check_names()?;
    let columns = order
        .iter()
        .map(|&it| Expr::from(given.qualified_field(it)));
    let rows = LogicalPlanBuilder::from(copy.input).project(columns.collect::<Vec<_>>())?;
    let name = TableReference::bare(copy.output_url.as_str());
    let target = provider_as_source(Arc::new(CopyTarget {
        location: copy.output_url,
        schema: Arc::new(schema),
        partition_columns: last
            .iter()
            .map(|&it| given.field(it).name().clone())
            .collect(),
        options: copy.options,
    }));
    let insert = WriteOp::Insert(InsertOp::Append);
    Ok(LogicalPlan::Dml(DmlStatement::new(
        name,
        target,
        insert,
        rows.build()?.into(),
    )))
}

/// A table that is opened when the insert is planned, which a rule cannot wait for.
struct CopyTarget {
    location: String,
    schema: SchemaRef,
    partition_columns: Vec<String>,
    options: HashMap<String, String>,
}

impl std::fmt::Debug for CopyTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        // The options may hold keys.
        f.debug_struct("CopyTarget").finish_non_exhaustive()
    }
}

impl TableProvider for CopyTarget {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async_methods!(CopyTarget: scan, insert_into);
}

impl CopyTarget {
    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        internal_err!("the target of a COPY cannot be scanned")
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        rows: Plan,
        operation: InsertOp,
    ) -> Result<Plan> {
        // The query's types are final only now, after coercion.
        let fields = (rows.schema().fields().iter().zip(self.schema.fields()))
            .map(|(actual, named)| Field::new(named.name(), actual.data_type().clone(), true))
            .collect::<Vec<_>>();
        let table = builder(state, &self.location, &self.options)?
            .with_schema(Arc::new(Schema::new(fields)))
            .with_partition_columns(&self.partition_columns);
        table
            .open(state)
            .await?
            .plan_insert(state, rows, operation)
            .await
    }
}
