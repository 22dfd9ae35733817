//! A caller gets from the cache only what its own store would give it now.

use std::sync::Arc;
use std::time::Duration;

use datafusion_joins_test_s3::{GUEST_KEY, Refusal};
use datafusion_replicated_read::{CacheLayer, DimensionCache};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::lake::*;

mod revocable {
    use std::fmt;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use futures::stream::BoxStream;
    use object_store::memory::InMemory;
    use object_store::path::Path;
    use object_store::*;

    /// Lists ETags, as Amazon S3 does, so that a query needs no HEAD for its versions.
    #[derive(Debug, Default)]
    pub struct Revocable {
        pub files: InMemory,
        pub refuses_reads: AtomicBool,
    }

    impl fmt::Display for Revocable {
        fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("Revocable")
        }
    }

    #[async_trait::async_trait]
    impl ObjectStore for Revocable {
        async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
            if self.refuses_reads.load(Relaxed) {
                let (path, source) = (path.to_string(), "403".into());
                return Err(Error::PermissionDenied { path, source });
            }
            self.files.get_opts(path, options).await
        }

        fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
            self.files.list(prefix)
        }

        async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
            self.files.list_with_delimiter(prefix).await
        }

        async fn put_opts(
            &self,
            path: &Path,
            it: PutPayload,
            how: PutOptions,
        ) -> Result<PutResult> {
            self.files.put_opts(path, it, how).await
        }

        async fn put_multipart_opts(
            &self,
            path: &Path,
            options: PutMultipartOptions,
        ) -> Result<Box<dyn MultipartUpload>> {
            self.files.put_multipart_opts(path, options).await
        }

        fn delete_stream(
            &self,
            paths: BoxStream<'static, Result<Path>>,
        ) -> BoxStream<'static, Result<Path>> {
            self.files.delete_stream(paths)
        }

        async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
            self.files.copy_opts(from, to, options).await
        }
    }
}

const JOIN_RANGE: &str = "SELECT sum(v) FROM dim JOIN range(100000) ON k = value";

#[tokio::test]
async fn the_next_query_after_the_right_to_read_is_lost_gets_nothing() {
    for (sql, answer) in [
        (JOIN_RANGE, 10),
        ("SELECT sum(v) FROM dim", 10),
        ("SELECT max(k) FROM dim", 9),
    ] {
        let store = Arc::new(revocable::Revocable::default());
        let (path, file) = ("dim/0.parquet".into(), dimension(0..10, 1));
        store.put(&path, file.into()).await.unwrap();
        let session = Session::new(&DimensionCache::builder().build());
        session.register(store.clone(), "revocable");
        session.create(&["dim"]).await;
        session.number(JOIN_RANGE).await;
        assert_eq!(session.try_number(sql).await.unwrap(), answer);
        (store.refuses_reads).store(true, std::sync::atomic::Ordering::Relaxed);
        for _ in 0..3 {
            let error = session.try_number(sql).await.unwrap_err().to_string();
            assert!(error.contains("403"), "{sql}: {error}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_right_is_asked_for_while_the_table_is_listed() {
    let lake = Lake::new().await;
    let guest = (lake.server).store_with(|client| client.with_access_key_id(GUEST_KEY));
    let session = lake.session_on(guest).await;
    session.number(JOIN_RANGE).await;
    lake.server.set_latency(Duration::from_millis(300));
    lake.server.take_requests();
    assert_eq!(session.number(JOIN_RANGE).await, 1000);
    let requests = lake.server.take_requests();
    let [first, second] = &requests[..] else {
        panic!("{requests:?}");
    };
    assert!(second.span.start < first.span.end, "{requests:?}");

    lake.server.set_latency(Duration::ZERO);
    lake.server.refuse_guest(Refusal::Reads);
    let error = session.try_number(JOIN_RANGE).await.unwrap_err();
    assert!(error.to_string().contains("403"), "{error}");
}

#[tokio::test]
async fn a_session_lists_and_clears_only_its_own_stores() {
    let folder = tempfile::tempdir().unwrap();
    let cache = DimensionCache::builder().with_disk(folder.path()).build();
    let mut sessions = Vec::new();
    for identity in [Some("first"), Some("second"), None] {
        let (store, session) = (Arc::new(InMemory::new()), Session::new(&cache));
        let (path, file) = ("dim/0.parquet".into(), dimension(0..10, 1));
        store.put(&path, file.into()).await.unwrap();
        match identity {
            Some(identity) => session.register(store, identity),
            None => session.register_anonymous(store),
        }
        session.create(&["dim"]).await;
        session.number(JOIN_RANGE).await;
        sessions.push(session);
    }
    let count = async |session: &Session, function: &str| {
        let sql = format!("SELECT count(*) FROM {function}()");
        session.try_number(&sql).await.unwrap()
    };
    let stranger = Session::new(&cache);
    assert_eq!(count(&stranger, "replicated_read_cache_clear").await, 0);
    assert_eq!(cache.entries().len(), 8);
    assert_eq!(count(&sessions[0], "replicated_read_cache_clear").await, 3);
    for (session, entries) in sessions.iter().zip([0, 3, 2]) {
        assert_eq!(count(session, "replicated_read_cache").await, entries);
    }
    let mut on_disk = cache.entries();
    on_disk.retain(|entry| entry.layer == CacheLayer::Disk);
    assert_eq!(on_disk.len(), 1);
    assert_eq!(on_disk[0].store.as_deref(), Some("second"));
}
