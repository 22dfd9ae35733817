//! `EXISTS`, `IN`, `ANY` and `ALL`, in three-valued logic.
//!
//! All four are `[NOT] x op ANY (rows)`. That is true if a row matches, NULL if none does but a
//! comparison is NULL, and false otherwise. A semi, anti or mark join finds the matches. Counts for
//! each key, or where keys do not suffice more mark joins, find the NULLs.

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, JoinType, Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::expr_fn::{count, first_value, max, min};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, FetchType, LogicalPlan, Operator, SkipType, Subquery,
    SubqueryAlias, binary_expr, lit,
};

use super::Unnester;
use super::build::{self, case, columns_of};
use super::expression::{Guard, Usage, reads};
use super::flat::Flat;

/// `[NOT] (operands) op ANY (subquery)`. `EXISTS` has no operand, and a row comparison has several.
pub(super) struct Quantified {
    operands: Vec<Expr>,
    op: Operator,
    subquery: Subquery,
    is_negated: bool,
}

impl Quantified {
    #[recursive::recursive]
    pub fn of(expr: &Expr) -> Result<Option<Self>> {
        let (operand, op, subquery, is_negated) = match expr {
            Expr::Not(inner) => {
                return Ok(Self::of(inner)?.map(|test| Self {
                    is_negated: !test.is_negated,
                    ..test
                }));
            }
            Expr::Exists(test) => (None, Operator::Eq, &test.subquery, test.negated),
            Expr::InSubquery(test) => {
                (Some(&test.expr), Operator::Eq, &test.subquery, test.negated)
            }
            Expr::SetComparison(test) => match (test.quantifier, test.op.negate()) {
                (SetQuantifier::Any, _) => (Some(&test.expr), test.op, &test.subquery, false),
                (SetQuantifier::All, Some(op)) => (Some(&test.expr), op, &test.subquery, true),
                (SetQuantifier::All, None) => {
                    return plan_err!("ALL (subquery) needs a comparison, not {}", test.op);
                }
            },
            _ => return Ok(None),
        };
        let mut test = Self {
            operands: Vec::from_iter(operand.map(|it| it.as_ref().clone())),
            op,
            subquery: subquery.clone(),
            is_negated,
        };
        let width = subquery.subquery.schema().fields().len();
        match operand {
            None => test.subquery.subquery = as_far_as_existence(&subquery.subquery).clone(),
            Some(_) if width != 1 => {
                return plan_err!("the subquery of IN, ANY or ALL has {width} columns, not one");
            }
            Some(operand) => test.split_rows(operand)?,
        }
        Ok(Some(test))
    }

    /// Compares `(a, b)` with `SELECT (x, y)` field by field, so that a NULL in a field is unknown.
    fn split_rows(&mut self, operand: &Expr) -> Result<()> {
        let LogicalPlan::Projection(select) = self.subquery.subquery.as_ref() else {
            return Ok(());
        };
        if let (Some(left), Some(right)) = (row_fields(operand), row_fields(&select.expr[0]))
            && left.len() == right.len()
            && matches!(self.op, Operator::Eq)
        {
            let fields = right.iter().enumerate();
            let fields = fields.map(|(i, it)| it.clone().alias(format!("field{i}")));
            let plan = build::project(select.input.as_ref().clone(), fields.collect())?;
            self.operands = left.to_vec();
            self.subquery.subquery = Arc::new(plan);
        }
        Ok(())
    }
}

/// The fields of a row constructor, before their coercion to the other row's types.
pub(super) fn row_fields(expr: &Expr) -> Option<&[Expr]> {
    match expr {
        Expr::Alias(alias) => row_fields(&alias.expr),
        Expr::Cast(cast) => row_fields(&cast.expr),
        Expr::ScalarFunction(call) if call.name() == "struct" => Some(&call.args),
        _ => None,
    }
}

/// `plan` without the operators on top that cannot change whether it has a row.
fn as_far_as_existence(mut plan: &Arc<LogicalPlan>) -> &Arc<LogicalPlan> {
    loop {
        plan = match plan.as_ref() {
            LogicalPlan::Projection(node) => &node.input,
            LogicalPlan::Distinct(Distinct::All(input)) => input,
            LogicalPlan::Sort(node) if node.fetch.is_none() => &node.input,
            LogicalPlan::Limit(node) => match (node.get_skip_type(), node.get_fetch_type()) {
                (Ok(SkipType::Literal(0)), Ok(FetchType::Literal(None | Some(1..)))) => &node.input,
                _ => return plan,
            },
            _ => return plan,
        };
    }
}

/// One operand, and the subquery's column that it is compared with.
struct Pair {
    operand: Expr,
    column: Expr,
    is_operand_nullable: bool,
    is_column_nullable: bool,
}

