//! Each rewrite where it should fire, and where it must not.

use std::sync::Arc;

use datafusion::prelude::{SessionConfig, SessionContext};
use tempfile::TempDir;

use super::tables::ClaimedTable;
use super::{REWRITES, joins, use_only};
use crate::session::{execute, installed, run};

/// 60 sales of 6 items on 10 days in 3 shops, which claim to be a warehouse.
struct Shop {
    ctx: SessionContext,
    _folder: TempDir,
}

#[derive(Clone, Copy, PartialEq)]
enum Known {
    Nothing,
    Rows,
    Ranges,
}

impl Shop {
    async fn open(known: Known) -> Self {
        let ctx = installed(SessionConfig::new().with_target_partitions(2));
        let folder = tempfile::tempdir().unwrap();
        let tables: [(_, _, _, &[i64]); 4] = [
            (
                "sales",
                "value % 6 s_item, value / 6 s_day, value % 3 s_shop, \
                 nullif(value, 59) s_amount FROM range(60)",
                10_000_000,
                &[99_999, 999, 99, 99],
            ),
            (
                "items",
                "value i_item, value * 10 i_price FROM range(6)",
                100_000,
                &[99_999, 999],
            ),
            // The calendar is far longer than the sales.
            (
                "days",
                "value d_day, value / 2 d_week FROM range(10)",
                70_000,
                &[69_999, 9_999],
            ),
            (
                "shops",
                "value h_shop, nullif(value, 2) h_region FROM range(3)",
                100,
                &[99, 99],
            ),
        ];
        for (name, rows, claimed_rows, maxima) in tables {
            let sql = format!("SELECT {rows}");
            let table = ClaimedTable::of_query(&folder.path().join(name), &sql).await;
            let table = match known {
                Known::Nothing => Arc::new(table),
                Known::Rows => table.claiming(claimed_rows, &[]),
                Known::Ranges => table.claiming(claimed_rows, maxima),
            };
            ctx.register_table(name, table).unwrap();
        }
        Self {
            ctx,
            _folder: folder,
        }
    }

    /// The joins of `sql` under `rewrites`, once its one row has been checked.
    async fn joins(&self, rewrites: &[&str], sql: &str, row: &str) -> Vec<String> {
        use_only(&self.ctx, rewrites).await;
        let outcome = run(&self.ctx, sql).await;
        assert_eq!(outcome.rows(), [row], "{}", outcome.text());
        joins(&outcome.plan)
    }

    async fn assert_unchanged(&self, rewrites: &[&str], sql: &str, row: &str) {
        assert_eq!(
            self.joins(rewrites, sql, row).await,
            self.joins(&[], sql, row).await
        );
    }
}

const ONE_WEEK: &str = "SELECT sum(i_price) FROM sales JOIN items ON s_item = i_item \
    JOIN days ON s_day = d_day WHERE d_week = 1";

#[tokio::test]
async fn the_selective_join_goes_first() {
    let shop = Shop::open(Known::Ranges).await;
    let written = shop.joins(&[], ONE_WEEK, "300").await;
    assert_eq!(written, ["Inner i_item", "Inner d_day"]);
    let reordered = shop.joins(&["reorder_joins"], ONE_WEEK, "300").await;
    assert_eq!(reordered[0], "Inner d_day");
    shop.assert_unchanged(&["move_semi_joins"], ONE_WEEK, "300")
        .await;
}

#[tokio::test]
async fn a_selective_join_goes_beneath_an_outer_join() {
    let sql = "SELECT count(*), count(i_price) FROM sales \
        LEFT JOIN items ON s_item = i_item AND i_price > s_amount \
        JOIN days ON s_day = d_day WHERE d_week = 1";
    let shop = Shop::open(Known::Ranges).await;
    let joins = shop.joins(&["reorder_joins"], sql, "12,7").await;
    assert_eq!(joins[0], "Inner d_day");
}

