//! Shapes that the random queries lack. The rows are DuckDB's, or were worked out from the standard
//! where DuckDB refuses a query or departs from it.

use super::TABLES;
use crate::rows::{BOTH, Entry};

async fn check(entries: &[Entry], cases: &[(&str, &str)]) {
    for entry in entries {
        let ctx = entry.session(TABLES).await;
        for (sql, expected) in cases {
            entry.check(&ctx, sql, expected).await;
        }
    }
}

#[tokio::test]
async fn subqueries_stand_in_any_clause() {
    let cases = [
        (
            "SELECT id FROM cust c ORDER BY (SELECT count(*) FROM cust d WHERE d.region =
             c.region), id DESC",
            "4 3 2 1",
        ),
        (
            "SELECT cid FROM ord o GROUP BY cid HAVING count(*) >= (SELECT count(*) FROM cust
             WHERE id <= o.cid)",
            "1 NULL",
        ),
        (
            "SELECT (SELECT max(amt) FROM ord WHERE cid = c.id) > 4 AS big, count(*) FROM cust c
             GROUP BY 1",
            "NULL,2 false,1 true,1",
        ),
        (
            "SELECT id, sum((SELECT count(*) FROM ord WHERE cid = c.id)) OVER (ORDER BY id) FROM
             cust c ORDER BY 1, 2",
            "1,3 2,4 3,5 4,5",
        ),
        (
            "SELECT DISTINCT ON (region) id, EXISTS (SELECT 1 FROM ord WHERE amt = c.id) FROM
             cust c ORDER BY region, id DESC",
            "2,true 3,false 4,true",
        ),
        (
            "SELECT * FROM (VALUES ((SELECT max(id) FROM cust), 1), (2, (SELECT min(amt) FROM
             ord))) v",
            "2,2 4,1",
        ),
        (
            "SELECT oid FROM ord ORDER BY oid DESC LIMIT (SELECT min(amt) FROM ord)",
            "16 15",
        ),
        (
            "SELECT id, oid FROM cust c FULL JOIN ord o ON cid = id AND EXISTS (SELECT 1 FROM ord
             p WHERE p.cid = c.id AND p.amt > o.amt)",
            "1,11 1,13 2,NULL 3,NULL 4,NULL NULL,12 NULL,14 NULL,15 NULL,16",
        ),
    ];
    check(&BOTH, &cases).await;
}

#[tokio::test]
async fn any_operator_may_read_the_outer_row() {
    let cases = [
        (
            "SELECT id, tag FROM cust c LEFT JOIN unnest(c.tags) u(tag) ON true",
            "1,4 1,5 2,6 3,NULL 4,NULL",
        ),
        (
            "SELECT id, (SELECT sum(tag * c.id) FROM unnest(c.tags) u(tag)) FROM cust c",
            "1,9 2,12 3,NULL 4,NULL",
        ),
        (
            "SELECT id, n FROM cust c, LATERAL (VALUES (c.id), (c.region)) v(n) WHERE id > 2",
            "3,20 3,3 4,4 4,NULL",
        ),
        (
            "SELECT id, amt FROM cust c, LATERAL (SELECT DISTINCT ON (amt > 6) amt FROM ord WHERE
             cid = c.id ORDER BY amt > 6, amt DESC) x ORDER BY 1, 2",
            "1,5 1,9 2,4 3,NULL",
        ),
        (
            "SELECT id, g, n FROM cust c, LATERAL (SELECT grouping(cid, amt) AS g, count(*) AS n
             FROM ord WHERE cid = c.id GROUP BY CUBE (cid, amt)) x WHERE id IN (2, 4)",
            "2,0,1 2,1,1 2,2,1 2,3,1 4,3,0",
        ),
        (
            "SELECT id, oid FROM (SELECT * FROM cust WHERE id > 2) c, LATERAL (SELECT oid FROM
             ord ORDER BY oid DESC LIMIT c.id - 2 OFFSET 1) x ORDER BY 1, 2",
            "3,15 4,14 4,15",
        ),
        (
            "SELECT id, (WITH RECURSIVE r(n) AS (SELECT CAST(c.id AS BIGINT) AS n UNION ALL
             SELECT n - 1 FROM r WHERE n > 1) SELECT sum(n) FROM r) FROM cust c",
            "1,1 2,3 3,6 4,10",
        ),
        (
            "SELECT id, n FROM cust c, LATERAL (SELECT (SELECT count(*) FROM ord WHERE cid <
             c.id) AS n) x",
            "1,0 2,3 3,4 4,5",
        ),
        (
            "SELECT c.id, d.id, n FROM cust c, cust d JOIN LATERAL (SELECT count(*) AS n FROM ord
             WHERE cid IN (c.id, d.id)) x ON n > 3",
            "1,2,4 1,3,4 2,1,4 3,1,4",
        ),
    ];
    check(&BOTH, &cases).await;
}

