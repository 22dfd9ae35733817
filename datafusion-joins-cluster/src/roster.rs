//! Which of a coordinator's workers answer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{DataFusionError, Result, config_err, exec_err};
use datafusion_distributed::{GetWorkerInfoRequest, WorkerChannel};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, join_all, select_all};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use url::Url;

use crate::link::{Links, is_unreachable, unreachable_error};

/// A worker that is silent for this long is taken for lost. Twice this and one [`CALL_INTERVAL`]
/// bound the time to an error: once for the worker, and once to find that no other is left.
const PATIENCE_SECONDS: usize = 5;
const CALL_INTERVAL: Duration = Duration::from_secs(1);
/// How long a query waits for a worker that was lost before, if others answer.
const PATIENCE_WITH_LOST: Duration = Duration::from_millis(100);

type Call = Shared<BoxFuture<'static, Result<(), Arc<DataFusionError>>>>;

#[derive(Debug)]
pub(crate) struct Roster {
    workers: Vec<Url>,
    pub links: Links,
    lost: Mutex<HashSet<Url>>,
    /// At most one for each worker. Otherwise calls to a silent worker would pile up, and each, as it
    /// gave up, would drop the connection and the verdict of a later call that was answered.
    calls: Mutex<HashMap<Url, Call>>,
}

impl Roster {
    pub fn new(workers: Vec<Url>, links: Links) -> Self {
        Self {
            workers,
            links,
            lost: Mutex::default(),
            calls: Mutex::default(),
        }
    }

    /// How many workers answered when they were last called.
    pub fn expected(&self) -> usize {
        self.workers.len() - self.lost.lock().len()
    }

    /// The workers that answer now, less those in `except`. It is an error if there is none, or if
    /// one refuses the token or is of another version.
    pub async fn available(self: &Arc<Self>, except: &[Url]) -> Result<Vec<Url>> {
        let urls: Vec<_> = self
            .workers
            .iter()
            .filter(|url| !except.contains(url))
            .collect();
        let mut calls = Vec::new();
        for &url in &urls {
            let was_lost = self.lost.lock().contains(url);
            calls.push((was_lost, self.start_call(url)));
        }
        let mut outcomes = join_all(calls.iter().cloned().map(|(was_lost, call)| async move {
            match was_lost {
                true => timeout(PATIENCE_WITH_LOST, call).await.ok(),
                false => Some(call.await),
            }
        }))
        .await;
        if !outcomes
            .iter()
            .any(|outcome| matches!(outcome, Some(Ok(()))))
        {
            outcomes = join_all(calls.into_iter().map(|(_, call)| call.map(Some))).await;
        }

        let (mut available, mut causes) = (Vec::new(), Vec::new());
        for (url, outcome) in urls.into_iter().zip(outcomes) {
            match outcome {
                Some(Ok(())) => available.push(url.clone()),
                Some(Err(error)) if is_unreachable(url, &error) => {
                    causes.push(error.message().to_string())
                }
                Some(Err(error)) => return Err(DataFusionError::Shared(error)),
                None => {}
            }
        }
        if available.is_empty() {
            causes.insert(0, "no worker is left".into());
            return exec_err!("{}", causes.join("; "));
        }
        Ok(available)
    }

    /// Ends when one of `workers`, of which there is at least one, stops answering.
    pub async fn watch(self: &Arc<Self>, workers: &[Url]) -> DataFusionError {
        let watch = |url| async move {
            loop {
                sleep(CALL_INTERVAL).await;
                if let Err(error) = self.start_call(url).await {
                    return DataFusionError::Shared(error);
                }
            }
        };
        select_all(workers.iter().map(|url| watch(url).boxed()))
            .await
            .0
    }

    /// Calls `url`, or joins the call that is under way. It goes on after a query stops waiting, so that
    /// a later query learns its outcome.
    fn start_call(self: &Arc<Self>, url: &Url) -> Call {
        let mut calls = self.calls.lock();
        if let Some(call) = calls.get(url)
            && call.clone().now_or_never().is_none()
        {
            return call.clone();
        }
        let (roster, worker) = (self.clone(), url.clone());
        let call = tokio::spawn(async move { roster.call(&worker).await.map_err(Arc::new) });
        let call = call.map(|ended| {
            ended
                .unwrap_or_else(|error| Err(Arc::new(DataFusionError::ExecutionJoin(error.into()))))
        });
        let call = call.boxed().shared();
        calls.insert(url.clone(), call.clone());
        call
    }

    async fn call(&self, url: &Url) -> Result<()> {
        let mut client = self.links.client(url)?;
        let silence = async {
            // In steps, so that a pause of this process is not held against the worker.
            for _ in 0..PATIENCE_SECONDS {
                sleep(Duration::from_secs(1)).await;
            }
        };
        let answer = tokio::select! {
            biased;
            answer = client.get_worker_info(GetWorkerInfoRequest {}) => answer,
            () = silence => Err(unreachable_error(url, &format!("no answer in {PATIENCE_SECONDS} seconds"))),
        };
        match &answer {
            Err(error) if is_unreachable(url, error) => {
                self.links.forget(url);
                if self.lost.lock().insert(url.clone()) {
                    log::warn!("{}", error.message());
                }
            }
            _ => drop(self.lost.lock().remove(url)),
        }
        let (theirs, ours) = (answer?.version, crate::version());
        if theirs != ours {
            return config_err!(
                "worker {url} is of version '{theirs}', but the coordinator is of version '{ours}'"
            );
        }
        Ok(())
    }
}
