//! Installs one feature at a time. Each module here is a crate that you can depend on by itself.

use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_joins::{bucket_join, join_watchdog, replicated_read, segmented_join};

#[tokio::main]
async fn main() -> Result<()> {
    for (name, install) in [
        (
            "segmented_join",
            segmented_join::install as fn(&SessionContext),
        ),
        ("bucket_join", bucket_join::install),
        ("replicated_read", replicated_read::install),
        ("join_watchdog", join_watchdog::install),
    ] {
        let config = SessionConfig::new().with_information_schema(true);
        let ctx = SessionContext::new_with_config(config);
        install(&ctx);
        ctx.sql(&format!("SHOW {name}.enabled"))
            .await?
            .show()
            .await?;

        let join = "SELECT * FROM range(10) a JOIN range(5, 20) b USING (value)";
        assert_eq!(ctx.sql(join).await?.count().await?, 5);
    }
    Ok(())
}
