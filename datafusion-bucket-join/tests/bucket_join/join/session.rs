//! Installing the rule, and its settings.

use datafusion::prelude::SessionContext;

use crate::table::lake::{Lake, assert_mentions};

#[test]
fn the_rule_is_installed_once_and_before_the_segmented_join() {
    let (bucket, segmented) = (
        datafusion_bucket_join::install,
        datafusion_segmented_join::install,
    );
    let orders: [[fn(&SessionContext); 3]; 2] =
        [[bucket, segmented, bucket], [segmented, bucket, bucket]];
    for installs in orders {
        let ctx = SessionContext::new();
        installs.iter().for_each(|install| install(&ctx));
        let state = ctx.state();
        let mut names: Vec<_> = state
            .physical_optimizers()
            .iter()
            .map(|rule| rule.name())
            .collect();
        names.retain(|name| ["bucket_join", "segmented_join", "SanityCheckPlan"].contains(name));
        assert_eq!(names, ["bucket_join", "segmented_join", "SanityCheckPlan"]);
    }
}

#[tokio::test]
async fn settings_are_set_shown_and_checked() {
    let lake = Lake::new();
    lake.rows("SET datafusion.catalog.information_schema = true")
        .await;
    for (name, default, other, allowed) in [
        ("enabled", "true", "false", "true or false"),
        ("force", "false", "true", "true or false"),
        ("verify", "sample", "full", "off, sample or full"),
    ] {
        let setting = format!("bucket_join.{name}");
        assert_eq!(
            lake.row(&format!("SHOW {setting}")).await,
            format!("{setting}|{default}")
        );
        lake.rows(&format!("SET {setting} = '{}'", other.to_uppercase()))
            .await;
        assert_eq!(
            lake.row(&format!("SHOW {setting}")).await,
            format!("{setting}|{other}")
        );
        assert_mentions(
            &lake.error(&format!("SET {setting} = 'maybe'")).await,
            &[allowed, "maybe"],
        );
    }
    assert_mentions(
        &lake.error("SET bucket_join.forced = true").await,
        &["bucket_join.force"],
    );
}
