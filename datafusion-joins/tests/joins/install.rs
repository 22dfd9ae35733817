//! Installing on a session that is in use.

use std::sync::Arc;

use datafusion::arrow::util::display::array_value_to_string;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;
use datafusion_joins::{bucket_join, join_watchdog, replicated_read, segmented_join};

const EACH_CRATE: [fn(&SessionContext); 4] = [
    segmented_join::install,
    bucket_join::install,
    replicated_read::install,
    join_watchdog::install,
];

async fn value_of(ctx: &SessionContext, sql: &str) -> String {
    let batches = ctx.sql(sql).await.unwrap().collect().await.unwrap();
    array_value_to_string(batches[0].column(0), 0).unwrap()
}

fn rule_names(state: &SessionState) -> [Vec<String>; 3] {
    let (analyzer, physical) = (&state.analyzer().rules, state.physical_optimizers());
    [
        analyzer.iter().map(|it| it.name().into()).collect(),
        (state.optimizers().iter().map(|it| it.name().into())).collect(),
        physical.iter().map(|it| it.name().into()).collect(),
    ]
}

#[test]
fn the_order_of_rules_does_not_depend_on_the_order_of_installing() {
    let builder = SessionStateBuilder::new().with_default_features();
    let expected = rule_names(&datafusion_joins::install_on(builder).build());
    let stock = rule_names(&SessionContext::new().state());
    let ours: Vec<_> = (expected[2].iter().filter(|it| !stock[2].contains(it))).collect();
    assert_eq!(
        ours.iter().rev().skip(1).take(3).collect::<Vec<_>>(),
        [&"segmented_join", &"replicated_read", &"bucket_join"]
    );
    let orders = (0..256).map(|n| [n & 3, n >> 2 & 3, n >> 4 & 3, n >> 6]);
    for order in orders.filter(|order| (0..4).all(|it| order.contains(&it))) {
        let ctx = SessionContext::new();
        order.iter().for_each(|&it| EACH_CRATE[it](&ctx));
        assert_eq!(rule_names(&ctx.state()), expected, "{order:?}");
    }
}

#[tokio::test]
async fn a_second_install_keeps_prepared_statements() {
    for first in EACH_CRATE
        .into_iter()
        .chain([datafusion_joins::install as _])
    {
        let ctx = SessionContext::new();
        first(&ctx);
        ctx.sql("PREPARE seven AS SELECT 7").await.unwrap();
        first(&ctx);
        assert_eq!(value_of(&ctx, "EXECUTE seven").await, "7");
    }
    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);
    ctx.sql("PREPARE seven AS SELECT 7").await.unwrap();
    EACH_CRATE.iter().for_each(|install| install(&ctx));
    assert_eq!(value_of(&ctx, "EXECUTE seven").await, "7");
}

/// Each function takes a name that a built-in has as an alias. DataFusion rebuilds a session in the
/// order of a hash map, hence the rounds.
#[tokio::test]
async fn functions_of_every_kind_keep_the_names_that_they_took() {
    for install in EACH_CRATE.into_iter().cycle().take(16) {
        let mut state = SessionContext::new().state();
        macro_rules! take {
            ($functions:ident, $register:ident, $function:literal as $name:literal) => {
                let function = state.$functions()[$function].as_ref().clone();
                (state.$register(Arc::new(function.with_aliases([$name])))).unwrap();
            };
        }
        take!(scalar_functions, register_udf, "upper" as "length");
        take!(aggregate_functions, register_udaf, "max" as "mean");
        take!(window_functions, register_udwf, "rank" as "row_number");
        take!(higher_order_functions, register_higher_order_function, "array_filter" as "list_transform");
        let ctx = SessionContext::new_with_state(state);
        install(&ctx);

        let state = ctx.state();
        assert_eq!(state.window_functions()["row_number"].name(), "rank");
        let transform = &state.higher_order_functions()["list_transform"];
        assert_eq!(transform.name(), "array_filter");
        assert_eq!(value_of(&ctx, "SELECT length('ab')").await, "AB");
        assert_eq!(
            value_of(&ctx, "SELECT mean(value) FROM range(5)").await,
            "4"
        );
    }
}
