//! The server that runs tasks.

mod errors;
mod session;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{Result, config_datafusion_err, exec_datafusion_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion_distributed::{ExecuteTaskRequest, ProducerHead, TaskKey};
use datafusion_joins::replicated_read::DimensionCache;
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::ObjectStore;
use tokio::net::TcpListener;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::ServerTlsConfig;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Status};
use url::Url;
use uuid::Uuid;

use crate::link::root_cause;
use crate::{Security, StoreAccess, Token, user_token};
use session::TaskSessions;

/// After this long without a sign of a coordinator, its tasks are dropped.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// Settings and store options travel in a header.
const MAX_HEADER_BYTES: u32 = 1 << 20;
/// A cancelled query resets many streams at once, which must not cost other queries the connection.
const MAX_RESET_STREAMS: usize = 100_000;
const SWEEP_INTERVAL: Duration = Duration::from_millis(400);

type Customizer = Arc<dyn Fn(SessionStateBuilder) -> SessionStateBuilder + Send + Sync>;
type StoreOpener =
    Arc<dyn Fn(StoreAccess) -> BoxFuture<'static, Result<Arc<dyn ObjectStore>>> + Send + Sync>;

/// Sets up a worker: a server that runs the tasks that coordinators send it.
#[derive(Clone)]
pub struct Worker {
    security: Security,
    runtime: Arc<RuntimeEnv>,
    cache: Option<DimensionCache>,
    customize: Customizer,
    open_store: StoreOpener,
}

impl Worker {
    /// A worker with DataFusion's default runtime and functions.
    pub fn new(security: Security) -> Self {
        Self {
            security,
            runtime: Arc::default(),
            cache: None,
            customize: Arc::new(|builder| builder),
            open_store: Arc::new(|access| async move { access.open() }.boxed()),
        }
    }

    /// Runs all tasks in `runtime`, which has the memory limit, the spill folder and any object
    /// stores that coordinators do not share.
    pub fn with_runtime(self, runtime: Arc<RuntimeEnv>) -> Self {
        Self { runtime, ..self }
    }

    /// Passes each task's session through `customize`, to add the application's functions, settings
    /// and codecs. It must change the builder's config in place, never replace it.
    pub fn with_session(
        self,
        customize: impl Fn(SessionStateBuilder) -> SessionStateBuilder + Send + Sync + 'static,
    ) -> Self {
        Self {
            customize: Arc::new(customize),
            ..self
        }
    }

    /// Keeps replicated tables in `cache`, in place of [`DimensionCache::global`].
    pub fn with_cache(self, cache: DimensionCache) -> Self {
        Self {
            cache: Some(cache),
            ..self
        }
    }

    /// Opens the stores that coordinators share with `open`, in place of [`StoreAccess::open`].
    pub fn with_store_opener<F>(
        self,
        open: impl Fn(StoreAccess) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Arc<dyn ObjectStore>>> + Send + 'static,
    {
        Self {
            open_store: Arc::new(move |access| open(access).boxed()),
            ..self
        }
    }

    fn session(&self, builder: SessionStateBuilder) -> SessionState {
        let mut builder = (self.customize)(builder);
        if let Some(cache) = &self.cache {
            builder = cache.install_on(builder);
        }
        datafusion_joins::install_on(builder).build()
    }

    /// Starts to listen. Any address but loopback is refused without a token and TLS. Port 0 picks a
    /// free one.
    pub async fn bind(mut self, address: SocketAddr) -> Result<Server> {
        self.security.check_address(address)?;
        let token = self.security.token.clone();
        let token = token.map_or_else(user_token::find_or_create, Ok)?;
        self.security.token = Some(token.clone());
        let mut transport = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .http2_max_header_list_size(MAX_HEADER_BYTES)
            .http2_max_pending_accept_reset_streams(Some(MAX_RESET_STREAMS));
        let mut scheme = "http";
        if let Some(identity) = &self.security.identity {
            let tls = ServerTlsConfig::new()
                .identity(identity.clone())
                .timeout(PING_TIMEOUT);
            transport = transport.tls_config(tls).map_err(|error| {
                config_datafusion_err!(
                    "the TLS certificate and key cannot be used: {}",
                    root_cause(&error)
                )
            })?;
            scheme = "https";
        }
        let failed =
            |error: &dyn fmt::Display| exec_datafusion_err!("cannot listen on {address}: {error}");
        let listener = TcpListener::bind(address)
            .await
            .map_err(|error| failed(&error))?;
        let url = Url::parse(&format!("{scheme}://{}", listener.local_addr()?));
        Ok(Server {
            url: url.map_err(|error| failed(&error))?,
            worker: self,
            token,
            transport,
            listener,
        })
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Worker")
            .field("security", &self.security)
            .finish_non_exhaustive()
    }
}

/// A worker that has its port.
#[derive(Debug)]
pub struct Server {
    url: Url,
    worker: Worker,
    token: Token,
    transport: tonic::transport::Server,
    listener: TcpListener,
}

impl Server {
    /// Where the worker listens.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Takes new connections until the future is dropped.
    pub async fn serve(mut self) -> Result<()> {
        let token = self.token;
        let check_token = move |request: Request<()>| {
            let verdict = token.check(request.metadata());
            verdict.map(|()| request).map_err(Status::unauthenticated)
        };
        let runtime = self.worker.runtime.clone();
        let engine =
            datafusion_distributed::Worker::from_session_builder(TaskSessions::new(self.worker))
                .with_runtime_env(runtime)
                .with_version(crate::version());
        let service = InterceptedService::new(engine.clone().into_worker_server(), check_token);
        let connections = TcpIncoming::from(self.listener).with_nodelay(Some(true));
        tokio::select! {
            ended = self.transport.add_service(service).serve_with_incoming(connections) => {
                ended.map_err(|error| exec_datafusion_err!("the worker stopped: {}", root_cause(&error)))
            }
            never = sweep(&engine) => never,
        }
    }
}

/// The engine keeps tasks in a cache that drops an entry only during a later look-up. On an idle
/// worker, a cancelled query would hold its memory for good. So this looks up a task that never comes.
async fn sweep(engine: &datafusion_distributed::Worker) -> ! {
    loop {
        let request = ExecuteTaskRequest {
            task_key: TaskKey {
                query_id: Uuid::nil(),
                stage_id: 0,
                task_number: 0,
            },
            target_partition_start: 0,
            target_partition_end: 0,
            producer_head: ProducerHead::None,
        };
        let wait = engine
            .execute_task(request)
            .then(|_| std::future::pending::<()>());
        let _ = tokio::time::timeout(SWEEP_INTERVAL, wait).await;
    }
}
