//! The checks on which a bucket join rests, where its scan has files that others wrote.
//!
//! | File | Check |
//! |---|---|
//! | Read by the join | Its first rows before any row gets out, then each row as it passes |
//! | Left out because the other side has nothing in its bucket | As before pruning |
//! | Read by another task | Its first rows, since that task may find no reason to start reading |

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::{self, BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::{BucketScanExec, Extent};
use crate::join::source_column;
use crate::{BucketJoinConfig, Verify};

/// A file that another engine wrote, and that a pinned scan does not read.
#[derive(Clone, Debug)]
pub struct UnreadFile {
    /// The file.
    pub object: ObjectMeta,
    /// The bucket that its name gives.
    pub bucket: u32,
    /// Whether another task's share of the scan has it.
    pub is_read_elsewhere: bool,
}

/// The check that all partitions of a pinned scan wait for. The first to run starts it.
pub(super) type FirstCheck = OnceLock<Shared<BoxFuture<'static, Result<(), Arc<DataFusionError>>>>>;

impl BucketScanExec {
    /// The `rows` of `partition`, checked as `bucket_join.verify` asks.
    pub(super) fn checked(
        &self,
        rows: SendableRecordBatchStream,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> SendableRecordBatchStream {
        let verify = BucketJoinConfig::of(context.session_config().options()).verify;
        let is_full = verify == Verify::Full;
        let has_foreign = !(self.foreign_files.is_empty() && self.unread_files.is_empty());
        let is_due = is_full || (verify == Verify::Sample && has_foreign);
        let Some(groups) = self.groups().filter(|_| is_due) else {
            return rows;
        };
        let files = self.config().file_groups[partition].iter();
        let files = files.filter(|file| is_full || self.foreign_files.contains(file.path()));
        let files = files.map(|file| (&file.object_meta, self.bucket_of(file)));
        let whole = (self.verifier).check(self.config(), files, Extent::AllRows, context.clone());
        let first = self.first_check.get_or_init(|| self.check_first(context));
        let first = first.clone().map_err(DataFusionError::Shared);

        // Rows that the query reads anyway cost only their hash. The key is read again to name a file.
        let (before, rows) = match (whole, self.key_in_output().filter(|_| !is_full)) {
            (None, _) => (first.boxed(), rows.boxed()),
            (Some(whole), None) => (first.and_then(|()| whole).boxed(), rows.boxed()),
            (Some(whole), Some(key)) => {
                let is_placed = self.row_test(key, &groups[partition]);
                let whole = whole.map_err(Arc::new).shared();
                let check = move |batch: RecordBatch| {
                    let (is_placed, whole) = (is_placed(&batch), whole.clone());
                    async move {
                        if is_placed? {
                            return Ok(batch);
                        }
                        whole.await.map_err(DataFusionError::Shared)?;
                        exec_err!("a file of a bucketed table changed while it was read")
                    }
                };
                (first.boxed(), rows.and_then(check).boxed())
            }
        };
        // The check's requests overlap the scan's, but no row gets out before it has passed.
        let checked = async move {
            let mut rows = rows;
            let first = async { Ok(rows.next().await) };
            let ((), first) = future::try_join(before, first).await?;
            let rest = first.is_some().then_some(rows);
            Result::<_>::Ok(stream::iter(first).chain(stream::iter(rest).flatten()))
        };
        let rows = stream::once(checked).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows))
    }

    fn check_first(
        &self,
        context: Arc<TaskContext>,
    ) -> Shared<BoxFuture<'static, Result<(), Arc<DataFusionError>>>> {
        let unread = |elsewhere: bool| {
            let files = self.unread_files.iter();
            (files.filter(move |file| file.is_read_elsewhere == elsewhere))
                .map(|file| (&file.object, file.bucket))
        };
        let read = self
            .files()
            .filter(|it| self.foreign_files.contains(it.path()));
        let read = read.map(|file| (&file.object_meta, self.bucket_of(file)));
        let (verifier, scan) = (&self.verifier, self.config());
        let checks = [
            verifier.check(
                scan,
                read.chain(unread(true)),
                Extent::FirstRows,
                context.clone(),
            ),
            verifier.check(scan, unread(false), Extent::Affordable, context),
        ];
        let all = future::try_join_all(checks.into_iter().flatten());
        all.map_ok(drop).map_err(Arc::new).boxed().shared()
    }

    /// The output columns that have the key's values, in its types or in wider ones.
    fn key_in_output(&self) -> Option<Vec<usize>> {
        let table = self.config().file_source.table_schema().table_schema();
        let position = |key: &usize| {
            (self.projection().iter()).position(|it| source_column(&it.expr, table) == Some(*key))
        };
        self.key_in_table().iter().map(position).collect()
    }

    /// Whether all rows of a batch are in `group`, whose buckets are joined as one.
    fn row_test(
        &self,
        key: Vec<usize>,
        group: &[u32],
    ) -> impl Fn(&RecordBatch) -> Result<bool> + use<> {
        let (spec, types) = (self.spec().clone(), self.key_types());
        let mut is_in_group = vec![false; spec.total_buckets()];
        for &bucket in group {
            if let Some(slot) = is_in_group.get_mut(bucket as usize) {
                *slot = true;
            }
        }
        move |batch| {
            let key: Vec<_> = key.iter().map(|&it| batch.column(it).clone()).collect();
            let buckets = spec.buckets_as(&key, &types)?;
            Ok(buckets.iter().all(|&bucket| is_in_group[bucket as usize]))
        }
    }
}
