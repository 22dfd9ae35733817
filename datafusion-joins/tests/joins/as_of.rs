//! `ASOF JOIN`, and the subqueries that mean the same.

use datafusion::common::Column;
use datafusion::prelude::{SessionContext, col};
use datafusion_joins::AsOfJoin;
use datafusion_joins::report::analyze_joins;
use datafusion_joins::segmented_join::JoinIndex;

use crate::rows::{BOTH, Entry, lines};

const TABLES: &str = "
    CREATE TABLE trade (id INT, sym INT, t INT) AS VALUES (1, 1, 5), (2, 1, 8), (3, 2, 1), (4, NULL, 5), (5, 1, NULL), (6, 3, 9);
    CREATE TABLE quote (sym INT, t BIGINT, px INT) AS VALUES (1, 8, 20), (1, 4, 10), (2, 3, 30), (NULL, 2, 40), (1, NULL, 50), (1, 1, 60)";

#[tokio::test]
async fn each_row_gets_its_nearest() {
    let ctx = Entry::Ours.session(TABLES).await;
    for setting in [
        "segmented_join.enabled = true",
        "datafusion.optimizer.join_reordering = false",
        "datafusion.optimizer.prefer_hash_join = false",
        "segmented_join.enabled = false",
    ] {
        Entry::Ours
            .run(&ctx, &format!("SET {setting}"))
            .await
            .unwrap();
        for (conditions, expected) in [
            ("(a.t >= b.t) ON a.sym = b.sym", "10 20 NULL NULL NULL NULL"),
            ("(b.t <= a.t) ON b.sym = a.sym", "10 20 NULL NULL NULL NULL"),
            ("(a.t > b.t) USING (sym)", "10 10 NULL NULL NULL NULL"),
            ("(a.t <= b.t) USING (sym)", "20 20 30 NULL NULL NULL"),
            ("(a.t < b.t) USING (sym)", "20 NULL 30 NULL NULL NULL"),
            ("(a.t - 1 >= b.t)", "10 10 NULL 10 NULL 20"),
        ] {
            let sql = format!(
                "SELECT px FROM trade a ASOF JOIN quote b MATCH_CONDITION {conditions} ORDER BY id"
            );
            Entry::Ours.check(&ctx, &sql, expected).await;
        }
    }
}

#[tokio::test]
async fn what_follows_the_join_does_not_change_the_nearest_row() {
    let ctx = Entry::Ours.session(TABLES).await;
    let join = "trade a ASOF JOIN quote b MATCH_CONDITION (a.t >= b.t) USING (sym)";
    for (sql, expected) in [
        (format!("SELECT id FROM {join} WHERE px <> 20"), "1"),
        (format!("SELECT id FROM {join} WHERE b.t < 3"), ""),
        (format!("SELECT id FROM {join} JOIN (VALUES (60), (20)) v(p) ON p = px"), "2"),
        (format!("SELECT id FROM {join} WHERE px IN (SELECT px FROM quote WHERE px > 10)"), "2"),
        (format!("SELECT count(*) FROM {join}"), "6"),
        (format!("SELECT * FROM {join} WHERE id = 1"), "1,1,5,4,10"),
        (format!("CREATE VIEW v AS SELECT id, px FROM {join}; SELECT id FROM v WHERE px = 60"), ""),
        (format!("SELECT id, c.px FROM {join} ASOF JOIN quote c MATCH_CONDITION (b.t > c.t) ON c.sym = a.sym WHERE id < 3"), "1,60 2,10"),
        ("SELECT o.id, (SELECT sum(px) FROM trade a ASOF JOIN (SELECT * FROM quote WHERE px > o.id * 10) b \
          MATCH_CONDITION (a.t >= b.t) ON a.sym = b.sym) FROM trade o WHERE o.id < 3".into(), "1,80 2,120"),
    ] {
        Entry::Ours.check(&ctx, &sql, expected).await;
    }
    // Plain `ctx.sql` shows us a derived table, and not the outermost query.
    Entry::Plain
        .check(
            &ctx,
            &format!("SELECT * FROM (SELECT id FROM {join} WHERE px = 10)"),
            "1",
        )
        .await;
}

