//! Delta's columns as Arrow's, with their physical names.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, not_impl_err};
use datafusion_segmented_join::overlay::MappedColumn;
use delta_kernel::Snapshot;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::schema::{self, ColumnMetadataKey, MetadataValue, StructField};
use delta_kernel::table_features::ColumnMappingMode;

use crate::snapshot::{Column, list_of, map_of};

pub fn columns(snapshot: &Snapshot) -> Result<Vec<Column>> {
    let mode = snapshot.table_properties().column_mapping_mode;
    let (mode, schema) = (mode.unwrap_or(ColumnMappingMode::None), snapshot.schema());
    schema.fields().map(|field| column(field, mode)).collect()
}

fn column(field: &StructField, mode: ColumnMappingMode) -> Result<Column> {
    let key = match field.get_config_value(&ColumnMetadataKey::ColumnMappingPhysicalName) {
        Some(MetadataValue::String(name)) if mode != ColumnMappingMode::None => name,
        _ => &field.name,
    };
    let id = (field.column_mapping_id()).filter(|_| mode == ColumnMappingMode::Id);
    let (data_type, mapping) = of_type(&field.data_type, &field.name, mode)?;
    let mapping = MappedColumn {
        id: id.and_then(|id| id.try_into().ok()),
        stored_names: vec![key.clone()],
        ..mapping
    };
    Ok(Column {
        key: key.clone(),
        data_type,
        mapping,
    })
}

fn of_type(
    stored: &schema::DataType,
    name: &str,
    mode: ColumnMappingMode,
) -> Result<(DataType, MappedColumn)> {
    let (data_type, children) = match stored {
        schema::DataType::Primitive(_) => (stored.try_into_arrow()?, Vec::new()),
        schema::DataType::Struct(it) => {
            let fields = it.fields().map(|field| column(field, mode));
            let fields: Vec<_> = fields.collect::<Result<_>>()?;
            let data_type = DataType::Struct(fields.iter().map(Column::field).collect());
            (data_type, fields.into_iter().map(|it| it.mapping).collect())
        }
        schema::DataType::Array(it) => {
            let element = of_type(&it.element_type, name, mode)?;
            (list_of(element.0), vec![element.1])
        }
        schema::DataType::Map(it) => {
            let key = of_type(&it.key_type, name, mode)?;
            let value = of_type(&it.value_type, name, mode)?;
            (map_of(key.0, value.0), vec![key.1, value.1])
        }
        schema::DataType::Variant(_) => {
            return not_impl_err!("the variant type of column '{name}'");
        }
    };
    let mapping = MappedColumn {
        name: name.into(),
        children,
        ..MappedColumn::default()
    };
    Ok((data_type, mapping))
}
