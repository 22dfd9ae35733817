//! The 22 TPC-H queries against stock, and the demo that shows them.

use datafusion_joins_workloads::tpch;

use crate::dfjoin::Dfjoin;

/// Requires stock's rows, and no stock hash join in any plan.
async fn check_queries(settings: &[&str]) {
    let scale = 0.01;
    let dir = tempfile::tempdir().unwrap();
    tpch::dataset(scale).write(dir.path()).unwrap();
    let engines = datafusion_joins_cli::engines_with_tables(dir.path(), &[])
        .await
        .unwrap();
    for setting in settings {
        engines
            .prepare(&format!("SET datafusion.{setting}"))
            .await
            .unwrap();
    }
    let mut checked = 0;
    for (number, sql) in tpch::queries(scale) {
        let comparison = engines.compare(&sql, 1).await.unwrap();
        assert_eq!(comparison.fault, None, "q{number}");
        assert_eq!(
            comparison.hash_joins == 0,
            [1, 6].contains(&number),
            "q{number}"
        );
        assert!(!comparison.answer.0.is_empty(), "q{number}");
        checked += 1;
    }
    assert_eq!(checked, 22);
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_give_stocks_rows() {
    check_queries(&["execution.target_partitions = 2"]).await;
}

/// The plans of a larger scale, with dynamic filters that drop single rows.
#[tokio::test(flavor = "multi_thread")]
async fn queries_give_stocks_rows_when_planned_with_exchanges() {
    check_queries(&[
        "execution.target_partitions = 3",
        "execution.parquet.pushdown_filters = true",
        "optimizer.hash_join_single_partition_threshold = 0",
        "optimizer.hash_join_single_partition_threshold_rows = 0",
    ])
    .await;
}

#[test]
fn the_demo_ends_with_a_command_that_opens_its_data() {
    let dfjoin = Dfjoin::new();
    let output = dfjoin
        .run(&["demo", "--scale", "0.002", "--dir", "my data"])
        .ok();
    assert!(output.contains("22 of 22 right"), "{output}");
    assert!(output.contains("A range join"), "{output}");
    assert!(
        output.contains("lineitem is not connected to orders"),
        "{output}"
    );
    assert!(
        output.trim_end().ends_with(" --tables 'my data'"),
        "{output}"
    );
    let sql = "SELECT count(*) AS n FROM orders";
    assert_eq!(
        dfjoin.csv(&["--tables", "my data", "-c", sql]).ok(),
        "n\n3000\n"
    );

    let other_scale = dfjoin.run(&["demo", "--scale", "0.001", "--dir", "my data"]);
    other_scale.fails_with("it holds TPC-H at scale 0.002");
    dfjoin
        .run(&["demo", "--dir", "."])
        .fails_with("it holds other files");
}

#[test]
fn only_stock_plans_the_stock_join() {
    let sql = "EXPLAIN SELECT * FROM range(3) a JOIN range(3) b USING (value)";
    let dfjoin = Dfjoin::new();
    assert!(
        dfjoin
            .run(&["-c", sql])
            .ok()
            .contains(" SegmentedHashJoinExec")
    );
    assert!(
        dfjoin
            .run(&["--stock", "-c", sql])
            .ok()
            .contains(" HashJoinExec")
    );
}
