//! What `SHOW CREATE TABLE` shows. DataFusion's own text leaves out columns, partitions and options.

use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::common::utils::quote_identifier;
use datafusion::logical_expr::SortExpr;

use super::BucketedTable;
use crate::format::plain_type;

impl BucketedTable {
    /// A statement that opens this table as `name`. It has no store options, which may hold keys.
    pub(super) fn definition(&self, name: &TableReference, location: &str) -> String {
        let mut sql = format!("CREATE EXTERNAL TABLE {}", name.to_quoted_string());
        let column = |field: &FieldRef| {
            let constraint = if field.is_nullable() { "" } else { " NOT NULL" };
            Some(format!("{}{constraint}", name_and_type(field)?))
        };
        // Without the list, a type that SQL cannot name is still read from the table.
        if let Some(columns) = list(self.schema().fields().iter().map(column)) {
            sql += &format!(" ({columns})");
        }
        sql += " STORED AS PARQUET";
        let partitions = self.partitioning.columns.iter();
        if let Some(names) = list(partitions.map(|it| Some(quote_identifier(it.name()).into()))) {
            sql += &format!(" PARTITIONED BY ({names})");
        }
        if let Some(order) = list(self.write_order_exprs().iter().map(sort_column)) {
            sql += &format!(" WITH ORDER ({order})");
        }
        let spec = self.spec();
        let zone = self.partitioning.zone.as_deref();
        let options = [
            ("columns", Some(spec.columns().join(", "))),
            ("count", Some(spec.count().to_string())),
            ("hash", Some(spec.hash().name().to_owned())),
            ("partition_time_zone", zone.map(str::to_owned)),
        ];
        let option = |(key, value): (&str, Option<String>)| {
            Some(format!("'bucket.{key}' {}", text(&value?)))
        };
        let options: Vec<_> = options.into_iter().filter_map(option).collect();
        format!(
            "{sql} LOCATION {} OPTIONS ({})",
            text(location),
            options.join(", ")
        )
    }
}

/// `None` if there is no item, or one that cannot be written.
fn list(items: impl Iterator<Item = Option<String>>) -> Option<String> {
    let items: Vec<_> = items.collect::<Option<_>>()?;
    (!items.is_empty()).then(|| items.join(", "))
}

fn text(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}

fn sort_column(sort: &SortExpr) -> Option<String> {
    let name = quote_identifier(&sort.expr.try_as_col()?.name);
    let direction = if sort.asc { "ASC" } else { "DESC" };
    let nulls = if sort.nulls_first { "FIRST" } else { "LAST" };
    Some(format!("{name} {direction} NULLS {nulls}"))
}

fn name_and_type(field: &FieldRef) -> Option<String> {
    let name = quote_identifier(field.name());
    Some(format!("{name} {}", sql_type(field.data_type())?))
}

fn sql_type(data_type: &DataType) -> Option<String> {
    let name = match plain_type(data_type) {
        DataType::Boolean => "BOOLEAN",
        DataType::Int8 => "TINYINT",
        DataType::Int16 => "SMALLINT",
        DataType::Int32 => "INT",
        DataType::Int64 => "BIGINT",
        DataType::UInt8 => "TINYINT UNSIGNED",
        DataType::UInt16 => "SMALLINT UNSIGNED",
        DataType::UInt32 => "INT UNSIGNED",
        DataType::UInt64 => "BIGINT UNSIGNED",
        DataType::Float32 => "REAL",
        DataType::Float64 => "DOUBLE",
        DataType::Utf8 => "VARCHAR",
        DataType::Binary => "BYTEA",
        DataType::Date32 => "DATE",
        DataType::Time64(TimeUnit::Nanosecond) => "TIME",
        DataType::Timestamp(TimeUnit::Second, None) => "TIMESTAMP(0)",
        DataType::Timestamp(TimeUnit::Millisecond, None) => "TIMESTAMP(3)",
        DataType::Timestamp(TimeUnit::Microsecond, None) => "TIMESTAMP(6)",
        DataType::Timestamp(TimeUnit::Nanosecond, None) => "TIMESTAMP",
        DataType::Decimal128(digits, scale) => return Some(format!("DECIMAL({digits}, {scale})")),
        DataType::List(item) => return Some(sql_type(item.data_type())? + "[]"),
        DataType::Struct(fields) => {
            return Some(format!(
                "STRUCT<{}>",
                list(fields.iter().map(name_and_type))?
            ));
        }
        _ => return None,
    };
    Some(name.to_owned())
}
