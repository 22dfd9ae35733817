//! Reads `c.x` as an outer column where the subquery has a column `c` that has no fields.
//!
//! DataFusion's planner looks among a subquery's own columns first, and takes `c.x` for a field of
//! any column named `c`. The hook that plans such a field sees no outer query, so it leaves an outer
//! reference without a type, and a rule completes it before types are coerced.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Column, Result, TableReference};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion_joins_common::cast::value_type;
use datafusion_joins_common::rules::Step;

use super::build::any_part;
use super::{any_node, bind};

/// The name of such a reference's field, until it is bound.
const UNBOUND: &str = "__unbound";

#[derive(Debug)]
pub(super) struct OuterAliases;

impl ExprPlanner for OuterAliases {
    fn plan_compound_identifier(
        &self,
        field: &Field,
        _: Option<&TableReference>,
        names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        use DataType::{Map, Null, Struct};
        let has_fields = matches!(value_type(field.data_type()), Struct(_) | Map(..) | Null);
        let ([name], false) = (names, has_fields) else {
            return Ok(PlannerResult::Original(Vec::new()));
        };
        Ok(PlannerResult::Planned(Expr::OuterReferenceColumn(
            Arc::new(Field::new(UNBOUND, Null, true)),
            Column::new(Some(TableReference::bare(field.name().as_str())), name),
        )))
    }
}

impl AnalyzerRule for OuterAliases {
    fn name(&self) -> &str {
        Step::OuterAliases.name()
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let has_unbound = |node: &LogicalPlan| {
            let exprs = node.expressions();
            exprs.iter().any(|expr| any_part(expr, is_unbound))
        };
        match any_node(&plan, has_unbound)? {
            true => bind::bind(plan),
            false => Ok(plan),
        }
    }
}

pub(super) fn is_unbound(expr: &Expr) -> bool {
    matches!(expr, Expr::OuterReferenceColumn(field, _) if field.name() == UNBOUND)
}
