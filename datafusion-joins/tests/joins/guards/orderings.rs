//! Sorts that are dropped, moved or lost.

use super::Tables;

const TABLES: &str = "
    CREATE TABLE a AS SELECT * FROM (VALUES (1), (21), (3)) v(k);
    CREATE TABLE b AS SELECT * FROM (VALUES (21), (5)) v(k)";

#[tokio::test]
async fn a_padded_constant_is_no_constant() {
    let tables = Tables::new(TABLES).await;
    for join in [
        "(SELECT k, k AS c FROM b WHERE k = 21) b FULL JOIN a ON a.k = b.k",
        "a LEFT JOIN (SELECT k, 21 AS c FROM b) b ON a.k = b.k",
        "a LEFT JOIN (SELECT max(k) AS c FROM b) b ON a.k >= b.c",
    ] {
        let query = format!("SELECT c FROM {join} ORDER BY c NULLS FIRST");
        tables.corrects(&query, "NULL NULL 21").await;
        let query = format!("SELECT c, count(*) FROM {join} GROUP BY c ORDER BY c");
        tables.gives(&query, "21,1 NULL,2").await;
        let query = format!("SELECT count(*) OVER (PARTITION BY c) AS n FROM {join} ORDER BY n");
        tables.gives(&query, "1 2 2").await;
        let plan = tables
            .plan(&format!("SELECT c FROM {join} ORDER BY a.k"))
            .await;
        assert!(!plan.contains("opaque"), "{plan}");
    }
}

#[tokio::test]
async fn a_rolled_up_key_is_neither_constant_nor_equal_to_another() {
    let tables = Tables::new(TABLES).await;
    let query = "SELECT k FROM a WHERE k = 21 GROUP BY ROLLUP (k) ORDER BY k NULLS LAST";
    tables.corrects(query, "21 NULL").await;
    let query = "SELECT a.k, b.k FROM a JOIN b ON a.k = b.k GROUP BY CUBE (a.k, b.k)
        ORDER BY a.k NULLS FIRST, b.k NULLS FIRST";
    tables
        .corrects(query, "NULL,NULL NULL,21 21,NULL 21,21")
        .await;
}

#[tokio::test]
async fn a_join_is_not_sorted_by_its_build_side() {
    let tables = Tables::new(
        "PARQUET small AS SELECT i AS y, i % 2 AS k FROM range(4) t(i) ORDER BY y;
         PARQUET large AS SELECT i / 2 AS x, i % 2 AS k FROM range(100) t(i) ORDER BY x",
    )
    .await;
    let query = "SELECT x, y FROM small JOIN large USING (k) ORDER BY x, y LIMIT 5";
    tables.corrects(query, "0,0 0,1 0,2 0,3 1,0").await;
}

#[tokio::test]
async fn a_sort_stays_above_an_offset() {
    let tables = Tables::new("CREATE TABLE t AS SELECT i, 9 - i AS j FROM range(9) r(i)").await;
    let query = "SELECT max(r) FROM
        (SELECT row_number() OVER (ORDER BY j) AS r FROM (SELECT j FROM t LIMIT 3 OFFSET 2))";
    tables.corrects(query, "3").await;
    let query = "SELECT sum(i) FROM (SELECT i FROM t ORDER BY j OFFSET 6)";
    tables.corrects(query, "3").await;
    for (page, expected) in [("LIMIT 3 OFFSET 2", "5 6 7"), ("OFFSET 6", "1 2 3")] {
        let query = format!("SELECT j FROM (SELECT j FROM t ORDER BY i {page}) ORDER BY j");
        tables.gives(&query, expected).await;
    }
}

#[tokio::test]
async fn a_union_with_a_one_row_input_can_be_sorted() {
    let tables = Tables::new(
        "SET datafusion.execution.target_partitions = 4;
         CREATE TABLE a (k INT); INSERT INTO a VALUES (1), (2), (3), (NULL)",
    )
    .await;
    let query = "SELECT total, n FROM (SELECT count(DISTINCT k) AS n, sum(k) AS total FROM a) s
        UNION ALL SELECT k AS total, k AS m FROM a WHERE k < 3 ORDER BY n";
    tables.corrects(query, "1,1 2,2 6,3").await;
}

#[tokio::test]
async fn a_join_does_not_append_to_the_order_that_a_window_gives_its_input() {
    let tables =
        Tables::new("CREATE TABLE p (x INT, k BIGINT) AS VALUES (2, 0), (1, 0), (1, 0), (2, 0)")
            .await;
    let query = "SELECT x * 10 + y FROM (SELECT value y, value % 1 k FROM range(2)) b
        JOIN (SELECT x, k, sum(k) OVER (ORDER BY x) s FROM p) q ON b.k = q.k WHERE s >= 0 ORDER BY x, y";
    tables.corrects(query, "10 10 11 11 20 20 21 21").await;
}
