//! Tables that Spark, Trino and PyIceberg wrote.

use std::fs;
use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::plan_err;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::CreateExternalTable;
use datafusion::prelude::SessionContext;

use super::lake::*;

#[tokio::test]
async fn every_fixture_passes_a_full_check_and_has_its_files_in_their_buckets() {
    let lake = Lake::new();
    lake.rows("SET bucket_join.verify = 'full'").await;
    let fixtures = fixtures();
    assert_eq!(fixtures.len(), 30);
    for fixture in fixtures {
        let name = fixture["name"].as_str().unwrap();
        lake.open_fixture(name).await;
        let all = format!("SELECT * FROM {name}");
        assert_eq!(lake.rows(&all).await.len(), fixture["rows"], "{name}");

        let scan = lake.scan(&all).await;
        let mut bytes = vec![0; scan.spec().total_buckets()];
        for file in fixture["files"].as_array().unwrap() {
            let path = lake.path(name).join(file["path"].as_str().unwrap());
            let bucket = file["bucket"].as_u64().or(fixture["bucket_count"].as_u64());
            bytes[bucket.unwrap() as usize] += fs::metadata(path).unwrap().len();
        }
        assert_eq!(scan.bucket_bytes(), bytes, "{name}");
    }
}

#[tokio::test]
async fn skips_what_is_no_data_and_reads_hives_copies() {
    let lake = Lake::new();
    lake.open_fixture("dim_b4").await;
    let files = lake.data_files("dim_b4");
    let first = fs::read(lake.path("dim_b4").join(&files[0])).unwrap();
    for junk in [
        ".a.crc",
        "_temporary/0/a_00001.parquet",
        ".staging/000001_0",
        "000001_0._COPYING_",
    ] {
        lake.put(&format!("dim_b4/{junk}"), &first);
    }
    lake.put("dim_b4/empty.parquet", b"");
    lake.put("dim_b4/000009_0", b"");
    assert_eq!(lake.row("SELECT count(*) FROM dim_b4").await, "600");

    lake.put("dim_b4/000000_0", &first);
    lake.put("dim_b4/000000_0_copy_3", &first);
    lake.rows("SET bucket_join.verify = 'full'").await;
    // The first file has 154 rows.
    assert_eq!(lake.row("SELECT count(*) FROM dim_b4").await, "908");
}

#[tokio::test]
async fn partitions_are_inferred_or_declared_and_decoded() {
    let lake = Lake::new();
    for folder in [
        "Day=1/c=a%2Fb%20%C3%A9",
        "Day=2/c=__HIVE_DEFAULT_PARTITION__",
        "Day=10/c=50%",
    ] {
        lake.copy("tables/dim_b4", &format!("t/{folder}"));
    }
    let spark = options("K", 4, "spark");
    lake.create("t", "t", &spark).await;
    let rows = lake
        .rows(r#"SELECT "Day", c, count(*) FROM t GROUP BY 1, 2 ORDER BY 1"#)
        .await;
    assert_eq!(rows, ["1|a/b é|600", "10|50%|600", "2|NULL|600"]);
    assert_eq!(
        lake.row("SELECT count(k) FROM t WHERE c IS NULL").await,
        "600"
    );

    let declared = format!("(day INT, k BIGINT, c VARCHAR) PARTITIONED BY (day, c) {spark}");
    lake.create("t", "t", &declared).await;
    let sql = "SELECT day, c FROM t WHERE day > 1 AND c <> 'x'";
    assert_eq!(lake.rows(sql).await, ["10|50%"; 600]);
    assert!(!lake.explain(sql).await.contains("FilterExec"));
    assert_eq!(lake.scan(sql).await.parts().file_buckets.len(), 4);
    assert_eq!(lake.row("SELECT count(*) FROM t WHERE day = 3").await, "0");
}

#[tokio::test]
async fn an_iceberg_partition_that_is_in_the_files_too_is_one_column() {
    let lake = Lake::new();
    lake.copy("tables/iceberg_a_b8/data", "t/g=null");
    lake.open_fixture("iceberg_a_b8").await;
    lake.create("t", "t", &options("k", 8, "iceberg")).await;
    let all = |table| format!("SELECT * FROM {table} ORDER BY id");
    assert_eq!(
        lake.rows(&all("t")).await,
        lake.rows(&all("iceberg_a_b8")).await
    );
}

#[tokio::test]
async fn a_file_replaced_with_the_same_size_and_time_is_read_anew() {
    let lake = Lake::new();
    let mut versions = Vec::new();
    for (folder, value) in [("a", 1), ("b", 2)] {
        lake.create(
            "t",
            folder,
            &format!("(k INT) {}", options("k", 1, "spark")),
        )
        .await;
        lake.rows(&format!("INSERT INTO t VALUES ({value})")).await;
        versions.push(lake.path(folder).join(&lake.data_files(folder)[0]));
    }
    assert_eq!(lake.row("SELECT max(k) FROM t").await, "2");

    let old = fs::metadata(&versions[1]).unwrap();
    let new = fs::File::options().write(true).open(&versions[0]).unwrap();
    assert_eq!(new.metadata().unwrap().len(), old.len());
    new.set_modified(old.modified().unwrap()).unwrap();
    fs::rename(&versions[0], &versions[1]).unwrap();
    assert_eq!(lake.row("SELECT max(k) FROM t").await, "1");
    assert_eq!(lake.row("SELECT k FROM t WHERE k < 2").await, "1");
}

#[derive(Debug)]
struct OwnFactory;

#[async_trait::async_trait]
impl TableProviderFactory for OwnFactory {
    async fn create(
        &self,
        _: &dyn Session,
        _: &CreateExternalTable,
    ) -> datafusion::error::Result<Arc<dyn TableProvider>> {
        plan_err!("the application's own factory")
    }
}

#[tokio::test]
async fn other_parquet_tables_go_to_the_factory_that_was_there() {
    let mut lake = Lake::new();
    lake.copy("tables/dim_b4", "t");
    lake.create("t", "t", "").await;
    assert_mentions(&lake.explain("SELECT * FROM t").await, &["DataSourceExec"]);
    lake.rename(&format!("t/{}", lake.data_files("t")[0]), "one");
    let file = lake.path("one");
    let sql = format!(
        "CREATE EXTERNAL TABLE f STORED AS PARQUET LOCATION '{}'",
        file.display()
    );
    lake.rows(&sql).await;
    assert_eq!(lake.row("SELECT count(*) FROM f").await, "154");

    let builder = SessionStateBuilder::new().with_default_features();
    let builder = builder.with_table_factory("PARQUET".into(), Arc::new(OwnFactory));
    let builder = datafusion_bucket_join::install_on(datafusion_bucket_join::install_on(builder));
    lake.ctx = SessionContext::from(builder.build());
    assert_mentions(&lake.refusal("t", "").await, &["own factory"]);
    lake.create("t", "t", &options("k", 4, "spark")).await;
}
