//! Hive partitions: values in the names of folders.

use std::fmt::Write;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{Result, ScalarValue, exec_err};
use percent_encoding::percent_decode_str;

pub(super) const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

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
