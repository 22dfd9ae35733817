//! Estimates against the rows that queries really give.

use std::rc::Rc;

use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_joins_common::estimate::{Estimate, Estimator};
use tempfile::TempDir;

const TABLES: [(&str, &str); 2] = [
    (
        "sales",
        "value AS id, value % 500 AS item, value / 200 AS day, \
         CASE WHEN value % 4 > 0 THEN value END AS coupon FROM range(20000)",
    ),
    (
        "items",
        "value AS item, value % 10 AS shelf, 'item ' || value AS name FROM range(500)",
    ),
];

struct Shop {
    ctx: SessionContext,
    _folder: TempDir,
}

impl Shop {
    /// `None` keeps the tables in memory.
    async fn open(format: Option<&str>) -> Self {
        let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
        let folder = TempDir::new().unwrap();
        for (name, rows) in TABLES {
            let statements = match format {
                None => vec![format!("CREATE TABLE {name} AS SELECT {rows}")],
                Some(format) => {
                    let file = folder.path().join(format!("{name}.{format}"));
                    let file = file.display();
                    vec![
                        format!("COPY (SELECT {rows}) TO '{file}'"),
                        format!(
                            "CREATE EXTERNAL TABLE {name} STORED AS {format} LOCATION '{file}'"
                        ),
                    ]
                }
            };
            for sql in statements {
                ctx.sql(&sql).await.unwrap().collect().await.unwrap();
            }
        }
        Self {
            ctx,
            _folder: folder,
        }
    }

    async fn estimate(&self, sql: &str) -> Rc<Estimate> {
        let query = self.ctx.sql(sql).await.unwrap();
        let plan = query.create_physical_plan().await.unwrap();
        Estimator::new(self.ctx.state().config_options()).guess(&plan)
    }

    async fn count(&self, sql: &str) -> f64 {
        let batches = self.ctx.sql(sql).await.unwrap().collect().await.unwrap();
        batches.iter().map(|batch| batch.num_rows() as f64).sum()
    }
}

fn assert_near(estimated: f64, actual: f64, factor: f64, sql: &str) {
    let is_near = estimated <= actual * factor && actual <= estimated * factor;
    assert!(is_near, "{estimated} for {actual} rows of {sql}");
}

const ONE_TABLE: [&str; 7] = [
    "SELECT * FROM sales WHERE day < 25",
    "SELECT * FROM sales WHERE day BETWEEN 10 AND 19 OR item = 7",
    "SELECT * FROM sales WHERE coupon IS NULL",
    "SELECT * FROM sales LIMIT 100 OFFSET 19950",
    "SELECT day, count(*) FROM sales GROUP BY day",
    "SELECT count(id) + sum(id) FROM sales",
    "SELECT day FROM sales WHERE day >= 50 UNION ALL SELECT shelf FROM items",
];

#[tokio::test]
async fn even_data_in_parquet_is_estimated_closely() {
    let shop = Shop::open(Some("parquet")).await;
    let joins = [
        "SELECT * FROM sales JOIN items USING (item) WHERE shelf = 3",
        "SELECT * FROM sales s LEFT JOIN items i ON s.item = i.item AND shelf = 3",
        "SELECT * FROM sales WHERE item IN (SELECT item FROM items WHERE shelf < 5)",
        "SELECT * FROM items a JOIN items b USING (shelf)",
        "SELECT * FROM items, (SELECT DISTINCT day FROM sales)",
    ];
    for sql in ONE_TABLE.into_iter().chain(joins) {
        let estimate = shop.estimate(sql).await;
        assert!(estimate.has_row_counts, "{sql}");
        assert!(estimate.low_rows.unwrap() <= estimate.rows, "{sql}");
        assert_near(estimate.rows, shop.count(sql).await, 1.1, sql);
    }
}

#[tokio::test]
async fn samples_of_memory_serve_physical_and_logical_plans() {
    let shop = Shop::open(None).await;
    for sql in ONE_TABLE {
        let logical = shop.ctx.sql(sql).await.unwrap().into_optimized_plan();
        let logical = Estimate::of_logical(&logical.unwrap(), &mut |_, _, _| {});
        let actual = shop.count(sql).await;
        assert_near(logical.rows, actual, 1.5, sql);
        assert_near(shop.estimate(sql).await.rows, actual, 1.5, sql);
    }
}

#[tokio::test]
async fn weak_evidence_gives_a_range_that_holds_the_rows() {
    let shop = Shop::open(Some("parquet")).await;
    for sql in [
        "SELECT * FROM items WHERE name = 'item 7'",
        "SELECT DISTINCT id % 7 FROM sales",
        "SELECT * FROM items a JOIN items b USING (shelf)",
    ] {
        let (estimate, actual) = (shop.estimate(sql).await, shop.count(sql).await);
        let range = estimate.low_rows.unwrap().round()..=estimate.rows.round();
        assert!(
            range.contains(&actual),
            "{range:?} for {actual} rows of {sql}"
        );
    }
}

#[tokio::test]
async fn the_size_of_a_file_gives_a_guess_that_changes_no_plan() {
    let (shop, sql) = (Shop::open(Some("csv")).await, "SELECT * FROM sales");
    assert_near(
        shop.estimate(sql).await.rows,
        shop.count(sql).await,
        2.0,
        sql,
    );
    let plan = shop
        .ctx
        .sql(sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await;
    let mut estimator = Estimator::new(shop.ctx.state().config_options());
    assert!(estimator.of(&plan.unwrap()).is_none());
    let one_key = shop.estimate("SELECT * FROM sales WHERE id = 7").await;
    assert_eq!(one_key.low_rows, None);
}
