//! `USING` and `NATURAL` joins. The rows are DuckDB's, with the columns of `*` in PostgreSQL's order.

use datafusion::prelude::SessionContext;

use crate::rows::{BOTH, Entry};

const TABLES: &str = "
    CREATE TABLE orders (x INT, k INT) AS VALUES (10, 1), (20, 2);
    CREATE TABLE customers (k INT, y INT) AS VALUES (1, 100), (3, 300);
    CREATE TABLE a (k INT) AS VALUES (1), (4);
    CREATE TABLE b (k INT) AS VALUES (3), (4);
    CREATE TABLE nothing (z INT)";

/// Right through either entry point.
const EVERYWHERE: &[(&str, &str)] = &[
    (
        "SELECT * FROM orders LEFT JOIN customers USING (k)",
        "1,10,100 2,20,NULL",
    ),
    (
        "SELECT * FROM orders RIGHT JOIN customers USING (k)",
        "1,10,100 3,NULL,300",
    ),
    (
        "SELECT * FROM orders FULL JOIN customers USING (k) ORDER BY k DESC",
        "3,NULL,300 2,20,NULL 1,10,100",
    ),
    (
        "SELECT * FROM orders NATURAL FULL JOIN customers",
        "1,10,100 2,20,NULL 3,NULL,300",
    ),
    (
        "SELECT orders.* FROM orders FULL JOIN customers USING (k)",
        "10,1 20,2 NULL,NULL",
    ),
    (
        "SELECT customers.* FROM orders LEFT JOIN customers USING (k)",
        "1,100 NULL,NULL",
    ),
    ("SELECT a.* FROM a FULL JOIN b USING (k)", "1 4 NULL"),
    ("SELECT * FROM a FULL JOIN b USING (k)", "1 3 4"),
    (
        "SELECT * EXCLUDE (x) FROM orders FULL JOIN customers USING (k)",
        "1,100 2,NULL 3,300",
    ),
    (
        "SELECT * REPLACE (x + 1 AS x) FROM orders FULL JOIN customers USING (k)",
        "1,11,100 2,21,NULL 3,NULL,300",
    ),
    (
        "SELECT k, orders.k AS o, customers.k AS c FROM orders FULL JOIN customers USING (k)",
        "1,1,1 2,2,NULL 3,NULL,3",
    ),
    (
        "SELECT y FROM orders FULL JOIN customers USING (k) WHERE k > 2 AND k IS NOT NULL",
        "300",
    ),
    (
        "SELECT x FROM orders FULL JOIN customers USING (k) ORDER BY k DESC",
        "NULL 20 10",
    ),
    (
        "SELECT count(k) AS n, count(orders.k) AS o FROM orders FULL JOIN customers USING (k)",
        "3,2",
    ),
    (
        "SELECT k, count(*) FROM orders RIGHT JOIN customers USING (k) GROUP BY k HAVING k > 1",
        "3,1",
    ),
    (
        "SELECT k, grouping(k) FROM orders FULL JOIN customers USING (k) GROUP BY ROLLUP (k)",
        "1,0 2,0 3,0 NULL,1",
    ),
    (
        "SELECT sum(k) OVER () AS s, sum(orders.k) OVER () AS o
         FROM orders FULL JOIN customers USING (k)",
        "6,3 6,3 6,3",
    ),
    (
        "SELECT DISTINCT k FROM orders FULL JOIN customers USING (k)",
        "1 2 3",
    ),
    (
        "SELECT sum(k) OVER w, count(x) OVER w
         FROM orders FULL JOIN customers USING (k) WINDOW w AS (PARTITION BY y IS NULL)",
        "2,1 4,1 4,1",
    ),
    (
        "SELECT x FROM orders FULL JOIN customers USING (k) ORDER BY k + 1 DESC",
        "NULL 20 10",
    ),
    (
        "SELECT * FROM a JOIN LATERAL (SELECT k, y FROM customers WHERE y > a.k) l USING (k)",
        "1,100",
    ),
    (
        "WITH t AS (SELECT * FROM orders FULL JOIN a USING (k) FULL JOIN b USING (k))
         SELECT * FROM t",
        "1,10 2,20 3,NULL 4,NULL",
    ),
    (
        "SELECT orders.k, b.k FROM orders FULL JOIN customers USING (k) JOIN b USING (k)",
        "NULL,3",
    ),
    (
        "SELECT z, y FROM orders FULL JOIN customers USING (k) JOIN (SELECT 3 AS z) t ON k = z",
        "3,300",
    ),
    (
        "SELECT * FROM orders FULL JOIN customers USING (k) FULL JOIN a USING (k)",
        "1,10,100 2,20,NULL 3,NULL,300 4,NULL,NULL",
    ),
    (
        "SELECT * FROM b WHERE k IN (SELECT k FROM orders FULL JOIN customers USING (k))",
        "3",
    ),
    (
        "SELECT * FROM b WHERE EXISTS (SELECT 1 FROM orders FULL JOIN customers USING (k)
         WHERE k = b.k)",
        "3",
    ),
    (
        "SELECT * FROM (SELECT * FROM orders FULL JOIN customers USING (k) WHERE k IN (2, 3)) t",
        "2,20,NULL 3,NULL,300",
    ),
    (
        "SELECT t.* FROM (orders FULL JOIN customers USING (k)) t",
        "1,10,100 2,20,NULL 3,NULL,300",
    ),
    (
        "WITH t AS (SELECT * FROM orders FULL JOIN customers USING (k)) SELECT * FROM t",
        "1,10,100 2,20,NULL 3,NULL,300",
    ),
    (
        "WITH t (p, q, r) AS (SELECT * FROM orders FULL JOIN customers USING (k)) SELECT p
         FROM t",
        "1 2 3",
    ),
    (
        "SELECT * FROM orders LEFT JOIN customers USING (k) UNION ALL SELECT 7, 8, 9",
        "1,10,100 2,20,NULL 7,8,9",
    ),
    (
        "SELECT * FROM orders LEFT JOIN customers USING (k) EXCEPT SELECT 1, 10, 100",
        "2,20,NULL",
    ),
    (
        "CREATE VIEW v AS SELECT * FROM orders FULL JOIN customers USING (k); SELECT * FROM v",
        "1,10,100 2,20,NULL 3,NULL,300",
    ),
    (
        "CREATE TABLE t AS SELECT * FROM orders FULL JOIN customers USING (k); SELECT * FROM t",
        "1,10,100 2,20,NULL 3,NULL,300",
    ),
    (
        "CREATE TABLE u (p INT, q INT, r BIGINT); INSERT INTO u SELECT *
         FROM orders FULL JOIN customers USING (k); SELECT * FROM u",
        "1,10,100 2,20,NULL 3,NULL,300",
    ),
    (
        "PREPARE p AS SELECT k, orders.k AS o
         FROM orders FULL JOIN customers USING (k); EXECUTE p",
        "1,1 2,2 3,NULL",
    ),
];

