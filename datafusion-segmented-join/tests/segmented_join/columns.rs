//! Columns of every type, made from small numbers: equal numbers give equal values, and only they do.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    DenseInt64,
    GappedInt64,
    SparseInt64,
    ExtremeInt64,
    Int8,
    Int32,
    UInt64,
    Float64,
    Float32,
    Decimal128,
    Decimal256,
    Timestamp,
    Interval,
    FixedBinary,
    ShortString,
    MediumString,
    LongString,
    LargeString,
    ShortView,
    LongView,
    Binary,
    StringDictionary,
    FloatDictionary,
    RunEnds,
    List,
    LargeListOfDictionaries,
    FixedSizeList,
    ListView,
    Struct,
    Map,
    Union,
    /// Only two values, so not for keys that must tell numbers apart.
    Boolean,
    Null,
}

use Kind::*;

#[rustfmt::skip]
pub const KINDS: [Kind; 33] = [
    DenseInt64, GappedInt64, SparseInt64, ExtremeInt64, Int8, Int32, UInt64, Float64, Float32, Decimal128, Decimal256,
    Timestamp, Interval, FixedBinary, ShortString, MediumString, LongString, LargeString, ShortView, LongView,
    Binary, StringDictionary, FloatDictionary, RunEnds, List, LargeListOfDictionaries, FixedSizeList, ListView,
    Struct, Map, Union, Boolean, Null,
];

impl Kind {
    /// The number that stands for the value which `number` becomes.
    pub fn value_of(self, number: Option<i64>) -> Option<i64> {
        match self {
            Boolean => number.map(|n| n % 2),
            Null => None,
            _ => number,
        }
    }

