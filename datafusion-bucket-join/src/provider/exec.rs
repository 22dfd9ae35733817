//! The leaf that runs a provider's scans of its buckets.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, reset_plan_states};
use datafusion::physical_plan::statistics::StatisticsContext;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, ReplaceChildrenOptions, StatisticsArgs, execute_stream,
};
use datafusion_joins_common::Plan;
use datafusion_joins_common::node::{BucketLayout, NodeProperties};
use futures::{StreamExt, TryStreamExt, stream};

use crate::scan::refuse_misplaced;
use crate::{BucketJoinConfig, BucketSpec, Verify};

#[derive(Clone, Debug)]
struct Bucket {
    plan: Plan,
    statistics: Arc<Statistics>,
}

/// The buckets' plans are not its children, so that no rule moves rows from one to another.
#[derive(Clone, Debug)]
pub(crate) struct ProviderScanExec {
    spec: BucketSpec,
    buckets: BTreeMap<u32, Bucket>,
    /// The buckets that each partition reads.
    groups: Vec<Vec<u32>>,
    is_pinned: bool,
    properties: Arc<PlanProperties>,
}

impl ProviderScanExec {
    pub(super) fn try_new(
        spec: BucketSpec,
        schema: SchemaRef,
        plans: Vec<(u32, Plan)>,
        partitions: usize,
    ) -> Result<Self> {
        let mut groups = vec![Vec::new(); partitions.min(plans.len()).max(1)];
        let (mut buckets, mut boundedness) = (BTreeMap::new(), Boundedness::Bounded);
        for (group, (bucket, plan)) in (0..groups.len()).cycle().zip(plans) {
            groups[group].push(bucket);
            if plan.boundedness().is_unbounded() {
                boundedness = plan.boundedness();
            }
            let statistics = StatisticsContext::new().compute(&*plan, &StatisticsArgs::new())?;
            buckets.insert(bucket, Bucket { plan, statistics });
        }
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(groups.len()),
            EmissionType::Incremental,
            boundedness,
        );
        Ok(Self {
            spec,
            buckets,
            groups,
            is_pinned: false,
            properties: Arc::new(properties),
        })
    }

    pub fn spec(&self) -> &BucketSpec {
        &self.spec
    }

    /// Where the key's columns are in the output, unless one is projected away.
    pub fn key_columns(&self) -> Option<Vec<usize>> {
        self.spec.key_indices(&self.schema()).ok()
    }

    /// The size of each bucket, as far as the provider knows it. It is 0 for one that is pruned.
    pub fn bucket_bytes(&self) -> Vec<u64> {
        let mut bytes = vec![0; self.spec.total_buckets()];
        for (&number, Bucket { statistics, .. }) in &self.buckets {
            let size = (statistics.total_byte_size.get_value()).or(statistics.num_rows.get_value());
            bytes[number as usize] = size.map_or(1, |&size| size.max(1) as u64);
        }
        bytes
    }

    /// The buckets that each partition reads, if a join has chosen them.
    pub fn groups(&self) -> Option<&[Vec<u32>]> {
        self.is_pinned.then_some(&self.groups)
    }

    /// A copy whose partition `i` reads the buckets in `groups[i]`, and no others.
    pub fn pinned(&self, groups: Vec<Vec<u32>>) -> Self {
        let partitioning = Partitioning::UnknownPartitioning(groups.len());
        Self {
            properties: Arc::new(
                PlanProperties::clone(&self.properties).with_partitioning(partitioning),
            ),
            groups,
            is_pinned: true,
            ..self.clone()
        }
    }

    fn buckets_of(&self, partition: usize) -> impl Iterator<Item = (&u32, &Bucket)> {
        (self.groups[partition].iter()).filter_map(|number| self.buckets.get_key_value(number))
    }
}

impl NodeProperties for ProviderScanExec {
    fn bucket_layout(&self, options: &ConfigOptions) -> Option<BucketLayout> {
        Some(BucketLayout {
            hash: self.spec.hash().name().to_owned(),
            count: self.spec.count(),
            key: (self.key_columns()).filter(|_| BucketJoinConfig::of(options).enabled)?,
        })
    }
}

impl DisplayAs for ProviderScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let spec = &self.spec;
        let read = self.buckets.range(..spec.count()).count();
        let entries = [
            format!("buckets={read}/{}", spec.count()),
            format!("hash={}", spec.hash().name()),
            format!("key=[{}]", spec.columns().join(", ")),
        ];
        match format {
            DisplayFormatType::TreeRender => f.write_str(&entries.join("\n")),
            _ => write!(f, "{}: {}", self.name(), entries.join(", ")),
        }
    }
}

impl ExecutionPlan for ProviderScanExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn replace_children(self: Arc<Self>, _: Vec<Plan>, _: ReplaceChildrenOptions) -> Result<Plan> {
        Ok(self)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let verify = BucketJoinConfig::of(context.session_config().options()).verify;
        let key = (self.key_columns()).filter(|_| self.is_pinned && verify != Verify::Off);
        let plans = self
            .buckets_of(partition)
            .map(|(&number, it)| (number, it.plan.clone()));
        let spec = self.spec.clone();
        let rows = stream::iter(plans.collect::<Vec<_>>()).map(move |(bucket, plan)| {
            let (spec, key) = (spec.clone(), key.clone());
            let check = move |batch: Result<RecordBatch>| -> Result<_> {
                let batch = batch?;
                if let Some(key) = &key {
                    let keys = batch.project(key)?;
                    let found = spec.buckets(keys.columns())?;
                    refuse_misplaced(&spec, &"a provider's table", &keys, &found, bucket)?;
                }
                Ok(batch)
            };
            execute_stream(plan, context.clone()).map(|rows| rows.map(check))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            rows.try_flatten(),
        )))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let partitions = args
            .partition()
            .map_or(0..self.groups.len(), |it| it..it + 1);
        let buckets = partitions.flat_map(|partition| self.buckets_of(partition));
        let parts: Vec<_> = buckets.map(|(_, bucket)| &*bucket.statistics).collect();
        Ok(Arc::new(match parts.is_empty() {
            true => Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Exact(0)),
            false => Statistics::try_merge_iter(parts, &self.schema())?,
        }))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        let mut fresh = Arc::unwrap_or_clone(self);
        for bucket in fresh.buckets.values_mut() {
            bucket.plan = reset_plan_states(bucket.plan.clone())?;
        }
        Ok(Arc::new(fresh))
    }
}
