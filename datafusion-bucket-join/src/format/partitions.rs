//! Hive partitions: values in the names of folders.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, make_array};
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{Result, ScalarValue, exec_err, plan_datafusion_err};
use percent_encoding::percent_decode_str;

use super::columns::{position, same_name};

pub(super) const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// A value for each partition column.
pub(crate) type Partition = Vec<ScalarValue>;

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

/// The column and the text of each `column=value` in the path `folder`, unescaped.
pub(crate) fn pairs(folder: &str) -> Vec<(String, String)> {
    let pairs = folder.split('/').filter_map(|name| name.split_once('='));
    (pairs.map(|(column, text)| (unescape(column), unescape(text)))).collect()
}

/// The folder `column=value` as Hive would spell what Iceberg means by it.
pub(super) fn from_iceberg(folder: &str) -> String {
    match folder.strip_suffix("=null") {
        Some(column) => format!("{}={NULL_FOLDER}", column.replace('+', " ")),
        None => folder.replace('+', " "),
    }
}

/// Turns a table's folders into values, and back.
#[derive(Clone, Debug)]
pub(crate) struct Partitioning {
    pub columns: Fields,
    /// The time zone in which folders give timestamps, if not that of their column.
    pub zone: Option<Arc<str>>,
    /// Whether some files may be Iceberg's, which escapes in its own way.
    pub has_iceberg_folders: bool,
}

impl Partitioning {
    /// The partition of the file at `path`, whose folders are `pairs`.
    pub fn values(&self, pairs: &[(String, String)], path: &str) -> Result<Partition> {
        let value = |(index, name): (usize, &String)| {
            let folder = position(pairs.iter().map(|(column, _)| column.as_str()), name);
            let folder = folder.ok_or_else(|| {
                plan_datafusion_err!("{path} is in no folder of the partition column '{name}'")
            })?;
            self.parse(index, &pairs[folder].1)
                .map_err(|error| error.context(format!("partition column '{name}' of {path}")))
        };
        let names = self.columns.iter().map(|column| column.name());
        names.enumerate().map(value).collect()
    }

    /// The partition of the file at the relative `path`.
    pub fn of_file(&self, path: &str) -> Result<Partition> {
        self.values(&pairs(super::folder::split(path).0), path)
    }

    /// The values of as many of the first columns as the path `folder` starts with.
    pub fn leading_values(&self, folder: &str) -> Partition {
        let value = |(index, (column, text)): (usize, (String, String))| {
            let is_next = same_name(self.columns.get(index)?.name(), &column);
            self.parse(index, &text).ok().filter(|_| is_next)
        };
        // What such a name means depends on who wrote each file in it.
        let is_plain = |name: &&str| !self.has_iceberg_folders || from_iceberg(name) == *name;
        let pairs = folder.split('/').take_while(is_plain).flat_map(pairs);
        pairs.enumerate().map_while(value).collect()
    }

    /// The folder `name=value` for `row` of the `values` of the column at `index`. Refuses a value
    /// that would not read back.
    pub fn folder(
        &self,
        index: usize,
        name: &str,
        values: &ArrayRef,
        row: usize,
    ) -> Result<String> {
        let options = FormatOptions::new()
            .with_null(NULL_FOLDER)
            .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
            .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f"));
        let value = values.slice(row, 1);
        let shown = relabelled(&value, &self.type_in_folder(value.data_type()))?;
        let text = (ArrayFormatter::try_new(&shown, &options)?.value(0)).try_to_string()?;
        let column = &self.columns[index];
        let value = ScalarValue::try_from_array(&value, 0)?.cast_to(column.data_type())?;
        // Hive and Spark would turn the empty string into NULL.
        if text.is_empty() || self.parse(index, &text).ok() != Some(value) {
            return exec_err!(
                "partition column '{}' has the value '{text}', which the name of a folder cannot hold",
                column.name()
            );
        }
        Ok(format!("{}={}", escape(name), escape(&text)))
    }

    fn parse(&self, index: usize, text: &str) -> Result<ScalarValue> {
        let data_type = self.columns[index].data_type();
        if text == NULL_FOLDER {
            return ScalarValue::try_new_null(data_type);
        }
        let in_folder = self.type_in_folder(data_type);
        let value = ScalarValue::try_from_string(text.to_owned(), &in_folder)?;
        match in_folder == *data_type {
            true => Ok(value),
            false => ScalarValue::try_from_array(&relabelled(&value.to_array()?, data_type)?, 0),
        }
    }

    fn type_in_folder(&self, data_type: &DataType) -> DataType {
        match (data_type, &self.zone) {
            (DataType::Timestamp(unit, _), Some(_)) => {
                DataType::Timestamp(*unit, self.zone.clone())
            }
            _ => data_type.clone(),
        }
    }
}

/// The same instants under another zone. A cast would keep the time on the clock instead.
fn relabelled(values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    let data = values.to_data().into_builder().data_type(data_type.clone());
    Ok(make_array(data.build()?))
}
