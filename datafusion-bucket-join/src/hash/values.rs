//! Runs a hash over columns: one tight loop for each pair of hash and Arrow type.

use datafusion::arrow::array::{Array, ArrayAccessor, ArrayRef, AsArray, PrimitiveArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, TimeUnit,
};
use datafusion::common::{Result, exec_err};

use super::key_type::KeyType;
use super::{BucketHash, decoded};

const MILLIS_PER_DAY: i64 = 86_400_000;

/// How a hash takes one more value into a row's `state`. The defaults hash a type as the integer
/// that holds it.
pub trait ValueHash: BucketHash {
    const SEED: u32;
    /// The unit in which a time of day is hashed.
    const TIME_UNIT: TimeUnit = TimeUnit::Microsecond;

    fn null(state: u32) -> u32;
    fn int32(state: u32, value: i32) -> u32;
    fn int64(state: u32, value: i64) -> u32;
    fn bytes(state: u32, value: &[u8]) -> u32;
    fn decimal(state: u32, unscaled: i128, precision: u8, scale: u8) -> u32;

    fn int8(state: u32, value: i8) -> u32 {
        Self::int32(state, value.into())
    }

    fn int16(state: u32, value: i16) -> u32 {
        Self::int32(state, value.into())
    }

    fn float32(state: u32, value: f32) -> u32 {
        Self::int32(state, java_bits_32(value + 0.0))
    }

    fn float64(state: u32, value: f64) -> u32 {
        Self::int64(state, java_bits_64(value + 0.0))
    }

    fn date(state: u32, days: i32) -> u32 {
        Self::int32(state, days)
    }

    fn timestamp(state: u32, micros: i64) -> u32 {
        Self::int64(state, micros)
    }
}

/// Java's `floatToIntBits`, which has one NaN.
pub fn java_bits_32(value: f32) -> i32 {
    if value.is_nan() {
        0x7fc0_0000
    } else {
        value.to_bits() as i32
    }
}

/// Java's `doubleToLongBits`, which has one NaN.
pub fn java_bits_64(value: f64) -> i64 {
    if value.is_nan() {
        0x7ff8 << 48
    } else {
        value.to_bits() as i64
    }
}

/// Calls `hash` on the shortest big-endian two's complement of `value`: Java's `BigInteger.toByteArray`.
pub fn with_shortest_bytes(value: i128, hash: impl FnOnce(&[u8]) -> u32) -> u32 {
    let sign_bits = (value ^ (value >> 127)).leading_zeros() as usize;
    hash(&value.to_be_bytes()[(sign_bits - 1) / 8..])
}

/// Writes the hash of each row of `keys` to `states`.
pub fn hash_rows<H: ValueHash>(hash: &H, keys: &[ArrayRef], states: &mut [u32]) -> Result<()> {
    states.fill(H::SEED);
    for key in keys {
        let key = decoded(key)?;
        match KeyType::of(key.data_type()).filter(|_| hash.accepts(key.data_type())) {
            Some(key_type) => Column::<H>::new(states).add(&key, key_type)?,
            None => {
                let (name, data_type) = (hash.name(), key.data_type());
                return exec_err!("the {name} hash does not take {data_type} as a bucket key");
            }
        }
    }
    Ok(())
}

struct Column<'a, H> {
    states: &'a mut [u32],
    hash: std::marker::PhantomData<H>,
}

impl<'a, H: ValueHash> Column<'a, H> {
    fn new(states: &'a mut [u32]) -> Self {
        Self {
            states,
            hash: std::marker::PhantomData,
        }
    }

