//! Calls to workers, from the coordinator and from other workers: with the token, over TLS if that
//! is on, and with errors that name the worker.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{
    DataFusionError, Result, config_datafusion_err, config_err, exec_datafusion_err,
};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, DistributedConfig, ExecuteTaskRequest,
    GetWorkerInfoRequest, GetWorkerInfoResponse, MaybeEncoded, ProducerHead, SetPlanRequest,
    TaskMetrics, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, Request};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Status};
use tower::ServiceExt;
use url::Url;

use crate::Security;
use crate::codec::ParcelExec;
use crate::security::{TOKEN_HEADER, is_on_loopback};

/// Together these end a call to a peer that went silent, well within 15 seconds.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(7);

/// The most that HTTP/2 allows. Each stream has its own limit; with a small one for the connection
/// too, streams whose readers wait would starve the stream that they wait for.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;

/// An error travels in a header, as base64. Workers shorten theirs to fit.
const MAX_HEADER_BYTES: u32 = 16 << 20;

/// One connection to each worker, made when first needed.
#[derive(Clone, Debug)]
pub(crate) struct Links {
    security: Arc<Security>,
    channels: Arc<Mutex<HashMap<Url, Channel>>>,
    /// Sent with each plan.
    setup: HeaderMap,
}

impl Links {
    pub fn new(security: Security) -> Self {
        Self {
            security: Arc::new(security),
            channels: Arc::default(),
            setup: HeaderMap::new(),
        }
    }

    pub fn with_setup(&self, setup: HeaderMap) -> Self {
        Self {
            setup,
            ..self.clone()
        }
    }

    /// Makes the next call to `url` start with a new connection.
    pub fn forget(&self, url: &Url) {
        self.channels.lock().remove(url);
    }

    pub fn endpoint(&self, url: &Url) -> Result<Endpoint> {
        let invalid = |error: tonic::transport::Error| {
            config_datafusion_err!("cannot call worker {url}: {}", root_cause(&error))
        };
        let endpoint = Endpoint::from_shared(url.to_string())
            .map_err(invalid)?
            .connect_timeout(PATIENCE)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PATIENCE)
            .http2_max_header_list_size(MAX_HEADER_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW);
        match (url.scheme(), self.security.trusted()) {
            ("http", None) => self.security.check_plain_call(url).map(|()| endpoint),
            ("https", Some(trusted)) => {
                let tls = ClientTlsConfig::new().ca_certificate(trusted.clone());
                endpoint.tls_config(tls.timeout(PATIENCE)).map_err(invalid)
            }
            ("http", Some(_)) => config_err!("TLS is on, so worker {url} needs an https URL"),
            ("https", None) => {
                config_err!("no TLS certificate was given to check worker {url} against")
            }
            _ => config_err!("worker {url} needs an http or https URL"),
        }
    }

    pub fn client(&self, url: &Url) -> Result<Link> {
        let mut channels = self.channels.lock();
        if !channels.contains_key(url) {
            channels.insert(url.clone(), self.endpoint(url)?.connect_lazy());
        }
        let token = self.security.token_for(url)?.map(|token| token.header());
        let channel = channels[url]
            .clone()
            .map_request(move |mut request: Request<Body>| {
                if let Some(token) = &token {
                    request.headers_mut().insert(TOKEN_HEADER, token.clone());
                }
                request
            });
        Ok(Link {
            client: create_worker_client(BoxCloneSyncChannel::new(channel)),
            url: url.clone(),
            setup: self.setup.clone(),
        })
    }
}

#[async_trait]
impl ChannelResolver for Links {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        Ok(Box::new(self.client(url)?))
    }
}

pub(crate) struct Link {
    client: Box<dyn WorkerChannel>,
    url: Url,
    setup: HeaderMap,
}

impl Link {
    /// Turns a failure of the call itself into an error that names the worker.
    fn naming(&self) -> impl Fn(DataFusionError) -> DataFusionError + use<> {
        let url = self.url.clone();
        move |error| {
            let DataFusionError::External(cause) = &error else {
                return error;
            };
            let Some(status) = cause.downcast_ref::<Status>() else {
                return error;
            };
            let message = status.message();
            match status.code() {
                Code::Unauthenticated => {
                    config_datafusion_err!("worker {url} refused the call: {message}")
                }
                Code::InvalidArgument | Code::Unimplemented => {
                    exec_datafusion_err!("worker {url} did not understand the call: {status}")
                }
                _ => unreachable_error(&url, &status.source().map_or(message.into(), root_cause)),
            }
        }
    }
}

