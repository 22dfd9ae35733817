//! Subplans that a query reads more than once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::session::{
    assert_all_released, execute, installed, installed_on, limited, metric, try_run,
};

const IDS: &str = "WITH t AS (SELECT random() AS id, value i FROM range(50))";
/// Each `k` below 10 has `n` = 10, and `total` = 450 + 10 `k`.
const TOTALS: &str = "WITH t AS (SELECT seen(value) % 10 k, count(*) n, sum(value) total \
    FROM range(100) GROUP BY 1)";

/// A session with a function `seen`, and the number of rows that the function has met.
fn session() -> (SessionContext, Arc<AtomicUsize>) {
    let ctx = installed(SessionConfig::new().with_target_partitions(3));
    let rows = Arc::new(AtomicUsize::new(0));
    let counter = rows.clone();
    let seen = move |arguments: &[ColumnarValue]| {
        if let ColumnarValue::Array(array) = &arguments[0] {
            counter.fetch_add(array.len(), Relaxed);
        }
        Ok(arguments[0].clone())
    };
    let (long, seen) = (DataType::Int64, Arc::new(seen));
    let seen = create_udf(
        "seen",
        vec![long.clone()],
        long,
        Volatility::Immutable,
        seen,
    );
    ctx.register_udf(seen);
    (ctx, rows)
}

async fn rows(ctx: &SessionContext, sql: &str) -> Vec<String> {
    let outcome = try_run(ctx, sql).await;
    (outcome.unwrap_or_else(|error| panic!("{sql}: {error}"))).sorted_rows()
}

#[tokio::test]
async fn a_volatile_cte_has_the_same_rows_for_every_reader() {
    let (ctx, _) = session();
    for setting in ["share_subplans", "enabled"] {
        for query in [
            "SELECT count(*) FROM t a JOIN t b ON a.id = b.id",
            "SELECT count(*) FROM t WHERE id IN (SELECT id FROM t)",
            "SELECT count(*) FROM t a WHERE EXISTS (SELECT 1 FROM t WHERE i = a.i AND id >= a.id)",
            "SELECT count(DISTINCT id) FROM (SELECT id FROM t UNION ALL SELECT id FROM t)",
            ", u AS (SELECT id FROM t WHERE i >= 0) SELECT count(*) FROM t JOIN u USING (id)",
            ", u AS (SELECT id + random() id FROM t) SELECT count(*) FROM u a JOIN u b USING (id)",
            "SELECT 50 * count(*) FROM t WHERE id = (SELECT max(id) FROM t)",
        ] {
            let sql = format!("{IDS} {query}");
            assert_eq!(rows(&ctx, &sql).await, ["50"], "{sql}");
        }
        execute(&ctx, &format!("SET segmented_join.{setting} = false")).await;
    }
}

#[tokio::test]
async fn volatile_subplans_that_only_look_alike_run_apart() {
    let (ctx, _) = session();
    let ids = "SELECT random() AS id FROM range(50)";
    execute(&ctx, &format!("CREATE VIEW v AS {ids}")).await;
    for sql in [
        format!("SELECT count(*) FROM ({ids}) a JOIN ({ids}) b USING (id)"),
        format!("WITH a AS ({ids}), b AS ({ids}) SELECT count(*) FROM a JOIN b USING (id)"),
        "SELECT count(*) FROM v a JOIN v b USING (id)".to_owned(),
    ] {
        assert_eq!(rows(&ctx, &sql).await, ["0"], "{sql}");
    }
}

#[tokio::test]
async fn each_run_of_a_statement_has_volatile_rows_of_its_own() {
    let (ctx, _) = session();
    let query = format!("{IDS} SELECT a.id FROM t a JOIN t b USING (id) WHERE a.i < $1");
    let view = query.replace("$1", "3");
    execute(&ctx, &format!("PREPARE p(BIGINT) AS {query}")).await;
    execute(&ctx, &format!("CREATE VIEW v AS {view}")).await;
    for sql in ["EXECUTE p(3)", "SELECT * FROM v"] {
        let (first, second) = (rows(&ctx, sql).await, rows(&ctx, sql).await);
        assert_eq!((first.len(), second.len()), (3, 3), "{sql}");
        assert_ne!(first, second, "{sql}");
    }
}

#[tokio::test]
async fn every_step_of_a_recursive_query_sees_the_same_volatile_rows() {
    let sql = "WITH RECURSIVE t AS (SELECT random() id FROM range(1)), \
        r AS (SELECT 1 n, id FROM t UNION ALL SELECT n + 1, t.id FROM r, t WHERE n < 5) \
        SELECT count(*), count(DISTINCT id) FROM r";
    assert_eq!(rows(&session().0, sql).await, ["5,1"]);
}

