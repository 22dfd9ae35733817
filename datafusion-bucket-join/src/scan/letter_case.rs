//! Matches a file's columns to the table's in any letter case, as Spark and Hive do.
//!
//! The names are changed in the footer, so that filters, statistics and nested fields all follow.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::parquet::basic::Repetition;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::schema::types::{Type, TypePtr};
use datafusion_segmented_join::overlay::{renamed_footer, renamed_type};
use object_store::path::Path;

use crate::format::columns::{counterpart, find, position, same_name};

/// `footer`, with its columns in the letter case of the table's `fields`.
pub(super) fn respelled(
    footer: Arc<ParquetMetaData>,
    fields: &Fields,
    path: &Path,
) -> Result<Arc<ParquetMetaData>> {
    let root = footer.file_metadata().schema_descr().root_schema_ptr();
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
    renamed_footer(footer, renamed)
}

/// `stored` under `name`, with the fields in it spelt as in `declared`. The same `Arc` if it is so.
#[recursive::recursive]
fn respell(stored: &TypePtr, name: &str, declared: &DataType) -> Result<TypePtr> {
    let Type::GroupType {
        fields: children, ..
    } = stored.as_ref()
    else {
        return renamed_type(stored, name, Vec::new());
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
    renamed_type(stored, name, renamed)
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
