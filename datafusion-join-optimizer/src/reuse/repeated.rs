//! Finds the subplans that occur more than once, and makes their copies scans of one table.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};

use super::table::{SharedTable, Sharing};
use super::volatile_ctes::{any_expr, as_marked, has_volatile_cte, is_volatile};
use crate::answers::without_implicit_group_keys;
use crate::unnest::{any_node, work_table_name};

/// Makes the copies of an aggregate, window, `DISTINCT` or `LIMIT` in the analyzed `plan` share one run.
///
/// Those operators cost much for the rows that they put out. A scan or a join is better run again,
/// under the filters of the joins above each copy.
pub fn share_subplans(plan: LogicalPlan) -> Result<LogicalPlan> {
    share(plan, Sharing::IfCheaper)
}

/// Makes the copies of each marked CTE share one run, and removes the marks.
pub(super) fn share_volatile_ctes(plan: LogicalPlan) -> Result<LogicalPlan> {
    match has_volatile_cte(&plan)? {
        true => share(plan, Sharing::Always),
        false => Ok(plan),
    }
}

fn share(plan: LogicalPlan, sharing: Sharing) -> Result<LogicalPlan> {
    if sharing == Sharing::IfCheaper && !Subplans::of(&plan, sharing)?.has_shared() {
        return Ok(plan);
    }
    // Telling those keys from the written ones takes what a subplan knows of its unique columns.
    let plan = without_implicit_group_keys(plan)?;
    Subplans::of(&plan, sharing)?.rewrite(plan).data()
}

/// What equal subplans have in common, and is quick to compare. Plans are equal whatever tables they
/// read, so it has the address of each.
type Outline = (Discriminant<LogicalPlan>, usize, Vec<usize>);

struct Subplans {
    sharing: Sharing,
    known: HashMap<Outline, Vec<Subplan>>,
}

struct Subplan {
    plan: LogicalPlan,
    /// `None` until a second copy is met.
    is_shared: Option<bool>,
    table: Option<Arc<SharedTable>>,
}

impl Subplans {
    fn of(plan: &LogicalPlan, sharing: Sharing) -> Result<Self> {
        let mut subplans = Self {
            sharing,
            known: HashMap::new(),
        };
        subplans.count(plan, false)?;
        Ok(subplans)
    }

    fn has_shared(&self) -> bool {
        (self.known.values().flatten()).any(|it| it.is_shared == Some(true))
    }

    fn is_candidate(&self, node: &LogicalPlan) -> bool {
        use LogicalPlan::{Aggregate, Distinct, Limit, Window};
        match (self.sharing, node) {
            (Sharing::Always, _) => as_marked(node).is_some(),
            (_, Limit(limit)) => limit.fetch.is_some(),
            _ => matches!(node, Aggregate(_) | Distinct(_) | Window(_)),
        }
    }

    /// The entry for `node`, and whether it was there before.
    fn entry(&mut self, node: &LogicalPlan) -> Result<(&mut Subplan, bool)> {
        let alike = self.known.entry(outline(node)?).or_default();
        let found = alike.iter().position(|it| it.plan == *node);
        let position = found.unwrap_or(alike.len());
        if found.is_none() {
            alike.push(Subplan {
                plan: node.clone(),
                is_shared: None,
                table: None,
            });
        }
        Ok((&mut alike[position], found.is_some()))
    }

