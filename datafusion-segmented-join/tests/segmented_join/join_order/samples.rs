//! Plans that only a sample of the files can find.

use datafusion::prelude::{SessionConfig, SessionContext};
use tempfile::TempDir;

use super::joins;
use crate::session::{execute, installed, plan, run};

async fn with_files(format: &str, tables: &[(&str, &str)]) -> (SessionContext, TempDir) {
    let ctx = installed(SessionConfig::new().with_target_partitions(2));
    let folder = tempfile::tempdir().unwrap();
    for (name, rows) in tables {
        let path = folder.path().join(format!("{name}.{format}"));
        let path = path.display();
        let create = format!(
            "COPY (SELECT {rows}) TO '{path}'; \
             CREATE EXTERNAL TABLE {name} STORED AS {format} LOCATION '{path}'"
        );
        execute(&ctx, &create).await;
    }
    (ctx, folder)
}

#[tokio::test]
async fn text_files_are_not_joined_many_to_many_first() {
    let visits = "value id, value % 2 site FROM range(100000)";
    let links = "value v, value b FROM range(100)";
    for format in ["csv", "json"] {
        let tables = [("seen", visits), ("bought", visits), ("link", links)];
        let (ctx, _folder) = with_files(format, &tables).await;
        let sql = "SELECT count(*), sum(seen.id) FROM seen JOIN bought USING (site) \
            JOIN link ON v = seen.id AND b = bought.id";
        assert_ne!(joins(&plan(&ctx, sql).await)[0], "Inner site");
        assert_eq!(run(&ctx, sql).await.rows(), ["100,4950"]);

        execute(&ctx, "SET segmented_join.sample_tables = false").await;
        assert_eq!(joins(&plan(&ctx, sql).await)[0], "Inner site");
    }
}

#[tokio::test]
async fn a_selective_join_on_text_keys_goes_first() {
    let tables = [
        (
            "events",
            "'u' || (value % 2000) e_user, 'p' || (value % 499) e_product FROM range(600000)",
        ),
        ("users", "'u' || value u_user, value u_age FROM range(2000)"),
        (
            "products",
            "'p' || value p_product, 'kind ' || value p_kind FROM range(499)",
        ),
    ];
    let (ctx, _folder) = with_files("parquet", &tables).await;
    let sql = "SELECT count(*), count(u_age) FROM events JOIN users ON e_user = u_user \
        JOIN products ON e_product = p_product WHERE p_kind = 'kind 498'";
    let outcome = run(&ctx, sql).await;
    assert_eq!(outcome.rows(), ["1202,1202"]);
    assert_eq!(joins(&outcome.plan)[0], "Inner p_product");
}
