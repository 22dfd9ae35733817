//! Turns subqueries into joins, after Neumann and Kemper, "Unnesting Arbitrary Queries" (2015).
//!
//! A correlated subquery is a function of its *variables*, the outer columns that it reads. Its
//! *domain* is the set of values that the outer rows give them. Unnesting computes the function for
//! the whole domain in one plan, and joins that plan to the outer rows:
//!
//! ```text
//! SELECT (SELECT sum(amt) FROM ord p WHERE p.oid <= o.oid) FROM ord o
//!
//! Left Join: o.oid IS NOT DISTINCT FROM d.oid
//!   ord o
//!   Aggregate: GROUP BY d.oid, sum(amt)
//!     Inner Join: p.oid <= d.oid
//!       ord p
//!       d: SELECT DISTINCT oid FROM ord o          <- the domain
//! ```
//!
//! [`push_down`] has a case for each operator, and each gives a [`flat::Flat`]: a plan without outer
//! references, and the conditions that pick one outer row's share of it. Conditions stay pending for
//! as long as they can, so the domain is joined only beneath an operator that must tell the shares
//! apart when no equality does. Outer subqueries are unnested before those inside them.

mod aggregate;
mod bind;
mod build;
mod domain;
mod expression;
mod first_match;
mod flat;
mod join;
mod order;
mod outer_aggregates;
mod outer_aliases;
mod prepare;
mod push_down;
mod quantified;
mod shared;
mod simple;
mod single_row;
mod union;

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{LogicalPlan, Union};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion_joins_common::rules::{Analyzer, Logical, Rule, Step};

use build::Names;
use domain::Domain;
use outer_aliases::OuterAliases;
pub use prepare::defer_prepared_subqueries;
pub(crate) use shared::work_table_name;
use single_row::{make_single_row, single_row_function};

pub(crate) fn install_on(builder: &mut SessionStateBuilder) {
    // DataFusion's planners disagree on whether some `CASE`s can be NULL, and its check of that
    // would refuse the aggregates that unnesting puts above them.
    let options = builder.config().get_or_insert_default().options_mut();
    options.execution.skip_physical_aggregate_schema_check = true;
    // A planner has no name to find it by. This one always comes with its rule.
    if !(Analyzer::list(builder).iter()).any(|rule| Step::OuterAliases.is(rule)) {
        let planners = builder.expr_planners().get_or_insert_default();
        planners.insert(0, Arc::new(OuterAliases));
    }
    Step::OuterAliases.install::<Analyzer>(builder, Arc::new(OuterAliases));
    Step::DeferSubqueries.install::<Logical>(builder, Arc::new(prepare::DeferSubqueries));
    Step::ResumeSubqueries.install::<Analyzer>(builder, Arc::new(prepare::ResumeSubqueries));
    Step::UnnestSubqueries.install::<Analyzer>(builder, Arc::new(UnnestSubqueries));
    let functions = builder.scalar_functions().get_or_insert_default();
    if !functions.contains(&single_row_function()) {
        functions.push(single_row_function());
    }
}

/// Replaces with joins every subquery but the simple ones that DataFusion gets right.
#[derive(Debug)]
struct UnnestSubqueries;

impl AnalyzerRule for UnnestSubqueries {
    fn name(&self) -> &str {
        Step::UnnestSubqueries.name()
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        if !has_subquery(&plan)? {
            return Ok(plan);
        }
        let names = Names::default();
        let unnester = Unnester {
            names: &names,
            options,
            domain: Domain::default(),
        };
        let bound = bind::bind(outer_aggregates::hoist(plan.clone(), &names)?)?;
        let unnested = unnester.rewrite(bound)?;
        if !unnested.transformed {
            return Ok(plan);
        }
        // An outer reference has the type that its column had before coercion.
        TypeCoercion::new().analyze(unnested.data, options)
    }
}

/// Whether `plan` has a subquery in an expression, or a lateral one.
fn has_subquery(plan: &LogicalPlan) -> Result<bool> {
    any_node(plan, |node| matches!(node, LogicalPlan::Subquery(_)))
}

/// Whether `test` holds for a node of `plan` or of its subqueries.
pub(crate) fn any_node(
    plan: &LogicalPlan,
    mut test: impl FnMut(&LogicalPlan) -> bool,
) -> Result<bool> {
    let walk = plan.apply_with_subqueries(|node| {
        Ok(match test(node) {
            true => TreeNodeRecursion::Stop,
            false => TreeNodeRecursion::Continue,
        })
    })?;
    Ok(walk == TreeNodeRecursion::Stop)
}

/// Unnests the operators of one subquery, or with an empty domain those of the outermost query.
struct Unnester<'a> {
    names: &'a Names,
    options: &'a ConfigOptions,
    domain: Domain,
}

impl Unnester<'_> {
    fn with_domain(&self, domain: Domain) -> Self {
        Self { domain, ..*self }
    }

    /// Unnests the subqueries in `plan`, which itself reads no variable. Its columns keep their names.
    #[recursive::recursive]
    fn rewrite(&self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        if simple::needs_unnesting(&plan, self.options)? {
            let outermost = self.with_domain(Domain::default());
            let flat = outermost.push_down(&plan)?;
            return flat.into_plan(plan.schema()).map(Transformed::yes);
        }
        let single_row = |part| make_single_row(part, self.options, self.names);
        let plan = plan
            .map_subqueries(|subquery| self.rewrite(subquery))?
            .transform_data(|plan| plan.map_expressions(|expr| expr.transform_up(single_row)))?
            .transform_sibling(|plan| plan.map_children(|input| self.rewrite(input)))?;
        match plan.transformed {
            true => plan.map_data(recompute_schema),
            false => Ok(plan),
        }
    }
}

/// A scalar subquery's column becomes nullable, and DataFusion would keep a union's old schema.
fn recompute_schema(plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Union(Union { inputs, schema }) = plan else {
        return plan.recompute_schema();
    };
    let fields = schema.iter().enumerate().map(|(i, (table, field))| {
        let is_nullable = inputs.iter().any(|it| it.schema().field(i).is_nullable());
        let field = field.as_ref().clone().with_nullable(is_nullable);
        (table.cloned(), Arc::new(field))
    });
    let schema = DFSchema::new_with_metadata(fields.collect(), schema.metadata().clone())?;
    let schema = Arc::new(schema);
    Ok(LogicalPlan::Union(Union { inputs, schema }))
}
