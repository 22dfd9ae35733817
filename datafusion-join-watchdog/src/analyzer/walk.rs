//! Estimates an optimized logical plan from its leaves up, and judges each join on the way.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{self, Expr, FetchType, LogicalPlan, SkipType};
use datafusion::physical_plan::joins::utils::JoinFilter;

use crate::config::JoinWatchdogConfig;
use crate::estimate::{Estimate, Table, to_physical};
use crate::finding::Finding;
use crate::policy::{Build, Join, judge};

pub(super) fn findings(
    plan: &LogicalPlan,
    config: &JoinWatchdogConfig,
    options: &ConfigOptions,
) -> Vec<Finding> {
    let mut walk = Walk {
        config,
        swaps_inputs: options.optimizer.join_reordering,
        findings: Vec::new(),
    };
    walk.estimate(plan);
    walk.findings
}

struct Walk<'a> {
    config: &'a JoinWatchdogConfig,
    swaps_inputs: bool,
    findings: Vec<Finding>,
}

impl Walk<'_> {
    fn estimate(&mut self, plan: &LogicalPlan) -> Estimate {
        // The visitor cannot fail.
        let _ = plan.apply_subqueries(|subquery| {
            self.estimate(subquery);
            Ok(TreeNodeRecursion::Continue)
        });
        let mut inputs = Vec::new();
        for input in plan.inputs() {
            inputs.push(self.estimate(input));
        }
        let output = match (plan, inputs.as_slice()) {
            (LogicalPlan::Join(join), [left, right]) => self.join(join, left, right),
            (_, []) => Some(leaf(plan)),
            (LogicalPlan::Union(_), _) => return Estimate::union(inputs, plan.schema().as_arrow()),
            (_, [input]) => operator(plan, input.clone()),
            _ => None,
        };
        let schema = plan.schema().as_arrow();
        match output {
            Some(output) => output.fitted_to(schema),
            None => Estimate::of_rows(None, schema).reading(inputs),
        }
    }

    fn join(
        &mut self,
        node: &logical_expr::Join,
        left: &Estimate,
        right: &Estimate,
    ) -> Option<Estimate> {
        let (left_schema, right_schema) = (node.left.schema(), node.right.schema());
        let keys = node.on.iter().map(|(left, right)| {
            to_physical(left, left_schema).zip(to_physical(right, right_schema))
        });
        let keys: Vec<_> = keys.collect::<Option<_>>()?;
        let filter = match &node.filter {
            Some(filter) => Some(join_filter(filter, left_schema, right_schema)?),
            None => None,
        };
        let join = Join {
            join_type: node.join_type,
            left,
            right,
            keys: &keys,
            filter: filter.as_ref(),
            build: if node.null_aware {
                Build::NullAware
            } else if keys.is_empty() && !self.swaps_inputs {
                Build::Whole
            } else {
                Build::NotWhole
            },
        };
        self.findings.extend(judge(&join, self.config));
        Some(join.output())
    }
}

fn join_filter(filter: &Expr, left: &DFSchema, right: &DFSchema) -> Option<JoinFilter> {
    let both = left.join(right).ok()?;
    let all = |side: &DFSchema| (0..side.fields().len()).collect();
    let columns = JoinFilter::build_column_indices(all(left), all(right));
    Some(JoinFilter::new(
        to_physical(filter, &both)?,
        columns,
        Arc::clone(both.inner()),
    ))
}

fn leaf(plan: &LogicalPlan) -> Estimate {
    let of_rows = |rows| Estimate::of_rows(rows, plan.schema().as_arrow());
    match plan {
        LogicalPlan::TableScan(scan) => {
            let mut table = Estimate::of_scan(scan).unwrap_or_else(|| of_rows(None));
            table.tables.push(Table {
                name: Arc::from(scan.table_name.to_string()),
                position: None,
            });
            table
        }
        LogicalPlan::Values(values) => of_rows(Some(values.values.len() as f64)),
        LogicalPlan::EmptyRelation(empty) => of_rows(Some(f64::from(empty.produce_one_row))),
        _ => of_rows(None),
    }
}

/// A node with one input. `None` if its output is of unknown size.
fn operator(plan: &LogicalPlan, input: Estimate) -> Option<Estimate> {
    let schema = plan.schema().as_arrow();
    let input_schema = plan.inputs().first()?.schema();
    let project = |input: Estimate, exprs: Vec<&Expr>| {
        let exprs = exprs.into_iter().map(|it| to_physical(it, input_schema));
        let exprs: Vec<_> = exprs.collect();
        input.project(exprs.iter().map(Option::as_ref), schema)
    };
    Some(match plan {
        LogicalPlan::Filter(filter) => {
            input.filter(to_physical(&filter.predicate, input_schema).as_ref())
        }
        LogicalPlan::Projection(projection) => project(input, projection.expr.iter().collect()),
        LogicalPlan::Aggregate(aggregate) => {
            project(input, grouping_set_to_exprlist(&aggregate.group_expr).ok()?).distinct()
        }
        LogicalPlan::Limit(limit) => match (limit.get_skip_type(), limit.get_fetch_type()) {
            (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(fetch))) => {
                input.limit(skip, fetch)
            }
            _ => return None,
        },
        LogicalPlan::Sort(sort) => input.limit(0, sort.fetch),
        LogicalPlan::Unnest(_) => Estimate::of_rows(input.rows, schema).reading(vec![input]),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Window(_) | LogicalPlan::Repartition(_) => {
            input
        }
        _ => return None,
    })
}
