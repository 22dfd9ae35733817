//! The hashes against the vectors of their engines.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BinaryArray, Date32Array, DictionaryArray, Int8Array, Int32Array, Int64Array,
    RunArray, StringArray, TimestampMicrosecondArray, TimestampNanosecondArray, new_null_array,
};
use datafusion::arrow::compute::{cast, concat};
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion_bucket_join::BucketSpec;
use datafusion_bucket_join::hash::{BucketHashes, Iceberg, Spark};
use serde_json::Value;

use crate::table::lake::{DATA, assert_mentions};

/// Each hash, with the types of its vectors that it refuses.
const HASHES: [(&str, &[&str]); 5] = [
    ("spark", &[]),
    (
        "hive-v1",
        &["Binary", "Float32", "Float64", "Timestamp(us)"],
    ),
    ("hive-v2", &["Binary", "Timestamp(us)"]),
    ("iceberg", &["Boolean", "Float32", "Float64"]),
    ("doris", &["Float32", "Float64", "Binary"]),
];

fn parse_type(name: &str) -> DataType {
    name.replace("(us)", "(µs)").parse().unwrap()
}

fn spec(hash: &str, columns: usize, count: u32) -> BucketSpec {
    let names = (0..columns).map(|column| format!("c{column}"));
    BucketSpec::try_new(names, count, BucketHashes::default().get(hash).unwrap()).unwrap()
}

fn array(data_type: &DataType, value: &Value) -> ArrayRef {
    let text = value.as_str().map_or(value.to_string(), String::from);
    match data_type {
        _ if value.is_null() => new_null_array(data_type, 1),
        DataType::Binary => {
            let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
            let bytes: Vec<_> = (0..text.len()).step_by(2).map(byte).collect();
            Arc::new(BinaryArray::from_iter_values([bytes]))
        }
        DataType::Date32 => Arc::new(Date32Array::from(vec![text.parse::<i32>().unwrap()])),
        DataType::Timestamp(..) => Arc::new(TimestampMicrosecondArray::from(vec![
            text.parse::<i64>().unwrap(),
        ])),
        _ => cast(&StringArray::from(vec![text]), data_type).unwrap(),
    }
}

/// The one value of `plain` in every Arrow type and encoding that holds it.
fn encodings(plain: &ArrayRef) -> Vec<ArrayRef> {
    use DataType::*;
    let types = match *plain.data_type() {
        Utf8 => vec![LargeUtf8, Utf8View],
        Binary => vec![LargeBinary, BinaryView],
        Date32 => vec![Date64],
        Int16 => vec![UInt8],
        Int32 => vec![UInt16],
        Int64 => vec![UInt32],
        Decimal128(9, scale) => vec![Decimal32(9, scale), Decimal64(9, scale)],
        Decimal128(precision, scale) => vec![Decimal256(precision, scale)],
        Timestamp(..) => vec![
            Timestamp(TimeUnit::Second, None),
            Timestamp(TimeUnit::Millisecond, Some("+00:00".into())),
            Timestamp(TimeUnit::Nanosecond, None),
        ],
        _ => vec![],
    };
    let is_same =
        |other: &ArrayRef| cast(other, plain.data_type()).is_ok_and(|back| &back == plain);
    let casts = types
        .iter()
        .filter_map(|data_type| cast(plain, data_type).ok());
    let mut all: Vec<_> = casts.filter(is_same).collect();
    let padded = concat(&[&new_null_array(plain.data_type(), 1), plain]).unwrap();
    all.push(padded.slice(1, 1));
    all.push(Arc::new(DictionaryArray::new(
        Int8Array::from(vec![1]),
        padded,
    )));
    all.push(Arc::new(
        RunArray::try_new(&Int32Array::from(vec![3]), plain)
            .unwrap()
            .slice(2, 1),
    ));
    all
}

