//! An order that lets two bucketed tables join in place is worth more.

use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_segmented_join::planning::{BucketLayout, recognise_bucket_scans};

use super::tables::ClaimedTable;
use super::{joins, use_only};
use crate::session::{installed, run};

fn by_first_column(scan: &dyn ExecutionPlan, _: &ConfigOptions) -> Option<BucketLayout> {
    let is_bucketed = scan.schema().fields().first()?.name() == "bucketed";
    is_bucketed.then(|| BucketLayout {
        hash: "test".into(),
        count: 8,
        key: vec![0],
    })
}

#[tokio::test]
async fn a_small_gain_does_not_break_a_colocated_join() {
    recognise_bucket_scans(by_first_column);
    for (key, is_colocated) in [("plain", false), ("bucketed", true)] {
        let ctx = installed(SessionConfig::new().with_target_partitions(2));
        let folder = tempfile::tempdir().unwrap();
        let tables: [(_, _, _, &[i64]); 3] = [
            ("a", format!("value {key}"), 10_000_000, &[9_999_999]),
            (
                "b",
                format!("value {key}, value + 10 b_ref"),
                10_000_000,
                &[9_999_999, 99_999_999],
            ),
            (
                "c",
                "value c_id, value x".into(),
                100_000_000,
                &[99_999_999, 99],
            ),
        ];
        for (name, columns, rows, maxima) in tables {
            let sql = format!("SELECT {columns} FROM range(20)");
            let table = ClaimedTable::of_query(&folder.path().join(name), &sql).await;
            ctx.register_table(name, table.claiming(rows, maxima))
                .unwrap();
        }
        use_only(&ctx, &["reorder_joins"]).await;
        let sql = format!(
            "SELECT count(*) FROM a JOIN b USING ({key}) JOIN c ON b_ref = c_id AND x < 15"
        );
        let outcome = run(&ctx, &sql).await;
        assert_eq!(outcome.rows(), ["5"]);
        let starts_with_a_and_b = joins(&outcome.plan)[0] == format!("Inner {key}");
        assert_eq!(starts_with_a_and_b, is_colocated, "{}", outcome.text());
    }
}
