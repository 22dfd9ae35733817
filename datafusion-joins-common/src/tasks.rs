//! Running the parts of one job at the same time.

use datafusion::common::runtime::JoinSet;
use datafusion::common::{DataFusionError, Result};

/// Runs `jobs` as tasks and returns their results in order. An error, or dropping the future,
/// aborts the rest. A lone job runs in the caller's task.
pub async fn in_parallel<T, Job>(jobs: impl IntoIterator<Item = Job>) -> Result<Vec<T>>
where
    T: Send + 'static,
    Job: Future<Output = Result<T>> + Send + 'static,
{
    let mut jobs: Vec<Job> = jobs.into_iter().collect();
    if jobs.len() == 1 {
        return Ok(vec![jobs.remove(0).await?]);
    }
    let mut tasks = JoinSet::new();
    for (position, job) in jobs.into_iter().enumerate() {
        tasks.spawn(async move { job.await.map(|result| (position, result)) });
    }
    let mut results = Vec::new();
    while let Some(joined) = tasks.join_next().await {
        results.push(joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??);
    }
    results.sort_by_key(|(position, _)| *position);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