#[tokio::test]
async fn comparisons_with_a_list_know_nan_and_text() {
    let cases = [
        (
            "SELECT x, x >= ALL (SELECT y FROM (VALUES (CAST('NaN' AS DOUBLE)), (1.5)) b(y)) FROM
             (VALUES (CAST('NaN' AS DOUBLE)), (2.5)) a(x)",
            "2.5,false NaN,true",
        ),
        (
            "SELECT x, x <> ANY (SELECT y FROM (VALUES ('a'), (NULL)) b(y)) FROM (VALUES ('a'),
             ('b')) a(x)",
            "a,NULL b,true",
        ),
    ];
    check(&BOTH, &cases).await;
}

#[tokio::test]
async fn a_second_row_matters_only_where_the_subquery_is_evaluated() {
    let cases = [
        (
            "SELECT (SELECT oid FROM ord WHERE cid = c.id) FROM cust c WHERE id > 1",
            "14 15 NULL",
        ),
        (
            "SELECT CASE WHEN id > 1 THEN (SELECT oid FROM ord WHERE cid = c.id) ELSE 0 END FROM
             cust c",
            "0 14 15 NULL",
        ),
        (
            "SELECT id FROM cust c WHERE id = 1 OR (SELECT oid FROM ord WHERE cid = c.id) = 14",
            "1 2",
        ),
        (
            "SELECT coalesce(id, (SELECT oid FROM ord)) FROM cust",
            "1 2 3 4",
        ),
        (
            "SELECT (SELECT (SELECT oid FROM ord WHERE cid = d.id) FROM cust d WHERE d.id = c.id
             + 1) FROM cust c",
            "14 15 NULL NULL",
        ),
        (
            "SELECT id, oid FROM cust c LEFT JOIN ord o ON oid = id + 12 AND amt < 5 AND oid =
             (SELECT oid FROM ord p WHERE p.cid = c.id)",
            "1,NULL 2,14 3,NULL 4,NULL",
        ),
    ];
    check(&BOTH, &cases).await;
}

#[tokio::test]
async fn rows_are_compared_field_by_field() {
    let cases = [
        (
            "SELECT id, (id, id + 2) IN (SELECT cid, amt FROM ord) FROM cust",
            "1,false 2,true 3,NULL 4,false",
        ),
        (
            "SELECT id FROM cust WHERE (id, id + 2) NOT IN (SELECT cid, amt FROM ord)",
            "1 4",
        ),
        (
            "SELECT id FROM cust c WHERE (id * 1, 2) <> ALL (SELECT * FROM (SELECT cid, amt FROM
             ord WHERE oid > 13 + c.id) x)",
            "3 4",
        ),
    ];
    check(&[Entry::Ours], &cases).await;
}

