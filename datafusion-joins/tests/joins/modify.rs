//! `DELETE` and `UPDATE` change the rows that they name, or none.

use crate::rows::{BOTH, Entry};

const TABLES: &str = "
    CREATE TABLE t (id INT, x INT) AS VALUES (1, 10), (2, 20), (2, 20), (NULL, 40);
    CREATE TABLE u (id INT, y BIGINT) AS VALUES (2, 7), (3, 8), (3, 9)";
const UNCHANGED: &str = "1,10 2,20 2,20 NULL,40";

/// Requires the count that `statement` reports, and the rows that it leaves.
async fn check(entry: Entry, (statement, count, rows): (&str, &str, &str)) {
    let ctx = entry.session(TABLES).await;
    entry.check(&ctx, statement, count).await;
    let left = entry.run(&ctx, "SELECT * FROM t").await.unwrap();
    assert_eq!(left, rows, "{entry:?}: {statement}");
}

#[tokio::test]
async fn subqueries_and_limits_choose_the_rows() {
    for case in [
        (
            "DELETE FROM t WHERE id IN (SELECT id FROM u)",
            "2",
            "1,10 NULL,40",
        ),
        (
            "DELETE FROM t WHERE id NOT IN (SELECT id FROM u)",
            "1",
            "2,20 2,20 NULL,40",
        ),
        (
            "DELETE FROM t WHERE NOT EXISTS (SELECT 1 FROM u WHERE u.id = t.id)",
            "2",
            "2,20 2,20",
        ),
        (
            "DELETE FROM t WHERE x < (SELECT max(x) FROM t)",
            "3",
            "NULL,40",
        ),
        (
            "DELETE FROM t WHERE x IN (SELECT x FROM t WHERE id = 9)",
            "0",
            UNCHANGED,
        ),
        (
            "DELETE FROM t WHERE id = 2 LIMIT 1",
            "1",
            "1,10 2,20 NULL,40",
        ),
        ("DELETE FROM t LIMIT 0", "0", UNCHANGED),
        (
            "UPDATE t SET x = x + 1 WHERE id IN (SELECT id FROM u)",
            "2",
            "1,10 2,21 2,21 NULL,40",
        ),
        (
            "UPDATE t SET x = (SELECT max(y) FROM u WHERE u.id = t.id)",
            "4",
            "1,NULL 2,7 2,7 NULL,NULL",
        ),
        (
            "UPDATE t AS n SET x = id, id = x WHERE EXISTS (SELECT 1 FROM t WHERE t.id = n.id + 1)",
            "1",
            "10,1 2,20 2,20 NULL,40",
        ),
        (
            "UPDATE t JOIN u ON t.id = u.id SET x = y",
            "2",
            "1,10 2,7 2,7 NULL,40",
        ),
        (
            "PREPARE p (INT) AS UPDATE t SET x = $1 WHERE id IN (SELECT id FROM u); EXECUTE p (5)",
            "2",
            "1,10 2,5 2,5 NULL,40",
        ),
    ] {
        for entry in BOTH {
            check(entry, case).await;
        }
    }
}

#[tokio::test]
async fn a_condition_that_is_never_true_changes_nothing() {
    for statement in [
        "DELETE FROM t WHERE 1 = 0",
        "DELETE FROM t WHERE id = NULL",
        "UPDATE t SET x = 0 WHERE false",
        "PREPARE p (INT) AS DELETE FROM t WHERE id = $1; EXECUTE p (NULL)",
    ] {
        check(Entry::Plain, (statement, "0", UNCHANGED)).await;
    }
}

#[tokio::test]
async fn other_tables_join_through_our_entry_point() {
    for case in [
        (
            "UPDATE t SET x = y FROM u WHERE t.id = u.id",
            "2",
            "1,10 2,7 2,7 NULL,40",
        ),
        // A row that matches twice changes once.
        (
            "UPDATE t SET x = x + 1 FROM u WHERE t.id + 2 = u.id",
            "1",
            "1,11 2,20 2,20 NULL,40",
        ),
        (
            "DELETE FROM t USING u WHERE t.id = u.id",
            "2",
            "1,10 NULL,40",
        ),
        (
            "DELETE FROM t n USING u, u v WHERE n.id + 1 = u.id AND u.y < v.y AND v.y = 8",
            "1",
            "2,20 2,20 NULL,40",
        ),
        (
            "DELETE FROM t AS n WHERE n.id = 1",
            "1",
            "2,20 2,20 NULL,40",
        ),
    ] {
        check(Entry::Ours, case).await;
        let ctx = Entry::Plain.session(TABLES).await;
        assert!(Entry::Plain.run(&ctx, case.0).await.is_err(), "{}", case.0);
        Entry::Plain.check(&ctx, "SELECT * FROM t", UNCHANGED).await;
    }
}

#[tokio::test]
async fn equal_rows_get_a_volatile_value_each() {
    let ctx = Entry::Plain.session(TABLES).await;
    let script = "CREATE TABLE twins (id INT, r DOUBLE) AS VALUES (2, 0), (2, 0);
                  UPDATE twins SET r = coalesce(random(), id) WHERE id IN (SELECT id FROM u);
                  SELECT count(DISTINCT r) FROM twins";
    Entry::Plain.check(&ctx, script, "2").await;
}

#[tokio::test]
async fn a_statement_that_fails_or_is_only_explained_changes_nothing() {
    let ctx = Entry::Plain.session(TABLES).await;
    for (statement, cause) in [
        (
            "UPDATE t SET x = 1 / (x - 40) WHERE x > (SELECT min(y) FROM u)",
            "Divide by zero",
        ),
        (
            "UPDATE t RIGHT JOIN u ON t.id = u.id SET x = 0",
            "Only the left table",
        ),
    ] {
        Entry::Plain.check_refused(&ctx, statement, cause).await;
    }
    let explain = "EXPLAIN DELETE FROM t WHERE id IN (SELECT id FROM u)";
    let plan = Entry::Plain.run(&ctx, explain).await.unwrap();
    assert!(plan.contains("DeleteMatchedRows"), "{plan}");
    Entry::Plain.check(&ctx, "SELECT * FROM t", UNCHANGED).await;
}

#[tokio::test]
async fn an_expression_may_be_repeated() {
    let delete = "DELETE FROM t WHERE x > 15.5 AND x < 30.5";
    let update = "UPDATE t SET id = x + 1, x = x + 1 WHERE id = 1";
    for entry in BOTH {
        check(entry, (delete, "2", "1,10 NULL,40")).await;
        check(entry, (update, "1", "11,11 2,20 2,20 NULL,40")).await;
    }
    // When DataFusion runs this by itself, the guard can go.
    let stock = datafusion::prelude::SessionContext::new();
    stock
        .sql("CREATE TABLE t (x INT) AS VALUES (20)")
        .await
        .unwrap();
    assert!(stock.sql(delete).await.unwrap().collect().await.is_err());
}
