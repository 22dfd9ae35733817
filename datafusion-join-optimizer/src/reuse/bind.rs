//! Plans each shared table once, for the columns and rows that its scans need between them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::coerce_plan_expr_for_schema;
use datafusion::logical_expr::{Filter, LogicalPlan, LogicalPlanBuilder, Projection, TableScan};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_joins_common::planner::with_planned_scan;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::exec::SharedRun;
use super::readers::{by_run, common_filter, common_limit};
use super::table::{SharedTable, Sharing};

/// The optimized `plan` with the scans of its shared subplans planned, if it has any.
pub fn plan_shared_subplans<'a>(
    plan: &'a LogicalPlan,
    state: &'a SessionState,
) -> BoxFuture<'a, Result<Option<LogicalPlan>>> {
    let planned = async move {
        let (mut pending, mut parts) = (Scans::new(), Vec::new());
        find_scans(plan, &mut pending)?;
        // A table's scans are all known once the tables that may read it are optimized.
        while let Some((_, (table, scans))) = pending.pop_last() {
            for scans in by_run(&table, scans)? {
                let part = Part::new(table.clone(), scans, state)?;
                find_scans(&part.plan, &mut pending)?;
                parts.push(part);
            }
        }
        if parts.is_empty() {
            return Ok(None);
        }
        let mut bound = Bound::new();
        for mut part in parts.into_iter().rev() {
            part.plan = bind(part.plan, &bound)?;
            if part.scans.len() > 1 || part.table.sharing == Sharing::Always {
                let input = state
                    .query_planner()
                    .create_physical_plan(&part.plan, state)
                    .await?;
                // A stream never ends, so each scan must follow it by itself.
                if !input.boundedness().is_unbounded() {
                    let schema = part.table.plan.schema().as_arrow().project(&part.columns)?;
                    part.run = Some(SharedRun::new(&part.table.name, input, Arc::new(schema))?);
                }
            }
            bound.entry(part.table.number).or_default().push(part);
        }
        bind(plan.clone(), &bound).map(Some)
    };
    planned.boxed()
}

/// By the table's number.
type Scans = BTreeMap<u64, (Arc<SharedTable>, Vec<TableScan>)>;
type Bound = HashMap<u64, Vec<Part>>;

fn find_scans(plan: &LogicalPlan, found: &mut Scans) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(table) = SharedTable::of(scan)
        {
            let (_, scans) = found.entry(table.number).or_insert((table, Vec::new()));
            scans.push(scan.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

fn columns_of(scan: &TableScan) -> Vec<usize> {
    let all = || (0..scan.source.schema().fields().len()).collect();
    scan.projection.clone().unwrap_or_else(all)
}

/// The part of a table that some of its scans need.
struct Part {
    table: Arc<SharedTable>,
    scans: Vec<TableScan>,
    columns: Vec<usize>,
    plan: LogicalPlan,
    /// `None` if each scan is replaced by `plan`.
    run: Option<Arc<SharedRun>>,
}

impl Part {
    fn new(table: Arc<SharedTable>, scans: Vec<TableScan>, state: &SessionState) -> Result<Self> {
        let columns: BTreeSet<_> = scans.iter().flat_map(columns_of).collect();
        let columns: Vec<_> = columns.into_iter().collect();
        let mut plan = table.plan.clone();
        if let Some(filter) = common_filter(&scans) {
            plan = LogicalPlan::Filter(Filter::try_new(filter, Arc::new(plan))?);
        }
        if let Some(rows) = common_limit(&table, &scans) {
            plan = LogicalPlanBuilder::from(plan)
                .limit(0, Some(rows))?
                .build()?;
        }
        let plan = select(plan, &columns)?;
        // As a query of its own, it may put its strings out in another type.
        let optimized = coerce_plan_expr_for_schema(state.optimize(&plan)?, plan.schema())?;
        Ok(Self {
            plan: LogicalPlanBuilder::from(optimized)
                .alias(&table.name)?
                .build()?,
            table,
            scans,
            columns,
            run: None,
        })
    }

    fn read(&self, scan: TableScan) -> Result<LogicalPlan> {
        let position = |column| self.columns.partition_point(|&it| it < column);
        let positions: Vec<_> = columns_of(&scan).into_iter().map(position).collect();
        match &self.run {
            Some(run) => Ok(with_planned_scan(scan, run.clone().scan(Some(positions))?)),
            None => select(self.plan.clone(), &positions),
        }
    }
}

fn select(plan: LogicalPlan, columns: &[usize]) -> Result<LogicalPlan> {
    let columns = columns
        .iter()
        .map(|&it| plan.schema().qualified_field(it).into());
    Projection::try_new(columns.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}

fn bind(plan: LogicalPlan, bound: &Bound) -> Result<LogicalPlan> {
    let bind_scan = |node: LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else {
            return Ok(Transformed::no(node));
        };
        let parts = SharedTable::of(&scan).and_then(|table| bound.get(&table.number));
        match parts
            .into_iter()
            .flatten()
            .find(|it| it.scans.contains(&scan))
        {
            Some(part) => part.read(scan).map(Transformed::yes),
            None => Ok(Transformed::no(LogicalPlan::TableScan(scan))),
        }
    };
    plan.transform_up_with_subqueries(bind_scan).data()
}
