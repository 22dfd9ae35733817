//! Works out a table's columns: those in its files, and those in its folders' names.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, Result, plan_datafusion_err, plan_err};
use datafusion::datasource::physical_plan::wrap_partition_type_in_dict;
use datafusion::datasource::table_schema::TableSchema;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::footers::Footers;
use crate::BucketSpec;
use crate::format::{ListedFile, plain_type};

/// The union of the columns of `objects`.
///
/// DataFusion's own inference wants equal types. Writers differ in how they encode one type, so it
/// would refuse a table to which two engines have added.
pub(super) async fn infer(footers: &Footers<'_>, objects: &[&ObjectMeta]) -> Result<Schema> {
    let schemas: Vec<_> = objects.iter().map(|it| footers.schema(it)).collect();
    let mut schemas = stream::iter(schemas).buffered(footers.concurrency());
    let mut union: Option<Vec<Field>> = None;
    for object in objects {
        let Some(schema) = schemas.try_next().await? else {
            break;
        };
        let fields = schema.fields().iter().map(|field| field.as_ref().clone());
        let Some(union) = &mut union else {
            union = Some(fields.collect());
            continue;
        };
        for known in union.iter_mut() {
            match schema.fields().find(known.name()) {
                Some((_, field)) => merge(known, field, object)?,
                None => known.set_nullable(true),
            }
        }
        let new: Vec<_> = fields
            .filter(|field| union.iter().all(|known| known.name() != field.name()))
            .collect();
        union.extend(new.into_iter().map(|field| field.with_nullable(true)));
    }
    Ok(Schema::new(union.unwrap_or_default()))
}

fn merge(known: &mut Field, field: &Field, object: &ObjectMeta) -> Result<()> {
    known.set_nullable(known.is_nullable() || field.is_nullable());
    let mut merged = known.clone();
    match (known.data_type().clone(), field.data_type()) {
        (a, b) if a == *b => {}
        (DataType::Timestamp(a, zone), DataType::Timestamp(b, other_zone)) => {
            let zone = zone.or_else(|| other_zone.clone());
            known.set_data_type(DataType::Timestamp(a.max(*b), zone));
        }
        _ if merged.try_merge(field).is_ok() => *known = merged,
        (a, b) if DFSchema::datatype_is_logically_equal(&a, b) => {}
        (a, b) => {
            return plan_err!(
                "column '{}' is {b} in {}, but {a} in other files. Declare the table's columns",
                field.name(),
                object.location
            );
        }
    }
    Ok(())
}

/// The columns that only folders hold. Iceberg keeps a partition's column in its files too.
pub(super) fn infer_partitions(files: &[ListedFile], in_files: &Schema) -> Vec<String> {
    let mut names = Vec::new();
    for (name, _) in files.iter().flat_map(|file| &file.partition) {
        if !names.contains(name) && in_files.fields().find(name).is_none() {
            names.push(name.clone());
        }
    }
    names
}

/// Moves the `partitions` to the end of `schema`, as DataFusion does. One that `schema` lacks has
/// the type that `otherwise` gives it.
pub(super) fn split(
    schema: &Schema,
    partitions: &[String],
    otherwise: impl Fn(&str) -> Option<DataType>,
) -> Result<TableSchema> {
    let mut partition_fields = Vec::new();
    for (position, name) in partitions.iter().enumerate() {
        if partitions[..position].contains(name) {
            return plan_err!("partition column '{name}' is named twice");
        }
        let known = schema.fields().find(name);
        let data_type = (known.map(|(_, field)| field.data_type().clone()))
            .or_else(|| otherwise(name))
            .ok_or_else(|| {
                plan_datafusion_err!("partition column '{name}' is not among the table's columns")
            })?;
        partition_fields.push(Arc::new(Field::new(name, data_type, true)));
    }
    let fields = schema.fields().iter();
    let in_files: Vec<_> = (fields
        .filter(|field| !partitions.contains(field.name()))
        .cloned())
    .collect();
    let in_files = Schema::new_with_metadata(in_files, schema.metadata().clone());
    let columns = TableSchema::builder(Arc::new(in_files));
    Ok(columns.with_table_partition_cols(partition_fields).build())
}

/// The type that DataFusion gives a partition column that has no other.
pub(super) fn text_partition_type() -> DataType {
    wrap_partition_type_in_dict(DataType::Utf8)
}

/// `spec` with its columns spelt as in `columns`. Metastores fold names to lower case.
pub(super) fn resolve(spec: &BucketSpec, columns: &TableSchema) -> Result<BucketSpec> {
    let fields = columns.table_schema().fields();
    let mut names = Vec::new();
    for name in spec.columns() {
        let all = fields.iter().map(|field| field.name());
        let alike: Vec<_> = all.filter(|it| it.eq_ignore_ascii_case(name)).collect();
        let name = if let [only] = alike[..] { only } else { name };
        if columns.table_partition_cols().find(name).is_some() {
            return plan_err!("'{name}' cannot be both a partition column and a bucket column");
        }
        names.push(name);
    }
    BucketSpec::try_new(names, spec.count(), spec.hash().clone())
}

/// Refuses to add files of `schema` beside `object`, if the two could not be read as one table.
pub(super) async fn check_addition(
    footers: &Footers<'_>,
    object: &ObjectMeta,
    schema: &Schema,
) -> Result<()> {
    let plain = |field: &Field| field.clone().with_data_type(plain_type(field.data_type()));
    for stored in footers.schema(object).await?.fields() {
        if let Some((_, declared)) = schema.fields().find(stored.name())
            && merge(&mut plain(declared), &plain(stored), object).is_err()
        {
            return plan_err!(
                "cannot write column '{}' as {}: it is {} in {}",
                stored.name(),
                declared.data_type(),
                stored.data_type(),
                object.location
            );
        }
    }
    Ok(())
}
