//! What subqueries cost: which joins they become, and how often they read the outer rows.

use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::displayable;
use datafusion::prelude::{SessionConfig, SessionContext};

use super::TABLES;
use crate::rows::Entry;

/// Checks the rows of `sql`, and returns its logical and physical plans.
async fn plans(ctx: &SessionContext, sql: &str, expected: &str) -> (String, String) {
    Entry::Ours.check(ctx, sql, expected).await;
    let frame = datafusion_joins::sql(ctx, sql).await.unwrap();
    let logical = frame.clone().into_optimized_plan().unwrap().to_string();
    let physical = frame.create_physical_plan().await.unwrap();
    (
        logical,
        displayable(physical.as_ref()).indent(false).to_string(),
    )
}

#[tokio::test]
async fn these_need_no_nested_loop_and_read_the_outer_table_once() {
    let ctx = Entry::Ours.session(TABLES).await;
    let cases = [
        ("id * 3 > ALL (SELECT amt FROM ord WHERE amt > 0)", "4"),
        ("id * 3 < ANY (SELECT amt FROM ord WHERE cid = c.id)", "1"),
        ("EXISTS (SELECT 1 FROM ord WHERE amt > 8)", "1 2 3 4"),
        ("(id IN (SELECT amt FROM ord)) IS NULL", "1 3"),
        (
            "id * 5 NOT IN (SELECT amt FROM ord WHERE cid = c.id)",
            "2 4",
        ),
        ("id NOT IN (SELECT amt FROM ord WHERE cid > c.id)", "3 4"),
        ("(id, id + 2) NOT IN (SELECT cid, amt FROM ord)", "1 4"),
        ("0 = (SELECT count(*) FROM ord WHERE cid = c.id + 1)", "3 4"),
        (
            "12 = (SELECT oid FROM ord WHERE cid = c.id ORDER BY amt DESC LIMIT 1)",
            "1",
        ),
        (
            "1 = (SELECT count(*) FROM ord WHERE cid = c.id AND oid = 14 OR cid = c.id AND oid = 15)",
            "2 3",
        ),
    ];
    for (condition, expected) in cases {
        let sql = format!("SELECT id FROM cust c WHERE {condition}");
        let (logical, physical) = plans(&ctx, &format!("SELECT * FROM ({sql})"), expected).await;
        assert_eq!(logical.matches("TableScan: cust").count(), 1, "{logical}");
        assert!(physical.contains("HashJoin"), "{physical}");
        let has_loop = physical.contains("NestedLoop") || physical.contains("CrossJoin");
        assert!(!has_loop, "{physical}");
    }
}

#[tokio::test]
async fn a_list_is_unnested_on_its_own_row() {
    let ctx = Entry::Ours.session(TABLES).await;
    let sql = "SELECT id, tag FROM cust c, unnest(c.tags) u(tag)";
    let (_, physical) = plans(&ctx, sql, "1,4 1,5 2,6").await;
    assert!(!physical.contains("Join"), "{physical}");
}

#[tokio::test]
async fn simple_shapes_are_left_to_datafusion() {
    let ctx = Entry::Ours.session(TABLES).await;
    let cases = [
        (
            "EXISTS (SELECT 1 FROM ord WHERE cid = c.id)",
            "__correlated_sq",
            "1 2 3",
        ),
        (
            "id NOT IN (SELECT amt FROM ord WHERE amt > 0)",
            "__correlated_sq",
            "1 3",
        ),
        (
            "id < (SELECT min(amt) FROM ord WHERE cid = c.id)",
            "__scalar_sq",
            "1 2",
        ),
        ("id > (SELECT min(amt) FROM ord)", "<subquery>", "3 4"),
    ];
    for (condition, mark, expected) in cases {
        let sql = format!("SELECT id FROM cust c WHERE {condition}");
        let (logical, _) = plans(&ctx, &sql, expected).await;
        assert!(logical.contains(mark), "{logical}");
    }
}

/// A second run of the outer query would put other values in the domain, and no row would match.
#[tokio::test]
async fn random_outer_rows_are_computed_once() {
    let sql =
        "SELECT count(*) FROM (SELECT random() AS r, repeat('x', 500) AS pad FROM range(5000)) o
        WHERE (SELECT count(*) FROM range(3) i WHERE i.value + 1 > o.r GROUP BY true) = 3";
    // The second limit is less than the outer rows take.
    for limit in [usize::MAX, 2 << 20] {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(limit, 1.0);
        let config = SessionConfig::new()
            .with_target_partitions(1)
            .with_batch_size(500);
        let ctx = SessionContext::new_with_config_rt(config, Arc::new(runtime.build().unwrap()));
        datafusion_joins::install(&ctx);
        let (logical, _) = plans(&ctx, sql, "5000").await;
        assert_eq!(
            logical.matches("TableScan: __shared").count(),
            2,
            "{logical}"
        );
    }
}

#[tokio::test]
async fn a_chain_of_domains_does_not_double_the_plan() {
    let ctx = Entry::Ours.session(TABLES).await;
    let mut sql = "SELECT CAST(id AS BIGINT) AS n FROM cust".to_string();
    for _ in 0..12 {
        sql = format!("SELECT (SELECT count(*) FROM cust WHERE id <= t.n) AS n FROM ({sql}) t");
    }
    let (logical, _) = plans(&ctx, &sql, "1 2 3 4").await;
    assert!(logical.lines().count() < 500, "{logical}");
}