#[tokio::test]
async fn a_selective_semi_join_moves_to_the_table_that_it_filters() {
    let sql = "SELECT sum(s_amount) FROM sales JOIN items ON s_item = i_item \
        WHERE i_item IN (SELECT s_item FROM sales GROUP BY s_item HAVING sum(s_amount) > 300)";
    let shop = Shop::open(Known::Ranges).await;
    let is_semi_first = |joins: Vec<String>| joins[0].contains("Semi");
    assert!(is_semi_first(
        shop.joins(&["move_semi_joins"], sql, "310").await
    ));
    assert!(!is_semi_first(
        shop.joins(&["reorder_joins"], sql, "310").await
    ));
}

#[tokio::test]
async fn without_statistics_the_written_order_stays() {
    let shop = Shop::open(Known::Nothing).await;
    shop.assert_unchanged(&REWRITES, ONE_WEEK, "300").await;
    let shop = Shop::open(Known::Rows).await;
    shop.assert_unchanged(&["reorder_joins"], ONE_WEEK, "300")
        .await;
}

#[tokio::test]
async fn nothing_moves_if_datafusion_is_told_not_to_reorder() {
    let shop = Shop::open(Known::Ranges).await;
    execute(
        &shop.ctx,
        "SET datafusion.optimizer.join_reordering = false",
    )
    .await;
    shop.assert_unchanged(&REWRITES, ONE_WEEK, "300").await;
}

#[tokio::test]
async fn a_condition_that_can_fail_sees_no_new_rows() {
    // The first join drops the sales of shop 2, and with them the division by zero.
    let sql = "SELECT count(*) FROM sales JOIN shops ON s_shop = h_region \
        JOIN days ON s_day = d_day AND 10 / (s_shop - 2 * d_week) < 0 WHERE d_week = 1";
    let shop = Shop::open(Known::Ranges).await;
    shop.assert_unchanged(&["reorder_joins"], sql, "8").await;
}

#[tokio::test]
async fn a_volatile_condition_stays_where_it_is() {
    let sql = "SELECT sum(i_price) FROM sales JOIN items ON s_item = i_item \
        JOIN days ON s_day = d_day AND random() < s_day + d_week WHERE d_week = 1";
    let shop = Shop::open(Known::Ranges).await;
    shop.assert_unchanged(&["reorder_joins"], sql, "300").await;
}

#[tokio::test]
async fn a_join_builds_on_what_a_selective_filter_has_left() {
    let sql = "SELECT sum(i_price) FROM items JOIN sales ON s_item = i_item \
        WHERE s_amount IN (1, 4, 7, 8) AND s_shop IN (0, 1, 2, 9)";
    let shop = Shop::open(Known::Ranges).await;
    assert_eq!(shop.joins(&[], sql, "80").await, ["Inner i_item"]);
    let joins = shop.joins(&["choose_build_side"], sql, "80").await;
    assert_eq!(joins, ["Inner s_item"]);
}

#[tokio::test]
async fn a_dynamic_filter_does_not_prune_a_column_of_the_same_name() {
    let shop = Shop::open(Known::Nothing).await;
    let prune_rows = "SET datafusion.execution.parquet.pushdown_filters = true";
    execute(&shop.ctx, prune_rows).await;
    // Each of the 20 sales of items 0 and 1 has a partner of every item on its day.
    for (keyed, other) in [("a", "b"), ("b", "a")] {
        let sql = format!(
            "SELECT count(*), sum({other}.s_item) FROM shops \
             JOIN (sales a JOIN sales b ON a.s_day = b.s_day) ON h_region = {keyed}.s_item"
        );
        shop.joins(&[], &sql, "120,300").await;
    }
}

