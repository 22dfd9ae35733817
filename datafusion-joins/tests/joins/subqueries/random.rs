//! Random nested queries against the generator's own row-by-row evaluation.
//!
//! `SUBQUERY_SEEDS=0..20000` runs other seeds than the few of CI.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema};
use datafusion::common::Result;
use datafusion::datasource::MemTable;
use datafusion::prelude::{SessionConfig, SessionContext};

use super::generator::{Generator, Row, Scope};

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SUBQUERY_SEEDS") else {
        return 0..200;
    };
    let (start, end) = range
        .split_once("..")
        .expect("SUBQUERY_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

#[tokio::test]
async fn random_queries_match_row_by_row_evaluation() {
    let (mut compared, mut failures) = (0, Vec::new());
    for seed in seeds() {
        let mut generator = Generator::new(seed);
        let scope = Scope {
            depth: 1 + generator.below(3),
            ..Scope::default()
        };
        let is_nested = |text: &str| text.matches("SELECT").count() > 1 && text.len() < 1500;
        let mut queries = std::iter::repeat_with(|| generator.query(&scope, 2));
        let query = queries.find(|query| is_nested(&query.text)).unwrap();
        // A plan may leave out a subquery that would fail, if nothing needs its value.
        let Some(mut expected) = (query.eval)(&Vec::new()) else {
            continue;
        };
        expected.sort();
        let actual = run(seed, &generator.tables, &query.text).await;
        // An uncorrelated subquery may run, and fail, although the outer table is empty.
        let has_two_rows = matches!(&actual, Err(it) if it.to_string().contains("than one row"));
        if has_two_rows && generator.tables.iter().any(Vec::is_empty) {
            continue;
        }
        compared += 1;
        if actual.as_ref().ok() != Some(&expected) {
            let (text, tables) = (query.text, generator.tables);
            let actual = actual.map_err(|error| error.to_string());
            failures.push(format!(
                "seed {seed}: {text}\n  tables {tables:?}\n  expected {expected:?}\n  got {actual:?}"
            ));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(
        compared * 2 >= seeds().count(),
        "only {compared} queries were compared"
    );
}

/// The seed also picks among the settings that change how a subquery is planned or run.
async fn run(seed: u64, tables: &[Vec<Row>], sql: &str) -> Result<Vec<Row>> {
    let mut config = SessionConfig::new().with_target_partitions(1 + seed as usize % 2 * 2);
    let optimizer = &mut config.options_mut().optimizer;
    optimizer.enable_physical_uncorrelated_scalar_subquery = !seed.is_multiple_of(3);
    let ctx = SessionContext::new_with_config(config);
    datafusion_joins::install(&ctx);
    let is_ours = !seed.is_multiple_of(5);
    ctx.sql(&format!("SET segmented_join.enabled = {is_ours}"))
        .await?;

    for (index, rows) in tables.iter().enumerate() {
        let fields = ["a", "b"].map(|name| Field::new(name, DataType::Int64, index > 0));
        let schema = Arc::new(Schema::new(fields.to_vec()));
        let column = |i: usize| -> ArrayRef {
            Arc::new(Int64Array::from_iter(rows.iter().map(|row| row[i])))
        };
        let batch = RecordBatch::try_new(schema.clone(), vec![column(0), column(1)])?;
        let table = MemTable::try_new(schema, vec![vec![batch]])?;
        ctx.register_table(format!("table{index}"), Arc::new(table))?;
    }
    let mut rows = Vec::new();
    for batch in ctx.sql(sql).await?.collect().await? {
        let [a, b] = [0, 1].map(|i| batch.column(i).as_primitive::<Int64Type>());
        rows.extend(a.iter().zip(b).map(|(a, b)| [a, b]));
    }
    rows.sort();
    Ok(rows)
}
