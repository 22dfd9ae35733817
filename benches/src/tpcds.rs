//! TPC-DS beside stock. The queries are not ours to ship, so the user names a folder of them.

use std::fs;
use std::path::{Path, PathBuf};

use datafusion_joins_workloads::{Dataset, Table};
use tpcdsgen::config::{self, SessionBuilder};

use crate::suite::{self, Query};
use crate::{Result, sql_files};

#[derive(clap::Args)]
pub struct Args {
    /// Folder of .sql files, each with one query
    #[arg(long, value_name = "DIR")]
    queries: PathBuf,

    #[command(flatten)]
    suite: suite::Args,
}

pub async fn run(args: Args) -> Result<()> {
    let queries = read_queries(&args.queries)?;
    suite::run(&args.suite, dataset(args.suite.scale)?, queries, |_, _| {
        None
    })
    .await
}

pub fn read_queries(dir: &Path) -> Result<Vec<Query>> {
    read_files(dir).map_err(|error| format!("cannot read {}: {error}", dir.display()).into())
}

fn read_files(dir: &Path) -> Result<Vec<Query>> {
    let mut queries = Vec::new();
    for path in sql_files::list(dir)? {
        let sql = fs::read_to_string(&path)?;
        queries.push(Query {
            name: sql_files::name(&path),
            sql: sql.trim_start_matches('\u{feff}').to_string(),
        });
    }
    // q2 before q10.
    queries.sort_by_key(|query| query.name.len());
    Ok(queries)
}

pub fn dataset(scale: f64) -> Result<Dataset> {
    let session = SessionBuilder::new().with_scale_factor(scale).build()?;
    macro_rules! table {
        ($name:literal, $table:ident, $generator:ident) => {{
            let session = session.clone();
            let rows = session.get_scaling().get_row_count(config::Table::$table);
            Table::new($name, rows, move || {
                tpcdsgen_arrow::$generator::new(session)
            })
        }};
    }
    Ok(Dataset {
        label: format!("TPC-DS at scale {scale}"),
        tables: vec![
            table!("call_center", CallCenter, CallCenterArrow),
            table!("catalog_page", CatalogPage, CatalogPageArrow),
            table!("catalog_returns", CatalogReturns, CatalogReturnsArrow),
            table!("catalog_sales", CatalogSales, CatalogSalesArrow),
            table!("customer", Customer, CustomerArrow),
            table!("customer_address", CustomerAddress, CustomerAddressArrow),
            table!(
                "customer_demographics",
                CustomerDemographics,
                CustomerDemographicsArrow
            ),
            table!("date_dim", DateDim, DateDimArrow),
            table!(
                "household_demographics",
                HouseholdDemographics,
                HouseholdDemographicsArrow
            ),
            table!("income_band", IncomeBand, IncomeBandArrow),
            table!("inventory", Inventory, InventoryArrow),
            table!("item", Item, ItemArrow),
            table!("promotion", Promotion, PromotionArrow),
            table!("reason", Reason, ReasonArrow),
            table!("ship_mode", ShipMode, ShipModeArrow),
            table!("store", Store, StoreArrow),
            table!("store_returns", StoreReturns, StoreReturnsArrow),
            table!("store_sales", StoreSales, StoreSalesArrow),
            table!("time_dim", TimeDim, TimeDimArrow),
            table!("warehouse", Warehouse, WarehouseArrow),
            table!("web_page", WebPage, WebPageArrow),
            table!("web_returns", WebReturns, WebReturnsArrow),
            table!("web_sales", WebSales, WebSalesArrow),
            table!("web_site", WebSite, WebSiteArrow),
        ],
    })
}
