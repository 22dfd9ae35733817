//! The scan of a subplan that runs once.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput, SpillMetrics,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    StatisticsArgs, StatisticsContext,
};
use datafusion_joins_common::Plan;
use datafusion_joins_common::node::NodeProperties;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt};

use super::rows::Rows;

type PendingRows = Shared<BoxFuture<'static, Result<Arc<[Rows]>, Arc<DataFusionError>>>>;

/// One run of a finished plan. Whichever scan is polled drives it, so none waits for another.
pub(super) struct SharedRun {
    name: String,
    input: Plan,
    schema: SchemaRef,
    rows_reported: Precision<usize>,
    is_shown: OnceLock<()>,
    rows: OnceLock<PendingRows>,
}

impl SharedRun {
    pub fn new(name: &str, input: Plan, schema: SchemaRef) -> Result<Arc<Self>> {
        // The logical and the physical planner may disagree on which columns can be NULL.
        let fields = schema.fields().iter().zip(input.schema().fields().to_vec());
        let fields = fields.map(|(field, planned)| {
            let is_nullable = field.is_nullable() || planned.is_nullable();
            field.as_ref().clone().with_nullable(is_nullable)
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let reported = StatisticsContext::new().compute(input.as_ref(), &StatisticsArgs::new())?;
        Ok(Arc::new(Self {
            name: name.to_owned(),
            rows_reported: reported.num_rows.to_inexact(),
            is_shown: OnceLock::new(),
            input,
            schema,
            rows: OnceLock::new(),
        }))
    }

    pub fn has_started(&self) -> bool {
        self.rows.get().is_some()
    }

    pub fn scan(self: Arc<Self>, columns: Option<Vec<usize>>) -> Result<Plan> {
        let columns = columns.unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(self.schema.project(&columns)?)),
            Partitioning::UnknownPartitioning(self.input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Ok(Arc::new(SharedScanExec {
            run: self,
            columns,
            shows_input: false,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }))
    }
}

impl fmt::Debug for SharedRun {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// A leaf while rules run, since they could only harm a plan that is finished and has other readers.
#[derive(Clone, Debug)]
pub(super) struct SharedScanExec {
    run: Arc<SharedRun>,
    columns: Vec<usize>,
    shows_input: bool,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// Puts each shared plan beneath the first of its scans, where `EXPLAIN` finds it.
pub(super) fn show_shared_plans(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    // Each finished plan shows those that it reads, unless an earlier one does.
    let show = |node: Plan| {
        // Each step resets the nodes beneath it, which another reader may be running.
        if node.is::<RecursiveQueryExec>() {
            return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
        }
        let scan = node.downcast_ref::<SharedScanExec>();
        let Some(scan) = scan.filter(|it| it.run.is_shown.set(()).is_ok()) else {
            return Ok(Transformed::no(node));
        };
        let shown = SharedScanExec {
            shows_input: true,
            ..scan.clone()
        };
        Ok(Transformed::new(
            Arc::new(shown) as Plan,
            true,
            TreeNodeRecursion::Jump,
        ))
    };
    plan.transform_down(show).data()
}

impl NodeProperties for SharedScanExec {
    fn wrapped_plan(&self) -> Option<Plan> {
        let schema = self.run.input.schema();
        let columns = self.columns.iter().map(|&index| {
            let name = schema.field(index).name();
            (
                Arc::new(Column::new(name, index)) as PhysicalExprRef,
                name.clone(),
            )
        });
        let selected = ProjectionExec::try_new(columns, self.run.input.clone());
        Some(Arc::new(selected.ok()?))
    }
}

impl DisplayAs for SharedScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let columns: Vec<_> = schema
            .fields()
            .iter()
            .map(|it| it.name().as_str())
            .collect();
        let (name, columns) = (&self.run.name, columns.join(", "));
        match format {
            DisplayFormatType::TreeRender => writeln!(f, "subplan={name}"),
            _ => write!(f, "{}: subplan={name}, projection=[{columns}]", self.name()),
        }
    }
}

impl ExecutionPlan for SharedScanExec {
    fn name(&self) -> &'static str {
        "SharedScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.shows_input
            .then_some(&self.run.input)
            .into_iter()
            .collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.children().len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// The input is only shown. A recursive query, which resets its step's nodes, keeps the rows too.
    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let run = &self.run;
        let rows = run.rows.get_or_init(|| {
            let spills = SpillMetrics::new(&self.metrics, partition);
            let rows = Rows::collect_all(run.input.clone(), run.schema.clone(), spills, task);
            rows.map_ok(Arc::from).map_err(Arc::new).boxed().shared()
        });
        let (columns, baseline) = (
            self.columns.clone(),
            BaselineMetrics::new(&self.metrics, partition),
        );
        let batches = rows
            .clone()
            .map(move |rows| rows.map_err(DataFusionError::Shared)?[partition].read());
        let batches = (batches.try_flatten_stream())
            .map(move |batch| Ok(batch?.project(&columns)?.record_output(&baseline)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let unknown = Statistics::new_unknown(&self.schema());
        Ok(Arc::new(match args.partition() {
            None => unknown.with_num_rows(self.run.rows_reported),
            Some(_) => unknown,
        }))
    }
}
