//! The names under which engines store a bucket's files.

use std::any::Any;

use datafusion::common::{Result, plan_err};
use uuid::Uuid;

use super::partitions::escape;
use crate::BucketSpec;
use crate::hash::{HiveV1, HiveV1Varchar, HiveV2, Iceberg, Spark};

/// The engine whose file names and Parquet types a table follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Engine {
    Spark,
    Hive,
    Iceberg,
    Other,
}

impl Engine {
    pub fn of(spec: &BucketSpec) -> Self {
        match spec.hash().as_ref() as &dyn Any {
            hash if hash.is::<Spark>() => Self::Spark,
            hash if hash.is::<HiveV1>() || hash.is::<HiveV1Varchar>() => Self::Hive,
            hash if hash.is::<HiveV2>() => Self::Hive,
            hash if hash.is::<Iceberg>() => Self::Iceberg,
            _ => Self::Other,
        }
    }
}

/// The path, below its partition's folder, of the `part`th file that `write` adds to `bucket`.
pub(crate) fn path_for(spec: &BucketSpec, bucket: u32, write: Uuid, part: usize) -> String {
    let spark = format!("part-{part:05}-{write}_{bucket:05}.c000.parquet");
    let in_folder = |bucket: &dyn ToString| {
        let (column, bucket) = (escape(&spec.columns()[0]), bucket.to_string());
        format!("{column}_bucket={bucket}/{part:05}-0-{write}.parquet")
    };
    match Engine::of(spec) {
        _ if spec.null_bucket() == Some(bucket) => in_folder(&"null"),
        Engine::Iceberg => in_folder(&bucket),
        Engine::Hive => format!("{bucket:06}_0_{spark}"),
        Engine::Spark | Engine::Other => spark,
    }
}

/// The bucket that the folder `column=value` stands for, if it is Iceberg's `key_bucket=N` or
/// `key_bucket_COUNT=N`.
pub(crate) fn bucket_of_folder(
    spec: &BucketSpec,
    column: &str,
    value: &str,
) -> Result<Option<u32>> {
    // Under Spark and Hive such a folder is a partition like any other.
    if matches!(Engine::of(spec), Engine::Spark | Engine::Hive) {
        return Ok(None);
    }
    let prefix = format!("{}_bucket", spec.columns()[0].to_lowercase());
    let column = column.to_lowercase();
    match column.strip_prefix(&prefix) {
        Some("") => {}
        Some(rest) => match rest.strip_prefix('_').and_then(number) {
            Some(count) if count == u64::from(spec.count()) => {}
            Some(count) => {
                return plan_err!(
                    "its folder is one of {count} buckets, but bucket.count is {}",
                    spec.count()
                );
            }
            None => return Ok(None),
        },
        None => return Ok(None),
    }
    match (number(value), spec.null_bucket()) {
        (Some(bucket), _) => within_count(spec, bucket).map(Some),
        (None, Some(null)) if value == "null" || value == super::partitions::NULL_FOLDER => {
            Ok(Some(null))
        }
        _ => plan_err!("its folder {column}={value} names no bucket of {spec}"),
    }
}

/// The bucket in the name of a file that Spark, Hive or Trino wrote.
pub(super) fn bucket_of_file(spec: &BucketSpec, name: &str) -> Result<u32> {
    match presto(name).or_else(|| hive(name)).or_else(|| spark(name)) {
        Some(bucket) => within_count(spec, bucket),
        None => plan_err!(
            "its name holds no bucket number. Expected a name like part-00000-ID_00003.c000.parquet \
             (Spark) or 000003_0 (Hive, Trino), or with the iceberg hash a folder like {}_bucket=3",
            spec.columns()[0]
        ),
    }
}

fn within_count(spec: &BucketSpec, bucket: u64) -> Result<u32> {
    match u32::try_from(bucket) {
        Ok(bucket) if bucket < spec.count() => Ok(bucket),
        _ => plan_err!(
            "it is named as bucket {bucket}, but bucket.count is {} and buckets are numbered from 0",
            spec.count()
        ),
    }
}

