//! `CREATE EXTERNAL TABLE ... STORED AS PARQUET` for bucketed tables.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{Column, Result, plan_datafusion_err, plan_err};
use datafusion::config::ConfigFileType;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::CreateExternalTable;
use datafusion_joins_common::async_methods;

use super::{BucketedTable, BucketedTableBuilder, Ddl};
use crate::BucketSpec;
use crate::format::{Folder, Manifest};
use crate::hash::BucketHashes;

const FORMAT: &str = "PARQUET";
const PREFIX: &str = "bucket.";
const OPTIONS: [&str; 3] = ["bucket.columns", "bucket.count", "bucket.hash"];
const ZONE: &str = "bucket.partition_time_zone";

/// Opens bucketed tables, and leaves other Parquet tables to the factory that it replaced.
#[derive(Debug)]
struct BucketedTableFactory {
    others: Arc<dyn TableProviderFactory>,
}

/// Wraps the builder's factory of Parquet tables, unless that is done.
pub(crate) fn install_factory(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let factories = builder.table_factories().get_or_insert_default();
    let others = factories.get(FORMAT).cloned();
    if !others.as_ref().is_some_and(is_ours) {
        let others = others.unwrap_or_else(|| Arc::new(DefaultTableFactory::new()));
        factories.insert(FORMAT.to_owned(), Arc::new(BucketedTableFactory { others }));
    }
    builder
}

/// A factory cannot be downcast, and its `Debug` text is all that it tells of itself.
fn is_ours(factory: &Arc<dyn TableProviderFactory>) -> bool {
    format!("{factory:?}").contains("BucketedTableFactory")
}

impl TableProviderFactory for BucketedTableFactory {
    async_methods!(BucketedTableFactory: create);
}

impl BucketedTableFactory {
    async fn create(
        &self,
        state: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let is_declared = command.options.keys().any(|key| is_bucket_option(key));
        if !is_declared && !has_manifest(state, command).await? {
            return self.others.create(state, command).await;
        }
        let [location] = &command.locations[..] else {
            return plan_err!("a bucketed table has exactly one location");
        };
        if command.unbounded {
            return plan_err!("a bucketed table cannot be UNBOUNDED");
        }
        let declared = command.schema.inner();
        let partitions = command.table_partition_cols.iter();
        let mut builder = builder(state, location, &command.options)?
            .with_partition_columns(partitions.map(|name| column_name(name, declared)));
        if !declared.fields().is_empty() {
            builder = builder.with_schema(declared.clone());
        }
        for order in &command.order_exprs {
            builder = builder.with_sort_order(order.clone());
        }
        let (mut table, is_new) = builder.open_and_tell_if_new(state).await?;
        // Someone who may only read can still wait for another engine's first rows.
        if is_new && let Err(error) = table.log.create_manifest(&table.folder(state)?).await {
            log::warn!(
                "{} will not outlast the session while it is empty: {error}",
                command.name
            );
        }

        // Constraints refer to columns by position, and the partition columns have moved.
        let positions: Vec<_> = (table.schema().fields().iter())
            .map(|field| declared.index_of(field.name()).unwrap_or(usize::MAX))
            .collect();
        table.ddl = Ddl {
            definition: Some(table.definition(&command.name, location)),
            constraints: command.constraints.project(&positions).unwrap_or_default(),
            column_defaults: command.column_defaults.clone(),
        };
        Ok(Arc::new(table))
    }
}

pub(super) fn is_bucket_option(key: &str) -> bool {
    key.starts_with(PREFIX)
}

/// The table at `location`, with what a statement's `options` say of it.
pub(super) fn builder(
    state: &dyn Session,
    location: &str,
    options: &HashMap<String, String>,
) -> Result<BucketedTableBuilder> {
    let (mut ours, others): (HashMap<_, _>, HashMap<_, _>) =
        (options.clone().into_iter()).partition(|(key, _)| is_bucket_option(key));
    let mut options = state.default_table_options();
    options.set_config_format(ConfigFileType::PARQUET);
    options.alter_with_string_hash_map(&others)?;
    let mut builder = BucketedTable::builder(location).with_parquet_options(options.parquet);
    if let Some(zone) = ours.remove(ZONE) {
        builder = builder.with_partition_time_zone(zone);
    }
    if !ours.is_empty() {
        builder = builder.with_spec(spec(&ours, &BucketHashes::of(state.config()))?);
    }
    Ok(builder)
}

/// DataFusion hands on a partition column as it was typed, but normalises the declared columns.
pub(super) fn column_name(typed: &str, declared: &Schema) -> String {
    let normalised = Column::from_qualified_name(typed).name;
    let is_declared = |name| declared.fields().find(name).is_some();
    match typed.starts_with(['"', '`']) || (is_declared(&normalised) && !is_declared(typed)) {
        true => normalised,
        false => typed.to_owned(),
    }
}

async fn has_manifest(state: &dyn Session, command: &CreateExternalTable) -> Result<bool> {
    let [location] = &command.locations[..] else {
        return Ok(false);
    };
    let location = ListingTableUrl::parse(location)?;
    let folder = Folder::at(&location, state.runtime_env());
    // The other factory may know stores that the session does not.
    let (Ok(folder), None, false) = (folder, location.get_glob(), command.unbounded) else {
        return Ok(false);
    };
    let is_file = !location.is_collection()
        && (location.file_extension() == Some("parquet") || folder.is_file().await);
    Ok(!is_file && Manifest::read(&folder).await?.is_some())
}

fn spec(options: &HashMap<String, String>, hashes: &BucketHashes) -> Result<BucketSpec> {
    let all = OPTIONS.join(", ");
    if let Some(key) = options.keys().find(|key| !OPTIONS.contains(&key.as_str())) {
        return plan_err!("there is no option {key}; there are {all} and {ZONE}");
    }
    let [columns, count, hash] = OPTIONS.map(|key| {
        let missing = || plan_datafusion_err!("{key} is missing; a bucketed table needs {all}");
        options.get(key).ok_or_else(missing)
    });
    let (columns, count, hash) = (columns?, count?, hash?);
    let count = count.trim().parse().map_err(|_| {
        let most = BucketSpec::MAX_COUNT;
        plan_datafusion_err!("bucket.count must be from 1 to {most}, not '{count}'")
    })?;
    let names = columns
        .split(',')
        .map(|name| name.trim().trim_matches(['"', '`']));
    BucketSpec::try_new(
        names.filter(|name| !name.is_empty()),
        count,
        hashes.get(hash)?,
    )
}