#[async_trait]
impl WorkerChannel for Link {
    async fn coordinator_channel(
        &mut self,
        mut headers: HeaderMap,
        mut request: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        task: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        headers.extend(self.setup.clone());
        let idle = idle_metrics(&request)?;
        if let MaybeEncoded::Decoded(plan) = &mut request.plan {
            *plan = Arc::new(ParcelExec::try_new(plan, !is_on_loopback(&self.url), task)?);
        }
        let replies = self
            .client
            .coordinator_channel(headers, request, messages, metrics, task);
        let replies = replies.await.map_err(self.naming())?.map_err(self.naming());
        // A task that nobody read from reports no metrics, and the engine would wait for them for ever.
        let replies = stream::unfold(
            (replies.fuse(), Some(idle)),
            |(mut replies, mut idle)| async {
                let reply = match replies.next().await {
                    Some(reply) => reply,
                    None => Ok(WorkerToCoordinatorMsg::TaskMetrics(idle.take()?)),
                };
                if matches!(reply, Ok(WorkerToCoordinatorMsg::TaskMetrics(_))) {
                    idle = None;
                }
                Some((reply, (replies, idle)))
            },
        );
        Ok(replies.boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        task: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let (requests, task) = split_gather(request, task)?;
        let mut streams: Vec<BoxStream<'static, Result<RecordBatch>>> = Vec::new();
        for request in requests {
            let (headers, metrics) = (headers.clone(), metrics.clone());
            let call = self.client.execute_task(headers, request, metrics, &task);
            let answer = call.await;
            streams.extend(answer.map_err(self.naming())?);
        }
        Ok(streams
            .into_iter()
            .map(|it| it.map_err(self.naming()).boxed())
            .collect())
    }

    async fn get_worker_info(
        &mut self,
        request: GetWorkerInfoRequest,
    ) -> Result<GetWorkerInfoResponse> {
        self.client
            .get_worker_info(request)
            .await
            .map_err(self.naming())
    }
}

/// The partitions of one call share a buffer. A merge that waits for one of them would wait for ever
/// once the others have filled it, so a gather makes a call for each, with a share of the buffer.
fn split_gather(
    request: ExecuteTaskRequest,
    task: &Arc<TaskContext>,
) -> Result<(Vec<ExecuteTaskRequest>, Arc<TaskContext>)> {
    let partitions = request.target_partition_start..request.target_partition_end;
    if partitions.len() < 2 || !matches!(request.producer_head, ProducerHead::None) {
        return Ok((vec![request], task.clone()));
    }
    let mut config = task.session_config().clone();
    let settings = DistributedConfig::from_config_options_mut(config.options_mut())?;
    let budget = &mut settings.worker_connection_buffer_budget_bytes;
    *budget = (*budget / partitions.len()).max(1);
    let share = TaskContext::default()
        .with_session_config(config)
        .with_runtime(task.runtime_env());
    let requests = partitions.map(|partition| ExecuteTaskRequest {
        task_key: request.task_key,
        target_partition_start: partition,
        target_partition_end: partition + 1,
        producer_head: ProducerHead::None,
    });
    Ok((requests.collect(), Arc::new(share)))
}

fn idle_metrics(request: &SetPlanRequest) -> Result<TaskMetrics> {
    let mut nodes = Vec::new();
    if let MaybeEncoded::Decoded(plan) = &request.plan {
        plan.apply(|_| {
            nodes.push(MetricsSet::new());
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(TaskMetrics {
        pre_order_plan_metrics: nodes,
        task_metrics: MetricsSet::new(),
    })
}

pub(crate) fn root_cause(mut error: &(dyn Error + 'static)) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}

pub(crate) fn unreachable_error(url: &Url, cause: &str) -> DataFusionError {
    exec_datafusion_err!("{}: {cause}", unreachable_words(url))
}

/// Whether `error` is an [`unreachable_error`] for `url`. Only an error's text survives the way from
/// the worker that met it to the coordinator.
pub(crate) fn is_unreachable(url: &Url, error: &DataFusionError) -> bool {
    error.to_string().contains(&unreachable_words(url))
}

fn unreachable_words(url: &Url) -> String {
    format!("worker {url} is unreachable")
}
