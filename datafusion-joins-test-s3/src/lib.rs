//! A real S3 server on loopback, for tests, benchmarks and examples.
//!
//! `s3s-fs` serves a temporary folder, behind a thin layer that counts requests and adds latency and
//! faults. It lists no ETags and ignores `If-Match`, as some real stores do.
//!
//! This crate serves the others of datafusion-joins, and may change in any release.
//!
//! ```
//! let server = datafusion_joins_test_s3::S3Server::start();
//! assert!(server.endpoint().starts_with("http://127.0.0.1:"));
//! ```

mod front;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use s3s::auth::SimpleAuth;
use s3s::service::S3ServiceBuilder;
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub use front::{Fault, Kind, Refusal, Request};
use front::{Front, Upstream};

/// The one bucket.
pub const BUCKET: &str = "lake";
/// An access key.
pub const KEY: &str = "owner";
/// A second access key, for [`S3Server::refuse_guest`].
pub const GUEST_KEY: &str = "guest";
/// The secret of both keys.
pub const SECRET: &str = "secret";

/// `127.0.0.1:PORT` of another server for [`S3Server::for_test`], with the same bucket and keys.
const UPSTREAM_VARIABLE: &str = "DFJOIN_TEST_S3";

/// Stops when it is dropped. Its methods panic on failure.
pub struct S3Server {
    address: SocketAddr,
    front: Arc<Front>,
    /// Keeps tests apart on a server that they share.
    prefix: Option<String>,
    /// Kept, since making a client loads the system's certificates.
    uploader: OnceLock<Arc<dyn ObjectStore>>,
    runtime: Option<Runtime>,
    _folder: Option<TempDir>,
}

impl S3Server {
    /// Starts `s3s-fs`, on threads of its own.
    pub fn start() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        std::fs::create_dir(folder.path().join(BUCKET)).expect("the bucket's folder");
        let files = s3s_fs::FileSystem::new(folder.path()).expect("a file system for S3");
        let mut keys = SimpleAuth::from_single(KEY, SECRET);
        keys.register(GUEST_KEY.into(), SECRET.into());
        let mut service = S3ServiceBuilder::new(files);
        service.set_auth(keys);
        Self::in_front_of(Upstream::InProcess(service.build()), None, Some(folder))
    }

    /// [`Self::start`], or the same layer in front of the server that `DFJOIN_TEST_S3` names.
    pub fn for_test() -> Self {
        let Ok(address) = std::env::var(UPSTREAM_VARIABLE) else {
            return Self::start();
        };
        let address = address
            .parse()
            .ok()
            .filter(|it: &SocketAddr| it.ip().is_loopback());
        let address = address.expect("DFJOIN_TEST_S3 must be 127.0.0.1:PORT");
        let prefix = format!("{:016x}", rand::random::<u64>());
        Self::in_front_of(Upstream::Loopback(address), Some(prefix), None)
    }

    fn in_front_of(upstream: Upstream, prefix: Option<String>, folder: Option<TempDir>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = listener.local_addr().expect("the port's number");
        let runtime = Runtime::new().expect("threads for the server");
        let front = Arc::new(Front::new(upstream));
        runtime.spawn(front.clone().serve(listener));
        Self {
            address,
            front,
            prefix,
            uploader: OnceLock::new(),
            runtime: Some(runtime),
            _folder: folder,
        }
    }

    /// Such as `http://127.0.0.1:4321`.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Where a client that is not from [`Self::store`] finds the files, such as `s3://lake/`.
    pub fn location(&self) -> String {
        let prefix = self.prefix.iter().map(|prefix| format!("{prefix}/"));
        format!("s3://{BUCKET}/{}", prefix.collect::<String>())
    }

    /// A new client for the bucket.
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        self.store_with(|client| client)
    }

    /// A new client for the bucket, with other settings.
    pub fn store_with(
        &self,
        change: impl FnOnce(AmazonS3Builder) -> AmazonS3Builder,
    ) -> Arc<dyn ObjectStore> {
        let client = AmazonS3Builder::new()
            .with_endpoint(self.endpoint())
            .with_allow_http(true)
            .with_region("us-east-1")
            .with_bucket_name(BUCKET)
            .with_access_key_id(KEY)
            .with_secret_access_key(SECRET);
        let client = change(client).build().expect("an S3 client");
        match &self.prefix {
            Some(prefix) => Arc::new(PrefixStore::new(client, prefix.as_str())),
            None => Arc::new(client),
        }
    }

    /// Uploads with one PUT, so that the server knows the ETag without hashing the file at each GET.
    pub async fn put(&self, path: &str, contents: Vec<u8>) {
        let open = || self.store_with(|client| client.with_unsigned_payload(true));
        let store = self.uploader.get_or_init(open);
        store
            .put(&path.into(), contents.into())
            .await
            .expect("an upload");
    }

    /// Delays every request from now on.
    pub fn set_latency(&self, latency: Duration) {
        self.front.state.lock().latency = latency;
    }

    /// Gives every file the same time from now on.
    pub fn freeze_times(&self) {
        self.front.state.lock().freezes_times = true;
    }

    /// Leaves ETags out of every answer from now on.
    pub fn hide_e_tags(&self) {
        self.front.state.lock().hides_e_tags = true;
    }

    /// Answers a put that has `If-None-Match` with 501 from now on.
    pub fn refuse_conditional_puts(&self) {
        self.front.state.lock().lacks_conditional_puts = true;
    }

    /// Spoils the next `times` requests of this kind whose target contains `part`.
    pub fn inject(&self, fault: Fault, kind: Kind, part: &str, times: usize) {
        let faults = std::iter::repeat_n((fault, kind, part.to_string()), times);
        self.front.state.lock().faults.extend(faults);
    }

    /// Answers [`GUEST_KEY`] with 403 from now on.
    pub fn refuse_guest(&self, refusal: Refusal) {
        self.front.state.lock().refusal = Some(refusal);
    }

    /// The requests that were answered since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.front.state.lock().requests)
    }
}

impl Drop for S3Server {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// The bytes that GETs fetched of the files whose path contains `part`.
pub fn bytes_fetched(requests: &[Request], part: &str) -> usize {
    let gets = requests
        .iter()
        .filter(|request| request.is(Kind::Get, part));
    gets.map(|request| request.bytes).sum()
}
