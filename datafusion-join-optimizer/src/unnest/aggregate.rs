//! Aggregates and `DISTINCT`: the keys join the groups.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, GroupingSet, bitwise_and, cast, lit,
};

use super::Unnester;
use super::build;
use super::flat::Flat;
use super::outer_aggregates::{as_local, is_outer};

impl Unnester<'_> {
    pub(super) fn aggregate(&self, mut input: Flat, aggregate: &Aggregate) -> Result<Flat> {
        if let Some(call) = aggregate.aggr_expr.iter().find(|call| is_outer(call)) {
            let call = as_local(call)?;
            return not_impl_err!(
                "{} in a subquery reads only outer columns, so it aggregates the outer query: \
                 that must be the query just outside, in an aggregating select list or HAVING",
                call.human_display()
            );
        }
        let groups = grouping_set_to_exprlist(&aggregate.group_expr)?;
        let groups: Vec<Expr> = groups.into_iter().cloned().collect();
        let exprs = [groups.as_slice(), &aggregate.aggr_expr].concat();
        let exprs = self.evaluate_all(&mut input, &exprs)?;
        if let ([], [call]) = (&groups[..], &exprs[..])
            && self.keep_extreme(&mut input, call)?
        {
            return Ok(input);
        }
        let mut values = self.partition(&mut input, exprs)?;
        let calls = values.split_off(groups.len());
        let [Expr::GroupingSet(sets)] = aggregate.group_expr.as_slice() else {
            let columns = input.store(values, self.names)?;
            return self.group(input, columns, calls);
        };

        // Two groups that now read the same column must stay two.
        let (copies, columns) = self.names.alias_all(values);
        input.plan = build::extend(input.plan, copies)?;
        let sets = positions_in_sets(sets, &groups)?;
        let id_type = aggregate.schema.field(groups.len()).data_type();
        self.grouping_sets(input, columns, sets, calls, id_type)
    }

    pub(super) fn distinct(&self, mut input: Flat) -> Result<Flat> {
        let columns = input.columns.clone();
        let columns = self.partition(&mut input, columns)?;
        let columns = input.store(columns, self.names)?;
        self.group(input, columns, Vec::new())
    }

    /// Aggregates a partitioned `input`. The result's columns are `groups`, then `calls`.
    pub(super) fn group(&self, input: Flat, groups: Vec<Expr>, calls: Vec<Expr>) -> Result<Flat> {
        let is_padded = groups.is_empty() && !calls.is_empty() && !input.keys.is_empty();
        let (aliased, mut results) = self.names.alias_all(calls.clone());
        if is_padded {
            for (result, call) in results.iter_mut().zip(&calls) {
                let Expr::AggregateFunction(function) = call else {
                    continue;
                };
                let data_type = call.get_type(input.plan.schema())?;
                let of_no_rows = function.func.default_value(&data_type)?;
                if !of_no_rows.is_null() {
                    *result = coalesce(vec![result.clone(), lit(of_no_rows)]);
                }
            }
        }
        let all_groups = [input.key_columns(), groups.clone()].concat();
        Ok(Flat {
            plan: build::aggregate(input.plan, all_groups, aliased)?,
            columns: [groups, results].concat(),
            keys: input.keys,
            is_padded,
            has_domain: input.has_domain && !is_padded,
            ..Flat::default()
        })
    }

    /// An empty set yields a row even for an outer row that has no input, so each is a plain aggregate
    /// of its own, in a union with the other sets.
    fn grouping_sets(
        &self,
        mut input: Flat,
        groups: Vec<Expr>,
        mut sets: Vec<Vec<usize>>,
        calls: Vec<Expr>,
        id_type: &DataType,
    ) -> Result<Flat> {
        let keys = input.key_columns();
        let is_total = |set: &mut Vec<usize>| set.is_empty() && !keys.is_empty();
        let totals = sets.extract_if(.., is_total).count();
        if totals > 0 {
            input.plan = super::shared::for_rereading(input.plan)?;
        }
        // The keys come first in each set, and so add only high bits to the grouping id.
        let all_bits = u64::MAX.checked_shr(64 - groups.len().min(64) as u32);
        let all_bits = lit(all_bits.unwrap_or(0));
        let mut parts = Vec::new();
        if !sets.is_empty() {
            let columns_of = |set: Vec<usize>| {
                let columns = set.into_iter().map(|i| groups[i].clone());
                keys.iter().cloned().chain(columns).collect()
            };
            let sets = GroupingSet::GroupingSets(sets.into_iter().map(columns_of).collect());
            let (aliased, results) = self.names.alias_all(calls.clone());
            let sets = vec![Expr::GroupingSet(sets)];
            let mut part = Flat {
                plan: build::aggregate(input.plan.clone(), sets, aliased)?,
                keys: input.keys.clone(),
                has_domain: input.has_domain,
                ..Flat::default()
            };
            let id = build::column(Aggregate::INTERNAL_GROUPING_ID);
            let id = bitwise_and(cast(id, DataType::UInt64), all_bits.clone());
            let (id, id_column) = self.names.alias(cast(id, id_type.clone()));
            let kept = [keys.clone(), groups.clone(), vec![id], results.clone()].concat();
            part.plan = build::project(part.plan, kept)?;
            part.columns = [groups.clone(), vec![id_column], results].concat();
            parts.push(part);
        }
        for _ in 0..totals {
            let mut columns = Vec::new();
            for group in &groups {
                let data_type = group.get_type(input.plan.schema())?;
                columns.push(lit(ScalarValue::try_new_null(&data_type)?));
            }
            columns.push(cast(all_bits.clone(), id_type.clone()));
            let mut total = match calls.is_empty() {
                true => self.unit(),
                false => self.group(input.clone(), Vec::new(), calls.clone())?,
            };
            total.columns.splice(..0, columns);
            parts.push(total);
        }
        self.concatenate(parts)
    }
}

/// Spells `sets` out, as positions in `groups`. The groups first appear in their own order.
fn positions_in_sets(sets: &GroupingSet, groups: &[Expr]) -> Result<Vec<Vec<usize>>> {
    /// DataFusion's own limit on grouping sets is 4,096.
    const MAX_CUBE_COLUMNS: usize = 12;
    let positions = |set: &[Expr]| {
        let is_in_set = |i: &usize| set.contains(&groups[*i]);
        (0..groups.len()).filter(is_in_set).collect()
    };
    Ok(match sets {
        GroupingSet::GroupingSets(sets) => sets.iter().map(|set| positions(set)).collect(),
        GroupingSet::Rollup(all) => (0..=all.len())
            .rev()
            .map(|n| positions(&all[..n]))
            .collect(),
        GroupingSet::Cube(all) if all.len() > MAX_CUBE_COLUMNS => {
            return not_impl_err!(
                "a CUBE with a subquery can have at most {MAX_CUBE_COLUMNS} columns"
            );
        }
        GroupingSet::Cube(all) => {
            let subset = |bits: usize| {
                let chosen = all.iter().enumerate().filter(|(i, _)| bits >> i & 1 == 1);
                positions(&chosen.map(|(_, it)| it.clone()).collect::<Vec<_>>())
            };
            (0..1 << all.len()).rev().map(subset).collect()
        }
    })
}
