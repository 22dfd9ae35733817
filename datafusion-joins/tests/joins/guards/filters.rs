//! Dynamic filters that would drop rows of the answer.

use super::Tables;

const FILES: &str = "
    SET datafusion.execution.parquet.pushdown_filters = true;
    PARQUET want AS SELECT i * 7 AS k FROM range(4) t(i);
    PARQUET f AS SELECT i AS k, 999 - i AS v FROM range(1000) t(i) ORDER BY k";

#[tokio::test]
async fn a_filter_stays_above_a_limit() {
    let tables = Tables::new(FILES).await;
    for top in [
        "SELECT k FROM f ORDER BY k LIMIT 10",
        "SELECT k FROM f WHERE v > 0 ORDER BY k LIMIT 10",
    ] {
        let query = format!("SELECT count(*) FROM ({top}) WHERE k IN (SELECT k FROM want)");
        tables.corrects(&query, "2").await;
        let query = format!("SELECT count(*) FROM want JOIN ({top}) USING (k)");
        tables.gives(&query, "2").await;
    }
    let plan = tables
        .plan("SELECT v FROM want JOIN f USING (k) LIMIT 2")
        .await;
    assert!(plan.contains("DynamicFilter"), "{plan}");
}

#[tokio::test]
async fn a_filter_does_not_reach_another_column_of_its_name() {
    let tables = Tables::new(FILES).await;
    let query = "SELECT count(*) FROM want
        JOIN (SELECT k FROM f a WHERE EXISTS (SELECT 1 FROM f b WHERE b.v = a.k AND b.k > a.k)) s
        ON want.k = s.k";
    tables.corrects(query, "4").await;
    let query = "SELECT count(*) FROM want
        JOIN (SELECT a.k AS first, b.k AS second FROM f a FULL JOIN f b ON a.k = b.v) s
        ON want.k = s.second";
    tables.gives(query, "4").await;
}

#[tokio::test]
async fn a_minimum_does_not_bound_the_rows_of_another_aggregate() {
    let tables = Tables::new(&format!(
        "{FILES}; SET datafusion.execution.batch_size = 100;
         SET datafusion.execution.target_partitions = 2"
    ))
    .await;
    let query = "SELECT min(k), max(k + 1) FROM f WHERE v >= 0";
    tables.corrects(query, "0,1000").await;
    let plan = tables
        .plan("SELECT min(k), max(k) FROM f WHERE v > 0")
        .await;
    assert!(plan.contains("DynamicFilter"), "{plan}");
}

#[tokio::test]
async fn a_filter_on_both_kinds_of_key_reaches_a_scan() {
    let tables = Tables::new(FILES).await;
    let query = "SELECT f.v FROM want JOIN f ON f.v = 999 - want.k
        AND (f.k IS NOT DISTINCT FROM want.k) ORDER BY f.v";
    tables.gives(query, "978 985 992 999").await;
}

#[tokio::test]
async fn a_false_filter_drops_the_row_of_a_total() {
    let tables = Tables::new("CREATE TABLE t (k INT) AS VALUES (1), (2)").await;
    for groups in ["", "GROUP BY ROLLUP (k)"] {
        let total = format!("SELECT sum(k) AS s, 0 AS zero FROM t {groups}");
        let query = format!("SELECT s FROM ({total}) WHERE zero = 1");
        tables.corrects(&query, "").await;
    }
}
