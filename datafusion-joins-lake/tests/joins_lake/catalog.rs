//! A REST catalog that the test serves on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use datafusion_joins_lake::IcebergCatalog;
use object_store::local::LocalFileSystem;
use serde_json::{Value, json};
use url::Url;

use crate::lake::{Lake, assert_fails, fixtures, tables_in};

const TOKEN: &str = "t0k3n-of-ours";

/// Serves `shop.orders`. With each load its snapshot changes between `v2` and `v3`.
fn serve() -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let loads = Arc::new(AtomicUsize::new(0));
    let counted = loads.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let counted = counted.clone();
            std::thread::spawn(move || {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head[0].split([' ', '?']).nth(1).unwrap();
                let (status, body) = match path {
                    "/v1/oauth/tokens" => (
                        200,
                        json!({"access_token": "minted-s3cret", "token_type": "bearer"}),
                    ),
                    // Some servers repeat what they were sent.
                    _ if !head.iter().any(|it| it.ends_with(TOKEN)) => {
                        (401, json!({"error": head}))
                    }
                    "/v1/config" => (200, json!({"defaults": {}, "overrides": {}})),
                    "/v1/namespaces" => (200, json!({"namespaces": [["shop"]]})),
                    "/v1/namespaces/shop/tables" => (
                        200,
                        json!({"identifiers": [{"namespace": ["shop"], "name": "orders"}]}),
                    ),
                    "/v1/namespaces/shop/tables/orders" => {
                        let version = 2 + counted.fetch_add(1, SeqCst) % 2;
                        let file = format!("ice_positions/metadata/v{version}.metadata.json");
                        let text = std::fs::read(fixtures().join(&file)).unwrap();
                        let metadata: Value = serde_json::from_slice(&text).unwrap();
                        (
                            200,
                            json!({"metadata-location": format!("file:///lake/{file}"), "metadata": metadata}),
                        )
                    }
                    _ => (404, json!({})),
                };
                let body = body.to_string();
                let head = format!("Connection: close\r\nContent-Length: {}", body.len());
                let _ = write!(stream, "HTTP/1.1 {status} X\r\n{head}\r\n\r\n{body}");
                // Closing with a request's body unread would reset the connection.
                let _ = std::io::copy(&mut stream, &mut std::io::sink());
            });
        }
    });
    (url, loads)
}

#[tokio::test]
async fn a_query_sees_one_snapshot_of_a_catalogs_table() {
    let (lake, (url, loads)) = (Lake::new(), serve());
    let store = LocalFileSystem::new_with_prefix(fixtures().parent().unwrap()).unwrap();
    (lake.ctx).register_object_store(&Url::parse("file://").unwrap(), Arc::new(store));
    let catalog = IcebergCatalog::connect(&url, [("token", TOKEN)])
        .await
        .unwrap();
    assert!(!format!("{catalog:?}").contains(TOKEN));
    lake.ctx.register_catalog("lake", Arc::new(catalog));
    let names = "SELECT table_schema, table_name FROM information_schema.tables
        WHERE table_catalog = 'lake' AND table_type = 'BASE TABLE'";
    assert_eq!(lake.text(names).await, "shop|orders");

    let tables = tables_in(&fixtures());
    let rows = |name| tables.iter().find(|it| it.name == name).unwrap().rows.len();
    let sql =
        "SELECT count(*) FROM lake.shop.orders UNION ALL SELECT count(*) FROM lake.shop.orders";
    // A query loads the table for its columns, and then for its snapshot.
    for (start, name) in [(0, "ice_positions"), (1, "ice_renamed")] {
        loads.store(start, SeqCst);
        assert_eq!(
            lake.rows(sql).await,
            [rows(name); 2].map(|it| it.to_string())
        );
    }
    for name in ["other", "\"orders?x\"", "\"../tables/orders\""] {
        assert_fails(
            lake.try_rows(&format!("SELECT * FROM lake.shop.{name}"))
                .await,
            &["not found"],
        );
    }
}

#[tokio::test]
async fn a_refused_token_is_not_shown() {
    for property in [("token", "wrong-s3cret"), ("credential", "id:other-s3cret")] {
        let error = IcebergCatalog::connect(&serve().0, [property]).await;
        let error = error.unwrap_err().to_string();
        assert!(
            error.contains("401") && !error.contains("s3cret"),
            "{error}"
        );
    }
}
