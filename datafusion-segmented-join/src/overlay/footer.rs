//! Gives a file's columns the table's names, in the footer, so that filters, statistics and nested
//! fields all follow.

use std::sync::Arc;

use datafusion::parquet::arrow::ARROW_SCHEMA_META_KEY;
use datafusion::parquet::basic::{ConvertedType, Repetition};
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::{FileMetaData, ParquetMetaData};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

/// Where files keep a table's column, or a field within one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MappedColumn {
    /// Its name in the scan.
    pub name: String,
    /// Its field id, if the format has those.
    pub id: Option<i32>,
    /// Its names where the format or the file has no field ids.
    pub stored_names: Vec<String>,
    /// Why a file that lacks it is refused. `None` if it is NULL there.
    pub if_missing: Option<String>,
    /// A struct's fields, a list's element, or a map's key and value.
    pub children: Vec<MappedColumn>,
}

pub(super) fn mapped(
    footer: Arc<ParquetMetaData>,
    columns: &[MappedColumn],
) -> Result<Arc<ParquetMetaData>> {
    let root = footer.file_metadata().schema_descr().root_schema_ptr();
    let has_ids = (root.get_fields().iter()).any(|it| it.get_basic_info().has_id());
    if !has_ids && !columns.is_empty() && columns.iter().all(|it| it.stored_names.is_empty()) {
        let cause = "it has no field ids, and the table has no name mapping for these columns";
        return Err(ParquetError::General(cause.into()));
    }
    let fields = map_fields(root.get_fields(), columns, false)?;
    renamed_footer(footer, renamed_type(&root, root.name(), fields)?)
}

fn map_fields(stored: &[TypePtr], columns: &[MappedColumn], in_map: bool) -> Result<Vec<TypePtr>> {
    let mut fields = vec![None; stored.len()];
    for column in columns {
        match (position(stored, column), &column.if_missing) {
            (Some(at), _) => {
                fields[at] = Some(map_type(&stored[at], &column.name, column, in_map)?);
            }
            (None, Some(cause)) => return Err(ParquetError::General(cause.clone())),
            (None, None) => {}
        }
    }
    // Arrow would cast such a struct by position.
    if in_map && (stored.len() != columns.len() || fields.contains(&None)) {
        let feature = "a struct in a map that has gained or lost a field";
        return Err(ParquetError::NYI(feature.into()));
    }
    let or_unread = |(at, (field, stored)): (usize, (Option<TypePtr>, &TypePtr))| match field {
        Some(field) => Ok(field),
        // A dropped column may have the name that another has now.
        None if columns
            .iter()
            .any(|it| it.name.eq_ignore_ascii_case(stored.name())) =>
        {
            renamed_type(stored, &format!("\0{at}"), children(stored).to_vec())
        }
        None => Ok(stored.clone()),
    };
    let pairs = fields.into_iter().zip(stored).enumerate();
    pairs.map(or_unread).collect()
}

fn position(stored: &[TypePtr], column: &MappedColumn) -> Option<usize> {
    let id = |field: &TypePtr| {
        let info = field.get_basic_info();
        info.has_id().then(|| info.id())
    };
    if column.id.is_some() && stored.iter().any(|field| id(field).is_some()) {
        return stored.iter().position(|field| id(field) == column.id);
    }
    let find = |same: fn(&str, &str) -> bool| {
        let names = &column.stored_names;
        (stored.iter()).position(|field| names.iter().any(|name| same(name, field.name())))
    };
    // Only Delta ignores letter case, and its columns differ in more than that.
    find(|a, b| a == b).or_else(|| find(str::eq_ignore_ascii_case).filter(|_| column.id.is_none()))
}

#[recursive::recursive]
fn map_type(stored: &TypePtr, name: &str, column: &MappedColumn, in_map: bool) -> Result<TypePtr> {
    let inside = |stored: &TypePtr, column, in_map| map_type(stored, stored.name(), column, in_map);
    let kind = stored.get_basic_info().converted_type();
    let fields = match (kind, children(stored), &column.children[..]) {
        (_, fields, []) | (_, fields @ [], _) => fields.to_vec(),
        (ConvertedType::LIST, [repeated], [element]) => vec![match children(repeated) {
            // In the lists of old writers, the repeated group is itself the element.
            [only] if repeated.name() != "array" && !repeated.name().ends_with("_tuple") => {
                renamed_type(
                    repeated,
                    repeated.name(),
                    vec![inside(only, element, in_map)?],
                )?
            }
            _ => inside(repeated, element, in_map)?,
        }],
        (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [entries], pair) => {
            let pairs = children(entries).iter().zip(pair);
            let fields = pairs.map(|(stored, column)| inside(stored, column, true));
            let fields = fields.collect::<Result<_>>()?;
            vec![renamed_type(entries, entries.name(), fields)?]
        }
        (_, fields, columns) => map_fields(fields, columns, in_map)?,
    };
    renamed_type(stored, name, fields)
}

fn children(stored: &Type) -> &[TypePtr] {
    match stored {
        Type::PrimitiveType { .. } => &[],
        Type::GroupType { fields, .. } => fields,
    }
}

/// `stored` under `name`, with these `fields` if it is a group. The same `Arc` if nothing changes.
pub fn renamed_type(stored: &TypePtr, name: &str, fields: Vec<TypePtr>) -> Result<TypePtr> {
    let mut pairs = fields.iter().zip(children(stored));
    if name == stored.name() && pairs.all(|(new, old)| Arc::ptr_eq(new, old)) {
        return Ok(stored.clone());
    }
    let info = stored.get_basic_info();
    let id = info.has_id().then(|| info.id());
    let repetition: Option<Repetition> = info.has_repetition().then(|| info.repetition());
    let renamed = match *stored.as_ref() {
        Type::PrimitiveType {
            physical_type,
            type_length,
            scale,
            precision,
            ..
        } => Type::primitive_type_builder(name, physical_type)
            .with_repetition(info.repetition())
            .with_converted_type(info.converted_type())
            .with_logical_type(info.logical_type_ref().cloned())
            .with_length(type_length)
            .with_precision(precision)
            .with_scale(scale)
            .with_id(id)
            .build()?,
        Type::GroupType { .. } => {
            let mut group = Type::group_type_builder(name)
                .with_converted_type(info.converted_type())
                .with_logical_type(info.logical_type_ref().cloned())
                .with_fields(fields);
            if let Some(repetition) = repetition {
                group = group.with_repetition(repetition);
            }
            group.with_id(id).build()?
        }
    };
    Ok(Arc::new(renamed))
}

/// `footer` with the schema `root`, which differs from its own in names alone.
pub fn renamed_footer(footer: Arc<ParquetMetaData>, root: TypePtr) -> Result<Arc<ParquetMetaData>> {
    let file = footer.file_metadata();
    if Arc::ptr_eq(&root, &file.schema_descr().root_schema_ptr()) {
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
        Arc::new(SchemaDescriptor::new(root)),
        file.column_orders().cloned(),
    );
    let renamed = (ParquetMetaData::new(file, footer.row_groups().to_vec()).into_builder())
        .set_column_index(footer.column_index().cloned())
        .set_offset_index(footer.offset_index().cloned());
    Ok(Arc::new(renamed.build()))
}
