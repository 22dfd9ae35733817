//! Windows, `ORDER BY`, `LIMIT` and `DISTINCT ON`: the keys join the partitions.

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    DistinctOn, Expr, ExprFunctionExt, Limit, LogicalPlan, Sort, SortExpr, Window, WindowFrame,
    cast, lit,
};

use super::flat::{Flat, sorted};
use super::{Unnester, build};

impl Unnester<'_> {
    pub(super) fn window(&self, flat: &mut Flat, window: &Window) -> Result<()> {
        let calls = self.evaluate_all(flat, &window.window_expr)?;
        let calls = self.partition(flat, calls)?;
        let results = self.add_windows(flat, calls)?;
        flat.columns.extend(results);
        Ok(())
    }

    fn add_windows(&self, flat: &mut Flat, mut calls: Vec<Expr>) -> Result<Vec<Expr>> {
        for call in &mut calls {
            if let Expr::WindowFunction(call) = call {
                // DataFusion can lose track of a sort by a computed partition.
                let own = flat.store(take(&mut call.params.partition_by), self.names)?;
                call.params.partition_by = build::unique([flat.key_columns(), own].concat());
            }
        }
        let (aliased, results) = self.names.alias_all(calls);
        let window = Window::try_new(aliased, Arc::new(take(&mut flat.plan)))?;
        flat.plan = LogicalPlan::Window(window);
        Ok(results)
    }

    pub(super) fn sort(&self, flat: &mut Flat, sort: &Sort) -> Result<()> {
        self.order_by(flat, &sort.expr)?;
        match sort.fetch {
            Some(rows) => self.limit(flat, None, Some(lit(rows as i64))),
            None => Ok(()),
        }
    }

    fn order_by(&self, flat: &mut Flat, order: &[SortExpr]) -> Result<()> {
        let exprs: Vec<_> = order.iter().map(|it| it.expr.clone()).collect();
        let exprs = self.evaluate_all(flat, &exprs)?;
        let order = order.iter().zip(exprs).map(|(it, expr)| it.with_expr(expr));
        let can_differ = |it: &SortExpr| it.expr.any_column_refs() || it.expr.is_volatile();
        flat.order = order.filter(can_differ).collect();
        Ok(())
    }

    pub(super) fn limit_node(&self, limit: &Limit) -> Result<Flat> {
        // These refuse a negative count.
        limit.get_skip_type()?;
        limit.get_fetch_type()?;
        let mut flat = self.flatten_in_order(&limit.input)?;
        let mut count = |expr: &Option<Box<Expr>>| {
            let evaluated = expr.as_ref().map(|it| self.evaluate(&mut flat, it));
            evaluated.transpose()
        };
        let (skip, fetch) = (count(&limit.skip)?, count(&limit.fetch)?);
        self.limit(&mut flat, skip, fetch)?;
        Ok(flat)
    }

    /// Like [`Self::flatten`], and learns the order even of a sort that reads no variable.
    #[recursive::recursive]
    fn flatten_in_order(&self, plan: &LogicalPlan) -> Result<Flat> {
        match plan {
            LogicalPlan::Sort(_) => self.push_down(plan),
            LogicalPlan::Projection(it) => self.unary(plan, self.flatten_in_order(&it.input)?),
            LogicalPlan::SubqueryAlias(it) => self.unary(plan, self.flatten_in_order(&it.input)?),
            _ => self.flatten(plan),
        }
    }

    fn limit(&self, flat: &mut Flat, skip: Option<Expr>, fetch: Option<Expr>) -> Result<()> {
        let is_literal = |count: &Expr| matches!(count, Expr::Literal(..));
        let is_first_row = skip.iter().all(|it| *it == lit(0_i64)) && fetch == Some(lit(1_i64));
        if is_first_row && self.keep_first_match(flat, flat.order.clone())? {
            let has_row = flat.append(lit(true), self.names)?;
            flat.residual.push(has_row);
            return Ok(());
        }
        let are_literals = skip.iter().chain(&fetch).all(is_literal);
        let skip_or_zero = skip
            .clone()
            .map_or(lit(0_i64), |it| coalesce(vec![it, lit(0_i64)]));
        let fetch_or_all = fetch
            .clone()
            .map_or(lit(i64::MAX), |it| coalesce(vec![it, lit(i64::MAX)]));
        let counts = self.partition_in_order(flat, vec![skip_or_zero, fetch_or_all])?;
        if flat.keys.is_empty() && are_literals {
            flat.plan = LogicalPlan::Limit(Limit {
                skip: skip.map(Box::new),
                fetch: fetch.map(Box::new),
                input: Arc::new(sorted(take(&mut flat.plan), flat.order.clone())),
            });
            return Ok(());
        }
        let number = cast(self.number_rows(flat, Vec::new())?, DataType::Int64);
        let conditions = match skip {
            None => vec![number.lt_eq(counts[1].clone())],
            Some(_) => vec![
                number.clone().gt(counts[0].clone()),
                (number - counts[0].clone()).lt_eq(counts[1].clone()),
            ],
        };
        flat.restrict(conditions, self.names)
    }

    pub(super) fn distinct_on(&self, flat: &mut Flat, distinct: &DistinctOn) -> Result<()> {
        self.order_by(flat, distinct.sort_expr.as_deref().unwrap_or_default())?;
        let groups = self.evaluate_all(flat, &distinct.on_expr)?;
        let groups = self.partition_in_order(flat, groups)?;
        let groups = flat.store(groups, self.names)?;
        let number = self.number_rows(flat, groups)?;
        flat.restrict(vec![number.eq(lit(1_u64))], self.names)?;
        self.select(flat, &distinct.select_expr)
    }

    /// Like [`Self::partition`], and computes the order into columns.
    fn partition_in_order(&self, flat: &mut Flat, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        let count = exprs.len();
        let order = flat.order.iter().map(|it| it.expr.clone());
        let all = exprs.into_iter().chain(order).collect();
        let mut exprs = self.partition(flat, all)?;
        let columns = flat.store(exprs.split_off(count), self.names)?;
        for (sort, column) in flat.order.iter_mut().zip(columns) {
            sort.expr = column;
        }
        Ok(exprs)
    }

    /// Numbers the rows of each outer row, and of each of `groups`, from 1.
    fn number_rows(&self, flat: &mut Flat, groups: Vec<Expr>) -> Result<Expr> {
        let call = row_number()
            .partition_by(groups)
            .order_by(flat.order.clone())
            .window_frame(WindowFrame::new(Some(true)))
            .build()?;
        Ok(self.add_windows(flat, vec![call])?.remove(0))
    }
}
