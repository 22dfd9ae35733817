//! Keeps a bare `k` alive, and apart from `a.k`, until the plan is [repaired](super::repair()).
//!
//! No hook says whether an expression stands over a `USING` join. These leave marks, which the repair
//! removes again, with the error that DataFusion would have given if the name is merely ambiguous.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Location, Result, Span, Spans};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr, RawWindowExpr,
};
use datafusion::logical_expr::{Expr, Operator};

/// No text has a line 0.
const UNCHECKED: Span = Span {
    start: Location { line: 0, column: 0 },
    end: Location { line: 0, column: 1 },
};

/// Whether `column` stands for a name that several tables have, and that may be no merged key.
pub fn is_unchecked(column: &Column) -> bool {
    column.spans().first() == Some(UNCHECKED)
}

/// The column, if `expr` is a bare name that [`BareKeys`] wrapped inside an aggregate or window.
pub fn unwrapped(expr: &Expr) -> Option<&Column> {
    let Expr::Alias(alias) = expr else {
        return None;
    };
    let column = alias.expr.try_as_col()?;
    (alias.relation.is_none() && alias.name == column.name).then_some(column)
}

#[derive(Debug)]
pub struct BareKeys;

impl ExprPlanner for BareKeys {
    /// DataFusion finds `k` ambiguous in `WHERE` and `ON`.
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        // Columns without a table come from the select list. The clauses that see those know `k`.
        if schema.iter().all(|(table, _)| table.is_some()) {
            expr.left = qualify(expr.left, schema)?;
            expr.right = qualify(expr.right, schema)?;
        }
        Ok(PlannerResult::Original(expr))
    }

    /// DataFusion computes `count(k)` and `count(a.k)` once, unless their names differ.
    fn plan_aggregate(
        &self,
        mut call: RawAggregateExpr,
    ) -> Result<PlannerResult<RawAggregateExpr>> {
        // The arguments of `grouping` must equal those of `GROUP BY`.
        if call.func.name() != "grouping" {
            let sorts = call.order_by.iter_mut().map(|it| &mut it.expr);
            for expr in call
                .args
                .iter_mut()
                .chain(call.filter.as_deref_mut())
                .chain(sorts)
            {
                *expr = std::mem::take(expr)
                    .transform_up(|it| Ok(wrap(it)))
                    .data()?;
            }
        }
        Ok(PlannerResult::Original(call))
    }

    /// Likewise for windows. A larger expression stays as it is, since it may be one of `GROUP BY`.
    fn plan_window(&self, mut call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        let sorts = call.order_by.iter_mut().map(|it| &mut it.expr);
        for expr in call
            .args
            .iter_mut()
            .chain(&mut call.partition_by)
            .chain(sorts)
        {
            *expr = wrap(std::mem::take(expr)).data;
        }
        Ok(PlannerResult::Original(call))
    }
}

fn qualify(operand: Expr, schema: &DFSchema) -> Result<Expr> {
    let qualified = operand.transform_down(|expr| match expr {
        // Every other operator has passed through the hook itself.
        Expr::BinaryExpr(ref it)
            if !matches!(
                it.op,
                Operator::IsDistinctFrom | Operator::IsNotDistinctFrom
            ) =>
        {
            Ok(Transformed::new(expr, false, TreeNodeRecursion::Jump))
        }
        Expr::AggregateFunction(_) | Expr::WindowFunction(_) => {
            Ok(Transformed::new(expr, false, TreeNodeRecursion::Jump))
        }
        Expr::Column(column) if column.relation.is_none() => Ok(
            match schema
                .columns_with_unqualified_name(&column.name)
                .as_slice()
            {
                [first, _, ..] => {
                    let marked = first.clone().with_spans(Spans(vec![UNCHECKED]));
                    Transformed::yes(Expr::Column(marked))
                }
                _ => Transformed::no(Expr::Column(column)),
            },
        ),
        other => Ok(Transformed::no(other)),
    });
    qualified.data()
}

fn wrap(expr: Expr) -> Transformed<Expr> {
    match &expr {
        Expr::Column(column) if column.relation.is_none() || is_unchecked(column) => {
            let name = column.name.clone();
            Transformed::yes(expr.alias(name))
        }
        _ => Transformed::no(expr),
    }
}
