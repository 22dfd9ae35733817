//! Installing, and the settings.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion_segmented_join::{SegmentedJoinConfig, install, install_on};

use crate::session::{config, execute, installed, run, try_run};

const JOIN: &str = "SELECT count(*) FROM range(100) a JOIN range(50, 200) b ON a.value = b.value";

#[tokio::test]
async fn settings_are_set_and_shown() {
    let ctx = installed(config(1));
    let shown = try_run(&ctx, "SHOW segmented_join.segment_rows")
        .await
        .unwrap();
    assert_eq!(shown.rows(), ["segmented_join.segment_rows,131072"]);
    execute(
        &ctx,
        "SET segmented_join.segment_rows = '4k'; SET segmented_join.segment_rows = 8",
    )
    .await;
    let outcome = run(&ctx, JOIN).await;
    assert_eq!(
        (outcome.rows(), outcome.metric("segments")),
        (vec!["50".to_owned()], 13)
    );

    execute(&ctx, "SET segmented_join.enabled = 'FALSE'").await;
    let outcome = try_run(&ctx, JOIN).await.unwrap();
    assert!(!outcome.text().contains("Segmented"));
    assert_eq!(outcome.rows(), ["50"]);
}

#[tokio::test]
async fn bad_settings_are_refused_with_the_allowed_ones() {
    let ctx = installed(config(1));
    for (setting, allowed) in [
        ("segment_rows = 1000", "power of two"),
        ("segment_rows = 0", "power of two"),
        ("segment_rows = 'é'", "power of two"),
        ("segment_rows = ''", "power of two"),
        ("enabled = 'maybe'", "true or false"),
        ("segment_row = 8", "segmented_join.segment_rows"),
    ] {
        let error = try_run(&ctx, &format!("SET segmented_join.{setting}"))
            .await
            .unwrap_err();
        assert!(error.to_string().contains(allowed), "{error}");
    }
}

#[tokio::test]
async fn installing_keeps_what_the_session_has() {
    for _ in 0..8 {
        let settings = SegmentedJoinConfig::default()
            .with_segment_rows(64)
            .unwrap();
        let ctx = SessionContext::new_with_config(config(1).with_option_extension(settings));
        // `length` is also an alias of a built-in function.
        let seven = |_: &_| Ok(ColumnarValue::Scalar(ScalarValue::Int64(Some(7))));
        ctx.register_udf(create_udf(
            "length",
            vec![DataType::Utf8],
            DataType::Int64,
            Volatility::Immutable,
            Arc::new(seven),
        ));
        execute(&ctx, "CREATE TABLE t AS VALUES ('ab')").await;
        let (id, clone) = (ctx.session_id(), ctx.clone());
        install(&ctx);
        assert_eq!(ctx.state().session_id(), id);
        assert_eq!(
            try_run(&ctx, "SELECT length(column1) FROM t")
                .await
                .unwrap()
                .rows(),
            ["7"]
        );
        assert_eq!(run(&clone, JOIN).await.metric("segments"), 2);
    }
}

#[tokio::test]
async fn installing_twice_adds_one_rule_before_the_sanity_check() {
    let state = install_on(install_on(
        SessionStateBuilder::new().with_default_features(),
    ))
    .build();
    let ctx = SessionContext::new_with_state(state);
    execute(&ctx, "PREPARE one AS SELECT 1").await;
    install(&ctx);
    let state = ctx.state();
    let names: Vec<_> = state
        .physical_optimizers()
        .iter()
        .map(|rule| rule.name())
        .collect();
    assert!(
        names.ends_with(&["segmented_join", "show_shared_plans", "SanityCheckPlan"]),
        "{names:?}"
    );
    assert_eq!(
        names
            .iter()
            .filter(|&&name| name == "segmented_join")
            .count(),
        1
    );
    assert_eq!(try_run(&ctx, "EXECUTE one").await.unwrap().rows(), ["1"]);
}
