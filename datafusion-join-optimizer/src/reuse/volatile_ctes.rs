//! Marks each reference to a volatile CTE with an alias that is the same for all of them.
//!
//! Equal plans prove nothing: two subqueries with one text, or two references to a view, each get
//! random values of their own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::logical_expr::{Expr, LogicalPlan, SubqueryAlias};

use crate::unnest::any_node;

const MARK: &str = "__volatile_cte_";

/// Calls `repair` on `plan`, which a table's name stands for, and marks the result if it is a volatile CTE.
pub fn mark_volatile_cte(
    plan: LogicalPlan,
    tables: &dyn ContextProvider,
    repair: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let LogicalPlan::SubqueryAlias(named) = &plan else {
        return repair(plan);
    };
    if !is_volatile(&plan)? {
        return repair(plan);
    }
    let (identity, name) = (identity_of(&named.schema), named.alias.clone());
    let table = tables.get_table_source(name.clone());
    let plan = repair(plan)?;
    if table.is_ok_and(|it| it.get_logical_plan().is_some()) {
        // Each reference to a view has CTEs of its own.
        let renamed = plan.transform_up_with_subqueries(|node| match as_marked(&node) {
            Some(mark) => alias(mark.input.clone(), format!("{}_{identity}", mark.alias))
                .map(Transformed::yes),
            None => Ok(Transformed::no(node)),
        });
        return renamed.data();
    }
    let marked = alias(Arc::new(plan), format!("{MARK}{identity}"))?;
    SubqueryAlias::try_new(Arc::new(marked), name).map(LogicalPlan::SubqueryAlias)
}

fn alias(input: Arc<LogicalPlan>, name: String) -> Result<LogicalPlan> {
    SubqueryAlias::try_new(input, name).map(LogicalPlan::SubqueryAlias)
}

/// The SQL planner makes a CTE's schema once, and every copy of the CTE points to it.
fn identity_of(schema: &DFSchemaRef) -> u64 {
    static KNOWN: Mutex<Vec<(Weak<DFSchema>, u64)>> = Mutex::new(Vec::new());
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known.retain(|(schema, _)| schema.strong_count() > 0);
    let schema = Arc::downgrade(schema);
    if let Some((_, identity)) = known.iter().find(|it| it.0.ptr_eq(&schema)) {
        return *identity;
    }
    let identity = NEXT.fetch_add(1, Relaxed);
    known.push((schema, identity));
    identity
}

pub(super) fn as_marked(node: &LogicalPlan) -> Option<&SubqueryAlias> {
    match node {
        LogicalPlan::SubqueryAlias(it) if it.alias.table().starts_with(MARK) => Some(it),
        _ => None,
    }
}

pub fn has_volatile_cte(plan: &LogicalPlan) -> Result<bool> {
    any_node(plan, |node| as_marked(node).is_some())
}

pub(super) fn is_volatile(plan: &LogicalPlan) -> Result<bool> {
    any_node(plan, |node| any_expr(node, Expr::is_volatile_node))
}

/// Whether `test` holds for a part of one of `node`'s own expressions.
pub(super) fn any_expr(node: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> bool {
    let mut is_found = false;
    // The visitor cannot fail.
    let _ = node.apply_expressions(|expr| {
        is_found = is_found || expr.exists(|part| Ok(test(part)))?;
        Ok(TreeNodeRecursion::Continue)
    });
    is_found
}
