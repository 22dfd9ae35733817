//! Applies Iceberg's equality deletes, by a null-safe anti join for each list of columns.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::Session;
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, Column as ColumnExpr};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_joins_common::Plan;

use super::{Chosen, FileScan};
use crate::snapshot::{Column, EqualityDeletes};

pub(super) async fn without_deleted(
    state: &dyn Session,
    mut data: FileScan<'_>,
    deletes: &[EqualityDeletes],
) -> Result<Plan> {
    if deletes.is_empty() {
        return data.plan(state).await;
    }
    let mut oldest: HashMap<&str, i64> = HashMap::new();
    for file in data.files.iter().map(Chosen::file) {
        let sequence = oldest.entry(&file.partition).or_insert(file.sequence);
        *sequence = file.sequence.min(*sequence);
    }
    let oldest_of_all = oldest.values().min();
    let mut joins = Vec::new();
    for deletes in deletes {
        let applies = |chosen: &Chosen| {
            let oldest = match deletes.is_by_partition {
                true => oldest.get(chosen.file().partition.as_str()),
                false => oldest_of_all,
            };
            oldest.is_some_and(|&oldest| oldest < chosen.file().sequence)
        };
        let files = (0..deletes.files.files.len()).map(|index| Chosen::new(&deletes.files, index));
        let files: Vec<_> = files.filter(applies).collect();
        joins.extend((!files.is_empty()).then_some((deletes, files)));
    }
    if joins.is_empty() {
        return data.plan(state).await;
    }

    let wanted = data.output.len();
    for column in joins.iter().flat_map(|it| &it.0.columns) {
        if !data.output.iter().any(|it| it.key == column.key) {
            let known = data.bucket_keys.iter().find(|it| it.key == column.key);
            data.output
                .push(known.cloned().unwrap_or_else(|| hidden(column)));
        }
    }
    // In the order of the files, so that a plan is the same each time and its tables can be cached.
    let mut seen = HashSet::new();
    let partitions = data.files.iter().map(|it| it.file().partition.as_str());
    let origins: HashMap<_, _> = partitions.filter(|it| seen.insert(*it)).zip(0..).collect();
    let data = FileScan {
        origins: Some(&origins),
        ..data
    };
    let mut plan = data.plan(state).await?;
    for (deletes, files) in joins {
        let position = |column: &Column| data.output.iter().position(|it| it.key == column.key);
        let keys: Vec<_> = deletes.columns.iter().filter_map(position).collect();
        let deleted = FileScan {
            output: keys.iter().map(|&key| data.output[key].clone()).collect(),
            bucket_keys: &[],
            origins: Some(&origins),
            files,
        };
        let deleted = deleted.plan(state).await?;
        plan = anti_join(deleted, plan, keys, deletes.is_by_partition)?;
    }
    let schema = plan.schema();
    let output = (0..wanted).map(|at| (column(&plan, at), schema.field(at).name().clone()));
    let output: Vec<_> = output.collect();
    Ok(Arc::new(ProjectionExec::try_new(output, plan)?))
}

/// A column that queries do not know, such as a dropped one, under a name that none of theirs has.
fn hidden(column: &Column) -> Column {
    let mut column = column.clone();
    column.mapping.name = format!("__lake_field_{}", column.key);
    column
}

fn column(plan: &Plan, index: usize) -> PhysicalExprRef {
    Arc::new(ColumnExpr::new(plan.schema().field(index).name(), index))
}

/// Both inputs end with a sequence and a partition. `deleted` has the columns `keys` of `data` first.
fn anti_join(deleted: Plan, data: Plan, keys: Vec<usize>, is_by_partition: bool) -> Result<Plan> {
    let sequences = (keys.len(), data.schema().fields().len() - 2);
    let partitions = is_by_partition.then_some((sequences.0 + 1, sequences.1 + 1));
    let on = keys.into_iter().enumerate().chain(partitions);
    let on = on.map(|(left, right)| (column(&deleted, left), column(&data, right)));
    let names = ["deleted_at", "written_at"];
    let [deleted_at, written_at] = [0, 1].map(|at| Arc::new(ColumnExpr::new(names[at], at)));
    let sides = [
        (sequences.0, JoinSide::Left),
        (sequences.1, JoinSide::Right),
    ];
    let fields = names.map(|name| Field::new(name, DataType::Int64, true));
    let is_later = JoinFilter::new(
        Arc::new(BinaryExpr::new(deleted_at, Operator::Gt, written_at)),
        sides
            .map(|(index, side)| ColumnIndex { index, side })
            .into(),
        Arc::new(Schema::new(fields.to_vec())),
    );
    Ok(Arc::new(HashJoinExec::try_new(
        deleted.clone(),
        data.clone(),
        on.collect(),
        Some(is_later),
        &JoinType::RightAnti,
        None,
        PartitionMode::Auto,
        NullEquality::NullEqualsNull,
        false,
    )?))
}
