//! Missing and damaged files, and what is not supported.

use std::fs;

use crate::deletes::{commit, metadata, protocol};
use crate::lake::{Lake, assert_fails, files_in};

/// Whatever happens to one file, a query gives the right rows or names that file.
#[tokio::test(flavor = "multi_thread")]
async fn a_lost_or_damaged_file_is_named() {
    for name in [
        "ice_positions",
        "ice_vectors",
        "ice_equality",
        "delta_vectors",
    ] {
        let lake = Lake::new();
        let table = lake.copy(name);
        let mut failures = 0;
        for file in files_in(&lake.path(name)) {
            let (whole, name) = (
                fs::read(&file).unwrap(),
                file.file_name().unwrap().to_str().unwrap(),
            );
            let half = &whole[..whole.len() / 2];
            for (turn, damaged) in [None, Some(&[][..]), Some(half)].into_iter().enumerate() {
                // Nothing shows that there was a commit after the last.
                if damaged.is_none() && name.ends_with("02.json") {
                    continue;
                }
                match damaged {
                    Some(bytes) => fs::write(&file, bytes).unwrap(),
                    None => fs::remove_file(&file).unwrap(),
                }
                let reader = Lake::new();
                let rows = async {
                    reader
                        .create("t", &table.format, &lake.path(&table.location), "")
                        .await?;
                    reader.try_rows("SELECT k, v FROM t ORDER BY k").await
                };
                match rows.await {
                    Ok(rows) => assert_eq!(rows, table.lines(), "{file:?} {turn}"),
                    Err(error) => {
                        let error = error.strip_backtrace();
                        assert!(error.contains(name), "{file:?} {turn}: {error}");
                        failures += 1;
                    }
                }
            }
            fs::write(&file, whole).unwrap();
        }
        assert!(failures >= 12, "{name}: {failures}");
    }
}

#[tokio::test]
async fn what_cannot_be_done_is_refused_by_its_name() {
    let lake = Lake::new();
    commit(&lake, 0, &[protocol("futureFeature"), metadata("k")]);
    assert_fails(
        lake.create("t", "DELTA", &lake.path("t"), "").await,
        &["futureFeature"],
    );
    assert_fails(
        lake.create("t", "HUDI", &lake.path("t"), "").await,
        &["Hudi"],
    );
    assert_fails(
        lake.create("t", "ICEBERG", &lake.path("t"), "").await,
        &["no .metadata.json"],
    );
    assert_fails(
        lake.create("t", "DELTA", &lake.path("none"), "").await,
        &["Delta table", "none"],
    );
    let partitioned = lake
        .create("t", "DELTA", &lake.path("t"), "PARTITIONED BY (k)")
        .await;
    assert_fails(partitioned, &["PARTITIONED BY"]);
    lake.open("delta_vectors").await;
    assert_fails(
        lake.try_rows("INSERT INTO delta_vectors VALUES (1, 2)")
            .await,
        &["only be read"],
    );
}
