//! Runs once an input that the unnested plan reads twice, if two runs could differ.
//!
//! The input becomes a table. That needs no planner of ours, and DataFusion's rules cannot push
//! different filters into its readers.

use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, DataFusionError, Result, not_impl_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, TableType, WindowFrameUnits,
};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, SpillManager, execute_stream};
use futures::future::{BoxFuture, Shared};
use futures::lock::Mutex;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::build::{self, Names, any_part, columns_of};
use super::flat::Flat;
use super::{Unnester, any_node};

/// A plan with more operators than this is not copied, or nested subqueries could double the whole
/// plan at each level.
const MAX_COPIED_OPERATORS: usize = 100;

impl Unnester<'_> {
    /// `plan` in a form whose copies all have the same rows.
    pub(super) fn for_rereading(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        match can_run_twice(&plan)? {
            true => Ok(plan),
            false => run_once(plan, self.names),
        }
    }
}

pub(super) fn can_run_twice(plan: &LogicalPlan) -> Result<bool> {
    let mut operators = 0;
    let has_obstacle = any_node(plan, |node| {
        operators += 1;
        operators > MAX_COPIED_OPERATORS || !is_deterministic(node)
    })?;
    Ok(!has_obstacle)
}

fn is_deterministic(node: &LogicalPlan) -> bool {
    let exprs = node.expressions();
    let schema = node.inputs().first().map(|input| input.schema().clone());
    // Sums of floats, `first_value` and the like depend on the order in which rows arrive.
    let ignores_order = |function: &str, args: &[Expr], schema: &DFSchema| match function {
        "count" | "min" | "max" | "bool_and" | "bool_or" | "bit_and" | "bit_or" => true,
        "sum" | "avg" => args.iter().all(|arg| {
            // The average of integers is a sum of floats, but of whole ones.
            let arg = match arg {
                Expr::Cast(cast) if function == "avg" => &cast.expr,
                _ => arg,
            };
            (arg.get_type(schema)).is_ok_and(|it| it.is_integer() || it.is_decimal())
        }),
        _ => false,
    };
    let varies = |part: &Expr| match (part, &schema) {
        (Expr::AggregateFunction(call), Some(schema)) => {
            !ignores_order(call.func.name(), &call.params.args, schema)
        }
        (Expr::WindowFunction(call), Some(schema)) => {
            let frame = &call.params.window_frame;
            let treats_ties_alike = frame.units != WindowFrameUnits::Rows
                || frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
            !(matches!(call.fun.name(), "rank" | "dense_rank")
                || treats_ties_alike && ignores_order(call.fun.name(), &call.params.args, schema))
        }
        _ => part.is_volatile_node(),
    };
    let picks_rows = match node {
        LogicalPlan::Sort(sort) => sort.fetch.is_some(),
        LogicalPlan::TableScan(scan) => scan.fetch.is_some() || work_table_name(node).is_some(),
        LogicalPlan::Limit(_)
        | LogicalPlan::Distinct(Distinct::On(_))
        | LogicalPlan::Extension(_) => true,
        _ => false,
    };
    !picks_rows && !exprs.iter().any(|expr| any_part(expr, varies))
}

/// The name of the recursive query whose work table `node` scans.
pub(super) fn work_table_name(node: &LogicalPlan) -> Option<String> {
    let LogicalPlan::TableScan(scan) = node else {
        return None;
    };
    let provider = source_as_provider(&scan.source).ok()?;
    Some(provider.downcast_ref::<CteWorkTable>()?.name().to_string())
}

