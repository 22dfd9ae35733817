//! Iceberg's columns and values as Arrow's.

use std::collections::HashMap;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, not_impl_err};
use datafusion_segmented_join::overlay::MappedColumn;
use iceberg::spec::{
    MappedField, NameMapping, NestedFieldRef, PrimitiveLiteral, PrimitiveType, TableMetadata, Type,
};

use crate::snapshot::{Column, list_of, map_of};

const NAME_MAPPING: &str = "schema.name-mapping.default";

/// By field id, the names in files that were written without ids.
type Names = HashMap<i32, Vec<String>>;

pub fn columns(metadata: &TableMetadata, fields: &[NestedFieldRef]) -> Result<Vec<Column>> {
    let mut names = Names::new();
    if let Some(json) = metadata.properties().get(NAME_MAPPING) {
        let mapping: NameMapping = serde_json::from_str(json)
            .map_err(|error| exec_datafusion_err!("{NAME_MAPPING} is damaged: {error}"))?;
        let mut pending: Vec<&MappedField> = mapping.fields().iter().collect();
        while let Some(field) = pending.pop() {
            names.extend(field.field_id().map(|id| (id, field.names().to_vec())));
            pending.extend(field.fields().iter().map(AsRef::as_ref));
        }
    }
    fields.iter().map(|field| column(field, &names)).collect()
}

/// The columns with these field `ids`, which may have been dropped since.
pub fn equality_columns(metadata: &TableMetadata, ids: &[i32]) -> Result<Vec<Column>> {
    let mut schemas: Vec<_> = metadata.schemas_iter().collect();
    schemas.sort_by_key(|it| it.schema_id());
    let field = |&id: &i32| {
        let mut newest_first = schemas.iter().rev();
        match newest_first.find_map(|it| it.as_struct().field_by_id(id)) {
            Some(field) if field.field_type.is_primitive() => Ok(field.clone()),
            _ => not_impl_err!("equality deletes on a nested field, such as field {id}"),
        }
    };
    columns(
        metadata,
        &ids.iter().map(field).collect::<Result<Vec<_>>>()?,
    )
}

fn column(field: &NestedFieldRef, names: &Names) -> Result<Column> {
    let inside = |field| column(field, names);
    let (data_type, children) = match field.field_type.as_ref() {
        Type::Primitive(primitive) => (data_type(primitive), Vec::new()),
        Type::Struct(it) => {
            let fields: Vec<_> = it.fields().iter().map(inside).collect::<Result<_>>()?;
            let data_type = DataType::Struct(fields.iter().map(Column::field).collect());
            (data_type, fields)
        }
        Type::List(it) => {
            let element = inside(&it.element_field)?;
            (list_of(element.data_type.clone()), vec![element])
        }
        Type::Map(it) => {
            let (key, value) = (inside(&it.key_field)?, inside(&it.value_field)?);
            let data_type = map_of(key.data_type.clone(), value.data_type.clone());
            (data_type, vec![key, value])
        }
        Type::Variant(_) => return not_impl_err!("the variant type of column '{}'", field.name),
    };
    let has_default = field.initial_default.is_some();
    let mapping = MappedColumn {
        name: field.name.clone(),
        id: Some(field.id),
        stored_names: names.get(&field.id).cloned().unwrap_or_default(),
        if_missing: has_default.then(|| {
            let name = &field.name;
            format!(
                "it is older than column '{name}', and initial default values are not supported"
            )
        }),
        children: children.into_iter().map(|it| it.mapping).collect(),
    };
    Ok(Column {
        key: field.id.to_string(),
        data_type,
        mapping,
    })
}

pub fn data_type(primitive: &PrimitiveType) -> DataType {
    use TimeUnit::{Microsecond, Nanosecond};
    match *primitive {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision, scale } => {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => DataType::Time64(Microsecond),
        PrimitiveType::Timestamp => DataType::Timestamp(Microsecond, None),
        PrimitiveType::Timestamptz => DataType::Timestamp(Microsecond, Some("UTC".into())),
        PrimitiveType::TimestampNs => DataType::Timestamp(Nanosecond, None),
        PrimitiveType::TimestamptzNs => DataType::Timestamp(Nanosecond, Some("UTC".into())),
        PrimitiveType::String => DataType::Utf8,
        PrimitiveType::Uuid => DataType::FixedSizeBinary(16),
        PrimitiveType::Fixed(length) => DataType::FixedSizeBinary(length as i32),
        PrimitiveType::Binary => DataType::Binary,
    }
}

/// `None` if there are no `values`, or one is not of `data_type`.
pub fn array<'a>(
    values: impl Iterator<Item = Option<&'a PrimitiveLiteral>>,
    data_type: &DataType,
) -> Option<ArrayRef> {
    let values = values.map(|value| match value {
        Some(value) => scalar(value, data_type),
        None => ScalarValue::try_new_null(data_type).ok(),
    });
    ScalarValue::iter_to_array(values.collect::<Option<Vec<_>>>()?).ok()
}

fn scalar(value: &PrimitiveLiteral, data_type: &DataType) -> Option<ScalarValue> {
    use PrimitiveLiteral::*;
    Some(match (value, data_type) {
        (&Boolean(it), DataType::Boolean) => it.into(),
        (&Int(it), DataType::Int32) => it.into(),
        (&Int(it), DataType::Date32) => ScalarValue::Date32(Some(it)),
        (&Long(it), DataType::Int64) => it.into(),
        (&Long(it), DataType::Time64(_)) => ScalarValue::Time64Microsecond(Some(it)),
        (&Long(it), DataType::Timestamp(TimeUnit::Nanosecond, zone)) => {
            ScalarValue::TimestampNanosecond(Some(it), zone.clone())
        }
        (&Long(it), DataType::Timestamp(_, zone)) => {
            ScalarValue::TimestampMicrosecond(Some(it), zone.clone())
        }
        (Float(it), DataType::Float32) => it.0.into(),
        (Double(it), DataType::Float64) => it.0.into(),
        (&Int128(it), &DataType::Decimal128(precision, scale)) => {
            ScalarValue::Decimal128(Some(it), precision, scale)
        }
        (String(it), DataType::Utf8) => it.as_str().into(),
        _ => return None,
    })
}
