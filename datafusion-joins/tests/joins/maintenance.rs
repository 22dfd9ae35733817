//! `OPTIMIZE`, `VACUUM` and `DELETE` on a bucketed table, with all features installed.

use datafusion::arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;

/// The first value of the result.
async fn value(ctx: &SessionContext, sql: &str) -> Result<String> {
    let batches = datafusion_joins::sql(ctx, sql).await?.collect().await?;
    let first = batches.iter().find(|batch| batch.num_rows() > 0);
    Ok(first.map_or(Ok(String::new()), |it| {
        array_value_to_string(it.column(0), 0)
    })?)
}

#[tokio::test]
async fn statements_work_on_the_partitions_that_they_name() {
    let (ctx, folder) = (SessionContext::new(), tempfile::tempdir().unwrap());
    datafusion_joins::install(&ctx);
    let create = format!(
        "CREATE EXTERNAL TABLE t (day INT, k INT) STORED AS PARQUET PARTITIONED BY (day) LOCATION '{}/'
         OPTIONS ('bucket.columns' 'k', 'bucket.count' '2', 'bucket.hash' 'hive-v1')",
        folder.path().display()
    );
    let insert = "INSERT INTO t SELECT value % 2, value / 2 FROM range(12)";
    let files = "SELECT sum(files) FROM bucket_files('t')";
    for (sql, expected) in [
        (create.as_str(), ""),
        ("CREATE TABLE old AS SELECT 0 AS day", ""),
        ("CREATE VIEW v AS SELECT * FROM t", ""),
        (insert, "12"),
        (insert, "12"),
        ("EXPLAIN OPTIMIZE t", "logical_plan"),
        ("OPTIMIZE t WHERE false", "0"),
        (files, "24"),
        ("OPTIMIZE t WHERE day >= 4", "8"),
        ("OPTIMIZE TABLE public.t", "16"),
        (files, "12"),
        ("VACUUM t", "0"),
        ("DELETE FROM t USING old WHERE t.day = old.day", "4"),
        ("DELETE FROM t x WHERE x.day = 1", "4"),
        (
            "DELETE FROM t WHERE EXISTS (SELECT 1 FROM old WHERE old.day + 2 = t.day)",
            "4",
        ),
        ("DELETE FROM t WHERE day = (SELECT max(day) FROM t)", "4"),
        ("DELETE FROM t WHERE day > extract(year FROM now())", "0"),
        (
            "PREPARE p(INT) AS DELETE FROM t WHERE day IN (SELECT day + $1 FROM old)",
            "",
        ),
        ("EXECUTE p(3)", "4"),
        (
            "SELECT concat(count(*), ' of day ', max(day)) FROM t",
            "4 of day 4",
        ),
    ] {
        assert_eq!(value(&ctx, sql).await.expect(sql), expected, "{sql}");
    }
    for (sql, cause) in [
        ("OPTIMIZE old", "is for bucketed tables"),
        ("VACUUM v", "is for bucketed tables"),
        ("OPTIMIZE nope", "nope"),
        ("OPTIMIZE t WHERE k = 1", "'k' is no partition column"),
        ("OPTIMIZE t ZORDER BY (k)", "takes only a table"),
        ("VACUUM", "takes only a table"),
        (
            "DELETE FROM t USING old WHERE t.k = old.day",
            "'k' is no partition column",
        ),
    ] {
        let error = value(&ctx, sql).await.expect_err(sql).to_string();
        assert!(error.contains(cause), "{sql}: {error}");
    }
    assert_eq!(value(&ctx, "SELECT count(k) FROM t").await.unwrap(), "4");
}
