//! Hive partitions: values in the names of folders, and the filters that they decide.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{DFSchema, Result, ScalarValue, exec_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::listing::helpers::expr_applicable_for_cols;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use percent_encoding::percent_decode_str;

pub(super) const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
/// Fewer than the keys of the `UInt16` dictionary in which inferred partitions are read.
const FILES_PER_BATCH: usize = 8192;

/// Escapes as Hive does. Spark decodes each `%XX` as one character, so the rest of Unicode stays.
pub(super) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(character) {
            let _ = write!(escaped, "%{:02X}", character as u32);
        } else {
            escaped.push(character);
        }
    }
    escaped
}

pub(super) fn unescape(text: &str) -> String {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map_or_else(|_| text.to_owned(), Into::into)
}

/// The value that the unescaped `text` of a folder stands for.
pub(super) fn parse(text: &str, data_type: &DataType) -> Result<ScalarValue> {
    match text {
        NULL_FOLDER => ScalarValue::try_new_null(data_type),
        _ => ScalarValue::try_from_string(text.to_owned(), data_type),
    }
}

/// The folder `column=value` for `row` of `values`. Refuses a value that would not read back.
pub(crate) fn folder_for(column: &Field, values: &ArrayRef, row: usize) -> Result<String> {
    let options = FormatOptions::new()
        .with_null(NULL_FOLDER)
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"));
    let formatter = ArrayFormatter::try_new(values, &options)?;
    let text = formatter.value(row).try_to_string()?;
    let value = ScalarValue::try_from_array(values, row)?;
    // Hive and Spark would turn the empty string into NULL.
    if text.is_empty() || parse(&text, values.data_type()).ok() != Some(value) {
        return exec_err!(
            "partition column '{}' has the value '{text}', which the name of a folder cannot hold",
            column.name()
        );
    }
    Ok(format!("{}={}", escape(column.name()), escape(&text)))
}

/// Whether the partition `columns` alone decide `filter`.
pub(super) fn decide(columns: &Fields, filter: &Expr) -> bool {
    let names: Vec<_> = columns
        .iter()
        .map(|column| column.name().as_str())
        .collect();
    !names.is_empty() && expr_applicable_for_cols(&names, filter)
}

/// Keeps the files whose partition passes `filter`.
pub(super) fn prune(
    state: &dyn Session,
    columns: &Fields,
    filter: Expr,
    files: &mut Vec<(PartitionedFile, u32)>,
) -> Result<()> {
    let schema = Arc::new(Schema::new(columns.clone()));
    let names = DFSchema::try_from(schema.clone())?;
    let filter = state.create_physical_expr(unnormalize_col(filter), &names)?;
    let mut passes = Vec::with_capacity(files.len());
    for files in files.chunks(FILES_PER_BATCH) {
        let column = |index: usize| {
            let values = files.iter().map(|(file, _)| &file.partition_values[index]);
            ScalarValue::iter_to_array(values.cloned())
        };
        let values = (0..columns.len()).map(column).collect::<Result<_>>()?;
        let verdicts = filter.evaluate(&RecordBatch::try_new(schema.clone(), values)?)?;
        let verdicts = verdicts.into_array(files.len())?;
        passes.extend(
            as_boolean_array(&verdicts)?
                .iter()
                .map(|it| it == Some(true)),
        );
    }
    let mut passes = passes.into_iter();
    files.retain(|_| passes.next() == Some(true));
    Ok(())
}