#[tokio::test]
async fn bad_conditions_are_refused_by_name() {
    let ctx = Entry::Ours.session(TABLES).await;
    for (conditions, cause) in [
        ("(a.t = b.t)", "MATCH_CONDITION"),
        ("(a.t >= 3)", "MATCH_CONDITION"),
        ("(a.t >= b.t AND a.sym = b.sym)", "MATCH_CONDITION"),
        ("(a.t >= b.t + random())", "deterministic"),
        ("(a.t >= b.t) ON a.sym < b.sym", "equalities"),
        ("(a.t >= b.t) ON a.sym = b.sym AND px = 10", "equalities"),
        ("(a.t >= b.t) USING (px)", "no column px"),
    ] {
        let sql = format!("SELECT * FROM trade a ASOF JOIN quote b MATCH_CONDITION {conditions}");
        Entry::Ours.check_refused(&ctx, &sql, cause).await;
    }
}

#[tokio::test]
async fn data_frames_join_as_of() {
    let ctx = Entry::Ours.session(TABLES).await;
    let (trade, quote) = (
        ctx.table("trade").await.unwrap(),
        ctx.table("quote").await.unwrap(),
    );
    let joined = trade.join_asof_using(
        quote,
        vec![Column::from_name("sym")],
        col("trade.t").gt_eq(col("quote.t")),
    );
    let prices = joined
        .unwrap()
        .sort_by(vec![col("id")])
        .unwrap()
        .select([col("px")])
        .unwrap();
    assert_eq!(
        lines(&prices.collect().await.unwrap()).join(" "),
        "10 20 NULL NULL NULL NULL"
    );
}

#[tokio::test]
async fn first_rows_and_extremes_of_subqueries() {
    let same = "FROM quote q WHERE q.sym = a.sym AND q.t <= a.t";
    for entry in BOTH {
        let ctx = entry.session(TABLES).await;
        for (sql, expected) in [
            (format!("SELECT id, px FROM trade a, LATERAL (SELECT px {same} ORDER BY q.t DESC LIMIT 1)"), "1,10 2,20"),
            (format!("SELECT id, px FROM trade a, LATERAL (SELECT px {same} ORDER BY q.t DESC LIMIT 1) WHERE px <> 20"), "1,10"),
            (format!("SELECT id, p FROM trade a LEFT JOIN LATERAL (SELECT coalesce(px, 0) p {same} ORDER BY q.t LIMIT 1) ON id > 1 WHERE id < 4"), "1,NULL 2,60 3,NULL"),
            (format!("SELECT id, (SELECT coalesce(max(q.t), -1) {same}) FROM trade a WHERE id < 4"), "1,4 2,8 3,-1"),
            (format!("SELECT id, (SELECT min(px) {same} AND q.t > a.t - 4) FROM trade a WHERE id < 4"), "1,10 2,20 3,NULL"),
            (format!("SELECT id FROM trade a WHERE 60 IN (SELECT px {same} ORDER BY q.t DESC LIMIT 1)"), ""),
            ("SELECT id, (SELECT px FROM quote q WHERE px > a.id * 10 ORDER BY q.sym DESC, q.t NULLS FIRST LIMIT 1) FROM trade a".into(), "1,40 2,40 3,40 4,50 5,60 6,NULL"),
        ] {
            // The subqueries have `ORDER BY`, so the rows would not be sorted for us.
            entry.check(&ctx, &format!("SELECT * FROM ({sql}) ORDER BY id"), expected).await;
        }
    }
}

