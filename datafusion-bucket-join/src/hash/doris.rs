//! Doris's `DISTRIBUTED BY HASH`.

use chrono::{DateTime, Datelike, Timelike};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use super::key_type::{KeyType, in_one_class};
use super::values::{ValueHash, hash_rows};
use super::{BucketHash, take_remainders};

const SECONDS_PER_DAY: i64 = 86_400;

/// `doris`: CRC-32 over the values as Doris stores DECIMALV3, DATEV2 and DATETIMEV2(6), in UTC.
/// Doris forbids floats, and has no binary type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Doris;

fn decimal_bytes(precision: u8) -> u8 {
    match precision {
        ..=9 => 4,
        10..=18 => 8,
        _ => 16,
    }
}

fn packed_date(date: impl Datelike) -> i32 {
    date.year() << 9 | (date.month() << 5 | date.day()) as i32
}

impl BucketHash for Doris {
    fn name(&self) -> &str {
        "doris"
    }

    fn accepts(&self, key: &DataType) -> bool {
        use KeyType::*;
        !matches!(
            KeyType::of(key),
            None | Some(Float32 | Float64 | Binary | Time | Duration | Months)
        )
    }

    fn assign(&self, keys: &[ArrayRef], count: u32, buckets: &mut [u32]) -> Result<()> {
        hash_rows(self, keys, buckets).map(|()| take_remainders(buckets, count))
    }

    fn hashes_alike(&self, a: &DataType, b: &DataType) -> bool {
        let of_width = |precision, scale| KeyType::Decimal { precision, scale };
        in_one_class(a, b, |key| match key {
            KeyType::Int32 => Some(of_width(4, 0)),
            KeyType::Int64 => Some(of_width(8, 0)),
            KeyType::Decimal { precision, scale } => {
                Some(of_width(decimal_bytes(precision), scale))
            }
            other => Some(other),
        })
    }

    fn is_remainder(&self) -> bool {
        true
    }
}

// A date beyond the calendar's range is far beyond Doris's too, so any fixed bucket will do for it.
impl ValueHash for Doris {
    const SEED: u32 = 0;

    fn null(state: u32) -> u32 {
        Self::int32(state, 0)
    }

    fn int8(state: u32, value: i8) -> u32 {
        Self::bytes(state, &value.to_le_bytes())
    }

    fn int16(state: u32, value: i16) -> u32 {
        Self::bytes(state, &value.to_le_bytes())
    }

    fn int32(state: u32, value: i32) -> u32 {
        Self::bytes(state, &value.to_le_bytes())
    }

    fn int64(state: u32, value: i64) -> u32 {
        Self::bytes(state, &value.to_le_bytes())
    }

    fn bytes(state: u32, value: &[u8]) -> u32 {
        let mut crc = crc32fast::Hasher::new_with_initial(state);
        crc.update(value);
        crc.finalize()
    }

    fn decimal(state: u32, unscaled: i128, precision: u8, _: u8) -> u32 {
        Self::bytes(
            state,
            &unscaled.to_le_bytes()[..decimal_bytes(precision).into()],
        )
    }

    fn date(state: u32, days: i32) -> u32 {
        let date = DateTime::from_timestamp(i64::from(days) * SECONDS_PER_DAY, 0);
        Self::int32(state, date.map_or(0, |date| packed_date(date.date_naive())))
    }

    fn timestamp(state: u32, micros: i64) -> u32 {
        let packed = DateTime::from_timestamp_micros(micros).map_or(0, |time| {
            let time = time.naive_utc();
            let clock = time.minute() << 26 | time.second() << 20 | (time.nanosecond() / 1000);
            i64::from(packed_date(time)) << 37 | i64::from(time.hour()) << 32 | i64::from(clock)
        });
        Self::int64(state, packed)
    }
}
