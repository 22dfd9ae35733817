//! Bucketed tables for Apache DataFusion, and joins that leave them where they are.

mod config;
pub mod hash;
mod scan;
mod spec;
mod table;
mod write;

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion_segmented_join::planning;

pub use config::{BucketJoinConfig, Verify};
pub use scan::{BucketScanExec, BucketScanParts};
pub use spec::BucketSpec;
pub use table::{BucketCatalog, BucketFile, BucketedTable, BucketedTableBuilder};

/// Lets `ctx` read and write bucketed tables.
///
/// All that is registered is kept, except prepared statements. Installing again does nothing.
pub fn install(ctx: &SessionContext) {
    if !table::is_factory_installed(&ctx.state_ref().read()) {
        planning::rebuild_context(ctx, install_on);
    }
}

/// Adds bucketed tables and their settings to `builder`. Call it after `with_config` and
/// `with_default_features`, which replace what is there.
pub fn install_on(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    planning::recognise_bucket_scans(scan::layout_of);
    let config = builder.config().get_or_insert_default();
    let extensions = &mut config.options_mut().extensions;
    if extensions.get::<BucketJoinConfig>().is_none() {
        extensions.insert(BucketJoinConfig::default());
    }
    table::install_factory(builder)
}