/// Refused by `ctx.sql`, which cannot see enough of them.
const FROM_SYNTAX: &[(&str, &str)] = &[
    (
        "SELECT k, orders.k, customers.k FROM orders FULL JOIN customers USING (k)",
        "1,1,1 2,2,NULL 3,NULL,3",
    ),
    (
        "SELECT x FROM orders FULL JOIN customers USING (k) WHERE k IN (2, 3)",
        "20 NULL",
    ),
    (
        "SELECT k FROM orders FULL JOIN customers USING (k) FULL JOIN a USING (k) FULL JOIN b
         USING (k)",
        "1 2 3 4",
    ),
    (
        "SELECT * FROM orders FULL JOIN customers USING (k) ORDER BY 1 DESC",
        "3,NULL,300 2,20,NULL 1,10,100",
    ),
    (
        "SELECT * FROM a FULL JOIN b USING (k) ORDER BY a.k, b.k",
        "1 4 3",
    ),
    (
        "SELECT y FROM orders FULL JOIN customers USING (k) WHERE EXISTS (SELECT 1
         FROM (SELECT 3 AS z) t WHERE z = k)",
        "300",
    ),
    (
        "SELECT * FROM b WHERE EXISTS (SELECT 1 FROM orders FULL JOIN customers USING (k)
         WHERE k = 3)",
        "3 4",
    ),
    (
        "SELECT * FROM (SELECT 1 AS n) NATURAL FULL JOIN (SELECT 2 AS n)",
        "1 2",
    ),
];

/// Right through our entry point. docs/differences.md says how `ctx.sql` reads the first three.
const ONLY_OURS: &[(&str, &str)] = &[
    (
        "SELECT k FROM orders FULL JOIN customers USING (k) GROUP BY orders.k, customers.k",
        "1 2 3",
    ),
    (
        "SELECT k FROM orders FULL JOIN customers USING (k) ORDER BY orders.k DESC NULLS LAST",
        "2 1 3",
    ),
    ("SELECT * FROM a NATURAL LEFT JOIN nothing", "1,NULL 4,NULL"),
    (
        "SELECT customers.k FROM orders FULL JOIN customers USING (k)
         ORDER BY k DESC NULLS LAST",
        "3 1 NULL",
    ),
    (
        "SELECT y FROM orders FULL JOIN customers USING (k) WHERE EXISTS (SELECT 1 FROM b
         WHERE b.k = customers.k)",
        "300",
    ),
    (
        "SELECT y FROM orders FULL JOIN customers USING (k)
         WHERE y IN (SELECT customers.k * 100 FROM b AS customers)",
        "300",
    ),
    (
        "SELECT k, n FROM orders FULL JOIN customers USING (k), LATERAL (SELECT b.k AS n
         FROM b WHERE b.k = customers.k) t",
        "3,3",
    ),
    (
        "SELECT orders.k FROM orders LEFT JOIN customers USING (k) GROUP BY k",
        "1 2",
    ),
];

