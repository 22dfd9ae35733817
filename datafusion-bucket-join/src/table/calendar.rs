//! Refuses old dates that were written in the Julian calendar.
//!
//! Spark 2 and Hive count days before 1582-10-15 as Java once did, and give times before 1900 other
//! offsets. Read as they are, such values are off by minutes to days. Later ones are the same.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::array::{Array, ArrayData, AsArray, make_array};
use datafusion::arrow::compute::{cast, min};
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::{Result, exec_err};
use datafusion::datasource::listing::PartitionedFile;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;

use super::BucketedTable;
use crate::hash::value_type;
use crate::scan::ColumnReader;

/// 1582-10-15, in days.
const FIRST_SAFE_DATE: i64 = -141_427;
/// 1900-01-01, in seconds.
const FIRST_SAFE_TIME: i64 = -2_208_988_800;

/// The columns that have passed, for the version of each file.
#[derive(Debug, Default)]
pub(super) struct CalendarChecks(Mutex<HashMap<Path, (ObjectMeta, HashSet<usize>)>>);

impl CalendarChecks {
    fn has_passed(&self, object: &ObjectMeta, columns: &[usize]) -> bool {
        (self.0.lock().get(&object.location)).is_some_and(|(version, passed)| {
            version == object && columns.iter().all(|it| passed.contains(it))
        })
    }

    fn note(&self, object: &ObjectMeta, columns: &[usize]) {
        let mut files = self.0.lock();
        let known = files.remove(&object.location).filter(|it| it.0 == *object);
        let mut passed = known.map(|it| it.1).unwrap_or_default();
        passed.extend(columns);
        files.insert(object.location.clone(), (object.clone(), passed));
    }
}

impl BucketedTable {
    /// Checks the `projection` of `files`, which others wrote.
    pub(super) async fn check_calendars(
        &self,
        state: &dyn Session,
        files: Vec<&PartitionedFile>,
        projection: Option<&Vec<usize>>,
    ) -> Result<()> {
        let fields = self.columns.file_schema().fields();
        let columns: Vec<_> = (0..fields.len())
            .filter(|index| projection.is_none_or(|read| read.contains(index)))
            .filter(|&index| holds(fields[index].data_type(), DataType::is_temporal))
            .collect();
        let checks: Vec<_> = (files.into_iter())
            .filter(|it| {
                !columns.is_empty() && !self.calendars.has_passed(&it.object_meta, &columns)
            })
            .map(|file| self.check_calendar(state, file, &columns))
            .collect();
        let at_once = self.footers(state)?.concurrency();
        stream::iter(checks).buffered(at_once).try_collect().await
    }

    async fn check_calendar(
        &self,
        state: &dyn Session,
        file: &PartitionedFile,
        columns: &[usize],
    ) -> Result<()> {
        let object = &file.object_meta;
        let schema = self.footers(state)?.raw_schema(object).await?;
        let notes = schema.metadata();
        let has = |key: &str| notes.contains_key(&format!("org.apache.spark.{key}"));
        let is_before = |release: &str| {
            (notes.get("org.apache.spark.version")).is_some_and(|it| it.starts_with(release))
        };
        let is_hive = (notes.get("writer.date.proleptic")).is_some_and(|it| it == "false");
        let old_dates = is_hive || has("legacyDateTime") || is_before("2.");
        let old_times = old_dates || has("legacyINT96") || is_before("3.0.");
        for &column in columns.iter().filter(|_| old_times) {
            let statistics = file.statistics.as_ref();
            let least =
                statistics.and_then(|it| it.column_statistics[column].min_value.get_value());
            let is_old = match least.filter(|least| !least.is_null()) {
                Some(least) => has_old_value(&least.to_array()?.to_data(), old_dates)?,
                // INT96 columns and nested ones have no statistics.
                None => {
                    let scan = self.scan_of_no_files(state).await?;
                    let reader = ColumnReader::try_new(&scan, vec![column], state.task_ctx())?;
                    let (mut batches, mut is_old) = (reader.open(object, None)?, false);
                    while !is_old && let Some(batch) = batches.try_next().await? {
                        is_old = has_old_value(&batch.column(0).to_data(), old_dates)?;
                    }
                    is_old
                }
            };
            if is_old {
                return exec_err!(
                    "column '{}' of {} has a date before 1582-10-15 or a timestamp before 1900, in \
                     the legacy calendar of Spark 2 and Hive, and would be read shifted. Have Spark \
                     write the file again with spark.sql.parquet.datetimeRebaseModeInWrite and \
                     int96RebaseModeInWrite set to CORRECTED",
                    self.columns.file_schema().field(column).name(),
                    object.location
                );
            }
        }
        self.calendars.note(object, columns);
        Ok(())
    }
}

/// Whether `data_type`, or one nested in it, passes `test`.
fn holds(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    match value_type(data_type) {
        DataType::List(inner) | DataType::LargeList(inner) | DataType::Map(inner, _) => {
            holds(inner.data_type(), test)
        }
        DataType::Struct(fields) => fields.iter().any(|it| holds(it.data_type(), test)),
        other => test(other),
    }
}

fn has_old_value(values: &ArrayData, counts_dates: bool) -> Result<bool> {
    let first_safe = match values.data_type() {
        DataType::Date32 if counts_dates => FIRST_SAFE_DATE,
        DataType::Timestamp(TimeUnit::Second, _) => FIRST_SAFE_TIME,
        DataType::Timestamp(TimeUnit::Millisecond, _) => FIRST_SAFE_TIME * 1_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => FIRST_SAFE_TIME * 1_000_000,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => FIRST_SAFE_TIME * 1_000_000_000,
        _ => {
            let mut children = values.child_data().iter();
            return children.try_fold(false, |found, it| {
                Ok(found || has_old_value(it, counts_dates)?)
            });
        }
    };
    let numbers = cast(&make_array(values.clone()), &DataType::Int64)?;
    Ok(min(numbers.as_primitive::<Int64Type>()).is_some_and(|least| least < first_safe))
}
