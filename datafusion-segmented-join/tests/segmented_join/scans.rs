//! Parquet files as our own scan reads them, against the rows that were written.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::file::properties::{WriterProperties, WriterVersion};
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::prelude::*;

use crate::session::{config, execute, installed, metric, run, try_run};

const TYPES: [(&str, DataType); 12] = [
    ("tiny", DataType::Int8),
    ("small", DataType::Int16),
    ("int", DataType::Int32),
    ("long", DataType::Int64),
    ("real", DataType::Float32),
    ("double", DataType::Float64),
    ("day", DataType::Date32),
    ("moment", DataType::Timestamp(TimeUnit::Microsecond, None)),
    ("cents", DataType::Decimal128(9, 2)),
    ("price", DataType::Decimal128(15, 2)),
    ("wide", DataType::Decimal128(30, 4)),
    ("text", DataType::Utf8),
];

fn random_column(
    rng: &mut StdRng,
    rows: usize,
    data_type: &DataType,
    may_be_null: bool,
) -> ArrayRef {
    let values = *[1, 3, 50, 70_000].choose(rng).unwrap();
    let repeats = *[0.0, 0.0, 0.9].choose(rng).unwrap();
    let null_share = *[0.0, 0.05, 0.5, 1.0].choose(rng).unwrap() * f64::from(may_be_null);
    let (mut last, is_tiny) = (Some(0), data_type.primitive_width() < Some(4));
    let numbers = (0..rows).map(|_| {
        if !rng.random_bool(repeats) {
            let value: i64 = rng.random_range(-values..values);
            let value = if is_tiny && *data_type != DataType::Utf8 {
                value % 100
            } else {
                value
            };
            last = (!rng.random_bool(null_share)).then_some(value);
        }
        last
    });
    let numbers = Int64Array::from_iter(numbers);
    let stem = *["ab", "é"].choose(rng).unwrap();
    let text = |it: Option<i64>| {
        Some(stem.repeat(it?.unsigned_abs() as usize % 9) + &"1"[..usize::from(it? < 0)])
    };
    match data_type {
        DataType::Utf8 => Arc::new(StringArray::from_iter(numbers.iter().map(text))),
        other => cast(&numbers, other).unwrap(),
    }
}

fn write(path: &Path, batch: &RecordBatch, properties: WriterProperties) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
}

fn random_layout(rng: &mut StdRng) -> WriterProperties {
    let mut pick = |choices: &[usize]| *choices.choose(rng).unwrap();
    let version = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0][pick(&[0, 1])];
    WriterProperties::builder()
        .set_writer_version(version)
        .set_encoding(Encoding::PLAIN)
        .set_dictionary_enabled(pick(&[0, 1, 1, 1]) == 1)
        .set_dictionary_page_size_limit(pick(&[200, 1 << 20, 1 << 20]))
        .set_write_batch_size(pick(&[7, 100]))
        .set_data_page_row_count_limit(pick(&[30, 333, 20_000]))
        .set_max_row_group_row_count(Some(pick(&[170, 700, 20_000])))
        .build()
}

async fn ours_on(folder: &Path, config: SessionConfig) -> SessionContext {
    let ctx = installed(config.set_usize("datafusion.optimizer.repartition_file_min_size", 1));
    let create = format!(
        "SET segmented_join.segment_rows = 16; \
         CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}/'",
        folder.display()
    );
    execute(&ctx, &create).await;
    ctx
}