#[tokio::test]
async fn keys_are_merged_through_either_entry_point() {
    for entry in BOTH {
        let ctx = entry.session(TABLES).await;
        for (sql, rows) in EVERYWHERE {
            entry.check(&ctx, sql, rows).await;
        }
    }
}

#[tokio::test]
async fn our_entry_point_answers_what_plain_sql_cannot() {
    let ctx = Entry::Ours.session(TABLES).await;
    for (sql, rows) in FROM_SYNTAX.iter().chain(ONLY_OURS) {
        Entry::Ours.check(&ctx, sql, rows).await;
    }
    for (sql, _) in FROM_SYNTAX {
        assert!(Entry::Plain.run(&ctx, sql).await.is_err(), "{sql}");
    }
}

#[tokio::test]
async fn a_name_that_is_no_merged_key_stays_ambiguous() {
    for entry in BOTH {
        let ctx = entry.session(TABLES).await;
        for sql in [
            "SELECT x FROM orders JOIN customers ON x < y WHERE k = 1",
            "SELECT x FROM orders JOIN customers USING (k), a WHERE k = 1",
            "SELECT sum(k + 1) FROM orders, customers",
        ] {
            entry.check_refused(&ctx, sql, "Ambiguous reference").await;
        }
    }
}

#[tokio::test]
async fn a_key_must_be_on_each_side_once() {
    let ctx = Entry::Ours.session(TABLES).await;
    for (from, cause) in [
        (
            "orders JOIN a USING (x)",
            "right side of the join has no column x",
        ),
        (
            "a CROSS JOIN b NATURAL JOIN orders",
            "left side of the join has more than one column k",
        ),
        ("a JOIN b USING (a.k)", "without its table"),
    ] {
        let sql = format!("SELECT 1 FROM {from}");
        Entry::Ours.check_refused(&ctx, &sql, cause).await;
    }
}

#[tokio::test]
async fn without_spans_plain_sql_refuses_to_guess() {
    let ctx = Entry::Plain.session(TABLES).await;
    let sql = "SET datafusion.sql_parser.collect_spans = false;
               SELECT a.k FROM a FULL JOIN b USING (k)";
    Entry::Plain.check_refused(&ctx, sql, "collect_spans").await;
    Entry::Ours.check(&ctx, sql, "1 4 NULL").await;
}

#[tokio::test]
async fn the_rewrite_shows_in_no_name_and_no_view() {
    let ctx = Entry::Ours.session(TABLES).await;
    let sql = "SELECT k, a.k, b.*, b.k + 1 FROM a FULL JOIN b USING (k)";
    let frame = datafusion_joins::sql(&ctx, sql).await.unwrap();
    let names: Vec<_> = frame.schema().fields().iter().map(|it| it.name()).collect();
    assert_eq!(names, ["k", "k", "k", "b.k + Int64(1)"]);

    let sql = "CREATE VIEW v AS SELECT * FROM a FULL JOIN b USING(k)";
    Entry::Ours.run(&ctx, sql).await.unwrap();
    let view = ctx.table_provider("v").await.unwrap();
    assert_eq!(view.get_table_definition(), Some(sql));
}

#[tokio::test]
async fn the_operator_crate_alone_merges_keys_and_a_second_install_changes_nothing() {
    let ctx = SessionContext::new();
    datafusion_joins::segmented_join::install(&ctx);
    let planners = ctx.state().relation_planners().len();
    Entry::Plain.run(&ctx, TABLES).await.unwrap();
    let sql = "SELECT k FROM a FULL JOIN b USING (k)";
    Entry::Plain.check(&ctx, sql, "1 3 4").await;
    datafusion_joins::install(&ctx);
    assert_eq!(ctx.state().relation_planners().len(), planners);
}

#[tokio::test]
async fn a_dataframe_over_a_reordered_wildcard_keeps_its_columns_apart() {
    use datafusion::common::assert_batches_eq;
    use datafusion::prelude::col;

    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);
    for table in TABLES.split(';') {
        ctx.sql(table).await.unwrap();
    }
    // The schema says `x, k`, and the standard `k, x`.
    let joined = ctx
        .sql("SELECT * FROM orders JOIN (VALUES (1)) z (k) USING (k)")
        .await
        .unwrap();
    let renamed = joined
        .clone()
        .select([col("x").alias("p"), col("k").alias("q")]);
    let rows = renamed.unwrap().collect().await.unwrap();
    assert_batches_eq!(
        [
            "+----+---+",
            "| p  | q |",
            "+----+---+",
            "| 10 | 1 |",
            "+----+---+"
        ],
        &rows
    );

    let union = joined.union(ctx.table("orders").await.unwrap()).unwrap();
    let error = union.collect().await.unwrap_err().to_string();
    assert!(error.contains("do not line up"), "{error}");
}
