//! `CREATE EXTERNAL TABLE ... STORED AS ICEBERG`, `DELTA` and `PARQUET`.

use std::sync::Arc;

use datafusion::arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::CreateExternalTable;
use datafusion_joins_common::async_methods;
use datafusion_joins_common::secrets::redact_sql;

use crate::{AsOf, LakeTable, PlainFolders, TableFormat};

pub fn install(builder: &mut SessionStateBuilder, folders: Arc<PlainFolders>) {
    let factories = builder.table_factories().get_or_insert_default();
    for format in [TableFormat::Iceberg, TableFormat::Delta, TableFormat::Hudi] {
        // An application's own factory stays.
        let factory = factories.entry(format.to_string().to_uppercase());
        factory.or_insert_with(|| Arc::new(LakeTables(format)));
    }
    if let Some(inner) = factories.remove("PARQUET") {
        factories.insert("PARQUET".into(), Arc::new(PlainTables { inner, folders }));
    }
}

#[derive(Debug)]
struct LakeTables(TableFormat);

impl TableProviderFactory for LakeTables {
    async_methods!(LakeTables: create);
}

impl LakeTables {
    async fn create(
        &self,
        state: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let format = self.0;
        let [location] = &command.locations[..] else {
            return plan_err!("a lake table has exactly one location");
        };
        if !command.schema.fields().is_empty()
            || !command.table_partition_cols.is_empty()
            || !command.order_exprs.is_empty()
            || command.unbounded
        {
            return plan_err!(
                "{format} metadata describes the table, so the statement takes no column list, \
                 PARTITIONED BY, WITH ORDER or UNBOUNDED"
            );
        }
        let (as_of, option) = self.as_of(state, command)?;
        let mut table = LakeTable::open(state, format, location, as_of).await?;
        table.definition = Some(redact_sql(&format!(
            "CREATE EXTERNAL TABLE {} STORED AS {} LOCATION '{}'{option}",
            command.name.to_quoted_string(),
            format.to_string().to_uppercase(),
            location.replace('\'', "''"),
        )));
        Ok(Arc::new(table))
    }

    /// The snapshot that the options pick, and the clause that does so.
    fn as_of(&self, state: &dyn Session, command: &CreateExternalTable) -> Result<(AsOf, String)> {
        let prefix = self.0.to_string().to_lowercase();
        let version = match self.0 {
            TableFormat::Iceberg => "snapshot_id",
            _ => "version",
        };
        let mut found = (AsOf::Latest, String::new());
        for (key, value) in &command.options {
            // DataFusion puts `format.` before a name that has no dot.
            let (group, name) = key.split_once('.').unwrap_or(("format", key));
            let is_ours = group == prefix || group == "format";
            let wrong =
                |what| plan_datafusion_err!("{prefix}.{name} must be {what}, not '{value}'");
            let as_of = if is_ours && name == version {
                AsOf::Version(value.trim().parse().map_err(|_| wrong("a whole number"))?)
            } else if is_ours && name == "timestamp" {
                let time = string_to_timestamp_nanos(value.trim());
                let time = time.map_err(|_| wrong("a time such as 2026-03-01T12:00:00Z"))?;
                AsOf::Time(time.div_euclid(1_000_000))
            } else if (state.table_options().extensions.iter()).any(|it| it.0 == group) {
                continue;
            } else {
                return plan_err!(
                    "there is no option {key}; there are {prefix}.{version} and {prefix}.timestamp"
                );
            };
            if found.0 != AsOf::Latest {
                return plan_err!("give either {prefix}.{version} or {prefix}.timestamp");
            }
            found = (as_of, format!(" OPTIONS ('{prefix}.{name}' '{value}')"));
        }
        Ok(found)
    }
}

#[derive(Debug)]
struct PlainTables {
    inner: Arc<dyn TableProviderFactory>,
    folders: Arc<PlainFolders>,
}

impl TableProviderFactory for PlainTables {
    async_methods!(PlainTables: create);
}

impl PlainTables {
    async fn create(
        &self,
        state: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let urls = command.locations.iter().map(ListingTableUrl::parse);
        let urls: Vec<_> = urls.collect::<Result<_>>()?;
        self.folders.check(&urls, state).await?;
        self.inner.create(state, command).await
    }
}
