//! A query gives one machine's rows: on workers if it arrives there unchanged, else on the coordinator.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::prelude::col;
use datafusion_joins_cluster::Worker;

use crate::cluster::{Cluster, rows};

#[tokio::test(flavor = "multi_thread")]
async fn windows_keep_their_filters_null_treatment_and_direction() {
    let cluster = Cluster::new(2).await;
    let query = "SELECT value AS id, value % 5 AS k, nullif(value % 4, 1) AS v FROM range(60)";
    cluster.table("t", 3, query).await;
    let (up, down) = (
        "PARTITION BY k ORDER BY id",
        "PARTITION BY k ORDER BY id DESC",
    );
    let near = "ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING";
    for calls in [
        "count(*) FILTER (WHERE v = 2) OVER (PARTITION BY k)".to_owned(),
        format!(
            "sum(id) FILTER (WHERE v = 2) OVER ({up} {near}), sum(id) FILTER (WHERE abs(v) = 3) OVER ({up})"
        ),
        format!(
            "count(*) FILTER (WHERE v = 0) OVER ({up}), count(*) FILTER (WHERE v = 3) OVER ({down} {near})"
        ),
        format!("lag(v) IGNORE NULLS OVER ({up}), last_value(v) IGNORE NULLS OVER ({up})"),
        format!("lag(id) OVER ({up}), lag(id, 2, -1) OVER ({down})"),
        format!("lead(v) IGNORE NULLS OVER ({up}), lead(v) IGNORE NULLS OVER ({down})"),
        format!("nth_value(id, 2) OVER ({up} {near}), nth_value(id, 2) OVER ({down} {near})"),
        format!("first_value(id) OVER ({up}), first_value(id) OVER ({down})"),
        format!("array_agg(id) OVER ({up}), array_agg(id) OVER ({down})"),
        format!("count(DISTINCT v) OVER ({up}), ntile(3) OVER ({up})"),
    ] {
        let plan = cluster
            .check_distributed(&format!("SELECT id, {calls} FROM t"))
            .await;
        let on_workers = plan.split_once("NetworkCoalesceExec").unwrap().1;
        assert!(on_workers.contains("WindowAggExec"), "{plan}");
    }
    // Each of the 5 partitions has 12 rows, and 3 of them pass.
    let sql = "SELECT sum(n) FROM (SELECT count(*) FILTER (WHERE v = 2) OVER (PARTITION BY k) AS n FROM t)";
    assert_eq!(rows(&cluster.ctx, sql).await.unwrap(), ["180"]);
    // No sort is planned for a constant key, and a worker does not know that it is constant.
    for sql in [
        "SELECT id, sum(id) OVER (PARTITION BY k, v) FROM t WHERE k = 1",
        "SELECT id, rank() OVER (PARTITION BY k, v ORDER BY id) FROM t WHERE k = 1",
    ] {
        cluster.check(sql).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scalar_subquery_of_three_rows_is_an_error() {
    let cluster = Cluster::new(2).await;
    cluster.fact_and_dim().await;
    let sql = "SELECT id FROM fact WHERE k = (SELECT k FROM dim WHERE id < 3)";
    let error = cluster.run(sql).await.unwrap_err().to_string();
    assert!(error.contains("more than one row"), "{error}");
    cluster.check_distributed(&sql.replace("< 3", "= 3")).await;

    cluster.coordinator.install_without_joins(&cluster.stock);
    let spread = "SET distributed.file_scan_config_bytes_per_partition = 1";
    rows(&cluster.stock, spread).await.unwrap();
    let error = rows(&cluster.stock, sql).await.unwrap_err().to_string();
    assert!(error.contains("more than one row"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_encoding_would_change_stays_on_the_coordinator() {
    let cluster = Cluster::new(2).await;
    cluster.fact_and_dim().await;
    for (sql, obstacle) in [
        (
            "SELECT max(s) FROM fact GROUP BY GROUPING SETS (())",
            "GROUPING SETS",
        ),
        (
            "SELECT k, count(*) FROM (SELECT k FROM fact OFFSET 4294967300) a JOIN dim USING (k) GROUP BY k",
            "LIMIT or OFFSET",
        ),
        (
            "SELECT k, count(*) FROM (SELECT k FROM fact LIMIT 4294967300) GROUP BY k",
            "LIMIT or OFFSET",
        ),
        (
            "SELECT 1 FROM range(3) UNION ALL SELECT k FROM fact",
            "a series",
        ),
    ] {
        cluster.check_kept_back(sql, obstacle).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn half_floats_maps_and_metadata_arrive() {
    let cluster = Cluster::new(2).await;
    let query = "SELECT value AS id, arrow_cast(value / 4.0, 'Float16') AS h, MAP {'a': 1} AS m FROM range(40)";
    cluster.table("t", 2, query).await;
    let sql = "SELECT id FROM t WHERE h > arrow_cast(7.5, 'Float16')";
    cluster.check_distributed(sql).await;
    assert_eq!(rows(&cluster.ctx, sql).await.unwrap().len(), 9);
    cluster
        .check("SELECT a.id, b.id FROM t a FULL JOIN t b ON a.h = b.h + arrow_cast(1, 'Float16')")
        .await;
    let tagged = "with_metadata(id, 'unit', 'm')";
    let sql = format!("SELECT arrow_metadata({tagged}, 'unit'), count(*) FROM t GROUP BY 1");
    cluster.check_distributed(&sql).await;
    assert_eq!(rows(&cluster.ctx, &sql).await.unwrap(), ["m|40"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn deep_plans_and_expressions_run_on_workers() {
    let cluster = Cluster::new(2).await;
    cluster
        .table(
            "fact",
            2,
            "SELECT value AS id, value % 3 AS k FROM range(300)",
        )
        .await;
    cluster
        .table("dim", 1, "SELECT value AS id FROM range(3)")
        .await;
    let joins: String = (0..40)
        .map(|n| format!(" JOIN dim d{n} ON d{n}.id = (fact.id + {n}) % 3"))
        .collect();
    let (plan, sum) = cluster
        .run(&format!("SELECT sum(fact.id) FROM fact{joins}"))
        .await
        .unwrap();
    assert!(plan.starts_with("ClusterExec"), "{plan}");
    assert_eq!(sum, ["44850"]);

    let step = |n| format!(", c{} AS (SELECT unnest([id + 1]) AS id FROM c{n})", n + 1);
    let chain = |length| {
        let ctes: String = (0..length).map(step).collect();
        format!("WITH c0 AS (SELECT id FROM fact){ctes} SELECT sum(id) FROM c{length}")
    };
    for (length, is_on_workers) in [(30, true), (55, false)] {
        let (plan, sum) = cluster.run(&chain(length)).await.unwrap();
        assert_eq!(plan.starts_with("ClusterExec"), is_on_workers, "{plan}");
        assert_eq!(sum, [(44850 + 300 * length).to_string()]);
    }

    let sum = " + k - 1".repeat(60);
    cluster
        .check_distributed(&format!("SELECT id FROM fact WHERE id{sum} > 100"))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_error_arrives_with_its_text() {
    let cluster = Cluster::new(2).await;
    cluster
        .table("t", 2, "SELECT value AS id FROM range(2)")
        .await;
    for (length, most) in [(40_000, 41_000), (20_000_000, 1 << 20)] {
        let cast = format!("CAST(repeat('x', {length} + id) AS INT)");
        // The second passes through another worker.
        for sql in [
            format!("SELECT {cast} FROM t"),
            format!("SELECT {cast}, count(*) FROM t GROUP BY 1"),
        ] {
            let error = cluster.run(&sql).await.unwrap_err().to_string();
            assert!((40_000..most).contains(&error.len()), "{}", error.len());
            assert!(
                error.contains("Cannot cast string 'xx") && error.contains("xx' to value of Int32")
            );
        }
    }
}

fn identity(name: &str) -> ScalarUDF {
    let body = Arc::new(|arguments: &[ColumnarValue]| Ok(arguments[0].clone()));
    create_udf(
        name,
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        body,
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn a_function_is_not_taken_for_another_of_its_name() {
    let cluster = Cluster::new(2).await;
    cluster
        .table("t", 2, "SELECT -value AS v, value AS id FROM range(9)")
        .await;
    let table = cluster.ctx.table("t").await.unwrap();
    let unregistered = table.filter(identity("abs").call(vec![col("v")]).eq(col("v")));
    assert_eq!(unregistered.unwrap().count().await.unwrap(), 9);

    let sql = "SELECT sum(abs(v)) FROM t";
    cluster.ctx.register_udf(identity("abs"));
    let error = cluster.run(sql).await.unwrap_err().to_string();
    assert!(error.contains("different functions named abs"), "{error}");

    let replace = |worker: Worker| {
        worker.with_session(|mut builder| {
            let functions = builder.scalar_functions().get_or_insert_default();
            functions.push(Arc::new(identity("abs")));
            builder
        })
    };
    let alike = Cluster::with(2, replace).await;
    alike.coordinator.install(&cluster.ctx);
    let (plan, sum) = cluster.run(sql).await.unwrap();
    assert!(plan.starts_with("ClusterExec"), "{plan}");
    assert_eq!(sum, ["-36"]);
}
