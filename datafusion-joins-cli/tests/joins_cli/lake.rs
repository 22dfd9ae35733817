//! Iceberg and Delta tables by path, under `--tables` and on workers.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::dfjoin::Dfjoin;
use crate::workers::SPREAD;

fn folder() -> PathBuf {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../datafusion-joins-lake/tests/joins_lake/lake");
    let folder = std::env::var_os("DFJOIN_TEST_LAKE").map_or(fixtures, PathBuf::from);
    folder.canonicalize().unwrap()
}

fn tables() -> Vec<Value> {
    serde_json::from_slice(&std::fs::read(folder().join("tables.json")).unwrap()).unwrap()
}

fn path_of(table: &Value) -> String {
    let location = folder().join(table["location"].as_str().unwrap());
    format!("'{}'", location.display())
}

fn csv_of(table: &Value) -> String {
    let rows = table["rows"].as_array().unwrap().iter();
    let rows = rows.map(|row| format!("{},{}\n", row[0], row[1].as_i64().unwrap_or(-1)));
    format!("k,v\n{}", rows.collect::<String>())
}

const SETTINGS: &str =
    "SET datafusion.execution.target_partitions = 2; SET bucket_join.force = true";

#[test]
fn workers_give_each_tables_rows_through_a_join() {
    let (tables, dfjoin) = (tables(), Dfjoin::new());
    // This one has every key.
    let all = path_of(
        tables
            .iter()
            .find(|it| it["name"] == "ice_renamed")
            .unwrap(),
    );
    let query = |table| {
        let table = path_of(table);
        format!(
            "SELECT a.k, coalesce(a.v, -1) v FROM {table} a JOIN {all} b ON a.k = b.k ORDER BY 1;"
        )
    };
    let run = |sql: String| {
        dfjoin
            .csv(&["--local-workers", "3", "-c", SPREAD, SETTINGS, &sql])
            .ok()
    };
    let rows = run(tables.iter().map(query).collect());
    assert_eq!(rows, tables.iter().map(csv_of).collect::<String>());

    let explain = |it| format!("EXPLAIN FORMAT indent {}", query(it));
    let plans = run(tables.iter().map(explain).collect());
    let plans: Vec<_> = plans.split("plan_type,plan").skip(1).collect();
    assert_eq!(plans.len(), tables.len());
    for (plan, table) in plans.iter().zip(&tables) {
        assert!(plan.contains("DistributedExec"), "{plan}");
        if table["name"] == "ice_positions" {
            assert!(
                plan.contains("mode=Colocated") && !plan.contains("NetworkShuffle"),
                "{plan}"
            );
        }
    }
}

#[test]
fn a_folder_of_tables_has_both_formats_and_says_what_it_cannot_open() {
    let (dfjoin, folder) = (Dfjoin::new(), folder());
    let shop = folder.join("shop");
    let flags = [
        "--tables",
        folder.to_str().unwrap(),
        "--tables",
        shop.to_str().unwrap(),
    ];
    let query = |name: &str| {
        let sql = format!("SELECT k, coalesce(v, -1) v FROM {name} ORDER BY k");
        dfjoin.csv(&[&flags[..], &["-c", &sql]].concat())
    };
    for table in tables() {
        match table["name"].as_str().unwrap() {
            name @ ("ice_vectors" | "delta_rewritten") => {
                assert_eq!(query(name).ok(), csv_of(&table))
            }
            name @ "ice_bucketed" => drop(query(name).fails_with("does not say which")),
            _ => {}
        }
    }
}

#[test]
fn a_path_inside_a_table_and_a_hudi_table_are_refused() {
    let dfjoin = Dfjoin::new();
    let sql = format!(
        "SELECT * FROM '{}/shop/ice_bucketed/data/'",
        folder().display()
    );
    dfjoin.csv(&["-c", &sql]).fails_with("STORED AS ICEBERG");
    dfjoin.write("data/h/.hoodie/hoodie.properties", "");
    let outcome = dfjoin.csv(&["--tables", "data/h", "-c", "SELECT 1"]);
    outcome.fails_with("itself a lake table");
    for sql in ["SELECT * FROM h", "SELECT * FROM 'data/h'"] {
        let outcome = dfjoin.csv(&["--tables", "data", "-c", sql]);
        outcome.fails_with("Hudi tables cannot be read");
    }
}
