//! Subqueries that reach the analyzer by another way than a plain `SELECT`.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{exists, out_ref_col};
use datafusion::prelude::col;

use super::TABLES;
use crate::rows::{BOTH, Entry, lines};

const BEST: &str = "SELECT id, (SELECT max(amt) FROM ord WHERE cid >= c.id) AS best FROM cust c";

#[tokio::test]
async fn views_and_writes_are_unnested() {
    for entry in BOTH {
        let ctx = entry.session(TABLES).await;
        let script = format!(
            "CREATE VIEW v AS {BEST}; CREATE TABLE t AS {BEST}; INSERT INTO t {BEST};
             SELECT id, best, (SELECT count(*) FROM t WHERE t.best <= v.best) FROM v"
        );
        entry
            .check(&ctx, &script, "1,9,4 2,4,2 3,NULL,0 4,NULL,0")
            .await;
    }
}

#[tokio::test]
async fn prepared_statements_are_unnested_when_they_run() {
    for entry in BOTH {
        let ctx = entry.session(TABLES).await;
        let prepare = "PREPARE few(BIGINT) AS SELECT id FROM cust c
            WHERE EXISTS (SELECT count(*) FROM ord WHERE cid = c.id HAVING count(*) < $1)";
        entry.run(&ctx, prepare).await.unwrap();
        entry.check(&ctx, "EXECUTE few(1)", "4").await;
        entry.check(&ctx, "EXECUTE few(2)", "2 3 4").await;
    }
    let ctx = Entry::Ours.session(TABLES).await;
    let script = "PREPARE lookup AS SELECT (SELECT oid FROM ord WHERE cid = c.id) FROM cust c
        WHERE id = $1; EXECUTE lookup(2)";
    Entry::Ours.check(&ctx, script, "14").await;
}

#[tokio::test]
async fn a_dataframe_may_correlate_a_table_with_itself() {
    let ctx = Entry::Plain.session(TABLES).await;
    let cust = ctx.table("cust").await.unwrap();
    let is_later = col("cust.id").gt(out_ref_col(DataType::Int32, "cust.id"));
    let later = cust
        .clone()
        .filter(is_later)
        .unwrap()
        .into_unoptimized_plan();
    let has_later = exists(Arc::new(later)).alias("has_later");
    let frame = cust.select([col("id"), has_later]).unwrap();
    let mut rows = lines(&frame.collect().await.unwrap());
    rows.sort();
    assert_eq!(rows, ["1,true", "2,true", "3,true", "4,false"]);
}
