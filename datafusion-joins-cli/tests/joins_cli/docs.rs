//! The manual's settings are the product's, and its SQL runs.

use std::fs;
use std::path::{Path, PathBuf};

use crate::dfjoin::Dfjoin;

/// What the examples take for granted. A folder stands in for their S3 bucket.
const FILES: &str = "
    CREATE EXTERNAL TABLE seed (o_orderkey BIGINT) STORED AS PARQUET LOCATION 'lake/orders/'
        OPTIONS ('bucket.columns' 'o_orderkey', 'bucket.count' '32', 'bucket.hash' 'spark');
    INSERT INTO seed SELECT * FROM range(100);
    CREATE TABLE staging AS SELECT 7 AS customer, 1.5 AS amount, DATE '2020-01-01' AS day;";
const ORDERS: &str = "CREATE EXTERNAL TABLE orders STORED AS PARQUET LOCATION 'lake/orders/';";

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs")
}

#[test]
fn the_settings_page_lists_every_setting_with_its_default() {
    let page = fs::read_to_string(docs().join("settings.md")).unwrap();
    let rows = page.lines().filter(|line| line.starts_with("| `"));
    let mut documented: Vec<_> = rows
        .map(|row| {
            let cells = row.split('|').map(|cell| cell.trim_matches([' ', '`']));
            cells.skip(1).take(2).collect::<Vec<_>>().join("=")
        })
        .collect();
    documented.sort();
    let sql = "SELECT concat(name, '=', value) FROM information_schema.df_settings
               WHERE name NOT LIKE 'datafusion.%' ORDER BY 1";
    let output = Dfjoin::new().csv(&["-c", sql]).ok();
    let actual = output.lines().skip(1).map(|line| line.trim_matches('"'));
    assert_eq!(documented, actual.collect::<Vec<_>>());
}

#[test]
fn every_sql_example_runs() {
    let mut examples = 0;
    for page in fs::read_dir(docs()).unwrap().map(|it| it.unwrap().path()) {
        let text = fs::read_to_string(&page).unwrap_or_default();
        for block in text.split("```sql\n").skip(1) {
            let sql = block.split("```").next().unwrap();
            // A folder takes no credentials; the S3 tests cover these options.
            let sql = sql.split("OPTIONS ('aws.").next().unwrap();
            let has_orders = sql.contains("TABLE orders");
            let setup = format!("{FILES}{}", if has_orders { "" } else { ORDERS });
            let outcome = Dfjoin::new().csv(&["-c", &setup, &sql.replace("s3://", "")]);
            assert_eq!(outcome.code, Some(0), "{page:?}: {sql}\n{}", outcome.stderr);
            examples += 1;
        }
    }
    assert!(examples >= 6, "{examples}");
}
