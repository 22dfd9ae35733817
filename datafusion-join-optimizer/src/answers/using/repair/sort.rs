//! Refuses a sort that may be by `a.k` as well as by `k`.
//!
//! DataFusion replaces either with the first output column that it finds equal, and no trace stays.
//! That column is taken at its word, unless the rest of the statement speaks against it.

use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::scope::Scope;
use crate::answers::using::REMEDY;

/// An output column that is one of the members of a key.
struct Output {
    member: Column,
    is_merged: bool,
    is_sorted: bool,
}

pub fn check(node: &LogicalPlan) -> Result<()> {
    let LogicalPlan::Sort(sort) = node else {
        return Ok(());
    };
    let LogicalPlan::Projection(projection) = &*sort.input else {
        return Ok(());
    };
    let scope = Scope::seen_by(&sort.input)?;
    let sorted: Vec<_> = sort
        .expr
        .iter()
        .flat_map(|it| it.expr.column_refs())
        .collect();
    for key in scope.keys.iter().filter(|it| it.is_outer) {
        let mut outputs = Vec::new();
        for (expr, name) in projection.expr.iter().zip(projection.schema.columns()) {
            if let Expr::Column(member) = expr.clone().unalias()
                && key.members.contains(&member)
            {
                outputs.push(Output {
                    is_merged: scope.is_unqualified(&member),
                    is_sorted: sorted.contains(&&name),
                    member,
                });
            }
        }
        for member in key
            .members
            .iter()
            .filter(|it| Some(*it) != key.value.try_as_col())
        {
            let (same, others): (Vec<_>, Vec<_>) =
                outputs.iter().partition(|it| it.member == *member);
            let is_doubtful = match same.first().filter(|first| first.is_sorted) {
                // `ORDER BY a.k, b.k` is as likely as `ORDER BY k, b.k`.
                Some(first) if first.is_merged => others.iter().any(|it| it.is_sorted),
                Some(_) => same.iter().any(|it| it.is_merged),
                None => false,
            };
            if is_doubtful {
                return plan_err!("ORDER BY may mean {member} or the merged key here. {REMEDY}");
            }
        }
    }
    Ok(())
}
