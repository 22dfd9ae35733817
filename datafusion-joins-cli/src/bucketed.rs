//! Keeps bucketed tables whole under `--stock` and Ctrl-C.

use datafusion::common::plan_err;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use object_store::ObjectStoreExt;

use crate::interrupt::cancellable;

/// Refuses an insert by DataFusion's own table, as under `--stock`, into a bucketed table's folder.
pub(crate) async fn refuse_plain_insert(
    state: &SessionState,
    mut plan: &LogicalPlan,
) -> Result<()> {
    if let LogicalPlan::Analyze(analyze) = plan {
        plan = &analyze.input;
    }
    let LogicalPlan::Dml(statement) = plan else {
        return Ok(());
    };
    let target = source_as_provider(&statement.target)?;
    let table = target.downcast_ref::<ListingTable>();
    for location in table.iter().flat_map(|table| table.table_paths()) {
        let manifest = location
            .prefix()
            .clone()
            .join("_bucket")
            .join("manifest.json");
        if state
            .runtime_env()
            .object_store(location)?
            .head(&manifest)
            .await
            .is_ok()
        {
            return plan_err!(
                "{} is a bucketed table, and a plain insert would put its rows in no bucket. \
                 Open it without --stock",
                statement.table_name
            );
        }
    }
    Ok(())
}

/// Lets cancelled writes delete their files. A second Ctrl-C leaves them to `VACUUM`.
pub(crate) async fn wait_for_writes() {
    let wait = async {
        datafusion_joins::bucket_join::wait_for_writes().await;
        Ok(())
    };
    let _ = cancellable(wait).await;
}
