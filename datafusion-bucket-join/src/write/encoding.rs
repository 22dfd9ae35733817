//! The types and the Parquet settings with which a table's files are written.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::common::{Result, exec_err, not_impl_err};
use datafusion::config::TableParquetOptions;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};

use crate::format::names::Engine;
use crate::format::plain_type;

#[derive(Debug)]
pub(super) struct Encoding {
    schema: SchemaRef,
    properties: WriterProperties,
}

impl Encoding {
    pub fn try_new(
        file_schema: &Schema,
        engine: Engine,
        options: &TableParquetOptions,
    ) -> Result<Self> {
        if options.crypto.file_encryption.is_some() || options.crypto.factory_id.is_some() {
            return not_impl_err!("writing a bucketed table with Parquet encryption");
        }
        let schema = with_types(file_schema, &|data_type| match data_type {
            // Spark has no other unit, and refuses a file that has nanoseconds.
            DataType::Timestamp(_, zone) if matches!(engine, Engine::Spark | Engine::Hive) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            other => other.clone(),
        });
        let mut options = options.clone();
        if !options.global.skip_arrow_metadata {
            // A hint of views would stop DataFusion from reading these files together with Spark's.
            options.arrow_schema(&with_types(&schema, &|data_type| match data_type {
                DataType::Utf8View | DataType::BinaryView => plain_type(data_type),
                other => other.clone(),
            }));
        }
        let properties = WriterPropertiesBuilder::try_from(&options)?.build();
        Ok(Self { schema, properties })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The `columns` that go into files, in the types in which they are stored.
    pub fn stored(&self, columns: &[ArrayRef]) -> Result<RecordBatch> {
        let store = |(column, field): (&ArrayRef, &Arc<Field>)| {
            let stored = cast_exactly(column, field.data_type())?;
            if stored.data_type() != column.data_type()
                && cast_exactly(&stored, column.data_type())? != column.clone()
            {
                return exec_err!(
                    "column '{}' has a timestamp with digits past the microsecond, which a table for \
                     Spark or Hive cannot hold. Round it, or declare the column as TIMESTAMP(6)",
                    field.name()
                );
            }
            Ok(stored)
        };
        let columns = columns.iter().zip(self.schema.fields()).map(store);
        let columns = columns.collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    pub fn writer(&self) -> Result<ArrowWriter<Vec<u8>>> {
        let options = ArrowWriterOptions::new()
            .with_properties(self.properties.clone())
            .with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), self.schema.clone(), options);
        Ok(writer?)
    }
}

/// Fails where Arrow's default would give NULL.
pub(super) fn cast_exactly(column: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    Ok(cast_with_options(column, data_type, &options)?)
}

fn with_types(schema: &Schema, change: &dyn Fn(&DataType) -> DataType) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| with_type(field, change));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// `field`, with `change` made to each type in it that is not nested.
fn with_type(field: &FieldRef, change: &dyn Fn(&DataType) -> DataType) -> FieldRef {
    let inner = |field| with_type(field, change);
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(inner(item)),
        DataType::LargeList(item) => DataType::LargeList(inner(item)),
        DataType::Map(entries, is_sorted) => DataType::Map(inner(entries), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        other => change(other),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}
