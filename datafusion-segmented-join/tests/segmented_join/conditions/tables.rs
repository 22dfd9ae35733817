//! Random rows of small numbers, and tables that hold those numbers in a type with the same order.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Decimal128Array, Float64Array, Int64Array, RecordBatch, StringArray, UInt64Array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::datasource::MemTable;
use datafusion::prelude::SessionContext;
use rand::prelude::*;

/// The greatest value in a row. Zero is the least.
pub const TOP: i64 = 40;

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub id: i64,
    pub k: Option<i64>,
    pub a: Option<i64>,
    pub b: Option<i64>,
}

pub fn rows(random: &mut StdRng) -> Vec<Row> {
    let count = *[0, 1, 9, 70, 70, 160, 160].choose(random).unwrap();
    let keys = *[1, 2, 3, 50].choose(random).unwrap();
    let (nulls, is_short) = (random.random_range(0.0..0.2), random.random_bool(0.5));
    let row = |id| {
        let a = random.random_range(0..=TOP);
        let b = match is_short && random.random_bool(0.95) {
            true => (a + random.random_range(-1..4)).clamp(0, TOP),
            false => random.random_range(0..=TOP),
        };
        let k = random.random_range(0..keys);
        let [k, a, b] = [k, a, b].map(|value| (!random.random_bool(nulls)).then_some(value));
        Row { id, k, a, b }
    };
    (0..count).map(row).collect()
}

#[derive(Clone, Copy, Debug)]
pub enum Encoding {
    /// The number itself, so that arithmetic works too.
    Same(fn() -> DataType),
    SignedExtremes,
    UnsignedExtremes,
    FloatExtremes,
    HugeDecimal,
    Text(fn() -> DataType),
}

pub const NUMBERS: &[Encoding] = &[
    Encoding::Same(|| DataType::Int64),
    Encoding::Same(|| DataType::Int16),
    Encoding::Same(|| DataType::Float32),
    Encoding::Same(|| DataType::Float64),
    Encoding::Same(|| DataType::Decimal128(12, 2)),
];

pub const ORDERED: &[Encoding] = &[
    Encoding::Same(|| DataType::Int32),
    Encoding::Same(|| DataType::Date32),
    Encoding::Same(|| DataType::Timestamp(TimeUnit::Microsecond, None)),
    Encoding::Same(|| DataType::Decimal256(50, 3)),
    Encoding::SignedExtremes,
    Encoding::UnsignedExtremes,
    Encoding::FloatExtremes,
    Encoding::HugeDecimal,
    Encoding::Text(|| DataType::Utf8),
    Encoding::Text(|| DataType::Utf8View),
    Encoding::Text(|| DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8))),
];

impl Encoding {
    fn column(self, values: impl Iterator<Item = Option<i64>>) -> ArrayRef {
        fn with_ends<T>(value: i64, [least, greatest]: [T; 2], between: T) -> T {
            match value {
                0 => least,
                TOP => greatest,
                _ => between,
            }
        }
        let values = values.enumerate().map(|(row, value)| Some((row, value?)));
        match self {
            Self::Same(data_type) => {
                let numbers = Int64Array::from_iter(values.map(|it| Some(it?.1)));
                cast(&numbers, &data_type()).unwrap()
            }
            Self::SignedExtremes => {
                Arc::new(Int64Array::from_iter(values.map(|it| {
                    Some(with_ends(it?.1, [i64::MIN, i64::MAX], it?.1 - 20))
                })))
            }
            Self::UnsignedExtremes => {
                Arc::new(UInt64Array::from_iter(values.map(|it| {
                    Some(with_ends(it?.1, [0, u64::MAX], (it?.1 as u64) << 58))
                })))
            }
            Self::FloatExtremes => Arc::new(Float64Array::from_iter(values.map(|it| {
                let (row, value) = it?;
                let sign = [1.0, -1.0][row % 2];
                Some(match value {
                    20 => 0f64.copysign(sign),
                    39 => f64::INFINITY,
                    _ => with_ends(
                        value,
                        [f64::NEG_INFINITY, f64::NAN.copysign(sign)],
                        (value - 20) as f64,
                    ),
                })
            }))),
            Self::HugeDecimal => {
                let huge =
                    values.map(|it| Some(i128::from(it?.1 - 20) << (4 * (it?.1 - 20).abs())));
                Arc::new(
                    Decimal128Array::from_iter(huge)
                        .with_precision_and_scale(38, 0)
                        .unwrap(),
                )
            }
            Self::Text(data_type) => {
                let text = values.map(|it| {
                    Some(with_ends(
                        it?.1,
                        [String::new(), "é".into()],
                        format!("a long prefix {:02}", it?.1),
                    ))
                });
                cast(&StringArray::from_iter(text), &data_type()).unwrap()
            }
        }
    }
}

/// Registers `rows` with the columns `id`, `k`, `a`, `b`, and `n`, which is `a` as a plain number.
pub fn register(
    ctx: &SessionContext,
    name: &str,
    rows: &[Row],
    encoding: Encoding,
    random: &mut StdRng,
) {
    let numbers = |value: fn(&Row) -> Option<i64>| {
        Arc::new(Int64Array::from_iter(rows.iter().map(value))) as ArrayRef
    };
    let all = RecordBatch::try_from_iter_with_nullable([
        ("id", numbers(|row| Some(row.id)), false),
        ("k", numbers(|row| row.k), true),
        ("a", encoding.column(rows.iter().map(|row| row.a)), true),
        ("b", encoding.column(rows.iter().map(|row| row.b)), true),
        ("n", numbers(|row| row.a), true),
    ])
    .unwrap();
    let (mut partitions, mut start) = (vec![Vec::new(); random.random_range(1..4)], 0);
    while start < rows.len() {
        let length = random.random_range(1..60).min(rows.len() - start);
        partitions
            .choose_mut(random)
            .unwrap()
            .push(all.slice(start, length));
        start += length;
    }
    let table = MemTable::try_new(all.schema(), partitions).unwrap();
    ctx.register_table(name, Arc::new(table)).unwrap();
}
