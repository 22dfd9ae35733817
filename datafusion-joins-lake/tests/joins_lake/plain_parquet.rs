//! No way in reads a lake table's folder as plain Parquet.

use datafusion::prelude::ParquetReadOptions;

use crate::lake::{Lake, assert_fails, files_in, folder};

#[tokio::test]
async fn a_root_a_partition_and_a_data_folder_are_refused_with_the_statement_to_use() {
    let lake = Lake::new();
    let buckets = "OPTIONS ('bucket.columns' 'k', 'bucket.count' '8', 'bucket.hash' 'iceberg')";
    for (place, format, root) in [
        ("delta_vectors", "DELTA", "delta_vectors"),
        ("delta_rewritten/*/*.parquet", "DELTA", "delta_rewritten"),
        (
            "delta_rich/place=__HIVE_DEFAULT_PARTITION__",
            "DELTA",
            "delta_rich",
        ),
        ("shop/ice_bucketed", "ICEBERG", "shop/ice_bucketed"),
        ("shop/ice_bucketed/data/", "ICEBERG", "shop/ice_bucketed"),
        (
            "shop/ice_bucketed/data/k_bucket=1",
            "ICEBERG",
            "shop/ice_bucketed",
        ),
    ] {
        let advice = format!(
            "STORED AS {format} LOCATION '{}'",
            folder().join(root).display()
        );
        let place = folder().join(place);
        for options in ["", buckets] {
            assert_fails(
                lake.create("t", "PARQUET", &place, options).await,
                &[&advice],
            );
        }
        let schema = lake
            .ctx
            .sql("SELECT 1 AS k")
            .await
            .unwrap()
            .schema()
            .as_arrow()
            .clone();
        let options = ParquetReadOptions::new().schema(&schema);
        let frame = lake
            .ctx
            .read_parquet(place.to_str().unwrap(), options)
            .await;
        assert_fails(frame.unwrap().count().await, &[&advice]);
    }
}

#[tokio::test]
async fn hudi_is_refused_and_plain_folders_and_single_files_are_not() {
    let lake = Lake::new();
    let files = files_in(&folder().join("delta_mapped"));
    let file = files
        .iter()
        .find(|it| it.extension().unwrap() == "parquet")
        .unwrap();
    lake.create("t", "PARQUET", file, "").await.unwrap();
    lake.put("h/data/a.parquet", std::fs::read(file).unwrap());
    lake.put("h/metadata/notes.txt", "");
    lake.create("t", "PARQUET", &lake.path("h/data"), "")
        .await
        .unwrap();
    assert_eq!(lake.text("SELECT count(*) > 0 FROM t").await, "true");
    lake.put("h/data/.hoodie/hoodie.properties", "");
    assert_fails(lake.try_rows("SELECT count(*) FROM t").await, &["Hudi"]);
}

#[tokio::test]
async fn a_table_in_a_subfolder_is_refused_only_if_its_files_would_be_read() {
    for (folder, is_read) in [("year=2020", true), ("old", false)] {
        let lake = Lake::new();
        lake.copy("delta_vectors");
        std::fs::create_dir(lake.path("all")).unwrap();
        std::fs::rename(lake.path("delta_vectors"), lake.path("all").join(folder)).unwrap();
        let create = async || {
            lake.create("t (k BIGINT)", "PARQUET", &lake.path("all"), "")
                .await
        };
        assert_eq!(create().await.is_err(), is_read);
        lake.rows("SET datafusion.execution.listing_table_ignore_subdirectory = false")
            .await;
        assert_fails(create().await, &["STORED AS DELTA", folder]);
    }
}
