//! Small tables on S3 are replicated, and a warm query makes one request.

use std::path::Path;

use datafusion_joins_test_s3::{Kind, S3Server};
use url::Url;

use crate::lake::{Lake, files_in, folder, table};

#[tokio::test(flavor = "multi_thread")]
async fn a_warm_query_only_asks_for_the_snapshot_and_a_delete_changes_the_key() {
    let (lake, server) = (Lake::new(), S3Server::for_test());
    (lake.ctx).register_object_store(&Url::parse("s3://lake").unwrap(), server.store());
    let all = table("ice_renamed").rows.len();
    for (name, last_commit) in [
        ("ice_positions", "v3.metadata.json"),
        ("ice_vectors", "v3.metadata.json"),
        ("delta_vectors", "00000000000000000002.json"),
    ] {
        let table = table(name);
        let upload = async |is_last: bool| {
            for file in files_in(&folder().join(name)) {
                let is_hint = file.ends_with("version-hint.text");
                let is_later = is_hint
                    || file
                        .to_string_lossy()
                        .contains(last_commit.trim_end_matches("json"));
                if is_later == is_last {
                    let path = file.strip_prefix(folder()).unwrap().to_str().unwrap();
                    server.put(path, std::fs::read(&file).unwrap()).await;
                }
            }
        };
        upload(false).await;
        let location = format!("s3://lake/{name}");
        lake.create("t", &table.format, Path::new(&location), "")
            .await
            .unwrap();
        let sql =
            "SELECT count(*) FROM t a JOIN range(100000) ON a.k = value JOIN t b ON b.k = value";
        assert!(lake.explain(sql).await.contains("ReplicatedReadExec"));
        for expected in [all, table.rows.len()] {
            assert_eq!(lake.text(sql).await, expected.to_string(), "{name}");
            server.take_requests();
            assert_eq!(lake.text(sql).await, expected.to_string(), "{name}");
            let mut requests = server.take_requests();
            // The in-process server lists no ETags, so each listed file gets a HEAD.
            if std::env::var_os("DFJOIN_TEST_S3").is_none() {
                requests.retain(|it| {
                    !it.is(Kind::Head, ".json")
                        && !it.is(Kind::Head, ".text")
                        && !it.is(Kind::Head, "_delta_log")
                });
            }
            assert_eq!(requests.len(), 1, "{name}: {requests:?}");
            upload(true).await;
        }
    }
}
