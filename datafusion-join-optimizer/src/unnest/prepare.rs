//! Keeps a prepared statement's subqueries for `EXECUTE`.
//!
//! `PREPARE` runs the optimizer without the analyzer, so DataFusion would decorrelate, or refuse, what
//! unnesting never saw. A statement with a subquery or a volatile CTE is therefore stored inside a leaf
//! that the optimizer cannot look into. `EXECUTE` gives it its parameters, and the analyzer takes it out.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::metadata::ScalarAndMetadata;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, ParamValues, Result};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, Statement, UserDefinedLogicalNodeCore, WriteOp,
};
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};
use datafusion_joins_common::rules::Step;

use super::has_subquery;
use crate::reuse::has_volatile_cte;

/// Lets a `PREPARE` statement through DataFusion's check of its subqueries, which comes before any
/// rule and refuses many that unnesting plans. Other statements are returned as they are.
pub fn defer_prepared_subqueries(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !matches!(plan, LogicalPlan::Statement(Statement::Prepare(_))) {
        return Ok(plan);
    }
    // What writes stays in sight of `SQLOptions::verify_plan`.
    let defer_query = |input: LogicalPlan| match &input {
        LogicalPlan::Dml(dml) if matches!(dml.op, WriteOp::Insert(_)) => input.map_children(defer),
        LogicalPlan::Dml(_)
        | LogicalPlan::Ddl(_)
        | LogicalPlan::Copy(_)
        | LogicalPlan::Statement(_)
        | LogicalPlan::Explain(_)
        | LogicalPlan::Analyze(_) => Ok(Transformed::no(input)),
        _ => defer(input),
    };
    plan.map_children(defer_query).data()
}

fn defer(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !has_subquery(&plan)? && !has_volatile_cte(&plan)? {
        return Ok(Transformed::no(plan));
    }
    let node = Arc::new(Deferred::new(plan)?);
    Ok(Transformed::yes(LogicalPlan::Extension(Extension { node })))
}

#[derive(Debug)]
pub(super) struct DeferSubqueries;

impl OptimizerRule for DeferSubqueries {
    fn name(&self) -> &str {
        Step::DeferSubqueries.name()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        // Only `PREPARE` optimizes with neither a session nor a start time.
        match (
            config.function_registry(),
            config.query_execution_start_time(),
        ) {
            (None, None) => defer(plan),
            _ => Ok(Transformed::no(plan)),
        }
    }
}

#[derive(Debug)]
pub(super) struct ResumeSubqueries;

impl AnalyzerRule for ResumeSubqueries {
    fn name(&self) -> &str {
        Step::ResumeSubqueries.name()
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let resume = |node: LogicalPlan| {
            if let LogicalPlan::Extension(extension) = &node
                && let Some(deferred) = extension.node.as_any().downcast_ref::<Deferred>()
            {
                return Ok(Transformed::yes(deferred.plan.clone()));
            }
            Ok(Transformed::no(node))
        };
        plan.transform_up_with_subqueries(resume).data()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash)]
struct Deferred {
    plan: LogicalPlan,
    /// Shown as this node's expressions, which is where `EXECUTE` looks for them.
    parameters: Vec<Placeholder>,
}

impl Deferred {
    fn new(plan: LogicalPlan) -> Result<Self> {
        let mut parameters: Vec<Placeholder> = Vec::new();
        let mut collect = |part: &Expr| {
            if let Expr::Placeholder(parameter) = part
                && !parameters.contains(parameter)
            {
                parameters.push(parameter.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply_with_subqueries(|node| node.apply_expressions(|it| it.apply(&mut collect)))?;
        Ok(Self { plan, parameters })
    }
}

impl UserDefinedLogicalNodeCore for Deferred {
    fn name(&self) -> &str {
        "DeferredSubqueries"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        self.plan.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        let parameters = self.parameters.iter().cloned();
        parameters.map(Expr::Placeholder).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("DeferredSubqueries")
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        let mut values = HashMap::new();
        for (parameter, expr) in self.parameters.iter().zip(exprs) {
            if let Expr::Literal(value, metadata) = expr.unalias_nested().data {
                // A map of values is keyed by the name without its `$`.
                let name: String = parameter.id.chars().skip(1).collect();
                values.insert(name, ScalarAndMetadata::new(value, metadata));
            }
        }
        if values.is_empty() {
            return Ok(self.clone());
        }
        let plan = self.plan.clone();
        Self::new(plan.replace_params_with_values(&ParamValues::Map(values))?)
    }
}
