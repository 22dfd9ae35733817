//! Each table gives the rows that its writer was told to leave.

use std::collections::HashSet;

use crate::lake::{Lake, folder, tables_in};

#[tokio::test(flavor = "multi_thread")]
async fn each_table_gives_its_live_rows_and_their_aggregates() {
    let (lake, tables) = (Lake::new(), tables_in(&folder()));
    assert!(tables.len() >= 14);
    for table in tables {
        let name = &lake.open(&table.name).await.name;
        let rows = lake
            .rows(&format!("SELECT k, v FROM {name} ORDER BY k"))
            .await;
        assert_eq!(rows, table.lines(), "{name}");
        let values = || table.rows.iter().filter_map(|it| it.1);
        for (call, expected) in [
            ("count(*)", table.rows.len() as i64),
            ("count(v)", values().count() as i64),
            ("min(v)", values().min().unwrap()),
            ("min(k)", table.rows[0].0),
        ] {
            let found = lake.text(&format!("SELECT {call} FROM {name}")).await;
            assert_eq!(found, expected.to_string(), "{call} of {name}");
        }
        let low = lake
            .text(&format!("SELECT count(*) FROM {name} WHERE v < 20"))
            .await;
        assert_eq!(low, values().filter(|&it| it < 20).count().to_string());
        let nulls = lake
            .text(&format!("SELECT count(*) FROM {name} WHERE v IS NULL"))
            .await;
        assert_eq!(nulls, (table.rows.len() - values().count()).to_string());
    }
}

#[tokio::test]
async fn each_table_joins_the_next() {
    let (lake, tables) = (Lake::new(), tables_in(&folder()));
    for force in [false, true] {
        lake.rows(&format!("SET bucket_join.force = {force}")).await;
        for pair in tables.windows(2) {
            let (a, b) = (
                lake.open(&pair[0].name).await,
                lake.open(&pair[1].name).await,
            );
            let keys: HashSet<_> = b.rows.iter().map(|it| it.0).collect();
            let matched: Vec<_> = a.rows.iter().filter(|it| keys.contains(&it.0)).collect();
            let sum: i64 = matched.iter().filter_map(|it| it.1).sum();
            let (a, b) = (a.name, b.name);
            let sql = format!("SELECT count(*), sum(a.v) FROM {a} a JOIN {b} b ON a.k = b.k");
            assert_eq!(
                lake.text(&sql).await,
                format!("{}|{sum}", matched.len()),
                "{sql}"
            );
        }
    }
}

#[tokio::test]
async fn nested_fields_follow_their_ids_and_an_int_is_widened() {
    let lake = Lake::new();
    let count = lake.open("ice_nested").await.rows.len();
    let sql = "SELECT count(*), arrow_typeof(min(k)) FROM ice_nested
        WHERE s['x'] = k AND s['y'] = -k AND l[1]['x'] = k AND l[1]['y'] = -k";
    assert_eq!(lake.text(sql).await, format!("{count}|Int64"));
}

#[tokio::test]
async fn a_column_that_was_added_later_is_null() {
    let lake = Lake::new();
    lake.open("ice_imported").await;
    let sql = "SELECT * FROM ice_imported WHERE k = 5 AND later IS NULL";
    assert_eq!(lake.text(sql).await, "5|15|d 2|NULL");
}

#[tokio::test]
async fn odd_partition_values_and_short_bounds_lose_no_row() {
    let lake = Lake::new();
    for name in ["ice_rich", "delta_rich"] {
        let last = lake.open(name).await.rows.len() - 1;
        let places = lake
            .rows(&format!("SELECT place FROM {name} WHERE k < 3 ORDER BY k"))
            .await;
        assert_eq!(places, ["New York", "a+b/c=%41", "NULL"]);
        let (day, micros) = (1 + last % 2, 700 + last);
        for (filter, expected) in [
            ("place = 'a+b/c=%41' AND k < 3".into(), 1),
            ("place IS NULL AND k < 3".into(), 2),
            (format!("text = '{}99'", "x".repeat(70)), 99),
            (
                format!("at >= '2026-01-0{day}T00:00:00.{micros:06}Z' AND k > {last} - 1"),
                last,
            ),
        ] {
            let found = lake
                .text(&format!("SELECT k FROM {name} WHERE {filter}"))
                .await;
            assert_eq!(found, expected.to_string(), "{name}: {filter}");
        }
    }
}

#[tokio::test]
async fn partition_fields_may_have_names_that_avro_lacks() {
    let lake = Lake::new();
    lake.rows("SET bucket_join.force = true").await;
    let count = lake.open("ice_names").await.rows.len();
    let sql = r#"SELECT "région" FROM ice_names WHERE "order-id" = 7"#;
    assert!(lake.explain(sql).await.contains("buckets=1/2"));
    assert_eq!(lake.text(sql).await, "1");
    let sql = r#"SELECT count(*) FROM ice_names JOIN range(100000) ON "order-id" = value"#;
    assert_eq!(lake.text(sql).await, count.to_string());
}