#[tokio::test]
async fn not_in_builds_on_a_short_list_and_keeps_the_rules_for_nulls() {
    let shop = Shop::open(Known::Ranges).await;
    // One of the 60 amounts is null, and so is the region of shop 2.
    for (list, kept) in [("h_shop < 2", "57"), ("true", "0"), ("h_shop > 5", "60")] {
        let sql = format!(
            "SELECT count(*) FROM sales WHERE s_amount NOT IN (SELECT h_region FROM shops WHERE {list})"
        );
        assert_eq!(shop.joins(&[], &sql, kept).await, ["LeftAnti s_amount"]);
        let streamed = shop.joins(&["stream_not_in"], &sql, kept).await;
        // The second join, which has no key, adds the counts of the list to each row.
        assert_eq!(streamed, ["RightAnti h_region", "Inner true"]);
    }
}

#[tokio::test]
async fn a_list_that_may_differ_between_two_reads_is_read_once() {
    let shop = Shop::open(Known::Ranges).await;
    for list in ["h_shop < 2 AND random() < 2", "h_shop < 2 LIMIT 2"] {
        let sql = format!(
            "SELECT count(*) FROM sales WHERE s_amount NOT IN (SELECT h_region FROM shops WHERE {list})"
        );
        shop.assert_unchanged(&REWRITES, &sql, "57").await;
    }
}

#[tokio::test]
async fn an_aggregate_starts_beneath_the_join_that_names_its_groups() {
    let shop = Shop::open(Known::Ranges).await;
    let by_region = |sum| {
        format!(
            "SELECT concat('r', h_region) r, count(*), sum({sum}), avg(s_amount) \
             FROM sales JOIN shops ON s_shop = h_region GROUP BY 1 ORDER BY r"
        )
    };
    for (rewrites, sum, least, totals) in [
        (&[][..], "s_amount * 2", 40, [1140, 1180]),
        (&["aggregate_early"], "s_amount * 2", 2, [1140, 1180]),
        // It would divide by zero on the sales of shop 2, which the join drops.
        (&["aggregate_early"], "2 / (2 - s_shop)", 40, [20, 40]),
        (&["aggregate_early"], "s_amount + h_shop", 40, [570, 610]),
    ] {
        use_only(&shop.ctx, rewrites).await;
        let outcome = run(&shop.ctx, &by_region(sum)).await;
        let [a, b] = totals;
        let rows = [format!("r0,20,{a},28.5"), format!("r1,20,{b},29.5")];
        assert_eq!(outcome.rows(), rows);
        let joined = outcome.metric("output_rows");
        assert!((least..=2 * least).contains(&joined), "{}", outcome.text());
    }
}

#[tokio::test]
async fn a_count_through_a_many_to_many_join_makes_no_pairs() {
    let shop = Shop::open(Known::Ranges).await;
    for (join, count) in [("INNER", "800"), ("LEFT", "820")] {
        let sql =
            format!("SELECT count(*) FROM sales a {join} JOIN sales b ON a.s_shop = b.s_shop + 1");
        let outcome = run(&shop.ctx, &sql).await;
        assert_eq!(outcome.rows(), [count]);
        assert!(outcome.metric("output_rows") < 100, "{}", outcome.text());
    }
}

#[tokio::test]
async fn a_rollup_groups_once_and_keeps_its_grand_total() {
    let shop = Shop::open(Known::Ranges).await;
    let all = ["0,0,0,20", "0,NULL,1,20", "1,1,0,20", "1,NULL,1,20"];
    let all = [
        &all[..],
        &["NULL,2,0,20", "NULL,NULL,1,20", "NULL,NULL,1,60"],
    ]
    .concat();
    for (kept, rows) in [
        ("true", &all[..]),
        ("s_day <> s_day / 1", &["NULL,NULL,1,0"]),
    ] {
        let sql = format!(
            "SELECT h_region, s_shop, grouping(s_shop), count(*) FROM sales \
             JOIN shops ON s_shop = h_shop WHERE {kept} GROUP BY ROLLUP (h_region, s_shop)"
        );
        let outcome = run(&shop.ctx, &sql).await;
        assert!(outcome.text().contains("__set_"), "{}", outcome.text());
        assert_eq!(outcome.sorted_rows(), rows);
    }
}
