//! Which keys are equal: NULLs, floats and decimals.

use super::Tables;

const PAIRS: &str = "
    CREATE TABLE t AS SELECT * FROM
        (VALUES (1, 1, 'a'), (2, NULL, 'a'), (3, 0, NULL), (4, NULL, NULL), (5, 0, '')) v(id, g, s)";

#[tokio::test]
async fn a_null_safe_key_does_not_leak_to_an_equality() {
    let tables = Tables::new(PAIRS).await;
    for query in [
        "SELECT count(*) FROM t a JOIN t b ON a.id IS NOT DISTINCT FROM b.id WHERE a.g = b.g",
        "SELECT count(*) FROM t a JOIN t b ON a.g = b.g AND a.id = b.id
         JOIN t c ON c.id IS NOT DISTINCT FROM b.id",
    ] {
        tables.corrects(query, "3").await;
    }
}

#[tokio::test]
async fn a_null_safe_key_is_not_lost_beneath_an_equality() {
    let tables = Tables::new(PAIRS).await;
    for query in [
        "SELECT count(*) FROM t a JOIN t b ON a.g IS NOT DISTINCT FROM b.g JOIN t c ON b.id = c.id",
        "SELECT count(*) FROM t c, t a JOIN t b ON a.g IS NOT DISTINCT FROM b.g WHERE b.id = c.id",
    ] {
        tables.corrects(query, "9").await;
        let plan = tables.plan(query).await;
        assert_eq!(plan.matches("HashJoinExec").count(), 2, "{plan}");
    }
}

#[tokio::test]
async fn both_kinds_of_key_are_hashed() {
    let tables = Tables::new(PAIRS).await;
    // NULL must match neither 0 nor '', which stand in for it.
    for (join, on, expected) in [
        ("JOIN", "a.s = b.s AND (a.g IS NOT DISTINCT FROM b.g)", "3"),
        ("JOIN", "a.g = b.g AND (b.s IS NOT DISTINCT FROM a.s)", "3"),
        (
            "FULL JOIN",
            "a.g = b.g AND (a.s IS NOT DISTINCT FROM b.s)",
            "7",
        ),
        (
            "LEFT ANTI JOIN",
            "a.s = b.s AND (a.g IS NOT DISTINCT FROM b.g)",
            "2",
        ),
    ] {
        let query = format!("SELECT count(*) FROM t a {join} t b ON {on}");
        tables.gives(&query, expected).await;
        let plan = tables.plan(&query).await;
        assert!(
            plan.contains("IS NULL") && !plan.contains("filter="),
            "{plan}"
        );
    }
}

const FLOATS: &str = "
    CREATE TABLE a AS SELECT 1 AS one, CAST(x AS DOUBLE) AS x FROM (VALUES ('NaN'), ('0'), ('1')) v(x);
    CREATE TABLE b AS SELECT one, -x AS x FROM a";

#[tokio::test]
async fn all_nans_are_one_key_and_so_are_both_zeros() {
    let tables = Tables::new(FLOATS).await;
    for key in [
        "#.x",
        "CAST(#.x AS REAL)",
        "[#.x]",
        "named_struct('f', [#.x])",
        "arrow_cast(#.x, 'Dictionary(Int32, Float64)')",
    ] {
        let (a, b) = (key.replace('#', "a"), key.replace('#', "b"));
        for query in [
            format!("SELECT count(*) FROM a JOIN b ON {a} = {b}"),
            format!("SELECT count(*) FROM a, b WHERE {a} = {b} OR a.one > b.one"),
            format!("SELECT count(*) FROM a WHERE {a} IN (SELECT {b} FROM b)"),
            format!("SELECT count(*) FROM (SELECT {a} FROM a INTERSECT SELECT {b} FROM b)"),
        ] {
            tables.corrects(&query, "2").await;
        }
    }
    let query = "SELECT x FROM a WHERE x NOT IN (SELECT x FROM b)";
    tables.corrects(query, "1.0").await;
}

