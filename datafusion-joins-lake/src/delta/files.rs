//! A snapshot's live files, with their partitions, bounds and deletion vectors.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray, StructArray, UInt64Array};
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::compute::{cast, is_null, nullif};
use datafusion::arrow::datatypes::{
    DataType, TimeUnit, TimestampMicrosecondType as Micros, UInt64Type,
};
use datafusion::common::{Result, exec_datafusion_err, internal_err};
use datafusion_segmented_join::overlay::LiveRows;
use delta_kernel::Engine;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::scan::state::{DvInfo, ScanFile};
use delta_kernel::scan::{Scan, ScanMetadata};
use url::Url;

use super::Vectors;
use crate::location::{Location, library_error};
use crate::snapshot::{Bounds, Contents, DataFile, FileSet, digest};

/// Some writers pass a decimal's bounds through a double.
const MAX_EXACT_DIGITS: u8 = 15;

pub fn read(scan: &Scan, engine: &dyn Engine) -> Result<(Contents, Vectors)> {
    let (mut contents, mut vectors) = (Contents::default(), Vectors::new());
    for batch in scan.scan_metadata(engine).map_err(library_error)? {
        let set = file_set(
            batch.map_err(library_error)?,
            scan.table_root(),
            &mut vectors,
        )?;
        contents.data.push(Arc::new(set));
    }
    Ok((contents, vectors))
}

fn file_set(batch: ScanMetadata, root: &Url, vectors: &mut Vectors) -> Result<FileSet> {
    let listed = batch.visit_scan_files(Vec::<ScanFile>::new(), |all, file| all.push(file));
    let listed = listed.map_err(library_error)?;
    let rows = batch.scan_files.apply_selection_vector();
    let rows = StructArray::from(rows.try_into_record_batch().map_err(library_error)?);
    if rows.len() != listed.len() {
        return internal_err!("the kernel lists {} files of {}", listed.len(), rows.len());
    }
    let mut statistics = fields(rows.column_by_name("stats_parsed"))?;
    let counts = counts(statistics.remove("numRecords"), rows.len())?;
    let mut set = FileSet {
        constants: fields(rows.column_by_name("partitionValues_parsed"))?,
        bounds: bounds(&statistics)?,
        ..FileSet::default()
    };
    // The protocol takes an empty partition value for NULL.
    for values in set.constants.values_mut() {
        if values.data_type() == &DataType::Utf8 {
            *values = nullif(values, &eq(values, &StringArray::new_scalar(""))?)?;
        }
    }
    for (file, rows) in listed.into_iter().zip(&counts) {
        let location = Location::of_url(&root.join(&file.path).map_err(library_error)?)?;
        // Without its value, a partition column would be looked for in the file, and be NULL.
        if let Some(name) =
            (file.partition_values.keys()).find(|it| !set.constants.contains_key(*it))
        {
            return Err(location.unreadable(format!("'{name}' is no partition column")));
        }
        if file.dv_info.has_vector() {
            vectors.insert(location.clone(), file.dv_info);
        }
        set.files.push(DataFile {
            size: file.size as u64,
            rows: rows.or(file.stats.map(|it| it.num_records)),
            version: digest(file.modification_time),
            sequence: 0,
            partition: String::new(),
            location,
        });
    }
    Ok(set)
}

/// The fields of a struct by name, NULL wherever the struct is.
fn fields(array: Option<&ArrayRef>) -> Result<HashMap<String, ArrayRef>> {
    let Some(array) = array.and_then(|it| it.as_struct_opt()) else {
        return Ok(HashMap::new());
    };
    let (gaps, names) = (is_null(array)?, array.column_names().into_iter());
    let field = |(name, values): (&str, &ArrayRef)| Ok((name.into(), nullif(values, &gaps)?));
    names.zip(array.columns()).map(field).collect()
}

fn counts(counts: Option<ArrayRef>, files: usize) -> Result<UInt64Array> {
    Ok(match counts {
        Some(counts) => cast(&counts, &DataType::UInt64)?
            .as_primitive::<UInt64Type>()
            .clone(),
        None => UInt64Array::new_null(files),
    })
}

fn bounds(statistics: &HashMap<String, ArrayRef>) -> Result<HashMap<String, Bounds>> {
    let mut greatest = fields(statistics.get("maxValues"))?;
    let mut null_counts = fields(statistics.get("nullCount"))?;
    let mut all = HashMap::new();
    for (name, min) in fields(statistics.get("minValues"))? {
        if let Some((min, max)) = greatest.remove(&name).and_then(|max| widened(min, max)) {
            let nulls = counts(null_counts.remove(&name), min.len())?;
            all.insert(name, Bounds { min, max, nulls });
        }
    }
    Ok(all)
}

/// Bounds that hold though writers cut strings short, and timestamps to milliseconds.
fn widened(min: ArrayRef, max: ArrayRef) -> Option<(ArrayRef, ArrayRef)> {
    match min.data_type() {
        DataType::Utf8 => {
            // Spark marks a cut with one of these, which do not sort last.
            let beyond = |it: &str| {
                format!(
                    "{}{}",
                    it.trim_end_matches(['\u{fffd}', '\u{7f}']),
                    char::MAX
                )
            };
            let max = max.as_string_opt::<i32>()?.iter().map(|it| it.map(beyond));
            Some((min, Arc::new(max.collect::<StringArray>())))
        }
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let moved = |times: &ArrayRef, by: i64| {
                let times = times.as_primitive_opt::<Micros>()?;
                let times = times.unary::<_, Micros>(|it| it.saturating_add(by));
                Some(Arc::new(times.with_timezone_opt(zone.clone())) as ArrayRef)
            };
            moved(&min, -999).zip(moved(&max, 999))
        }
        DataType::Decimal128(..=MAX_EXACT_DIGITS, _) | DataType::Date32 => Some((min, max)),
        other => other.is_integer().then_some((min.clone(), max)),
    }
}

pub fn live_rows(
    file: &DataFile,
    vector: &DvInfo,
    engine: &dyn Engine,
    root: &Url,
) -> Result<LiveRows> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        let location = &file.location;
        exec_datafusion_err!("cannot read the deletion vector of {location}: {cause}")
    };
    let deleted = vector.get_row_indexes(engine, root);
    let deleted = deleted.map_err(|error| unreadable(&error))?;
    let rows = (file.rows).ok_or_else(|| unreadable(&"the log does not count the file's rows"))?;
    LiveRows::without(deleted.into_iter().flatten(), rows).map_err(|it| unreadable(&it.message()))
}
