//! Installing, `SET` and `SHOW`.

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion_replicated_read::{CacheLayer, DimensionCache};

use crate::lake::*;

#[tokio::test]
async fn installing_works_in_any_order_and_keeps_the_cache() {
    let lake = Lake::new().await;
    let builder = lake
        .cache
        .install_on(SessionStateBuilder::new().with_default_features());
    let builder = datafusion_replicated_read::install_on(builder);
    let ctx = SessionContext::from(datafusion_segmented_join::install_on(builder).build());
    ctx.sql("PREPARE seven AS SELECT 7").await.unwrap();
    datafusion_replicated_read::install(&ctx);
    let state = ctx.state();
    let rules: Vec<_> = state
        .physical_optimizers()
        .iter()
        .map(|rule| rule.name())
        .collect();
    let last = [
        "replicated_read",
        "segmented_join",
        "show_shared_plans",
        "SanityCheckPlan",
    ];
    assert!(rules.ends_with(&last), "{rules:?}");
    assert_eq!(
        rules
            .iter()
            .filter(|name| **name == "replicated_read")
            .count(),
        1
    );

    let session = Session { ctx };
    assert_eq!(session.try_number("EXECUTE seven").await.unwrap(), 7);
    session.register_anonymous(lake.server.store());
    session.create(&["fact", "dim"]).await;
    assert_eq!(session.number(JOIN).await, 10_000);
    assert_eq!(lake.locations(CacheLayer::Table).len(), 1);

    let other = DimensionCache::builder().with_memory(0).build();
    other.install(&session.ctx);
    let (sum, plan) = session.run(JOIN).await;
    assert_eq!((sum, metric(&plan, "table_hits")), (10_000, 0));
    assert_eq!(other.entries(), []);
}

#[tokio::test]
async fn settings_are_shown_and_bad_values_are_refused() {
    let session = Session::new(&DimensionCache::builder().build());
    let settings = [
        ("enabled", "true", "FALSE", "false", "true or false"),
        ("cache", "true", "false", "false", "true or false"),
        (
            "max_table_size",
            "100M",
            "1.5g",
            "1536M",
            "such as 1048576, 64M or 1G",
        ),
        ("max_table_size", "1536M", "1T", "1T", "a size"),
        (
            "schemes",
            "s3,s3a,gs,az,abfs,abfss",
            "S3, file",
            "s3,file",
            "URL schemes",
        ),
        (
            "always",
            "",
            "s3://lake/a/, gs://b",
            "s3://lake/a,gs://b",
            "URLs of stores or tables",
        ),
        (
            "never",
            "",
            "s3://lake/a%2Cb",
            "s3://lake/a%2Cb",
            "URLs of stores or tables",
        ),
    ];
    for (name, default, value, shown, allowed) in settings {
        let name = format!("replicated_read.{name}");
        let shows = async |value| {
            session
                .text(&format!("SHOW {name}"))
                .await
                .contains(&format!("| {value} "))
        };
        assert!(shows(default).await, "{name}");
        session.set(&name, value).await;
        for bad in ["-1", "é", "1 é"] {
            let error = session
                .plan(&format!("SET {name} = '{bad}'"))
                .await
                .unwrap_err();
            assert!(error.to_string().contains(allowed), "{error}");
        }
        assert!(shows(shown).await, "{name}");
    }
    let error = session
        .plan("SET replicated_read.size = 1")
        .await
        .unwrap_err();
    assert!(error.to_string().contains("max_table_size"), "{error}");
}

#[test]
fn installing_again_wraps_a_runtime_that_came_later() {
    use datafusion::execution::SessionStateBuilder;
    use datafusion::execution::object_store::ObjectStoreUrl;
    use datafusion_replicated_read::install_on;

    let template = install_on(SessionStateBuilder::new()).build();
    let derived = SessionStateBuilder::from(template).with_runtime_env(Default::default());
    let runtime = install_on(derived).build().runtime_env().clone();
    let url = ObjectStoreUrl::parse("s3://lake").unwrap();
    let store = std::sync::Arc::new(object_store::memory::InMemory::new());
    runtime.register_object_store(url.as_ref(), store);
    let store = format!("{:?}", runtime.object_store(&url).unwrap());
    assert!(store.starts_with("VersionedStore"), "{store}");
}