    /// `numbers` lie in 0..120. `negative_zero` spells zero as -0.0 where the type has one.
    pub fn column(self, numbers: &[Option<i64>], negative_zero: bool) -> ArrayRef {
        let each = || numbers.iter().copied();
        let ints = |f: fn(i64) -> i64| Int64Array::from_iter(each().map(|n| n.map(f)));
        let strings = |f: fn(i64) -> String| StringArray::from_iter(each().map(|n| n.map(f)));
        let to = |array: &dyn Array, data_type: DataType| cast(array, &data_type).unwrap();
        let of = |kind: Kind| kind.column(numbers, negative_zero);
        let nulls = Some(NullBuffer::from_iter(each().map(|n| n.is_some())));
        let item = |array: &ArrayRef| Arc::new(Field::new("item", array.data_type().clone(), true));
        // A list of n % 3 + 1 items, the first of which is n; NULL lists have an item too.
        let lengths = || each().map(|n| n.unwrap_or(0) as usize % 3 + 1);
        let items = |kind: Kind| {
            let repeated = each()
                .zip(lengths())
                .flat_map(|(n, len)| (0..len).map(move |i| n.filter(|_| i != 1)));
            kind.column(&repeated.collect::<Vec<_>>(), false)
        };
        match self {
            DenseInt64 => Arc::new(ints(|n| n - 20)),
            GappedInt64 => Arc::new(ints(|n| n * 1009 - 7000)),
            SparseInt64 => Arc::new(ints(|n| n * 1_000_000_007)),
            ExtremeInt64 => Arc::new(ints(|n| {
                if n % 2 == 0 {
                    i64::MAX - n / 2
                } else {
                    i64::MIN + n / 2
                }
            })),
            Int8 => to(&ints(|n| n - 60), DataType::Int8),
            Int32 => to(&ints(|n| n * 100_003 - 500_000), DataType::Int32),
            UInt64 => Arc::new(UInt64Array::from_iter(
                each().map(|n| n.map(|n| u64::MAX - n as u64)),
            )),
            Float64 => Arc::new(Float64Array::from_iter(each().map(|n| {
                n.map(|n| match n {
                    0 if negative_zero => -0.0,
                    1 => f64::NAN,
                    n => n as f64 / 4.0,
                })
            }))),
            Float32 => to(&of(Float64), DataType::Float32),
            Decimal128 => to(&of(SparseInt64), DataType::Decimal128(30, 10)),
            Decimal256 => to(&of(SparseInt64), DataType::Decimal256(60, 30)),
            Timestamp => to(
                &of(SparseInt64),
                DataType::Timestamp(TimeUnit::Microsecond, Some("+01:00".into())),
            ),
            Interval => Arc::new(IntervalMonthDayNanoArray::from_iter(each().map(|n| {
                n.map(|n| IntervalMonthDayNano::new(n as i32 % 3, n as i32 / 3, 1))
            }))),
            FixedBinary => {
                let values = each().map(|n| n.map(|n| [0, n as u8, 7]));
                Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, 3).unwrap())
            }
            // Values that differ only in trailing zero bytes, and the empty string.
            ShortString => Arc::new(strings(|n| {
                if n < 4 {
                    "\0".repeat(n as usize)
                } else {
                    n.to_string()
                }
            })),
            MediumString => Arc::new(strings(|n| format!("{}é{n}", "m".repeat(n as usize % 27)))),
            LongString => Arc::new(strings(|n| {
                format!("{}{n}", "long ".repeat(n as usize % 70))
            })),
            LargeString => to(&of(MediumString), DataType::LargeUtf8),
            ShortView => to(&of(MediumString), DataType::Utf8View),
            LongView => to(&of(LongString), DataType::Utf8View),
            Binary => to(&of(MediumString), DataType::Binary),
            StringDictionary => dictionary(LongString, numbers, negative_zero),
            FloatDictionary => dictionary(Float64, numbers, negative_zero),
            RunEnds => {
                let ends = Int32Array::from_iter_values(1..=numbers.len() as i32);
                Arc::new(RunArray::try_new(&ends, &of(MediumString)).unwrap())
            }
            List => {
                let items = items(MediumString);
                Arc::new(ListArray::new(
                    item(&items),
                    OffsetBuffer::from_lengths(lengths()),
                    items,
                    nulls,
                ))
            }
            LargeListOfDictionaries => {
                let items = items(StringDictionary);
                Arc::new(LargeListArray::new(
                    item(&items),
                    OffsetBuffer::from_lengths(lengths()),
                    items,
                    nulls,
                ))
            }
            FixedSizeList => {
                let items = LongView.column(
                    &each().flat_map(|n| [n, Some(5)]).collect::<Vec<_>>(),
                    false,
                );
                Arc::new(FixedSizeListArray::new(item(&items), 2, items, nulls))
            }
            ListView => Arc::new(ListViewArray::from(of(List).as_list::<i32>().clone())),
            Struct => {
                let children = vec![of(Int32), of(StringDictionary), of(List)];
                let names = ["a", "b", "c"].into_iter().zip(&children);
                let fields =
                    names.map(|(name, child)| Field::new(name, child.data_type().clone(), true));
                Arc::new(StructArray::new(fields.collect(), children, nulls))
            }
            Map => {
                let mut map = MapBuilder::new(None, StringBuilder::new(), Int64Builder::new());
                for n in each() {
                    map.keys().append_value("k");
                    map.values().append_option(n);
                    map.append(n.is_some()).unwrap();
                }
                Arc::new(map.finish())
            }
            Union => {
                let children = vec![of(DenseInt64), of(MediumString)];
                let fields = children.iter().map(item);
                let fields = UnionFields::try_new([0, 1], fields).unwrap();
                let type_ids = each().map(|n| n.unwrap_or(0) as i8 % 2).collect();
                Arc::new(UnionArray::try_new(fields, type_ids, None, children).unwrap())
            }
            Boolean => Arc::new(BooleanArray::from_iter(
                each().map(|n| n.map(|n| n % 2 == 1)),
            )),
            Null => Arc::new(NullArray::new(numbers.len())),
        }
    }
}

/// Codes follow first appearance, so each batch has its own. NULL is both a key and a value.
fn dictionary(values: Kind, numbers: &[Option<i64>], negative_zero: bool) -> ArrayRef {
    let mut distinct = vec![None];
    let keys = numbers.iter().enumerate().map(|(row, number)| {
        let code = distinct
            .iter()
            .position(|known| known == number)
            .unwrap_or_else(|| {
                distinct.push(*number);
                distinct.len() - 1
            });
        (number.is_some() || row % 2 == 0).then_some(code as i8)
    });
    let keys = Int8Array::from_iter(keys.collect::<Vec<_>>());
    Arc::new(DictionaryArray::new(
        keys,
        values.column(&distinct, negative_zero),
    ))
}