/// `20180102_030405_00641_x1y2z_bucket-00003`, from Trino's early versions.
fn presto(name: &str) -> Option<u64> {
    let (query, rest) = name.split_once("_bucket-")?;
    let [date, time, counter, _] = query.split('_').collect::<Vec<_>>()[..] else {
        return None;
    };
    digits(date, 8)
        .and(digits(time, 6))
        .and(digits(counter, 5))?;
    number(rest.split(['-', '_', '.']).next()?)
}

/// `000003_0`, then anything. Spark puts `00003_0_` before a name of its own.
fn hive(name: &str) -> Option<u64> {
    let (bucket, rest) = name.split_once('_')?;
    number(rest.split(['-', '_', '.']).next()?)?;
    digits(bucket, 6).or_else(|| digits(bucket, 5).filter(|_| rest.starts_with("0_part-")))
}

/// `part-00000-ID_00003`, then any extensions. The number of a `_copy_N` is no bucket.
fn spark(name: &str) -> Option<u64> {
    let name = name.split("_copy_").next()?.strip_prefix("part-")?;
    let (task, rest) = name.strip_prefix("r-").unwrap_or(name).split_once('-')?;
    number(task).filter(|_| task.len() >= 5)?;
    digits(rest.rsplit_once('_')?.1.split('.').next()?, 5)
}

/// Whether `name` is that of a folder in which a transactional Hive table keeps its changes.
pub(super) fn is_hive_acid(name: &str) -> bool {
    let mut prefixes = ["base_", "delta_", "delete_delta_"].into_iter();
    let rest = prefixes.find_map(|prefix| name.strip_prefix(prefix));
    rest.and_then(|rest| digits(rest.split('_').next()?, 7))
        .is_some()
}

/// The id of our write in the `name` of a file. Other engines' ids are of version 4.
pub(super) fn write_of(name: &str) -> Option<Uuid> {
    (name.as_bytes().windows(uuid::fmt::Hyphenated::LENGTH))
        .filter(|text| text[8] == b'-' && text[14] == b'8')
        .find_map(|text| Uuid::try_parse_ascii(text).ok())
}

fn digits(text: &str, count: usize) -> Option<u64> {
    number(text).filter(|_| text.len() == count)
}

fn number(text: &str) -> Option<u64> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| is_digits)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn reads_each_engines_names() {
        let spec = BucketSpec::try_new(["k"], 100_000, Arc::new(Spark)).unwrap();
        let id = "f0e2964f-2517-46c6-a820-f445c19e4ec6";
        for (name, bucket) in [
            ("part-00001-ID_00007.c000.snappy.parquet", Some(7)),
            ("part-r-00001-ID_00007.gz.parquet", Some(7)),
            ("part-00001-ID_99999.c012.parquet", Some(99_999)),
            ("part-00001-ID_00007.c000_copy_1.snappy.parquet", Some(7)),
            ("00005_0_part-00000-ID_00005.c000.snappy.parquet", Some(5)),
            ("000003_0", Some(3)),
            ("000003_1_copy_2", Some(3)),
            ("000003_0.parquet", Some(3)),
            ("000002_0_ID_20261225_074053_00002_a4j5k", Some(2)),
            ("20180102_030405_00641_x1y2z_bucket-00234", Some(234)),
            ("20261225_074053_00002_a4j5k_ID", None),
            ("part-00000-ID-c000.snappy.parquet", None),
            ("part-00000-ID-c000_copy_1.snappy.parquet", None),
            ("00000-3-ID.parquet", None),
            ("data_+1.parquet", None),
            ("data_0.parquet", None),
            ("export_00003.parquet", None),
            ("2024_01.parquet", None),
            ("part-0_3.parquet", None),
        ] {
            let found = bucket_of_file(&spec, &name.replace("ID", id));
            assert_eq!(found.ok(), bucket, "{name}");
        }
    }
}
