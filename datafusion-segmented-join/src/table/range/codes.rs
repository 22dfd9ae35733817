//! Turns the operands of a bound into 64-bit codes, so that it reads `build code >= probe code`.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::{cast, concat, sort};
use datafusion::arrow::datatypes::{
    ArrowNativeType, DataType, Decimal128Type, Float64Type, Int64Type, IntervalMonthDayNanoType,
    IntervalUnit, TimeUnit,
};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion_joins_common::cast::interval_nanos;

use crate::condition::{
    BUILD, Bound, Comparison, Difference, PROBE, canonical, encode_rows, is_string,
};
use crate::gather::is_valid;
use crate::table::{evaluate, is_true};

const SIGN: u64 = 1 << 63;
/// By side, the code that passes against any other.
const ALWAYS: [u64; 2] = [u64::MAX, 0];

/// The codes of one batch. A row that is not `valid` has no match.
pub struct Codes {
    pub values: Vec<u64>,
    pub valid: Option<NullBuffer>,
}

/// How values become codes. It is chosen from the build side's values.
#[derive(Default)]
pub enum Scale {
    /// The value fits in a code. A decimal of the probe side that does not is beyond all build values.
    #[default]
    Direct,
    /// The build side's distinct values, sorted. Each has an odd code, and the gaps have the even ones.
    Ranks(BinaryViewArray),
    /// For a [`Difference`]: the least and the greatest term of the build side.
    Approximate(f64, f64),
}

impl Scale {
    /// The scale for `bound`, and the codes of the build side's `segments`.
    pub fn of_build(bound: &Bound, segments: &[RecordBatch]) -> Result<(Self, Vec<Codes>)> {
        let (mut scale, mut codes) = (Self::Direct, Vec::new());
        match bound {
            Bound::Comparison(bound) => {
                let values = segments.iter().map(|it| operand(bound, BUILD, it));
                let values = values.collect::<Result<Vec<_>>>()?;
                if !values.iter().all(fits_in_code) {
                    scale = Self::Ranks(distinct_sorted(&values)?);
                }
                for (values, segment) in values.iter().zip(segments) {
                    codes.push(scale.compared(bound, BUILD, values, segment)?);
                }
            }
            Bound::Difference(bound) => {
                let (mut least, mut greatest) = (0f64, 0f64);
                for segment in segments {
                    codes.push(approximate(bound, BUILD, segment, |term| {
                        (least, greatest) = (least.min(term), greatest.max(term));
                        false
                    })?);
                }
                scale = Self::Approximate(least, greatest);
            }
        }
        Ok((scale, codes))
    }

    pub fn of_probe(&self, bound: &Bound, batch: &RecordBatch) -> Result<Codes> {
        match (bound, self) {
            (Bound::Comparison(bound), _) => {
                self.compared(bound, PROBE, &operand(bound, PROBE, batch)?, batch)
            }
            (Bound::Difference(bound), &Self::Approximate(least, greatest)) => {
                let wraps_at = bound.wraps_at * (1.0 - bound.tolerance);
                approximate(bound, PROBE, batch, |term| {
                    term + greatest >= wraps_at || term + least <= -wraps_at
                })
            }
            _ => datafusion::common::internal_err!("a difference has an approximate scale"),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Ranks(values) => values.get_buffer_memory_size(),
            _ => 0,
        }
    }

    fn compared(
        &self,
        bound: &Comparison,
        side: usize,
        values: &ArrayRef,
        batch: &RecordBatch,
    ) -> Result<Codes> {
        let mut codes = match self {
            Self::Ranks(ranked) => ranks(ranked, &as_bytes(values)?),
            _ => direct(values),
        };
        if !bound.is_build_greater {
            codes.iter_mut().for_each(|code| *code = !*code);
        }
        let mut valid = values.logical_nulls();
        if side == PROBE && bound.is_strict {
            if codes.contains(&u64::MAX) {
                let has_next =
                    BooleanBuffer::collect_bool(codes.len(), |row| codes[row] < u64::MAX);
                valid = NullBuffer::union(valid.as_ref(), Some(&has_next.into()));
            }
            codes
                .iter_mut()
                .for_each(|code| *code = code.saturating_add(1));
        }
        if bound.unless[1 - side].is_some() {
            // A row that fails every comparison still pairs with those that need none.
            let nulls = valid.take().map(|valid| !valid.inner());
            let nulls = nulls.iter().flat_map(BooleanBuffer::set_indices);
            nulls.for_each(|row| codes[row] = !ALWAYS[side]);
        }
        if let Some(unless) = &bound.unless[side] {
            let is_open = is_true(unless, batch)?;
            is_open
                .set_indices()
                .for_each(|row| codes[row] = ALWAYS[side]);
            valid = valid.map(|valid| (valid.inner() | &is_open).into());
        }
        Ok(Codes {
            values: codes,
            valid,
        })
    }
}

fn operand(bound: &Comparison, side: usize, batch: &RecordBatch) -> Result<ArrayRef> {
    canonical(evaluate(&bound.operands[side], batch)?, &bound.key_type)
}

fn fits_in_code(values: &ArrayRef) -> bool {
    match values.data_type() {
        DataType::Decimal128(..) => {
            let mut values = values.as_primitive::<Decimal128Type>().iter().flatten();
            values.all(|value| value.unsigned_abs() < i64::MAX as u128)
        }
        DataType::Float16 | DataType::Interval(IntervalUnit::DayTime) => false,
        other => other.primitive_width().is_some_and(|bytes| bytes <= 8),
    }
}

