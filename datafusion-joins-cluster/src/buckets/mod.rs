//! Divides the buckets of a bucket join among tasks.
//!
//! On one machine, all nodes of a bucket join have one partition for each *group* of buckets. Here
//! every task runs that same plan, and has rows only in the groups that [`task_of`] gives it.
//!
//! ```text
//! SegmentedHashJoinExec: mode=BucketShuffle
//!   BucketExchangeExec                    sorts this task's rows into their groups
//!     BucketReceiveExec                   checks that they are this task's
//!       NetworkShuffleExec                the engine's, by the hash of a label
//!         BucketSendExec                  labels each row for the task that has its bucket
//!           the routed input
//!   BucketScanExec                        this task's buckets
//! ```

mod checked;
mod receive;
mod send;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_joins::bucket_join::planning::{BucketRoute, Placement};
use datafusion_joins::bucket_join::{BucketExchangeExec, BucketScanExec};

pub(crate) use checked::CheckedFiles;
pub(crate) use receive::BucketReceiveExec;
pub(crate) use send::BucketSendExec;

use crate::Plan;

/// Groups are of about equal size, and numbered along the partitions that run them. So taking turns
/// loads the tasks evenly, and each task's partitions too.
fn task_of(group: usize, tasks: usize) -> usize {
    group % tasks
}

/// For each task, the share of a `scan` that is pinned to `groups`.
pub(crate) fn split_scan(
    scan: &BucketScanExec,
    groups: &[Vec<u32>],
    tasks: usize,
) -> Result<Vec<Plan>> {
    let share = |task| {
        let own = |(group, buckets): (usize, &Vec<u32>)| match task_of(group, tasks) == task {
            true => buckets.clone(),
            false => Vec::new(),
        };
        Ok(Arc::new(scan.pinned(groups.iter().enumerate().map(own).collect())?) as Plan)
    };
    (0..tasks).map(share).collect()
}

/// The input of `exchange`, with each row brought to the task that has its bucket.
pub(crate) fn shuffled(
    input: Plan,
    exchange: &BucketExchangeExec,
    partitions: usize,
) -> Result<Plan> {
    let routing = Arc::new(Routing {
        route: exchange.route().clone(),
        placement: exchange.placement().clone(),
    });
    // The task count is known once the stages are cut.
    let send = BucketSendExec::try_new(input, routing.clone(), 1, partitions)?;
    let by_label = Partitioning::Hash(vec![send.label()], partitions);
    let shuffle = RepartitionExec::try_new(Arc::new(send), by_label)?;
    Ok(Arc::new(BucketReceiveExec::try_new(
        Arc::new(shuffle),
        routing,
    )?))
}

/// Which group each routed row belongs to.
#[derive(Debug)]
pub(crate) struct Routing {
    pub route: BucketRoute,
    pub placement: Placement,
}

impl Routing {
    /// The task of each row, or `None` where the join has no use for the row.
    fn tasks(
        &self,
        batch: &RecordBatch,
        tasks: usize,
    ) -> Result<impl Iterator<Item = Option<usize>>> {
        let buckets = self.route.buckets(batch)?.into_iter();
        Ok(
            buckets.map(move |bucket| match self.placement.partition_of(bucket) {
                Placement::NOWHERE => None,
                group => Some(task_of(group as usize, tasks)),
            }),
        )
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{AsArray, Int64Array};
    use datafusion::arrow::datatypes::{DataType, Int64Type};
    use datafusion::datasource::memory::MemorySourceConfig;
    use datafusion::execution::TaskContext;
    use datafusion::physical_expr::expressions::Column;
    use datafusion::physical_plan::{ExecutionPlan, collect, collect_partitioned};
    use datafusion::prelude::SessionConfig;
    use datafusion_distributed::DistributedTaskContext;
    use datafusion_joins::bucket_join::BucketSpec;
    use datafusion_joins::bucket_join::hash::BucketHashes;

    use super::*;

    /// Keys 0 to 999, for 12 buckets of which the last is not wanted.
    fn sender(tasks: usize, partitions: usize) -> (Arc<BucketSendExec>, Arc<Routing>) {
        let keys = Arc::new(Int64Array::from_iter_values(0..1000));
        let batch = RecordBatch::try_from_iter([("k", keys as _)]).unwrap();
        let input = MemorySourceConfig::try_new_exec(&[vec![batch.clone()]], batch.schema(), None);
        let hash = BucketHashes::default().get("hive-v1").unwrap();
        let routing = Arc::new(Routing {
            route: BucketRoute {
                spec: BucketSpec::try_new(["k"], 12, hash).unwrap(),
                keys: vec![Arc::new(Column::new("k", 0))],
                stored: vec![DataType::Int64],
            },
            placement: Placement::new(12, &(0..11).map(|bucket| vec![bucket]).collect::<Vec<_>>()),
        });
        let send = BucketSendExec::try_new(input.unwrap(), routing.clone(), tasks, partitions);
        (Arc::new(send.unwrap()), routing)
    }

    #[tokio::test]
    async fn a_hash_exchange_brings_each_row_to_the_task_of_its_bucket() {
        for (tasks, partitions) in [(1, 1), (2, 3), (3, 2), (5, 8), (100, 16)] {
            let (send, _) = sender(tasks, partitions);
            let slots = Partitioning::Hash(vec![send.label()], tasks * partitions);
            let exchange = Arc::new(RepartitionExec::try_new(send, slots).unwrap());
            let mut rows = 0;
            let slots = collect_partitioned(exchange, Arc::default()).await.unwrap();
            for (slot, batches) in slots.iter().enumerate() {
                for batch in batches {
                    rows += batch.num_rows();
                    for &key in batch.column(0).as_primitive::<Int64Type>().values() {
                        // Hive's first hash of a small integer is the integer.
                        assert_eq!(key as usize % 12 % tasks, slot / partitions);
                    }
                }
            }
            assert_eq!(rows, (0..1000).filter(|key| key % 12 != 11).count());
        }
    }

    #[tokio::test]
    async fn a_row_for_another_task_is_an_error() {
        let (send, routing) = sender(3, 1);
        let receive = BucketReceiveExec::try_new(send, routing).unwrap();
        assert_eq!(receive.schema().fields().len(), 1);
        let second = DistributedTaskContext {
            task_index: 1,
            task_count: 3,
        };
        let task = TaskContext::default()
            .with_session_config(SessionConfig::new().with_extension(Arc::new(second)));
        let error = collect(Arc::new(receive), Arc::new(task))
            .await
            .unwrap_err();
        assert!(error.to_string().contains("reached task 1 of 3"), "{error}");
    }
}
