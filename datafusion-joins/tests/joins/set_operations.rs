//! `EXCEPT ALL` and `INTERSECT ALL` count copies, and nothing that resembles them does.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::rows::{Entry, lines};

const TABLES: &str = "
    CREATE TABLE a (x INT) AS VALUES (1), (1), (1), (2), (NULL), (NULL);
    CREATE TABLE b (x BIGINT) AS VALUES (1), (1), (3), (NULL);
    CREATE TABLE c (x INT) AS VALUES (1), (NULL)";

#[tokio::test]
async fn copies_are_counted_wherever_the_operation_stands() {
    let ctx = Entry::Plain.session(TABLES).await;
    let except = "SELECT x FROM a EXCEPT ALL SELECT x FROM b";
    for sql in [
        except.to_owned(),
        format!("CREATE VIEW v AS {except}; SELECT * FROM v"),
        format!("CREATE TABLE t AS {except}; SELECT * FROM t"),
        format!("PREPARE p AS {except}; EXECUTE p"),
        "SELECT x FROM a EXCEPT ALL SELECT x FROM c EXCEPT ALL SELECT 1".to_owned(),
    ] {
        Entry::Plain.check(&ctx, &sql, "1 2 NULL").await;
    }
    for (sql, rows) in [
        ("SELECT x FROM a INTERSECT ALL SELECT x FROM b", "1 1 NULL"),
        (
            "SELECT x FROM a INTERSECT ALL SELECT x FROM a WHERE x = 1",
            "1 1 1",
        ),
        (
            "SELECT [x] FROM a EXCEPT ALL SELECT [x] FROM c",
            "[1] [1] [2] [NULL]",
        ),
        (&format!("SELECT x FROM c WHERE x IN ({except})"), "1"),
        (
            "SELECT count(*) FROM (VALUES ([0.0]), ([-0.0]) EXCEPT ALL VALUES ([0.0]))",
            "1",
        ),
        (
            "SELECT count(*) FROM (VALUES (0.0), (-0.0), ('NaN'::DOUBLE), (-'NaN'::DOUBLE)
             EXCEPT ALL VALUES (0.0), ('NaN'::DOUBLE))",
            "2",
        ),
    ] {
        Entry::Plain.check(&ctx, sql, rows).await;
    }
}

#[tokio::test]
async fn data_frames_count_copies() {
    let ctx = Entry::Plain.session(TABLES).await;
    let (a, b) = (ctx.table("a").await.unwrap(), ctx.table("b").await.unwrap());
    for (frame, expected) in [
        (a.clone().except(b.clone()), "1 2 NULL"),
        (a.clone().intersect(b.clone()), "1 1 NULL"),
        (a.clone().except_distinct(b.clone()), "2"),
        (a.intersect_distinct(b), "1 NULL"),
    ] {
        let mut rows = lines(&frame.unwrap().collect().await.unwrap());
        rows.sort();
        assert_eq!(rows.join(" "), expected);
    }
}

#[tokio::test]
async fn only_the_all_forms_number_their_rows() {
    let ctx = Entry::Plain.session(TABLES).await;
    for (operator, is_numbered) in [
        ("EXCEPT", false),
        ("INTERSECT", false),
        ("EXCEPT ALL", true),
    ] {
        let sql = format!("EXPLAIN SELECT x FROM a {operator} SELECT x FROM b");
        let plan = Entry::Plain.run(&ctx, &sql).await.unwrap();
        assert_eq!(plan.contains("row_number"), is_numbered, "{plan}");
    }
}

/// These statements analyze a plan in which the optimizer has built the join of an `INTERSECT ALL`.
#[tokio::test]
async fn a_null_safe_semi_join_keeps_every_copy() {
    let ctx = Entry::Plain.session(TABLES).await;
    for (index, query) in [
        "SELECT x FROM a WHERE EXISTS (SELECT 1 FROM c WHERE a.x IS NOT DISTINCT FROM c.x)",
        "SELECT a.x FROM a LEFT SEMI JOIN c ON a.x IS NOT DISTINCT FROM c.x",
    ]
    .iter()
    .enumerate()
    {
        for sql in [
            format!("CREATE TABLE t{index} AS {query}; SELECT * FROM t{index}"),
            format!("PREPARE p{index} AS {query}; EXECUTE p{index}"),
        ] {
            Entry::Plain.check(&ctx, &sql, "1 1 1 NULL NULL").await;
        }
    }
}

#[tokio::test]
async fn random_bags_agree_with_removing_one_copy_at_a_time() {
    let ctx = Entry::Plain.session("").await;
    let mut random = StdRng::seed_from_u64(7);
    for _ in 0..15 {
        let [left, right] = [(); 2].map(|()| {
            let count = random.random_range(1..30);
            let mut cell = || ["1", "2", "NULL"][random.random_range(0..3)];
            let rows = (0..count).map(|_| format!("{},{}", cell(), cell()));
            rows.collect::<Vec<_>>()
        });
        let (mut except, mut intersect) = (left.clone(), Vec::new());
        for row in &right {
            let found = except.iter().position(|it| it == row);
            intersect.extend(found.map(|index| except.swap_remove(index)));
        }
        let [left, right] = [left, right].map(|rows| format!("VALUES ({})", rows.join("), (")));
        for (operator, mut rows) in [("EXCEPT", except), ("INTERSECT", intersect)] {
            rows.sort();
            let sql = format!("{left} {operator} ALL {right}");
            Entry::Plain.check(&ctx, &sql, &rows.join(" ")).await;
        }
    }
}