#[tokio::test]
async fn a_repeated_aggregate_runs_once() {
    for (query, expected) in [
        (
            "SELECT sum(a.total - b.total) FROM t a JOIN t b ON a.k = b.k + 1",
            "90",
        ),
        (
            "SELECT k FROM t WHERE total = (SELECT max(total) FROM t)",
            "9",
        ),
        (
            "SELECT count(*) FROM t a WHERE total > (SELECT avg(total) FROM t WHERE k <= a.k)",
            "9",
        ),
        (
            "SELECT count(*) FROM (SELECT n FROM t UNION ALL SELECT k FROM t LIMIT 12)",
            "12",
        ),
    ] {
        let (ctx, seen) = session();
        let sql = format!("{TOTALS} {query}");
        let outcome = try_run(&ctx, &sql).await.unwrap();
        assert_eq!(outcome.rows(), [expected], "{sql}");
        assert!(outcome.text().contains("SharedScanExec"), "{sql}");
        let once = seen.swap(0, Relaxed);
        assert!(once <= 120, "{sql} met {once} rows");

        execute(&ctx, "SET segmented_join.share_subplans = false").await;
        let outcome = try_run(&ctx, &sql).await.unwrap();
        assert_eq!(outcome.rows(), [expected], "{sql}");
        assert!(!outcome.text().contains("SharedScanExec"), "{sql}");
    }
}

#[tokio::test]
async fn readers_with_other_filters_share_only_what_cannot_fail() {
    let query = "SELECT a.total, b.n FROM t a, t b WHERE a.k = 2 AND b.k = 3";
    let plain = TOTALS.replace("seen(value)", "value");
    for (totals, is_shared) in [(&plain[..], true), (TOTALS, false)] {
        let outcome = try_run(&session().0, &format!("{totals} {query}"))
            .await
            .unwrap();
        assert_eq!(outcome.rows(), ["470,10"]);
        assert_eq!(
            outcome.text().contains("SharedScanExec"),
            is_shared,
            "{totals}"
        );
    }
}

#[tokio::test]
async fn a_correlated_aggregate_is_not_shared() {
    let below = "(SELECT count(*) FROM range(10) b WHERE b.value < a.value)";
    let sql = format!("SELECT sum({below} + 2 * {below}) FROM range(5) a");
    let outcome = try_run(&session().0, &sql).await.unwrap();
    assert_eq!(outcome.rows(), ["30"]);
}

#[tokio::test]
async fn tables_of_one_name_are_told_apart() {
    let (ctx, _) = session();
    let mut totals = Vec::new();
    for value in [1, 2] {
        let create = format!("CREATE OR REPLACE TABLE t AS VALUES ({value})");
        execute(&ctx, &create).await;
        totals.push(ctx.sql("SELECT sum(column1) FROM t").await.unwrap());
    }
    let both = totals.remove(0).union(totals.remove(0)).unwrap();
    ctx.register_table("totals", both.into_view()).unwrap();
    assert_eq!(rows(&ctx, "SELECT * FROM totals").await, ["1", "2"]);
}

#[tokio::test]
async fn rows_that_do_not_fit_are_spilled_and_let_go() {
    let runtime = limited(2 << 20);
    let config = SessionConfig::new().with_target_partitions(2);
    let ctx = installed_on(config, runtime.clone());
    let sql = "WITH t AS (SELECT random() id, value i FROM range(200000)) \
        SELECT count(*), sum(i) FROM t WHERE id <= (SELECT max(id) FROM t)";
    let outcome = try_run(&ctx, sql).await.unwrap();
    assert_eq!(outcome.rows(), ["200000,19999900000"]);
    assert!(metric(&outcome.plan, "SharedScanExec", "spill_count") > 0);
    drop(outcome);
    assert_all_released(&runtime).await;
}

#[tokio::test]
async fn a_plan_that_is_analyzed_twice_keeps_its_subplans_apart() {
    let (ctx, _) = session();
    let most = |added, k| format!("(SELECT max(value) + {added} FROM range(9) WHERE value < {k})");
    let [a, b, c, d] = [most(0, "1"), most(1, "1"), most(0, "4"), most(1, "2 + 2")];
    execute(
        &ctx,
        &format!("CREATE TABLE x AS SELECT {a} a, {b} b, {c} c, {d} d"),
    )
    .await;
    assert_eq!(rows(&ctx, "SELECT * FROM x").await, ["0,1,3,4"]);
}

#[tokio::test]
async fn an_expression_that_can_fail_meets_only_its_readers_rows() {
    let (ctx, _) = session();
    execute(
        &ctx,
        "CREATE TABLE t (kind TEXT, v TEXT) AS VALUES ('num', '7'), ('text', 'x')",
    )
    .await;
    let with = "WITH a AS (SELECT kind, sum(CAST(v AS INT)) n, max(v) s FROM t GROUP BY kind)";
    for (other, expected) in [("y.kind = 'text'", "7,x"), ("lower(y.kind) = 'num'", "7,7")] {
        let sql =
            format!("{with} SELECT x.n, y.s FROM a x, a y WHERE lower(x.kind) = 'num' AND {other}");
        assert_eq!(rows(&ctx, &sql).await, [expected]);
    }
}

#[tokio::test]
async fn limits_end_a_volatile_cte_that_has_no_end() {
    let sql = "WITH RECURSIVE r AS (SELECT 1 n, random() x UNION ALL SELECT n + 1, random() FROM r) \
        SELECT count(*), count(DISTINCT x) FROM ((SELECT * FROM r LIMIT 3) UNION ALL (SELECT * FROM r LIMIT 2))";
    assert_eq!(rows(&session().0, sql).await, ["5,3"]);
}