impl Unnester<'_> {
    pub(super) fn quantified(
        &self,
        outer: &mut Flat,
        test: Quantified,
        usage: Usage,
        guard: &Guard,
    ) -> Result<Expr> {
        let operands = test.operands.into_iter();
        let operands = operands.map(|operand| {
            Ok(match self.lower(outer, operand, Usage::Value, guard)? {
                column @ Expr::Column(_) => column,
                computed => build::only_if(&guard.skipping, computed),
            })
        });
        let operands = operands.collect::<Result<_>>()?;
        let operands = self.localize(outer, operands)?;
        let operands = outer.store(operands, self.names)?;
        let inner = self.enter(outer, &test.subquery, &guard.skipping, false)?;
        let mut rows = inner.flatten_subquery(&test.subquery.subquery)?;

        let mut pairs = Vec::new();
        for (operand, column) in operands.into_iter().zip(take(&mut rows.columns)) {
            let column = rows.through_keys(column)?;
            pairs.push(Pair {
                is_operand_nullable: operand.nullable(outer.plan.schema())?,
                is_column_nullable: column.contains_outer()
                    || column.nullable(rows.plan.schema())?,
                operand,
                column,
            });
        }
        let compare = |pair: &Pair| binary_expr(pair.operand.clone(), test.op, pair.column.clone());
        let matches: Vec<_> = pairs.iter().map(compare).collect();
        let negate = |value: Expr| if test.is_negated { !value } else { value };

        if rows.is_padded {
            let has_row = conjunction(inner.attach_padded(outer, &rows)?);
            let value = conjunction(inner.domain.all_for_outer_rows(matches)?).unwrap_or(lit(true));
            return Ok(negate(match has_row {
                Some(has_row) => case(vec![(has_row, value)], Some(lit(false))),
                None => value,
            }));
        }
        let needs_nulls = (usage == Usage::Value || test.is_negated)
            && !matches!(
                test.op,
                Operator::IsDistinctFrom | Operator::IsNotDistinctFrom
            )
            && (pairs.iter()).any(|pair| pair.is_operand_nullable || pair.is_column_nullable);
        // Whether counts for each key describe what an outer row is compared with.
        let is_countable = pairs.len() == 1
            && !pairs[0].column.contains_outer()
            && !rows.residual.iter().any(Expr::any_column_refs);
        use Operator::{Gt, GtEq, Lt, LtEq, NotEq};
        if is_countable && matches!(test.op, Lt | LtEq | Gt | GtEq | NotEq) {
            return inner
                .compare_extremes(outer, &rows, &pairs[0], test.op)
                .map(negate);
        }

        if needs_nulls {
            rows.plan = super::shared::for_rereading(rows.plan)?;
        }
        let join_type = match (usage, test.is_negated) {
            (Usage::Filter, false) => JoinType::LeftSemi,
            (Usage::Filter, true) => JoinType::LeftAnti,
            _ => JoinType::LeftMark,
        };
        let mark = inner.find_match(outer, &rows, matches.clone(), join_type)?;
        if !needs_nulls {
            return Ok(mark.map_or(lit(true), negate));
        }
        let is_unknown = match is_countable {
            true => inner.count_nulls(outer, &rows, &pairs[0], Vec::new())?.0,
            false => inner.find_nulls(outer, &rows, &pairs, matches)?,
        };
        Ok(match mark {
            Some(is_found) => negate(three_valued(is_found, is_unknown)),
            None => !is_unknown,
        })
    }

    /// Joins `rows` on their conditions and `extra`. Returns the mark, if the join has one.
    fn find_match(
        &self,
        outer: &mut Flat,
        rows: &Flat,
        extra: Vec<Expr>,
        join_type: JoinType,
    ) -> Result<Option<Expr>> {
        self.domain.release(outer);
        let mut on = (self.domain).all_for_outer_rows([rows.conditions(), extra].concat())?;
        let mut plan = rows.plan.clone();
        if !on.iter().any(|condition| reads(condition, &plan)) {
            plan = build::first_row(plan);
            on.push(self.constant_key(outer, &mut plan)?);
        }
        if join_type == JoinType::LeftMark {
            return self.mark_join(outer, plan, on).map(Some);
        }
        outer.plan = build::join(take(&mut outer.plan), plan, join_type, on)?;
        Ok(None)
    }

    /// DataFusion calls every mark `mark`, and qualifies it like the right input's columns.
    pub(super) fn mark_join(
        &self,
        left: &mut Flat,
        right: LogicalPlan,
        on: Vec<Expr>,
    ) -> Result<Expr> {
        let right = build::extend(right, vec![self.names.alias(lit(true)).0])?;
        let (table, unqualified) = (self.names.fresh("subquery"), columns_of(&right));
        let right = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(right), &table)?);
        let qualified = columns_of(&right);
        let on = (on.into_iter()).map(|it| build::substitute(it, &unqualified, &qualified));
        let on = on.collect::<Result<_>>()?;

        let mut kept = columns_of(&left.plan);
        let (aliased, mark) = self
            .names
            .alias(Expr::Column(Column::new(Some(table), "mark")));
        kept.push(aliased);
        let joined = build::join(take(&mut left.plan), right, JoinType::LeftMark, on)?;
        left.plan = build::project(joined, kept)?;
        Ok(mark)
    }

    /// Joins counts, and `extra` aggregates, for each key. Returns whether a comparison is NULL, and
    /// the results of `extra`.
    fn count_nulls(
        &self,
        outer: &mut Flat,
        rows: &Flat,
        pair: &Pair,
        extra: Vec<Expr>,
    ) -> Result<(Expr, Vec<Expr>)> {
        let counts = [count(lit(1_i64)), count(pair.column.clone())];
        let (calls, mut results) = self.names.alias_all(counts.into_iter().chain(extra));
        let plan = build::aggregate(rows.plan.clone(), rows.key_columns(), calls)?;
        self.attach(outer, plan, rows.conditions())?;
        let (all, not_null) = (results.remove(0), results.remove(0));
        let has_null = pair.operand.clone().is_null().or(all.clone().gt(not_null));
        Ok((all.gt(lit(0_i64)).and(has_null).is_true(), results))
    }

    /// `x < ANY` needs only the greatest value, and `x <> ANY` the least and the greatest.
    fn compare_extremes(
        &self,
        outer: &mut Flat,
        rows: &Flat,
        pair: &Pair,
        op: Operator,
    ) -> Result<Expr> {
        let data_type = pair.column.get_type(rows.plan.schema())?;
        // `min` and `max` do not put NaN, or a NULL inside a value, where comparisons do.
        let has_min_max = !(data_type.is_floating()
            || data_type.is_nested()
            || matches!(data_type, DataType::Dictionary(..)));
        let extreme = |is_least: bool| {
            let column = pair.column.clone();
            match (has_min_max, is_least) {
                (true, true) => min(column),
                (true, false) => max(column),
                (false, _) => first_value(column.clone(), vec![column.sort(is_least, false)]),
            }
        };
        let extremes = match op {
            Operator::NotEq => vec![extreme(true), extreme(false)],
            _ => vec![extreme(matches!(op, Operator::Gt | Operator::GtEq))],
        };
        let (is_unknown, extremes) = self.count_nulls(outer, rows, pair, extremes)?;
        let compare = |extreme| binary_expr(pair.operand.clone(), op, extreme);
        let is_found = disjunction(extremes.into_iter().map(compare)).unwrap_or(lit(false));
        Ok(three_valued(is_found, is_unknown))
    }

    /// Whether a row compares as NULL. One join pairs the outer rows that have a NULL with all rows,
    /// and another the rows that have a NULL with all outer rows. Having one is a hash key, so that
    /// rows without a NULL are never compared.
    fn find_nulls(
        &self,
        outer: &mut Flat,
        rows: &Flat,
        pairs: &[Pair],
        matches: Vec<Expr>,
    ) -> Result<Expr> {
        let may_match = pairs.iter().zip(matches).map(|(pair, is_equal)| {
            match pair.is_operand_nullable || pair.is_column_nullable {
                true => is_equal.is_not_false(),
                false => is_equal,
            }
        });
        let may_match: Vec<_> = may_match.collect();
        let operands = pairs.iter().filter(|pair| pair.is_operand_nullable);
        let columns = pairs.iter().filter(|pair| pair.is_column_nullable);
        let null_operand = disjunction(operands.map(|pair| pair.operand.clone().is_null()));
        let null_column = disjunction(columns.map(|pair| pair.column.clone().is_null()));

        let mut marks = Vec::new();
        if let Some(has_null) = null_operand {
            let mut rows = rows.clone();
            let key = has_null.eq(rows.append(lit(true), self.names)?);
            let on = [may_match.clone(), vec![key]].concat();
            marks.extend(self.find_match(outer, &rows, on, JoinType::LeftMark)?);
        }
        if let Some(has_null) = null_column {
            let key = outer.append(lit(true), self.names)?.eq(has_null);
            let on = [may_match, vec![key]].concat();
            marks.extend(self.find_match(outer, rows, on, JoinType::LeftMark)?);
        }
        Ok(disjunction(marks).unwrap_or(lit(false)))
    }
}

fn three_valued(is_true: Expr, is_unknown: Expr) -> Expr {
    let unknown = lit(ScalarValue::Boolean(None));
    case(
        vec![(is_true, lit(true)), (is_unknown, unknown)],
        Some(lit(false)),
    )
}
