//! Deep queries run on a tokio thread's default stack, and deeper ones are refused.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

/// Plans, runs and drops `sql` in a task, so on a worker thread.
async fn number(sql: String) -> Result<i64> {
    let work = async move {
        let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
        datafusion_joins::install(&ctx);
        let create = "CREATE TABLE t AS SELECT value AS k FROM range(5)";
        ctx.sql(create).await?.collect().await?;
        let rows = datafusion_joins::sql(&ctx, &sql).await?.collect().await?;
        Ok(rows[0].column(0).as_primitive::<Int64Type>().value(0))
    };
    tokio::spawn(work).await.unwrap()
}

fn joins(count: usize) -> String {
    let join = |n: usize| format!(" JOIN t t{n} ON t{n}.k = t{}.k", n - 1);
    format!(
        "SELECT sum(t0.k) FROM t t0{}",
        (1..=count).map(join).collect::<String>()
    )
}

/// In `step`, `@` stands for the CTE before.
fn ctes(count: usize, step: &str) -> String {
    let cte = |n: usize| format!(", c{n} AS ({})", step.replace('@', &format!("c{}", n - 1)));
    let ctes: String = (1..=count).map(cte).collect();
    format!("WITH c0 AS (SELECT k FROM t){ctes} SELECT sum(k) FROM c{count}")
}

const JOIN: &str = "SELECT a.k FROM @ a JOIN t b ON a.k = b.k";
const GROUP: &str = "SELECT max(k) + 1 AS k FROM @ GROUP BY k";

async fn chains_run(length: usize) {
    assert_eq!(number(joins(length)).await.unwrap(), 10);
    assert_eq!(number(ctes(length, JOIN)).await.unwrap(), 10);
    let grouped = number(ctes(length, GROUP)).await;
    assert_eq!(grouped.unwrap(), 10 + 5 * length as i64);
}

#[tokio::test(flavor = "multi_thread")]
async fn chains_that_are_deeper_than_a_stack_run() {
    chains_run(100).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "an unoptimized DataFusion takes many minutes to plan these"]
async fn chains_of_a_thousand_run() {
    chains_run(1000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_past_the_limit_is_refused() {
    for sql in [joins(10_000), ctes(5000, JOIN)] {
        let error = number(sql).await.unwrap_err().to_string();
        assert!(error.contains("more than 8192 operators deep"), "{error}");
    }
    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);
    let (state, mut plan) = ctx.read_empty().unwrap().into_parts();
    for _ in 0..8192 {
        plan = LogicalPlanBuilder::new(plan)
            .distinct()
            .unwrap()
            .build()
            .unwrap();
    }
    let error = state.create_physical_plan(&plan).await.unwrap_err();
    assert!(error.to_string().contains("operators deep"), "{error}");
}
