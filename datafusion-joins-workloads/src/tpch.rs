//! TPC-H data and queries, from the `tpchgen` crates.

use std::sync::LazyLock;

use tpchgen::distribution::Distributions;
use tpchgen::generators as rows;
use tpchgen::q_and_a::queries;
use tpchgen::text::TextPool;
use tpchgen_arrow::{
    CustomerArrow, LineItemArrow, NationArrow, OrderArrow, PartArrow, PartSuppArrow, RegionArrow,
    SupplierArrow,
};

use super::{Dataset, Table};

/// The smallest scale offered: ten suppliers.
pub const MIN_SCALE: f64 = 0.001;

/// The eight tables at `scale`; scale 1 has 6 million line items.
pub fn dataset(scale: f64) -> Dataset {
    let words = Distributions::static_default();
    let text = move || text_pool(scale);
    macro_rules! scaled {
        ($generator:ident) => {
            rows::$generator::new_with_distributions_and_text_pool(scale, 1, 1, words, text())
        };
    }
    macro_rules! fixed {
        ($generator:ident) => {
            rows::$generator::new_with_distributions_and_text_pool(words, text())
        };
    }
    let part_suppliers = move || rows::PartSuppGenerator::new_with_text_pool(scale, 1, 1, text());
    let count = |at_scale_1: f64| (at_scale_1 * scale) as u64;
    Dataset {
        label: format!("TPC-H at scale {scale}"),
        tables: vec![
            Table::new("lineitem", count(6e6), move || {
                LineItemArrow::new(scaled!(LineItemGenerator))
            }),
            Table::new("orders", count(1.5e6), move || {
                OrderArrow::new(scaled!(OrderGenerator))
            }),
            Table::new("partsupp", count(8e5), move || {
                PartSuppArrow::new(part_suppliers())
            }),
            Table::new("part", count(2e5), move || {
                PartArrow::new(scaled!(PartGenerator))
            }),
            Table::new("customer", count(1.5e5), move || {
                CustomerArrow::new(scaled!(CustomerGenerator))
            }),
            Table::new("supplier", count(1e4), move || {
                SupplierArrow::new(scaled!(SupplierGenerator))
            }),
            Table::new("nation", 25, move || {
                NationArrow::new(fixed!(NationGenerator))
            }),
            Table::new("region", 5, move || {
                RegionArrow::new(fixed!(RegionGenerator))
            }),
        ],
    }
}

/// Comments are cut from a pool of text. The standard pool is 300 MiB, and takes longer to make
/// than a small data set does.
fn text_pool(scale: f64) -> &'static TextPool {
    static SMALL: LazyLock<TextPool> =
        LazyLock::new(|| TextPool::new(1 << 20, Distributions::static_default()));
    if scale < 0.1 {
        &SMALL
    } else {
        TextPool::get_or_init_default()
    }
}

/// For each query, the parameters with which TPC-H validates answers, and its row limit.
const VALIDATION: [(&str, Option<usize>); 22] = [
    ("90", None),
    ("15|BRASS|EUROPE", Some(100)),
    ("BUILDING|1995-03-15", Some(10)),
    ("1993-07-01", None),
    ("ASIA|1994-01-01", None),
    ("1994-01-01|0.06|24", None),
    ("FRANCE|GERMANY", None),
    ("BRAZIL|AMERICA|ECONOMY ANODIZED STEEL", None),
    ("green", None),
    ("1993-10-01", Some(20)),
    ("GERMANY|(0.0001 / :scale)", None),
    ("MAIL|SHIP|1994-01-01", None),
    ("special|requests", None),
    ("1995-09-01", None),
    ("1996-01-01", None),
    ("Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9", None),
    ("Brand#23|MED BOX", None),
    ("300", Some(100)),
    ("Brand#12|Brand#23|Brand#34|1|10|20", None),
    ("forest|1994-01-01|CANADA", None),
    ("SAUDI ARABIA", Some(100)),
    ("13|31|23|29|30|18|17", None),
];

/// The 22 queries with their numbers, each as one statement.
pub fn queries(scale: f64) -> impl Iterator<Item = (i32, String)> {
    (1..)
        .zip(VALIDATION)
        .filter_map(move |(number, (parameters, limit))| {
            let mut sql = queries::query(number)?.to_string();
            let parameters: Vec<&str> = parameters.split('|').collect();
            // Backwards, so that `:10` is not taken for `:1`.
            for (index, value) in parameters.iter().enumerate().rev() {
                sql = sql.replace(&format!(":{}", index + 1), value);
            }
            let sql = sql
                .replace(":scale", &scale.to_string())
                .replace("revenue:s", "revenue0")
                // DataFusion takes no precision on an interval.
                .replace("day (3)", "day");
            let limit = limit.map_or(String::new(), |rows| format!("\nlimit {rows}"));
            Some((number, as_one_statement(&sql) + &limit))
        })
}

/// Turns `create view v as X; Y; drop view v` into `with v as (X) Y`.
fn as_one_statement(sql: &str) -> String {
    let mut statements = sql.split(';').map(str::trim);
    let first = statements.next().unwrap_or_default();
    let view = first
        .strip_prefix("create view ")
        .and_then(|view| view.split_once(" as\n"));
    match (view, statements.next()) {
        (Some((name, body)), Some(query)) => format!("with {name} as ({body})\n{query}"),
        _ => first.to_string(),
    }
}
