//! In-memory joins, on the stock hash join and on ours. docs/benchmarks.md describes the cases.

mod ratio;

use std::cell::LazyCell;

use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::SessionContext;
use datafusion_joins_benches::join_cases::{self, count_and_sum};
use ratio::Comparison;
use tokio::runtime::Runtime;

async fn answer(ctx: &SessionContext, sql: &str, is_ours: bool) -> [i64; 2] {
    let plan = ctx
        .sql(sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    let text = displayable(plan.as_ref()).indent(false).to_string();
    assert_eq!(text.contains("SegmentedHashJoinExec"), is_ours);
    count_and_sum(&collect(plan, ctx.task_ctx()).await.unwrap()[0])
}

fn main() {
    let runtime = &Runtime::new().unwrap();
    let mut comparison = Comparison::new("stock");
    for case in join_cases::BASIC {
        let data = LazyCell::new(|| case.data());
        comparison.case(case.title, |is_ours| {
            let ctx = SessionContext::new();
            if is_ours {
                datafusion_segmented_join::install(&ctx);
            }
            data.register(&ctx).unwrap();
            let (sql, expected) = (case.sql(), data.answer);
            move || assert_eq!(runtime.block_on(answer(&ctx, &sql, is_ours)), expected)
        });
    }
    comparison.report();
}
