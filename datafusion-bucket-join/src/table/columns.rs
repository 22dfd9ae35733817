//! Works out a table's columns: those in its files, and those in its folders' names.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::datasource::physical_plan::wrap_partition_type_in_dict;
use datafusion::datasource::table_schema::TableSchema;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::footers::Footers;
use crate::BucketSpec;
use crate::format::ListedFile;
use crate::format::columns::{counterpart, find, merged, same_name};

/// The union of the columns of `objects`.
///
/// DataFusion's own inference wants equal types. Writers differ in how they encode one type, so it
/// would refuse a table to which two engines have added. Where the types do differ, a `declared`
/// one is taken.
pub(super) async fn infer(
    footers: &Footers<'_>,
    objects: &[&ObjectMeta],
    declared: Option<&Schema>,
) -> Result<Schema> {
    let schemas: Vec<_> = objects.iter().map(|it| footers.schema(it)).collect();
    let mut schemas = stream::iter(schemas).buffered(footers.concurrency());
    let (mut union, mut last): (Vec<Field>, Option<SchemaRef>) = (Vec::new(), None);
    for object in objects {
        let Some(schema) = schemas.try_next().await? else {
            break;
        };
        let is_first = last.is_none();
        if last.replace(schema.clone()).as_ref() == Some(&schema) {
            continue;
        }
        for known in &mut union {
            known
                .set_nullable(known.is_nullable() || find(schema.fields(), known.name()).is_none());
        }
        for field in schema.fields() {
            let known = union.iter().map(|it| it.name().as_str());
            let beside = schema.fields().iter().map(|it| it.name().as_str());
            let Some(index) = counterpart(known, field.name(), beside) else {
                union.push(Field::clone(field).with_nullable(field.is_nullable() || !is_first));
                continue;
            };
            let as_declared = declared.map(|it| find(it.fields(), field.name()));
            union[index] = match (merged(&union[index], field), as_declared) {
                (Some(both), _) => both,
                (None, Some(Some(declared))) => Field::clone(declared),
                (None, Some(None)) => continue,
                (None, None) => {
                    return plan_err!(
                        "column '{}' is {} in {}, but {} in other files. Declare the table's columns",
                        field.name(),
                        field.data_type(),
                        object.location,
                        union[index].data_type()
                    );
                }
            };
        }
    }
    Ok(Schema::new(union))
}

/// The columns that only folders hold. Iceberg keeps a partition's column in its files too.
pub(super) fn infer_partitions(files: &[ListedFile], in_files: &Schema) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for (name, _) in files.iter().flat_map(|file| &file.partition) {
        if !names.iter().any(|it| same_name(it, name)) && find(in_files.fields(), name).is_none() {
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
        if partitions[..position].iter().any(|it| same_name(it, name)) {
            return plan_err!("partition column '{name}' is named twice");
        }
        let known = find(schema.fields(), name);
        let data_type = (known.map(|field| field.data_type().clone()))
            .or_else(|| otherwise(name))
            .ok_or_else(|| {
                plan_datafusion_err!("partition column '{name}' is not among the table's columns")
            })?;
        let name = known.map_or(name, |field| field.name());
        partition_fields.push(Arc::new(Field::new(name, data_type, true)));
    }
    let fields = schema.fields().iter();
    let in_files: Vec<_> = (fields
        .filter(|field| partition_fields.iter().all(|it| it.name() != field.name()))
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
        let name = find(fields, name).map_or(name, |field| field.name());
        if columns.table_partition_cols().find(name).is_some() {
            return plan_err!("'{name}' cannot be both a partition column and a bucket column");
        }
        names.push(name);
    }
    BucketSpec::try_new(names, spec.count(), spec.hash().clone())
}
