//! What a file's partition says of its rows.

use chrono::{DateTime, Months, TimeDelta};
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::is_null;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use iceberg::spec::{
    DataFile, Literal, PartitionSpec, PrimitiveLiteral, Schema, Struct, Transform,
};

use super::schema::{array, data_type};
use crate::snapshot::{Buckets, FileSet};

/// The same for equal partitions, also after a type was widened. Empty if `spec` has none.
pub fn name(spec_id: i32, spec: &PartitionSpec, values: &Struct) -> String {
    if spec.is_unpartitioned() {
        return String::new();
    }
    let widened = values.iter().map(|value| match primitive(value) {
        Some(&PrimitiveLiteral::Int(it)) => Some(PrimitiveLiteral::Long(it.into())),
        Some(PrimitiveLiteral::Float(it)) => Some(PrimitiveLiteral::Double(f64::from(it.0).into())),
        other => other.cloned(),
    });
    format!("{spec_id} {:?}", widened.collect::<Vec<_>>())
}

fn primitive(value: Option<&Literal>) -> Option<&PrimitiveLiteral> {
    match value? {
        Literal::Primitive(value) => Some(value),
        _ => None,
    }
}

/// Gives `set` the constants, buckets and bounds that the partitions of its `files` imply.
pub fn add(set: &mut FileSet, schema: &Schema, spec: &PartitionSpec, files: &[&DataFile]) {
    for (position, field) in spec.fields().iter().enumerate() {
        let source = schema.as_struct().field_by_id(field.source_id);
        let Some(source) = source.and_then(|it| it.field_type.as_primitive_type()) else {
            continue;
        };
        let (key, data_type) = (field.source_id.to_string(), data_type(source));
        let values = files
            .iter()
            .map(|file| file.partition().iter().nth(position));
        let values = values.map(|value| primitive(value.flatten()));
        match field.transform {
            Transform::Identity => {
                (set.constants).extend(array(values, &data_type).map(|it| (key, it)));
            }
            Transform::Bucket(count) => {
                let number = |value: Option<&PrimitiveLiteral>| match value {
                    None => Some(count),
                    Some(&PrimitiveLiteral::Int(it)) => {
                        u32::try_from(it).ok().filter(|&it| it < count)
                    }
                    Some(_) => None,
                };
                if let Some(numbers) = values.map(number).collect() {
                    set.buckets.push(Buckets {
                        key,
                        count,
                        numbers,
                    });
                }
            }
            // A table may keep no bounds of a column.
            transform => {
                let ranges = values.map(|value| range(transform, value?, &data_type));
                let ranges: Vec<_> = ranges.collect();
                let end = |end: usize| {
                    let ends = ranges.iter().map(|it| Some(&it.as_ref()?[end]));
                    array(ends, &data_type)
                };
                if let Some(bounds) = set.bounds.get_mut(&key) {
                    fill(&mut bounds.min, end(0));
                    fill(&mut bounds.max, end(1));
                }
            }
        }
    }
}

fn fill(bounds: &mut ArrayRef, fallback: Option<ArrayRef>) {
    if let Some(fallback) = fallback.filter(|_| bounds.null_count() > 0)
        && let Ok(filled) = is_null(bounds).and_then(|gaps| zip(&gaps, &fallback, &*bounds))
    {
        *bounds = filled;
    }
}

/// The least and the greatest value that `transform` turns into `value`.
fn range(
    transform: Transform,
    value: &PrimitiveLiteral,
    data_type: &DataType,
) -> Option<[PrimitiveLiteral; 2]> {
    use PrimitiveLiteral::{Int, Long};
    let count = match (transform, value) {
        // The least integers wrap around to the greatest.
        (Transform::Truncate(width), &Int(it)) => {
            return Some([Int(it), Int(it.checked_add(width.try_into().ok()?)? - 1)]);
        }
        (Transform::Truncate(width), &Long(it)) => {
            return Some([Long(it), Long(it.checked_add(width.into())? - 1)]);
        }
        // Old writers were off by one before 1970, which also puts such rows in partition 0.
        (_, &Int(it)) => u32::try_from(it).ok().filter(|&it| it > 0)?,
        _ => return None,
    };
    let start = |count: u32| match transform {
        Transform::Hour => DateTime::UNIX_EPOCH.checked_add_signed(TimeDelta::hours(count.into())),
        Transform::Day => DateTime::UNIX_EPOCH.checked_add_signed(TimeDelta::days(count.into())),
        Transform::Month => DateTime::UNIX_EPOCH.checked_add_months(Months::new(count)),
        Transform::Year => {
            DateTime::UNIX_EPOCH.checked_add_months(Months::new(count.checked_mul(12)?))
        }
        _ => None,
    };
    let (first, next) = (start(count)?.timestamp(), start(count + 1)?.timestamp());
    let in_units = |unit: i64| {
        Some([
            Long(first.checked_mul(unit)?),
            Long(next.checked_mul(unit)? - 1),
        ])
    };
    match data_type {
        DataType::Date32 => Some([first, next - 1].map(|it| Int((it / 86_400) as i32))),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => in_units(1_000_000_000),
        DataType::Timestamp(..) => in_units(1_000_000),
        _ => None,
    }
}
