//! Parquet's bounds leave NaN out, and no query loses one by that.

use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::SessionContext;

async fn value(ctx: &SessionContext, sql: &str) -> String {
    let batches = ctx.sql(sql).await.unwrap().collect().await.unwrap();
    let batch = batches.iter().find(|it| it.num_rows() > 0);
    batch.map_or(String::new(), |it| {
        array_value_to_string(it.column(0), 0).unwrap()
    })
}

#[tokio::test]
async fn a_nan_among_equal_floats_is_found() {
    let buckets = ", 'bucket.columns' 'k', 'bucket.count' '2', 'bucket.hash' 'spark'";
    for (layout, pushdown) in [("", false), ("", true), (buckets, false)] {
        let (ctx, folder) = (SessionContext::new(), tempfile::tempdir().unwrap());
        datafusion_joins::install(&ctx);
        let rows = "SELECT value k, CASE value WHEN 250 THEN 'NaN'::DOUBLE WHEN 7 THEN 2 ELSE 1 END f FROM range(300)";
        let path = folder.path().display();
        for sql in [
            format!("SET datafusion.execution.parquet.pushdown_filters = {pushdown}"),
            "SET segmented_join.segment_rows = 16".into(),
            format!(
                "CREATE EXTERNAL TABLE t (k BIGINT, f DOUBLE) STORED AS PARQUET LOCATION '{path}/'
                 OPTIONS ('format.max_row_group_size' '50'{layout})"
            ),
            format!("INSERT INTO t {rows} WHERE value < 100"),
            format!("INSERT INTO t {rows} WHERE value >= 100"),
        ] {
            value(&ctx, &sql).await;
        }
        for (sql, expected) in [
            ("SELECT f FROM t WHERE k = 250", "NaN"),
            ("SELECT max(f) FROM t", "NaN"),
            ("SELECT max(f) FROM t WHERE k >= 0", "NaN"),
            ("SELECT k FROM t WHERE f > 5", "250"),
            ("SELECT sum(k) FROM t WHERE f <> 1", "257"),
            ("SELECT k FROM t WHERE f BETWEEN 2 AND 5", "7"),
            ("SELECT count(*) FROM t WHERE f BETWEEN 0.5 AND 5", "299"),
            ("SELECT k FROM t ORDER BY f DESC LIMIT 1", "250"),
            (
                "SELECT k FROM t JOIN (VALUES ('NaN'::DOUBLE)) v(f) USING (f)",
                "250",
            ),
            (
                "SELECT k FROM range(0, 300, 50) JOIN t ON value = k WHERE f > 5",
                "250",
            ),
            (
                "SELECT k FROM range(300) JOIN t ON value = k ORDER BY f DESC LIMIT 1",
                "250",
            ),
        ] {
            assert_eq!(value(&ctx, sql).await, expected, "{sql}{layout} {pushdown}");
        }
    }
}