#[tokio::test]
async fn every_type_and_layout_gives_the_rows_that_were_written() {
    let terms = [
        "tiny > 0",
        "small IS NULL",
        "int BETWEEN -2 AND 2",
        "(cents < 0 OR cents IS NULL)",
        "text LIKE '%b1'",
        "text <> ''",
        "price > wide",
        "day < DATE '1970-01-01'",
        "double >= 1",
    ];
    let mut rows_dropped = 0;
    for seed in 0..30 {
        let (mut rng, folder) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        let may_be_null = rng.random_bool(0.8);
        let batches = ["0.parquet", "1.parquet"].map(|name| {
            let rows = rng.random_range(100..1200);
            let column = |it: &(_, _)| {
                (
                    it.0,
                    random_column(&mut rng, rows, &it.1, may_be_null),
                    may_be_null,
                )
            };
            let batch = RecordBatch::try_from_iter_with_nullable(TYPES.iter().map(column)).unwrap();
            write(&folder.path().join(name), &batch, random_layout(&mut rng));
            batch
        });
        let stock = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        let all = concat_batches(&batches[0].schema(), &batches).unwrap();
        stock.register_batch("t", all).unwrap();
        let batch_rows = *[50, 257, 8192].choose(&mut rng).unwrap();
        let config = config(rng.random_range(1..4)).with_batch_size(batch_rows);
        let ours = ours_on(folder.path(), config).await;

        let [first, second] = [(); 2].map(|()| terms.choose(&mut rng).unwrap());
        for from in [
            "range(3) RIGHT JOIN t ON value = long".to_owned(),
            "range(-3, 40, 2) JOIN t ON value = long".to_owned(),
            format!("range(3) RIGHT JOIN t ON value = long WHERE {first} AND {second}"),
            "range(3) RIGHT JOIN t ON value = long ORDER BY t.int DESC NULLS LAST, t.text LIMIT 9"
                .to_owned(),
        ] {
            let columns = if from.contains("LIMIT") {
                "t.text, t.int"
            } else {
                "t.*, price + 1"
            };
            let sql = format!("SELECT {columns} FROM {from}");
            let outcome = try_run(&ours, &sql).await.unwrap();
            let expected = try_run(&stock, &sql).await.unwrap();
            // A column that takes no NULLs decides `IS NULL` at once.
            assert!(
                outcome.text().contains("SelectiveScanExec") || outcome.text() == "EmptyExec\n",
                "{}",
                outcome.text()
            );
            assert!(
                outcome.sorted_rows() == expected.sorted_rows(),
                "seed {seed}: {sql}"
            );
            rows_dropped += metric(&outcome.plan, "DataSourceExec", "pushdown_rows_pruned");
        }
    }
    assert!(rows_dropped > 10_000, "{rows_dropped}");
}

fn numbers(columns: &[&str]) -> RecordBatch {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(0..1000));
    let columns = columns.iter().map(|name| (name, values.clone(), true));
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

#[tokio::test]
async fn files_that_need_datafusions_reader_mix_with_the_others() {
    let folder = tempfile::tempdir().unwrap();
    let (path, plain) = (
        |day| folder.path().join(format!("day={day}/0.parquet")),
        WriterProperties::default,
    );
    let delta = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::DELTA_BINARY_PACKED);
    write(&path(1), &numbers(&["k", "v"]), plain());
    write(&path(2), &numbers(&["v", "k"]), plain());
    write(&path(3), &numbers(&["k"]), plain());
    write(&path(4), &numbers(&["k", "v"]), delta.build());
    let ctx = ours_on(folder.path(), config(3)).await;
    let sql = "SELECT day, count(*), sum(v) FROM range(0, 1000, 100) JOIN t ON value = k \
        WHERE k > 0 OR day = '1' GROUP BY day";
    for is_on in [true, false] {
        execute(
            &ctx,
            &format!("SET segmented_join.scan_selectively = {is_on}"),
        )
        .await;
        let outcome = run(&ctx, sql).await;
        assert_eq!(outcome.text().contains("SelectiveScanExec"), is_on);
        let rows = ["1,10,4500", "2,9,4500", "3,9,NULL", "4,9,4500"];
        assert_eq!(outcome.sorted_rows(), rows);
    }
}

#[tokio::test]
async fn a_damaged_page_gives_an_error_that_names_the_file_and_no_panic() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut rng) = (folder.path().join("t.parquet"), StdRng::seed_from_u64(0));
    let mut column = |kind| random_column(&mut rng, 300, &kind, true);
    let (keys, texts) = (column(DataType::Int64), column(DataType::Utf8));
    let batch = RecordBatch::try_from_iter([("k", keys), ("v", texts)]).unwrap();
    let sql = "SELECT count(k), max(v) FROM range(3) RIGHT JOIN t ON value = k";
    write(&path, &batch, WriterProperties::default());
    let (whole, ctx) = (
        fs::read(&path).unwrap(),
        ours_on(folder.path(), config(1)).await,
    );
    let mut errors = 0;
    for position in (5..whole.len() / 3).step_by(3) {
        let mut bytes = whole.clone();
        // The first of them is the type of the first page.
        bytes[position] ^= if position == 5 { 0x04 } else { 0xC5 };
        fs::write(&path, bytes).unwrap();
        let outcome = try_run(&ctx, sql).await;
        errors += usize::from(outcome.is_err_and(|it| it.to_string().contains("t.parquet")));
    }
    assert!(errors > 5, "{errors}");
}
