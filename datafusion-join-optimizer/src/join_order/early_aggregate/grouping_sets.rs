//! Groups once by all the keys of a `ROLLUP`, `CUBE` or `GROUPING SETS`, and hands each state to every set.
//!
//! ```text
//! AggregateExec: Final                           AggregateExec: Final
//!   AggregateExec: Partial, (a, b), (a), ()  =>    ProjectionExec: NULL for the keys that a set leaves out
//!     rows                                           CrossJoinExec
//!                                                      one row for each set
//!                                                      AggregateExec: Partial, (a, b)
//!                                                        rows
//! ```

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::compute::concat;
use datafusion::common::Result;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{CaseExpr, lit};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, PhysicalGroupBy, evaluate_group_by};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;

use super::{MAX_COST_SHARE, PartialAggregate, is_plain, named_column};
use crate::join_order::{JoinOptimizer, Plan, cost};

impl JoinOptimizer<'_> {
    /// The output of `aggregate` from that of `finest`, which groups by all its keys, if that clearly
    /// pays. `moved` is that output from beneath some joins.
    pub(super) fn group_once(
        &mut self,
        aggregate: &AggregateExec,
        finest: &PartialAggregate,
        moved: Option<Plan>,
    ) -> Result<Option<Plan>> {
        let keys = aggregate.group_expr();
        let schema = aggregate.schema();
        let partitions = self.options.execution.target_partitions;
        let Some((own, share)) = finest.cost(partitions, &mut self.estimator) else {
            return Ok(None);
        };
        let before = own * keys.groups().len() as f64;
        let after = own + before * share;
        let pays = after <= before * MAX_COST_SHARE && cost::is_clear_gain(before, after);
        let mut key_types = schema.fields()[..keys.expr().len()].iter();
        let states = match moved {
            _ if !key_types.all(|it| is_plain(it.data_type())) => return Ok(None),
            Some(states) => states,
            None if pays => finest.aggregate()?,
            None => return Ok(None),
        };

        let sets = sets_of(keys)?;
        let first_state = sets.schema().fields().len();
        let pairs: Plan = Arc::new(CrossJoinExec::new(sets, states));
        let column = |index| named_column(&pairs, index).0;
        let mut columns: Vec<PhysicalExprRef> = Vec::new();
        for (key, (null, _)) in keys.null_expr().iter().enumerate() {
            let value = column(first_state + key);
            columns.push(match keys.groups().iter().any(|absent| absent[key]) {
                true => Arc::new(CaseExpr::try_new(
                    None,
                    vec![(column(key), null.clone())],
                    Some(value),
                )?),
                false => value,
            });
        }
        columns.push(column(first_state - 1));
        columns
            .extend((first_state + keys.expr().len()..pairs.schema().fields().len()).map(column));
        let names = schema.fields().iter().map(|field| field.name().clone());
        let expanded: Plan = Arc::new(ProjectionExec::try_new(
            columns.into_iter().zip(names),
            pairs,
        )?);
        if keys.groups().iter().all(|absent| absent.contains(&false)) {
            return Ok(Some(expanded));
        }
        // The grand total has its row even if there is no other.
        let nothing = Arc::new(EmptyExec::new(aggregate.input().schema()));
        let totals = replace_children_if_necessary(Arc::new(aggregate.clone()), vec![nothing])?;
        UnionExec::try_new(vec![expanded, totals]).map(Some)
    }
}

/// A row for each set: whether it leaves out each key, and then its grouping id.
fn sets_of(keys: &PhysicalGroupBy) -> Result<Plan> {
    let flags = |is_absent| vec![(lit(is_absent), String::new()); keys.expr().len()];
    let flags = PhysicalGroupBy::new(flags(false), flags(true), keys.groups().to_vec(), true);
    let any_row: ArrayRef = Arc::new(BooleanArray::from(vec![true]));
    let rows = evaluate_group_by(&flags, &RecordBatch::try_from_iter([("", any_row)])?)?;
    let columns = (0..=keys.expr().len()).map(|column| {
        let values: Vec<_> = rows.iter().map(|row| row[column].as_ref()).collect();
        Ok((format!("__set_{column}"), concat(&values)?))
    });
    let sets = RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?;
    let schema = sets.schema();
    Ok(MemorySourceConfig::try_new_exec(
        &[vec![sets]],
        schema,
        None,
    )?)
}
