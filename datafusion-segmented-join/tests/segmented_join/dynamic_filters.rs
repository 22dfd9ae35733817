//! The build side's keys prune Parquet scans, and lose no row.

use std::sync::Arc;

use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_segmented_join::TestMode;
use tempfile::TempDir;

use crate::session::{config, execute, installed, metric, run, try_run};

/// `facts` has keys 0..20000 in order, then 100 NULLs, in row groups of 1000.
async fn with_facts(ctx: SessionContext, folder: &TempDir) -> SessionContext {
    let path = folder.path().join("facts.parquet");
    let path = path.display();
    let key = "CASE WHEN value < 20000 THEN value END";
    execute(&ctx, &format!(
        "COPY (SELECT {key} AS k, lpad(CAST({key} AS VARCHAR), 5, '0') AS s FROM range(20100) ORDER BY value) TO '{path}' OPTIONS ('max_row_group_size' '1000');
         CREATE EXTERNAL TABLE facts STORED AS PARQUET LOCATION '{path}';
         CREATE TABLE few AS SELECT value AS k, lpad(CAST(value AS VARCHAR), 5, '0') AS s FROM range(5100, 5900);
         CREATE TABLE with_null(k BIGINT) AS VALUES (3), (NULL), (7000);
         CREATE TABLE only_null(k BIGINT) AS VALUES (NULL);
         CREATE TABLE never_null(k BIGINT NOT NULL) AS VALUES (3), (30000)"
    )).await;
    ctx
}

#[tokio::test]
async fn scans_skip_row_groups_in_every_mode_and_after_a_spill() {
    let folder = TempDir::new().unwrap();
    let spilling = |config: SessionConfig| {
        config.with_extension(Arc::new(TestMode::default().with_forced_spill(1 << 20)))
    };
    for config in [config(1), config(3), spilling(config(3))] {
        let ctx = with_facts(installed(config), &folder).await;
        for (sql, mode) in [
            (
                "SELECT facts.k FROM few JOIN facts ON few.k = facts.k",
                "Shared",
            ),
            (
                "SELECT facts.k FROM few JOIN facts ON few.s = facts.s",
                "Shared",
            ),
            (
                "SELECT facts.k, rank() OVER (PARTITION BY facts.k ORDER BY facts.s) FROM few JOIN facts ON few.k = facts.k",
                "",
            ),
            (
                "SELECT few.k, count(facts.s) FROM few LEFT JOIN (SELECT * FROM facts WHERE k + 1 > 0) facts ON few.k = facts.k GROUP BY few.k",
                "",
            ),
            (
                "SELECT n.k FROM (SELECT DISTINCT k FROM few) n JOIN (SELECT DISTINCT k FROM facts) f ON n.k = f.k GROUP BY n.k",
                "",
            ),
        ] {
            let outcome = run(&ctx, sql).await;
            assert!(
                outcome
                    .text()
                    .contains(&format!("SegmentedHashJoinExec: mode={mode}")),
                "{}",
                outcome.text()
            );
            assert_eq!(outcome.rows().len(), 800, "{sql}");
            assert!(
                outcome.metric("input_rows") <= 1000,
                "{sql}: {}",
                outcome.text()
            );
            assert!(
                metric(&outcome.plan, "DataSourceExec", "output_rows") <= 1000,
                "{sql}"
            );
        }
    }
}

#[tokio::test]
async fn row_filters_lose_no_rows() {
    let folder = TempDir::new().unwrap();
    let ctx = with_facts(
        installed(config(3).set_bool("datafusion.execution.parquet.pushdown_filters", true)),
        &folder,
    )
    .await;
    for (sql, count) in [
        ("with_null w JOIN facts f ON w.k = f.k", 2),
        (
            "with_null w JOIN facts f ON w.k IS NOT DISTINCT FROM f.k",
            102,
        ),
        (
            "only_null w JOIN facts f ON w.k IS NOT DISTINCT FROM f.k",
            100,
        ),
        ("only_null w LEFT JOIN facts f ON w.k = f.k", 1),
        ("with_null w RIGHT JOIN facts f ON w.k = f.k", 20100),
        ("with_null w JOIN facts f ON w.k + 1 = f.k - 1", 2),
        (
            "few w JOIN facts f ON arrow_cast(w.s, 'Dictionary(Int32, Utf8)') = arrow_cast(f.s, 'Dictionary(Int32, Utf8)')",
            800,
        ),
        ("never_null WHERE k NOT IN (SELECT k FROM facts)", 0),
        (
            "never_null WHERE k NOT IN (SELECT k FROM facts WHERE s > '0')",
            1,
        ),
    ] {
        let sql = format!("SELECT count(*) FROM {sql}");
        assert_eq!(run(&ctx, &sql).await.rows(), [count.to_string()], "{sql}");
    }
    let listed = try_run(
        &ctx,
        "SELECT f.s FROM with_null w JOIN facts f ON w.k = f.k",
    )
    .await
    .unwrap();
    assert_eq!(listed.metric("input_rows"), 2);
}
