//! Applies the model to a logical plan, whose expressions it turns into physical ones.

use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, internal_err};
use datafusion::datasource::source_as_provider;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Expr, ExprSchemable, FetchType, Join, LogicalPlan, SkipType, TableProviderFilterPushDown,
    TableScan, Volatility, create_udf,
};
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};
use datafusion::physical_plan::joins::utils::JoinFilter;

use super::Estimate;
use super::join::JoinShape;

impl Estimate {
    /// Estimates an optimized `plan` from what its providers know without I/O. `on_join` is shown
    /// each join with its inputs, from the bottom up and in subqueries too.
    #[recursive::recursive]
    pub fn of_logical(
        plan: &LogicalPlan,
        on_join: &mut dyn FnMut(&Join, &JoinShape, [&Estimate; 2]),
    ) -> Self {
        // The visitor cannot fail.
        let _ = plan.apply_subqueries(|subquery| {
            Self::of_logical(subquery, on_join);
            Ok(TreeNodeRecursion::Continue)
        });
        let inputs = plan.inputs().into_iter();
        let inputs: Vec<_> = inputs
            .map(|it| Rc::new(Self::of_logical(it, on_join)))
            .collect();
        let schema = plan.schema().as_arrow();
        let of_rows = |rows: usize| Some(Self::of_rows(Some(rows as f64), schema));
        let estimate = match (plan, inputs.as_slice()) {
            (LogicalPlan::TableScan(scan), _) => Self::of_scan(scan),
            (LogicalPlan::Values(values), _) => of_rows(values.values.len()),
            (LogicalPlan::EmptyRelation(empty), _) => of_rows(empty.produce_one_row.into()),
            (LogicalPlan::Join(node), [left, right]) => join(node, [left, right], on_join),
            (LogicalPlan::Union(_), _) => Self::union(&inputs),
            (_, [input]) => unary(plan, input),
            _ => None,
        };
        estimate.map_or_else(|| Self::of_rows(None, schema), |it| it.fitted_to(schema))
    }

    /// What a logical scan puts out, if its provider knows that without I/O.
    pub fn of_scan(scan: &TableScan) -> Option<Self> {
        let provider = source_as_provider(&scan.source).ok()?;
        let mut table = Self::of_provider(provider.as_ref())?;
        let filters: Vec<_> = scan.filters.iter().collect();
        let pushdowns = provider.supports_filters_pushdown(&filters).ok()?;
        let name = scan.table_name.clone();
        let schema = DFSchema::try_from_qualified_schema(name, &provider.schema()).ok()?;
        for (filter, pushdown) in filters.into_iter().zip(pushdowns) {
            // Other filters are applied again above the scan.
            if pushdown == TableProviderFilterPushDown::Exact {
                table = table.filter(to_physical(filter, &schema).as_ref());
            }
        }
        Some(
            table
                .select(scan.projection.as_deref())
                .limit(0, scan.fetch),
        )
    }
}

fn join(
    node: &Join,
    inputs: [&Estimate; 2],
    on_join: &mut dyn FnMut(&Join, &JoinShape, [&Estimate; 2]),
) -> Option<Estimate> {
    let (left, right) = (node.left.schema(), node.right.schema());
    let keys = (node.on.iter()).map(|(a, b)| to_physical(a, left).zip(to_physical(b, right)));
    let keys: Vec<_> = keys.collect::<Option<_>>()?;
    let mut join = JoinShape {
        join_type: node.join_type,
        keys: &keys,
        filter: None,
        projection: None,
    };
    if let Some(filter) = &node.filter {
        let both = left.join(right).ok()?;
        let all = |side: &DFSchema| (0..side.fields().len()).collect();
        let columns = JoinFilter::build_column_indices(all(left), all(right));
        let expr = to_physical(filter, &both)?;
        join.filter = Some(JoinFilter::new(expr, columns, both.inner().clone()));
    }
    on_join(node, &join, inputs);
    Some(join.matches(inputs).output())
}

fn unary(plan: &LogicalPlan, input: &Estimate) -> Option<Estimate> {
    let (schema, input_schema) = (plan.schema().as_arrow(), plan.inputs().first()?.schema());
    let project = |exprs: Vec<&Expr>| {
        let exprs: Vec<_> = exprs
            .iter()
            .map(|it| to_physical(it, input_schema))
            .collect();
        input.project(exprs.iter().map(Option::as_ref), schema)
    };
    Some(match plan {
        LogicalPlan::Filter(it) => input.filter(to_physical(&it.predicate, input_schema).as_ref()),
        LogicalPlan::Projection(projection) => project(projection.expr.iter().collect()),
        LogicalPlan::Aggregate(aggregate) => {
            let keys = grouping_set_to_exprlist(&aggregate.group_expr).ok()?;
            let all_keys = vec![false; keys.len()];
            project(keys).grouped(&[all_keys])
        }
        LogicalPlan::Limit(it) => match (it.get_skip_type().ok()?, it.get_fetch_type().ok()?) {
            (SkipType::Literal(skip), FetchType::Literal(most)) => input.clone().limit(skip, most),
            _ => return None,
        },
        LogicalPlan::Sort(sort) => input.clone().limit(0, sort.fetch),
        LogicalPlan::Unnest(_) => input.unnested(schema),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Window(_) | LogicalPlan::Repartition(_) => {
            input.clone()
        }
        _ => return None,
    })
}

fn to_physical(expr: &Expr, schema: &DFSchema) -> Option<PhysicalExprRef> {
    let replace_subquery = |expr: Expr| {
        if !matches!(expr, Expr::ScalarSubquery(_)) {
            return Ok(Transformed::no(expr));
        }
        // A subquery has no physical form yet. To an estimate, it is a function without arguments.
        let never_called = Arc::new(|_: &[_]| internal_err!("an estimate ran a subquery"));
        let (data_type, volatility) = (expr.get_type(schema)?, Volatility::Stable);
        let stand_in = create_udf("subquery", Vec::new(), data_type, volatility, never_called);
        Ok(Transformed::yes(stand_in.call(Vec::new())))
    };
    let expr = expr.clone().transform(replace_subquery).ok()?.data;
    let context = PhysicalPlanningContext::default();
    create_physical_expr(&expr, schema, &ExecutionProps::new(), &context).ok()
}