#[tokio::test]
async fn subqueries_may_have_the_same_name() {
    let cases = [
        (
            "SELECT id, (SELECT id FROM cust d WHERE d.id = c.id + 2) FROM cust c",
            "1,3 2,4 3,NULL 4,NULL",
        ),
        (
            "SELECT id IN (SELECT cid FROM ord), id IN (SELECT amt FROM ord WHERE amt > 0) FROM
             cust",
            "NULL,true true,false true,false true,true",
        ),
        (
            "SELECT count(CASE WHEN EXISTS (SELECT 1 FROM ord WHERE cid = c.id) THEN 1 END) AS a,
             count(CASE WHEN EXISTS (SELECT 1 FROM ord WHERE amt = c.id) THEN 1 END) AS b FROM
             cust c",
            "3,2",
        ),
        (
            "SELECT (SELECT max(amt) FROM ord WHERE cid = 1), (SELECT max(amt) FROM ord WHERE cid
             = 2), 5 > ALL (SELECT id FROM cust)",
            "9,4,true",
        ),
    ];
    check(&[Entry::Ours], &cases).await;
}

#[tokio::test]
async fn an_aggregate_of_outer_columns_belongs_to_the_outer_query() {
    let cases = [
        ("SELECT (SELECT sum(c.id)) FROM cust c", "10"),
        (
            "SELECT region, (SELECT max(c.id) + count(*) FROM ord) FROM cust c GROUP BY region",
            "10,8 20,9 NULL,10",
        ),
        (
            "SELECT region FROM cust c GROUP BY region HAVING 3 IN (SELECT sum(c.id) FROM ord)",
            "10 20",
        ),
    ];
    check(&BOTH, &cases).await;
}

#[tokio::test]
async fn an_outer_alias_may_be_named_like_an_inner_column() {
    let cases = [
        (
            "SELECT id FROM cust amt WHERE EXISTS (SELECT 1 FROM ord WHERE amt.region = 10)",
            "1 2",
        ),
        (
            "SELECT (SELECT max(amt + amt.id) FROM ord) FROM cust amt",
            "10 11 12 13",
        ),
    ];
    check(&BOTH, &cases).await;
    let ctx = Entry::Plain.session(TABLES).await;
    let cause = "neither a field of a struct";
    Entry::Plain
        .check_refused(&ctx, "SELECT amt.id FROM ord", cause)
        .await;
    let view = "CREATE VIEW v AS SELECT * FROM (SELECT 1.5 AS x) amt
        WHERE EXISTS (SELECT 1 FROM ord WHERE amt.x = cid); SELECT * FROM v";
    Entry::Plain
        .check_refused(&ctx, view, "another alias")
        .await;
}

#[tokio::test]
async fn refusals_name_their_cause() {
    let ctx = Entry::Ours.session(TABLES).await;
    let two_rows = "more than one row";
    let cases = [
        (
            "SELECT (SELECT oid FROM ord WHERE cid = c.id) FROM cust c",
            two_rows,
        ),
        (
            "SELECT (SELECT 1 FROM ord WHERE cid < c.id) FROM cust c",
            two_rows,
        ),
        (
            "SELECT id FROM cust WHERE id = (SELECT cid FROM ord)",
            two_rows,
        ),
        (
            "SELECT id, (SELECT sum(c.id)) FROM cust c",
            "aggregates the outer query",
        ),
        (
            "SELECT (SELECT count(*) FROM ord WHERE cid = c.id) FROM cust c GROUP BY region",
            "only the grouped columns",
        ),
        (
            "SELECT 1 FROM cust WHERE (id, region) IN (SELECT oid, cid, amt FROM ord)",
            "2 values is compared with a subquery of 3 columns",
        ),
    ];
    for (sql, cause) in cases {
        Entry::Ours.check_refused(&ctx, sql, cause).await;
    }
    // A cluster turns this off, and DataFusion then joins a scalar subquery without a check.
    let as_join = "SET datafusion.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
        SELECT id FROM cust WHERE id = (SELECT cid FROM ord)";
    Entry::Ours.check_refused(&ctx, as_join, two_rows).await;
}