#[test]
fn every_encoding_gets_the_engines_bucket() {
    for (hash, refused) in HASHES {
        let vectors = std::fs::read_to_string(format!("{DATA}/hash-vectors/{hash}.jsonl")).unwrap();
        let mut checked = 0;
        for line in vectors.lines() {
            let case: Value = serde_json::from_str(line).unwrap();
            let types = case["types"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it.as_str().unwrap());
            let values = types.clone().zip(case["values"].as_array().unwrap());
            let keys: Vec<_> = values
                .map(|(name, value)| array(&parse_type(name), value))
                .collect();
            if types.clone().any(|name| refused.contains(&name)) {
                assert!(
                    spec(hash, keys.len(), 4).buckets(&keys).is_err(),
                    "{hash}: {line}"
                );
                continue;
            }
            let mut variants = vec![keys.clone()];
            for (column, key) in keys.iter().enumerate() {
                for encoded in encodings(key) {
                    variants.push(keys.clone());
                    variants.last_mut().unwrap()[column] = encoded;
                }
            }
            let mut expected = Vec::new();
            for (count, bucket) in case["buckets"].as_object().unwrap() {
                let count: u32 = count.parse().unwrap();
                expected.push((count, bucket.as_u64().map_or(count, |it| it as u32)));
            }
            // Two large coprime counts pin down the whole hash.
            for count in [65_536, 99_991] {
                let number = case["hash"].as_i64().map(|number| match hash {
                    "spark" | "doris" => number,
                    _ => number & i64::from(i32::MAX),
                });
                expected.push((
                    count,
                    number.map_or(count, |it| it.rem_euclid(count.into()) as u32),
                ));
            }
            for (count, bucket) in expected {
                for keys in &variants {
                    let found = spec(hash, keys.len(), count).buckets(keys).unwrap();
                    assert_eq!(found, [bucket], "{hash} into {count}: {line} as {keys:?}");
                }
            }
            checked += 1;
        }
        assert!(checked >= 150, "{hash}: only {checked} vectors");
    }
}

#[test]
fn nanoseconds_round_down_to_microseconds() {
    let nanos: ArrayRef = Arc::new(TimestampNanosecondArray::from(vec![1_999, -1]));
    let micros: ArrayRef = Arc::new(TimestampMicrosecondArray::from(vec![1, -1]));
    for hash in ["spark", "iceberg", "doris"] {
        let [nanos, micros] = [&nanos, &micros].map(|key| {
            spec(hash, 1, 99_991)
                .buckets(std::slice::from_ref(key))
                .unwrap()
        });
        assert_eq!(nanos, micros);
    }
}

#[test]
fn types_that_are_said_to_hash_alike_do() {
    let types = "Int8 Int16 Int32 Int64 UInt8 UInt32 UInt64 Float32 Float64 Decimal128(9,0) Decimal128(18,0) Decimal128(20,0) Decimal128(9,2) Decimal128(18,2) Decimal128(19,2) Decimal128(38,2)";
    let types: Vec<_> = types.split(' ').map(parse_type).collect();
    for (name, _) in HASHES {
        let spec = spec(name, 1, 99_991);
        for (a, b) in types.iter().flat_map(|a| types.iter().map(move |b| (a, b))) {
            if spec.hash().accepts(a) && spec.hash().accepts(b) && spec.hash().hashes_alike(a, b) {
                let least = if a.is_unsigned_integer() || b.is_unsigned_integer() {
                    0
                } else {
                    -128
                };
                let values = Int64Array::from_iter_values(least..128);
                let [x, y] = [a, b].map(|it| spec.buckets(&[cast(&values, it).unwrap()]).unwrap());
                assert_eq!(x, y, "{name}: {a} and {b}");
            }
        }
    }
}

#[test]
fn refused_types_are_named() {
    for (hash, refused) in HASHES {
        for name in refused
            .iter()
            .chain(&["List(Int32)", "Struct(\"a\": Int32)"])
        {
            let data_type = parse_type(name);
            let schema = Schema::new(vec![Field::new("c0", data_type.clone(), true)]);
            let error = spec(hash, 1, 4)
                .key_indices(&schema)
                .unwrap_err()
                .to_string();
            assert_mentions(&error, &["'c0'", hash, &data_type.to_string()]);
        }
    }
}

#[test]
fn bad_specs_are_refused() {
    let refusal = |columns: &[&str], count| {
        BucketSpec::try_new(columns.iter().copied(), count, Arc::new(Iceberg))
            .unwrap_err()
            .to_string()
    };
    assert_mentions(&refusal(&["a"], 0), &["from 1 to 100000"]);
    assert_mentions(&refusal(&[], 4), &["at least one"]);
    assert_mentions(&refusal(&["a", "a"], 4), &["'a' twice"]);
    assert_mentions(&refusal(&["a", "b"], 4), &["one bucket column"]);
    let taken = BucketHashes::default().with(Arc::new(Spark)).unwrap_err();
    assert_mentions(&taken.to_string(), &["'spark' already"]);
}