    /// `is_in_loop` says that a recursive query runs `node` once for each of its steps.
    #[recursive::recursive]
    fn count(&mut self, node: &LogicalPlan, mut is_in_loop: bool) -> Result<()> {
        if self.is_candidate(node) {
            let sharing = self.sharing;
            let (subplan, is_copy) = self.entry(node)?;
            if is_copy || is_in_loop && sharing == Sharing::Always {
                if subplan.is_shared.is_none() {
                    subplan.is_shared = Some(can_share(node, sharing)?);
                }
                match subplan.is_shared {
                    // What is in it runs once, with the first copy.
                    Some(true) if is_copy => return Ok(()),
                    Some(true) => is_in_loop = false,
                    _ => {}
                }
            }
        }
        node.apply_subqueries(|subquery| {
            self.count(subquery, is_in_loop)?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        for (position, input) in node.inputs().into_iter().enumerate() {
            let is_step = matches!(node, LogicalPlan::RecursiveQuery(_)) && position == 1;
            self.count(input, is_in_loop || is_step)?;
        }
        Ok(())
    }

    #[recursive::recursive]
    fn rewrite(&mut self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        if !self.is_candidate(&node) || self.entry(&node)?.0.is_shared != Some(true) {
            return self.rewrite_inputs(node);
        }
        let table = match self.entry(&node)?.0.table.clone() {
            Some(table) => table,
            None => {
                let plan = self.rewrite_inputs(node.clone())?.data;
                let table = SharedTable::new(plan, self.sharing)?;
                self.entry(&node)?.0.table.insert(table).clone()
            }
        };
        let schema = as_marked(&node).map_or(node.schema(), |mark| mark.input.schema());
        table.read_as(schema).map(Transformed::yes)
    }

    fn rewrite_inputs(&mut self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        if let Some(mark) = as_marked(&node) {
            let input = self.rewrite(LogicalPlan::clone(&mark.input))?;
            return Ok(Transformed::yes(input.data));
        }
        (node.map_subqueries(|subquery| self.rewrite(subquery))?)
            .transform_sibling(|node| node.map_children(|input| self.rewrite(input)))
    }
}

fn outline(plan: &LogicalPlan) -> Result<Outline> {
    let (mut nodes, mut tables) = (0, Vec::new());
    plan.apply_with_subqueries(|node| {
        nodes += 1;
        if let LogicalPlan::TableScan(scan) = node {
            let provider = source_as_provider(&scan.source).map(|it| Arc::as_ptr(&it).addr());
            tables.push(provider.unwrap_or(Arc::as_ptr(&scan.source).addr()));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok((discriminant(plan), nodes, tables))
}

fn can_share(plan: &LogicalPlan, sharing: Sharing) -> Result<bool> {
    let has_parameter = |node: &_| any_expr(node, |part| matches!(part, Expr::Placeholder(_)));
    Ok(!any_node(plan, has_parameter)?
        && (sharing == Sharing::Always || gives_same_rows_once(plan)?)
        && stands_alone(plan, &[], &[])?)
}

fn gives_same_rows_once(plan: &LogicalPlan) -> Result<bool> {
    let is_stable = |part: &Expr| matches!(part, Expr::ScalarFunction(it) if it.func.signature().volatility == Volatility::Stable);
    let may_differ = |node: &LogicalPlan| match node {
        LogicalPlan::Extension(_) => true,
        // Only a `LIMIT` above may end it.
        LogicalPlan::RecursiveQuery(_) => {
            matches!(plan, LogicalPlan::Window(_) | LogicalPlan::Distinct(_))
        }
        LogicalPlan::Filter(_) => false,
        // `CREATE TABLE AS` would fold `now()` later in here than in the rest of the query.
        _ => any_expr(node, is_stable),
    };
    Ok(!any_node(plan, may_differ)? && !is_volatile(plan)?)
}

/// Whether `node` reads no outer column but those in `scopes`, and no work table but those of `loops`.
#[recursive::recursive]
fn stands_alone(node: &LogicalPlan, scopes: &[&DFSchema], loops: &[&str]) -> Result<bool> {
    let is_free = |part: &Expr| {
        matches!(part, Expr::OuterReferenceColumn(_, column)
            if !scopes.iter().any(|scope| scope.has_column(column)))
    };
    if any_expr(node, is_free) || work_table_name(node).is_some_and(|it| !loops.contains(&&*it)) {
        return Ok(false);
    }
    let (inputs, mut loops) = (node.inputs(), loops.to_vec());
    if let LogicalPlan::RecursiveQuery(query) = node {
        loops.push(&query.name);
    }
    let with_inputs = |count: usize| {
        let schemas = inputs.iter().take(count).map(|it| it.schema().as_ref());
        scopes.iter().copied().chain(schemas).collect::<Vec<_>>()
    };
    let mut is_alone = true;
    node.apply_subqueries(|subquery| {
        is_alone = is_alone && stands_alone(subquery, &with_inputs(inputs.len()), &loops)?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    for (position, mut input) in inputs.iter().copied().enumerate() {
        let whole = input;
        while let LogicalPlan::SubqueryAlias(alias) = input {
            input = &alias.input;
        }
        let is_lateral = matches!(
            (node, input),
            (LogicalPlan::Join(_), LogicalPlan::Subquery(_))
        );
        let visible = with_inputs(if is_lateral { position } else { 0 });
        is_alone = is_alone && stands_alone(whole, &visible, &loops)?;
    }
    Ok(is_alone)
}
