//! Runs a query on the workers, and runs it again when one is lost.

mod report;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, execute_stream,
};
use datafusion_distributed::{
    DistributedConfig, DistributedExt, DistributedMetricsFormat, WorkerResolver,
    rewrite_distributed_plan_with_metrics,
};
use datafusion_joins_common::node::NodeProperties;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use url::Url;

use crate::link::is_unreachable;
use crate::planning::{Attempt, Place, Query};
use crate::scans::file_scans;
use crate::setup::TaskSetup;
use crate::{Plan, StoreAccess};

/// The root of a plan that runs on workers. Its input is the plan of the first attempt.
pub(crate) struct ClusterExec {
    query: Arc<Query>,
    first: Attempt,
    has_run: Mutex<bool>,
    /// The plan of the last attempt that was started.
    latest: Arc<Mutex<Option<Plan>>>,
}

impl ClusterExec {
    pub fn new(query: impl Into<Arc<Query>>, first: Attempt) -> Self {
        Self {
            query: query.into(),
            first,
            has_run: Mutex::new(false),
            latest: Arc::default(),
        }
    }
}

impl NodeProperties for ClusterExec {
    fn measured_input(&self) -> Option<BoxFuture<'static, Result<Plan>>> {
        let (plan, format) = (
            self.latest.lock().clone()?,
            DistributedMetricsFormat::Aggregated,
        );
        Some(rewrite_distributed_plan_with_metrics(plan, format).boxed())
    }
}

impl fmt::Debug for ClusterExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple(self.name()).field(&self.first.plan).finish()
    }
}

impl DisplayAs for ClusterExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}: workers={}",
            self.name(),
            workers_of(&self.first).len()
        )
    }
}

impl ExecutionPlan for ClusterExec {
    fn name(&self) -> &'static str {
        "ClusterExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.first
            .analyze
            .as_ref()
            .unwrap_or(&self.first.plan)
            .properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.first.plan]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        let (Some(plan), true) = (inputs.pop(), inputs.is_empty()) else {
            return internal_err!("{} takes one input", self.name());
        };
        let first = Attempt {
            plan,
            ..self.first.clone()
        };
        let node = Self::new(self.query.clone(), first);
        *node.has_run.lock() = *self.has_run.lock();
        Ok(Arc::new(node))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if partition != 0 {
            return internal_err!("{} has no partition {partition}", self.name());
        }
        let has_run = std::mem::replace(&mut *self.has_run.lock(), true);
        let first = (!has_run).then(|| self.first.clone());
        let batches = stream::once(run_to_first_rows(
            self.query.clone(),
            first,
            self.latest.clone(),
            task,
        ))
        .try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Makes attempts until one gives rows or ends. From then on, a lost worker is an error.
async fn run_to_first_rows(
    query: Arc<Query>,
    first: Option<Attempt>,
    latest: Arc<Mutex<Option<Plan>>>,
    task: Arc<TaskContext>,
) -> Result<Batches> {
    let mut lost = Vec::new();
    let mut attempt = match first {
        Some(first) => first,
        None => query.plan_again(&lost).await?,
    };
    loop {
        *latest.lock() = Some(attempt.plan.clone());
        let mut batches = start(&query, &attempt, &task)?;
        let error = match batches.try_next().await {
            Ok(first) => return Ok(stream::iter(first.map(Ok)).chain(batches).boxed()),
            Err(error) => error,
        };
        drop(batches);
        let culprit = workers_of(&attempt)
            .iter()
            .find(|url| is_unreachable(url, &error));
        match culprit {
            Some(url) if query.is_read_only() => lost.push(url.clone()),
            _ => return Err(error),
        }
        let cause = error.find_root().message().to_string();
        attempt = query.plan_again(&lost).await.map_err(|error| {
            exec_datafusion_err!(
                "{cause}; the query cannot run again: {}",
                error.find_root().message()
            )
        })?;
        log::warn!("running the query again, because {cause}");
    }
}

fn workers_of(attempt: &Attempt) -> &[Url] {
    match &attempt.place {
        Place::Workers(workers) => workers,
        Place::Coordinator(_) => &[],
    }
}

/// The batches of one attempt. None is empty, and nothing follows an error.
fn start(query: &Query, attempt: &Attempt, task: &Arc<TaskContext>) -> Result<Batches> {
    let workers = workers_of(attempt).to_vec();
    if workers.is_empty() {
        return Ok(execute_stream(attempt.plan.clone(), task.clone())?.boxed());
    }
    let mut batches = attempt
        .plan
        .execute(0, context_for(query, attempt, task)?)?
        .boxed();
    if let Some(analyze) = &attempt.analyze {
        batches = stream::once(report::analyze(
            batches,
            attempt.plan.clone(),
            analyze.clone(),
        ))
        .boxed();
    }
    let batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
    let roster = query.coordinator.roster.clone();
    let loss: BoxFuture<DataFusionError> = async move { roster.watch(&workers).await }.boxed();
    let watched = stream::unfold(Some((batches, loss)), |state| async move {
        let (mut batches, mut loss) = state?;
        let next = tokio::select! {
            biased;
            next = batches.next() => next?,
            error = &mut loss => Err(error),
        };
        let rest = next.is_ok().then_some((batches, loss));
        Some((next, rest))
    });
    Ok(watched.fuse().boxed())
}

struct FixedWorkers(Vec<Url>);

impl WorkerResolver for FixedWorkers {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// `task`, with the workers of this attempt and what they must be told.
fn context_for(query: &Query, attempt: &Attempt, task: &TaskContext) -> Result<Arc<TaskContext>> {
    let mut stores: Vec<StoreAccess> = Vec::new();
    for scan in file_scans(&attempt.plan) {
        let access = query
            .coordinator
            .shared_store(scan.object_store_url.as_ref());
        stores.extend(access.filter(|access| !stores.contains(access)));
    }
    let setup = TaskSetup::new(task.session_config().options(), &stores);
    let mut config = task
        .session_config()
        .clone()
        .with_extension(query.window_filters()?)
        .with_distributed_worker_resolver(FixedWorkers(workers_of(attempt).to_vec()))
        .with_distributed_channel_resolver(
            query
                .coordinator
                .roster
                .links
                .with_setup(setup.to_headers()),
        );
    DistributedConfig::from_config_options_mut(config.options_mut())?.dynamic_task_count = false;
    Ok(Arc::new(TaskContext::new(
        task.task_id(),
        task.session_id(),
        config,
        task.scalar_functions().clone(),
        task.higher_order_functions().clone(),
        task.aggregate_functions().clone(),
        task.window_functions().clone(),
        task.runtime_env(),
    )))
}
