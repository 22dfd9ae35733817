//! Joins an Iceberg table with a Delta table. Both have deleted rows.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_joins::lake::{AsOf, LakeTable, TableFormat};

const LAKE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../datafusion-joins-lake/tests/joins_lake/lake"
);

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);
    let lake = std::fs::canonicalize(LAKE)?.display().to_string();

    // From SQL, at its latest snapshot.
    let create =
        format!("CREATE EXTERNAL TABLE now STORED AS ICEBERG LOCATION '{lake}/ice_positions'");
    ctx.sql(&create).await?;

    // From Rust, as it was before a DELETE.
    let location = format!("{lake}/delta_vectors");
    let before = LakeTable::open(
        &ctx.state(),
        TableFormat::Delta,
        &location,
        AsOf::Version(1),
    )
    .await?;
    ctx.register_table("before", Arc::new(before))?;

    let deleted = "SELECT k, v FROM before ANTI JOIN now USING (k) ORDER BY k";
    datafusion_joins::sql(&ctx, deleted).await?.show().await
}