#[tokio::test]
async fn the_usual_rewrites_compare_one_pair_for_each_row() {
    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);
    let rows = "FROM range(0, 3000, 3) q WHERE q.value % 2 = a.value % 2 AND q.value <= a.value";
    for sql in [
        format!(
            "SELECT a.value, t FROM range(3000) a, LATERAL (SELECT q.value AS t {rows} ORDER BY q.value DESC LIMIT 1)"
        ),
        format!(
            "SELECT a.value, t FROM range(3000) a, LATERAL (SELECT q.value AS t {rows} ORDER BY q.value DESC, q.value % 5 LIMIT 1)"
        ),
        format!("SELECT a.value, (SELECT max(q.value) {rows}) AS t FROM range(3000) a"),
    ] {
        // Row 1 has no match. The others lie 0, 2 or 4 after theirs, in turn.
        Entry::Ours
            .check(
                &ctx,
                &format!("SELECT count(t), sum(value - t) FROM ({sql})"),
                "2999,5996",
            )
            .await;
        let report = analyze_joins(&ctx.sql(&sql).await.unwrap()).await.unwrap();
        let [join] = &report.joins[..] else {
            panic!("{report:?}");
        };
        assert_eq!(
            (join.index, join.measured.pairs_compared),
            (Some(JoinIndex::AsOf), Some(2999)),
            "{sql}"
        );
    }
}

#[tokio::test]
async fn other_rewrites_are_not_quadratic() {
    let tables = "CREATE TABLE a AS SELECT value % 2 AS k, value AS t FROM range(3000);
        CREATE TABLE q AS SELECT value % 2 AS k, value AS t FROM range(0, 3000, 3)";
    let ctx = Entry::Ours.session(tables).await;
    let latest = |key| format!("(SELECT max(t) FROM q p WHERE p.k = {key} AND p.t <= a.t)");
    for (sql, expected) in [
        (format!("SELECT count(*), sum(a.t - q.t) FROM a JOIN q ON q.k = a.k AND q.t = {}", latest("a.k")), "2999,5996"),
        (format!("SELECT count(*), sum(a.t - q.t) FROM q, a WHERE q.k = a.k AND q.t = {}", latest("q.k")), "2999,5996"),
        ("SELECT count(*), sum(a.t - u) FROM a, LATERAL (SELECT q.t AS u FROM q WHERE q.t BETWEEN a.t - 1 AND a.t ORDER BY q.t DESC LIMIT 1)".into(), "2000,1000"),
        ("SELECT count((SELECT max(k) FROM q WHERE q.t > a.t - 2 AND q.t <= a.t)) FROM a".into(), "2000"),
        ("SELECT count((SELECT k FROM q WHERE q.t <= a.t AND q.t + 1 >= a.t LIMIT 1)) FROM a".into(), "2000"),
        ("SELECT count((SELECT max(k) FROM q WHERE q.t = a.t OR q.t + 1 = a.t)) FROM a".into(), "2000"),
        ("SELECT count((SELECT max(q.k) FROM q WHERE q.t = a.t AND (1 = 1 OR q.k <= a.k))) FROM a".into(), "1000"),
    ] {
        Entry::Ours.check(&ctx, &sql, expected).await;
        let report = analyze_joins(&ctx.sql(&sql).await.unwrap()).await.unwrap();
        let pairs: usize = report.joins.iter().filter_map(|it| it.measured.pairs_compared).sum();
        assert!(pairs < 10_000, "{pairs}: {sql}");
    }
}

#[tokio::test]
async fn a_difference_of_times_compares_with_an_interval_by_length() {
    let times = "CREATE TABLE t AS SELECT TIMESTAMP '2025-01-01' AS a, TIMESTAMP '2025-01-03' AS b";
    let sql = "SELECT b - a < INTERVAL '1 day', b - a = INTERVAL '2 days', b - a BETWEEN INTERVAL '1 day' AND INTERVAL '1 month' FROM t";
    let ctx = Entry::Plain.session(times).await;
    Entry::Plain.check(&ctx, sql, "false,true,true").await;
    let stock = SessionContext::new();
    Entry::Plain
        .check(&stock, &format!("{times}; {sql}"), "true,false,false")
        .await;
}