#[tokio::test]
async fn groups_that_are_joined_back_have_the_keys_of_the_join() {
    let tables = Tables::new(FLOATS).await;
    let both = "(SELECT x FROM a UNION ALL SELECT x FROM b) u";
    for (query, expected) in [
        (
            format!("SELECT (SELECT count(*) FROM {both} WHERE u.x = a.x) FROM a ORDER BY a.x"),
            "2 1 2",
        ),
        (
            format!("SELECT count(*) FROM (SELECT DISTINCT x FROM {both})"),
            "4",
        ),
        (
            format!("SELECT count(*) FROM (SELECT x FROM {both} GROUP BY ROLLUP (x))"),
            "5",
        ),
        (
            format!("SELECT sum(n) FROM (SELECT count(*) OVER (PARTITION BY [x]) n FROM {both})"),
            "10",
        ),
    ] {
        tables.corrects(&query, expected).await;
    }
}

#[tokio::test]
async fn a_decimal_joins_a_float() {
    let tables = Tables::new(
        "CREATE TABLE a (k DECIMAL(10, 2)) AS VALUES (0), (0.1), (2.25);
         CREATE TABLE b AS SELECT CAST(k AS DOUBLE) AS k
             FROM (VALUES ('0.1'), ('1e30'), ('1e-30'), ('NaN')) v(k)",
    )
    .await;
    for (rest, expected) in [
        ("a JOIN b ON a.k = b.k", "1"),
        ("a JOIN b USING (k)", "1"),
        (
            "a JOIN (SELECT 7 AS k UNION ALL SELECT k FROM b) u ON a.k = u.k",
            "1",
        ),
        ("a JOIN b ON a.k = CAST(b.k AS REAL)", "1"),
        ("a JOIN b ON a.k > b.k", "3"),
        ("a JOIN b ON b.k BETWEEN a.k AND a.k + 1", "3"),
        ("a WHERE k IN (SELECT k FROM b)", "1"),
        ("b WHERE k NOT IN (SELECT k FROM a)", "3"),
        ("a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k)", "1"),
        ("(SELECT k FROM a EXCEPT SELECT k FROM b)", "2"),
    ] {
        let query = format!("SELECT count(*) FROM {rest}");
        tables.corrects(&query, expected).await;
    }
    let plan = tables.plan("SELECT k FROM a WHERE k = 0.1").await;
    assert!(!plan.contains("Float64"), "{plan}");
}

#[tokio::test]
async fn a_sum_beside_a_distinct_count_keeps_its_type() {
    let tables = Tables::new(
        "CREATE TABLE t AS SELECT i % 3 AS g, i AS c, CAST(i + 1 AS DECIMAL(9, 2)) AS d
         FROM range(4) r(i)",
    )
    .await;
    let sums = "SELECT g, count(DISTINCT c) AS kinds, sum(d) AS total FROM t GROUP BY g";
    let query = format!("SELECT count(kinds) FROM t LEFT JOIN ({sums}) s ON d = total");
    tables.gives(&query, "2").await;
    assert!(tables.plan(&query).await.contains("alias1"));
    let query = format!("SELECT max(kinds), max(arrow_typeof(total)) FROM ({sums})");
    tables.corrects(&query, "2,Decimal128(19, 2)").await;
}

#[tokio::test]
async fn a_rounded_decimal_joins_one_of_another_scale() {
    let tables =
        Tables::new("CREATE TABLE t (d DECIMAL(9, 2)) AS VALUES (0.10), (1.00), (1.04)").await;
    for (rest, expected) in [
        ("t JOIN (SELECT round(d, 1) AS r FROM t) ON d = r", "3"),
        ("t JOIN t u ON t.d = round(u.d, 1)", "3"),
        ("t WHERE d IN (SELECT round(d, 1) FROM t)", "2"),
    ] {
        let query = format!("SELECT count(*) FROM {rest}");
        tables.corrects(&query, expected).await;
    }
}

#[tokio::test]
async fn nans_are_equal_wherever_a_join_compares_them() {
    let tables =
        Tables::new("CREATE TABLE n (f DOUBLE) AS VALUES ('NaN'::DOUBLE), (-('NaN'::DOUBLE))")
            .await;
    for (query, expected) in [
        (
            "SELECT count(*) FILTER (WHERE a.f = b.f) FROM n a, n b",
            "4",
        ),
        (
            "SELECT bool_and(same) FROM (SELECT a.f = b.f AS same FROM n a, n b)",
            "true",
        ),
        (
            "SELECT bool_and(same) FROM (SELECT f = ALL (SELECT f FROM n) AS same FROM n)",
            "true",
        ),
    ] {
        tables.corrects(query, expected).await;
    }
}