    fn add(self, key: &ArrayRef, key_type: KeyType) -> Result<()> {
        match key_type {
            KeyType::Boolean | KeyType::Int8 => self.numbers::<Int8Type>(key, H::int8),
            KeyType::Int16 => self.numbers::<Int16Type>(key, H::int16),
            KeyType::Int32 => self.numbers::<Int32Type>(key, H::int32),
            KeyType::Int64 => self.numbers::<Int64Type>(key, H::int64),
            KeyType::Float32 => self.numbers::<Float32Type>(key, H::float32),
            KeyType::Float64 => self.numbers::<Float64Type>(key, H::float64),
            KeyType::Decimal { precision, scale } => {
                let key = cast(key, &DataType::Decimal128(precision, scale as i8))?;
                self.primitives(key.as_primitive::<Decimal128Type>(), |state, unscaled| {
                    H::decimal(state, unscaled, precision, scale)
                });
                Ok(())
            }
            KeyType::String | KeyType::Binary => {
                self.strings(key);
                Ok(())
            }
            KeyType::Date if *key.data_type() == DataType::Date64 => self
                .numbers::<Int64Type>(key, |state, millis| {
                    H::date(state, millis.div_euclid(MILLIS_PER_DAY) as i32)
                }),
            KeyType::Date => self.numbers::<Int32Type>(key, H::date),
            KeyType::Timestamp => self.ticks(key, TimeUnit::Microsecond, H::timestamp),
            KeyType::Time => self.ticks(key, H::TIME_UNIT, H::int64),
            KeyType::Duration => self.ticks(key, TimeUnit::Microsecond, H::int64),
            KeyType::Months => {
                let months = key
                    .to_data()
                    .into_builder()
                    .data_type(DataType::Int32)
                    .build()?;
                self.primitives::<Int32Type>(&months.into(), H::int32);
                Ok(())
            }
        }
    }

    fn numbers<T: ArrowPrimitiveType>(
        self,
        key: &ArrayRef,
        step: impl Fn(u32, T::Native) -> u32,
    ) -> Result<()> {
        self.primitives::<T>(cast(key, &T::DATA_TYPE)?.as_primitive(), step);
        Ok(())
    }

    /// Hashes a temporal column in `unit`, rounding down.
    fn ticks(self, key: &ArrayRef, unit: TimeUnit, step: impl Fn(u32, i64) -> u32) -> Result<()> {
        use DataType::{Duration, Time32, Time64, Timestamp};
        let per_second = |unit: &TimeUnit| match unit {
            TimeUnit::Second => 1,
            TimeUnit::Millisecond => 1_000,
            TimeUnit::Microsecond => 1_000_000,
            TimeUnit::Nanosecond => 1_000_000_000_i64,
        };
        let wanted = per_second(&unit);
        let given = match key.data_type() {
            Timestamp(unit, _) | Time32(unit) | Time64(unit) | Duration(unit) => per_second(unit),
            _ => wanted,
        };
        let (divisor, factor) = (given / wanted, wanted / given);
        if divisor > 1 {
            self.numbers::<Int64Type>(key, |state, ticks| step(state, ticks.div_euclid(divisor)))
        } else {
            self.numbers::<Int64Type>(key, |state, ticks| step(state, ticks.wrapping_mul(factor)))
        }
    }

    fn strings(self, key: &ArrayRef) {
        let text = |state, value: &str| H::bytes(state, value.as_bytes());
        match key.data_type() {
            DataType::Utf8 => self.each(key.as_string::<i32>(), text),
            DataType::LargeUtf8 => self.each(key.as_string::<i64>(), text),
            DataType::Utf8View => self.each(key.as_string_view(), text),
            DataType::Binary => self.each(key.as_binary::<i32>(), H::bytes),
            DataType::LargeBinary => self.each(key.as_binary::<i64>(), H::bytes),
            DataType::BinaryView => self.each(key.as_binary_view(), H::bytes),
            _ => self.each(key.as_fixed_size_binary(), H::bytes),
        }
    }

    fn primitives<T: ArrowPrimitiveType>(
        self,
        key: &PrimitiveArray<T>,
        step: impl Fn(u32, T::Native) -> u32,
    ) {
        if key.null_count() > 0 {
            return self.each(key, step);
        }
        for (state, &value) in self.states.iter_mut().zip(key.values()) {
            *state = step(*state, value);
        }
    }

    fn each<A: ArrayAccessor>(self, key: A, step: impl Fn(u32, A::Item) -> u32) {
        let nulls = key.nulls();
        for (row, state) in self.states.iter_mut().enumerate() {
            *state = match nulls.is_some_and(|nulls| nulls.is_null(row)) {
                true => H::null(*state),
                false => step(*state, key.value(row)),
            };
        }
    }
}