fn direct(values: &ArrayRef) -> Vec<u64> {
    fn map<T: ArrowNativeType>(values: &ArrayRef, code: impl Fn(T) -> u64) -> Vec<u64> {
        let data = values.to_data();
        let values = &data.buffer::<T>(0)[..values.len()];
        values.iter().map(|&value| code(value)).collect()
    }
    let signed = |value: i64| value as u64 ^ SIGN;
    match (values.data_type(), values.data_type().primitive_width()) {
        (DataType::UInt8, _) => map::<u8>(values, u64::from),
        (DataType::UInt16, _) => map::<u16>(values, u64::from),
        (DataType::UInt32, _) => map::<u32>(values, u64::from),
        (DataType::UInt64, _) => map::<u64>(values, u64::from),
        (DataType::Float32, _) => map(values, |bits: u32| of_float_bits(u64::from(bits) << 32)),
        (DataType::Float64, _) => map(values, of_float_bits),
        (_, Some(1)) => map(values, |value: i8| signed(value.into())),
        (_, Some(2)) => map(values, |value: i16| signed(value.into())),
        (_, Some(4)) => map(values, |value: i32| signed(value.into())),
        (_, Some(8)) => map(values, signed),
        _ => map(values, |value: i128| {
            signed(value.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
        }),
    }
}

/// Keeps the total order of floats, which is the one that DataFusion compares by.
fn of_float_bits(bits: u64) -> u64 {
    bits ^ ((bits as i64 >> 63) as u64 | SIGN)
}

/// Bytes that sort as `values` do.
fn as_bytes(values: &ArrayRef) -> Result<BinaryViewArray> {
    let bytes = match is_string(values.data_type()) {
        true => values.clone(),
        false => encode_rows(values.clone())?,
    };
    Ok(cast(&bytes, &DataType::BinaryView)?
        .as_binary_view()
        .clone())
}

fn distinct_sorted(segments: &[ArrayRef]) -> Result<BinaryViewArray> {
    let segments = segments.iter().map(as_bytes).collect::<Result<Vec<_>>>()?;
    let segments: Vec<_> = segments.iter().map(|it| it as &dyn Array).collect();
    let sorted = sort(&concat(&segments)?, None)?;
    let mut last = None;
    let values = sorted.as_binary_view().iter().flatten();
    let distinct = values.filter(|&value| last.replace(value) != Some(value));
    Ok(BinaryViewArray::from_iter_values(distinct))
}

fn ranks(ranked: &BinaryViewArray, values: &BinaryViewArray) -> Vec<u64> {
    let code = |value: &[u8]| {
        let (mut low, mut high) = (0, ranked.len());
        while low < high {
            let middle = low.midpoint(high);
            match ranked.value(middle).cmp(value) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => return 2 * middle as u64 + 1,
            }
        }
        2 * low as u64
    };
    values.iter().map(|value| value.map_or(0, code)).collect()
}

/// The codes of one side's terms. `may_wrap` sees each finite operand, times its factor.
fn approximate(
    bound: &Difference,
    side: usize,
    batch: &RecordBatch,
    mut may_wrap: impl FnMut(f64) -> bool,
) -> Result<Codes> {
    let (terms, mut valid) = as_floats(&bound.operands[side], batch)?;
    let mut limits = vec![0.0; terms.len()];
    if bound.limit_side == side {
        let has_limit;
        (limits, has_limit) = as_floats(&bound.limit, batch)?;
        valid = NullBuffer::union(valid.as_ref(), has_limit.as_ref());
    }
    let code = |(row, (term, limit)): (usize, (f64, f64))| {
        let sum = term + limit + (term.abs() + limit.abs()) * bound.tolerance + bound.slack / 2.0;
        if !is_valid(&valid, row) || bound.is_absolute && !term.is_finite() && limit.is_finite() {
            return !ALWAYS[side];
        }
        if term.is_finite() && may_wrap(term) || !sum.is_finite() {
            return ALWAYS[side];
        }
        // Adding zero takes the sign off a negative one.
        of_float_bits(([sum, -sum][side] + 0.0).to_bits())
    };
    let values = terms
        .into_iter()
        .zip(limits)
        .enumerate()
        .map(code)
        .collect();
    Ok(Codes { values, valid })
}

fn as_floats(
    (expr, factor): &(PhysicalExprRef, f64),
    batch: &RecordBatch,
) -> Result<(Vec<f64>, Option<NullBuffer>)> {
    let values = evaluate(expr, batch)?;
    let in_seconds = |unit: f64| -> Result<Vec<f64>> {
        let counts = cast(&values, &DataType::Int64)?;
        let counts = counts.as_primitive::<Int64Type>().values().iter();
        Ok(counts.map(|&count| count as f64 * unit * factor).collect())
    };
    let floats = match values.data_type() {
        DataType::Date32 => in_seconds(86_400.0)?,
        DataType::Timestamp(unit, _) | DataType::Duration(unit) => in_seconds(match unit {
            TimeUnit::Second => 1.0,
            TimeUnit::Millisecond => 1e-3,
            TimeUnit::Microsecond => 1e-6,
            TimeUnit::Nanosecond => 1e-9,
        })?,
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let intervals = values.as_primitive::<IntervalMonthDayNanoType>().values();
            let seconds = intervals.iter().map(|&it| interval_nanos(it) as f64 * 1e-9);
            seconds.map(|seconds| seconds * factor).collect()
        }
        _ => {
            let floats = cast(&values, &DataType::Float64)?;
            let floats = floats.as_primitive::<Float64Type>().values().iter();
            floats.map(|value| value * factor).collect()
        }
    };
    Ok((floats, values.logical_nulls()))
}
