//! Matches a file's columns to the table's in any letter case, as Spark and Hive do.
//!
//! The names are changed in the footer, so that filters, statistics and nested fields all follow.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::parquet::arrow::ARROW_SCHEMA_META_KEY;
use datafusion::parquet::basic::Repetition;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::{FileMetaData, ParquetMetaData};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use object_store::path::Path;

use crate::format::columns::{counterpart, find, position, same_name};

/// `footer`, with its columns in the letter case of the table's `fields`.
pub(super) fn respelled(
    footer: Arc<ParquetMetaData>,
    fields: &Fields,
    path: &Path,
) -> Result<Arc<ParquetMetaData>> {
    let file = footer.file_metadata();
    let root = file.schema_descr().root_schema_ptr();
    let names = root.get_fields().iter().map(|column| column.name());
    let is_flat = |field: &FieldRef| !field.data_type().is_nested();
    if names.clone().eq(fields.iter().map(|field| field.name())) && fields.iter().all(is_flat) {
        return Ok(footer);
    }
    let is_unclear = |name: &str| {
        let mut alike = names.clone().filter(|it| same_name(it, name));
        position(names.clone(), name).is_none() && alike.next().is_some()
    };
    if let Some(field) = fields.iter().find(|field| is_unclear(field.name())) {
        return Err(ParquetError::General(format!(
            "{path} has several columns that differ from '{}' only in letter case. Quote the one \
             that you mean",
            field.name()
        )));
    }
    let renamed = respell(&root, root.name(), &DataType::Struct(fields.clone()))?;
    if Arc::ptr_eq(&renamed, &root) {
        return Ok(footer);
    }
    // Arrow's own copy of the schema has the old names.
    let mut notes = file.key_value_metadata().cloned().unwrap_or_default();
    notes.retain(|note| note.key != ARROW_SCHEMA_META_KEY);
    let file = FileMetaData::new(
        file.version(),
        file.num_rows(),
        file.created_by().map(str::to_owned),
        Some(notes),
        Arc::new(SchemaDescriptor::new(renamed)),
        file.column_orders().cloned(),
    );
    let respelled = (ParquetMetaData::new(file, footer.row_groups().to_vec()).into_builder())
        .set_column_index(footer.column_index().cloned())
        .set_offset_index(footer.offset_index().cloned());
    Ok(Arc::new(respelled.build()))
}

/// `stored` under `name`, with the fields in it spelt as in `declared`. The same `Arc` if it is so.
#[recursive::recursive]
fn respell(stored: &TypePtr, name: &str, declared: &DataType) -> Result<TypePtr> {
    let info = stored.get_basic_info();
    let id = info.has_id().then(|| info.id());
    let children = match stored.as_ref() {
        Type::PrimitiveType { .. } if name == stored.name() => return Ok(stored.clone()),
        Type::PrimitiveType {
            physical_type,
            type_length,
            scale,
            precision,
            ..
        } => {
            let renamed = Type::primitive_type_builder(name, *physical_type)
                .with_repetition(info.repetition())
                .with_converted_type(info.converted_type())
                .with_logical_type(info.logical_type_ref().cloned())
                .with_length(*type_length)
                .with_precision(*precision)
                .with_scale(*scale);
            return Ok(Arc::new(renamed.with_id(id).build()?));
        }
        Type::GroupType { fields, .. } => fields,
    };
    let child = |(index, child): (usize, &TypePtr)| match declared {
        DataType::Struct(fields) => {
            let known = fields.iter().map(|field| field.name().as_str());
            let beside = children.iter().map(|it| it.name());
            let field = counterpart(known, child.name(), beside).map(|index| &fields[index]);
            field.map_or(Ok(child.clone()), |it| {
                respell(child, it.name(), it.data_type())
            })
        }
        // A repeated group lies between a list or a map and its elements, except in old lists.
        DataType::List(item) | DataType::LargeList(item) => match item.data_type() {
            DataType::Struct(fields)
                if child.is_group() && is_repeated(child) && holds_any(child, fields) =>
            {
                respell(child, child.name(), item.data_type())
            }
            _ if is_repeated(child) => respell(child, child.name(), declared),
            element => respell(child, child.name(), element),
        },
        DataType::Map(entries, _) => match entries.data_type() {
            DataType::Struct(pair) if !is_repeated(child) && index < pair.len() => {
                respell(child, child.name(), pair[index].data_type())
            }
            _ => respell(child, child.name(), declared),
        },
        _ => Ok(child.clone()),
    };
    let renamed: Vec<_> = children
        .iter()
        .enumerate()
        .map(child)
        .collect::<Result<_>>()?;
    if name == stored.name() && renamed.iter().zip(children).all(|(a, b)| Arc::ptr_eq(a, b)) {
        return Ok(stored.clone());
    }
    let mut group = Type::group_type_builder(name)
        .with_converted_type(info.converted_type())
        .with_logical_type(info.logical_type_ref().cloned())
        .with_fields(renamed);
    if info.has_repetition() {
        group = group.with_repetition(info.repetition());
    }
    Ok(Arc::new(group.with_id(id).build()?))
}

fn is_repeated(stored: &Type) -> bool {
    let info = stored.get_basic_info();
    info.has_repetition() && info.repetition() == Repetition::REPEATED
}

/// Whether `group` is itself the struct of `fields`, as in the two-level lists of old writers.
fn holds_any(group: &Type, fields: &Fields) -> bool {
    let mut children = group.get_fields().iter();
    group.name() != "list" && children.any(|child| find(fields, child.name()).is_some())
}