/// A scan that has the columns of `plan`, and whose copies share one run of it.
pub(super) fn run_once(plan: LogicalPlan, names: &Names) -> Result<LogicalPlan> {
    plan.apply_with_subqueries(|node| match (node, work_table_name(node)) {
        (LogicalPlan::RecursiveQuery(_), _) => Ok(TreeNodeRecursion::Jump),
        (_, Some(name)) => not_impl_err!(
            "this subquery would read the recursive query {name} twice in one step: \
             correlate it by equalities alone, or write it as a join"
        ),
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    let original = plan.schema().clone();
    let (renamed, _) = names.alias_all(columns_of(&plan));
    let plan = build::project(plan, renamed)?;
    let table = SharedTable {
        schema: Arc::new(Schema::new(plan.schema().fields().clone())),
        plan,
        latest: Mutex::default(),
    };
    let source = provider_as_source(Arc::new(table));
    let scan = LogicalPlanBuilder::scan(names.fresh("shared"), source, None)?.build()?;
    let columns = columns_of(&scan);
    Flat::new(scan, columns).into_plan(&original)
}

#[derive(Debug)]
struct SharedTable {
    plan: LogicalPlan,
    schema: SchemaRef,
    /// The run of the physical plan that is being made. Those plans own it.
    latest: Mutex<Weak<SharedRun>>,
}

#[async_trait]
impl TableProvider for SharedTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut latest = self.latest.lock().await;
        // A run that has started belongs to an earlier execution of the same logical plan.
        let run = match latest.upgrade().filter(|run| run.rows.get().is_none()) {
            Some(run) => run,
            None => Arc::new(SharedRun {
                input: state.create_physical_plan(&self.plan).await?,
                schema: self.schema(),
                rows: OnceLock::new(),
            }),
        };
        *latest = Arc::downgrade(&run);
        let scan =
            StreamingTableExec::try_new(self.schema(), vec![run], projection, [], false, limit);
        Ok(Arc::new(scan?))
    }
}

type PendingRows = Shared<BoxFuture<'static, Result<Arc<Rows>, Arc<DataFusionError>>>>;

struct SharedRun {
    input: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    /// Whichever reader is polled drives it.
    rows: OnceLock<PendingRows>,
}

impl fmt::Debug for SharedRun {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SharedRun").finish_non_exhaustive()
    }
}

impl PartitionStream for SharedRun {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, task: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = self.rows.get_or_init(|| {
            let rows = Rows::collect(self.input.clone(), self.schema.clone(), task);
            rows.map(|it| it.map(Arc::new).map_err(Arc::new))
                .boxed()
                .shared()
        });
        let batches = rows.clone().map(|rows| -> Result<_> {
            let rows = rows.map_err(DataFusionError::Shared)?;
            let spilled = rows.file.clone();
            let spilled = spilled.map(|file| rows.spills.read_spill_as_stream(file, None));
            let spilled = stream::iter(spilled).try_flatten();
            Ok(stream::iter(rows.batches.clone()).map(Ok).chain(spilled))
        });
        let batches = stream::once(batches).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

/// All rows of a run, in memory if they fit and else on disk.
struct Rows {
    batches: Vec<RecordBatch>,
    _memory: MemoryReservation,
    file: Option<Arc<dyn SpillFile>>,
    spills: SpillManager,
}

impl Rows {
    async fn collect(
        input: Arc<dyn ExecutionPlan>,
        schema: SchemaRef,
        task: Arc<TaskContext>,
    ) -> Result<Self> {
        let consumer = MemoryConsumer::new("input of a subquery").with_can_spill(true);
        let memory = consumer.register(task.memory_pool());
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let spills = SpillManager::new(task.runtime_env(), metrics, schema.clone());
        let (mut batches, mut file) = (Vec::new(), None);
        let mut input = execute_stream(input, task)?;
        while let Some(batch) = input.try_next().await? {
            let batch = with_schema(&batch, &schema)?;
            if file.is_none() && memory.try_grow(batch.get_array_memory_size()).is_ok() {
                batches.push(batch);
                continue;
            }
            // The rows stay until the query ends, and the joins that read them need the memory.
            let file = match &mut file {
                Some(file) => file,
                None => file.insert(spills.create_in_progress_file("input of a subquery")?),
            };
            for batch in batches.drain(..).chain([batch]) {
                file.append_batch(&batch)?;
            }
            memory.free();
        }
        Ok(Self {
            batches,
            _memory: memory,
            file: file.map(|mut file| file.finish()).transpose()?.flatten(),
            spills,
        })
    }
}

/// The input was planned as a query of its own, whose strings may come out in another type.
fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cast(column, field.data_type()));
    let columns = columns.collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &options,
    )?)
}
