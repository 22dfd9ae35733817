//! Tells the probe side's scans which keys the build side has, so that they can skip data.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Operator};
use datafusion::physical_expr::expressions::{
    BinaryExpr, DynamicFilterPhysicalExpr, in_list, is_null, lit,
};
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef, conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use parking_lot::Mutex;

use crate::join::JoinSpec;

/// Listing keys takes a scalar for each row, so it is tried on small build sides only.
const MAX_LISTED_ROWS: usize = 2048;

/// Sees every build batch before any is dropped or spilled, and publishes once.
pub struct KeyFilter {
    target: Arc<DynamicFilterPhysicalExpr>,
    spec: Arc<JoinSpec>,
    probe_schema: SchemaRef,
    max_listed: usize,
    max_listed_bytes: usize,
    keys: Vec<Key>,
}

struct Key {
    probe: PhysicalExprRef,
    probe_type: DataType,
    build_column: usize,
    seen: Mutex<Seen>,
}

struct Seen {
    min: MinAccumulator,
    max: MaxAccumulator,
    /// `None` once there are too many.
    values: Option<HashSet<ScalarValue>>,
    rows: usize,
    has_null: bool,
}

impl KeyFilter {
    /// `None` unless something beneath the probe input would use the filter.
    pub fn new(
        join: &HashJoinExec,
        spec: &Arc<JoinSpec>,
        options: &ConfigOptions,
    ) -> Result<Option<Self>> {
        let produced = join.dynamic_expressions_produced().pop();
        let Some(Ok(target)) =
            produced.map(|filter| Arc::downcast::<DynamicFilterPhysicalExpr>(filter))
        else {
            return Ok(None);
        };
        if spec.emits_unmatched_probe_rows() || !is_used(join.right(), target.expression_id())? {
            return Ok(None);
        }
        let probe_schema = join.right().schema();
        let mut keys = Vec::new();
        for ((_, probe), &build_column) in join.on().iter().zip(&spec.build.key_columns) {
            let probe_type = probe.data_type(&probe_schema)?;
            if has_plain_order(&probe_type) {
                let build_type = spec.build.schema.field(build_column).data_type();
                let seen = Mutex::new(Seen {
                    min: MinAccumulator::try_new(build_type)?,
                    max: MaxAccumulator::try_new(build_type)?,
                    values: Some(HashSet::new()),
                    rows: 0,
                    has_null: false,
                });
                keys.push(Key {
                    probe: probe.clone(),
                    probe_type,
                    build_column,
                    seen,
                });
            }
        }
        Ok(Some(Self {
            target,
            spec: spec.clone(),
            probe_schema,
            max_listed: options
                .optimizer
                .hash_join_inlist_pushdown_max_distinct_values,
            max_listed_bytes: options.optimizer.hash_join_inlist_pushdown_max_size,
            keys,
        }))
    }

    pub fn observe(&self, build: &RecordBatch) -> Result<()> {
        self.keys
            .iter()
            .try_for_each(|key| self.observe_key(key, build.column(key.build_column)))
    }

    fn observe_key(&self, key: &Key, column: &ArrayRef) -> Result<()> {
        // The scan of the column happens outside the lock.
        let (mut min, mut max) = (
            MinAccumulator::try_new(column.data_type())?,
            MaxAccumulator::try_new(column.data_type())?,
        );
        min.update_batch(std::slice::from_ref(column))?;
        max.update_batch(std::slice::from_ref(column))?;
        let mut seen = key.seen.lock();
        seen.min.update_batch(&[min.evaluate()?.to_array()?])?;
        seen.max.update_batch(&[max.evaluate()?.to_array()?])?;
        seen.has_null |= column.null_count() > 0;
        seen.rows += column.len();
        let is_small = seen.rows <= MAX_LISTED_ROWS;
        if let Some(mut values) = seen.values.take().filter(|_| is_small) {
            for row in (0..column.len()).filter(|&row| column.is_valid(row)) {
                values.insert(ScalarValue::try_from_array(column, row)?);
            }
            let bytes: usize = values.iter().map(ScalarValue::size).sum();
            seen.values = (values.len() <= self.max_listed && bytes <= self.max_listed_bytes)
                .then_some(values);
        }
        Ok(())
    }

    /// Call only when the whole build side has been observed.
    pub fn publish(&self) -> Result<()> {
        let predicates = self.keys.iter().map(|key| self.predicate(key));
        self.target
            .update(conjunction(predicates.collect::<Result<Vec<_>>>()?))?;
        self.target.mark_complete();
        Ok(())
    }

    fn predicate(&self, key: &Key) -> Result<PhysicalExprRef> {
        let mut seen = key.seen.lock();
        if self.spec.null_aware && seen.has_null {
            return Ok(lit(true));
        }
        let binary =
            |left, op, right| Arc::new(BinaryExpr::new(left, op, right)) as PhysicalExprRef;
        let literal = |value: &ScalarValue| value.cast_to(&key.probe_type).map(lit);
        let (min, max) = (seen.min.evaluate()?, seen.max.evaluate()?);
        let mut predicate = lit(false);
        if !min.is_null() {
            let above = binary(key.probe.clone(), Operator::GtEq, literal(&min)?);
            let below = binary(key.probe.clone(), Operator::LtEq, literal(&max)?);
            predicate = binary(above, Operator::And, below);
            if let Some(values) = &seen.values {
                let mut values: Vec<_> = values.iter().collect();
                values.sort_by(|left, right| {
                    left.partial_cmp(right).unwrap_or(std::cmp::Ordering::Equal)
                });
                let list = values.into_iter().map(literal).collect::<Result<_>>()?;
                let listed = in_list(key.probe.clone(), list, &false, &self.probe_schema)?;
                predicate = binary(predicate, Operator::And, listed);
            }
        }
        if self.spec.null_aware || self.spec.null_keys_can_match() && seen.has_null {
            predicate = binary(predicate, Operator::Or, is_null(key.probe.clone())?);
        }
        Ok(predicate)
    }
}

/// Floats are left out: the join's equality (NaN, -0.0) is not that of Parquet's statistics.
pub fn has_plain_order(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Dictionary(_, values) => has_plain_order(values),
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView => true,
        Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..) => true,
        other => other.is_numeric() && !other.is_floating(),
    }
}

fn is_used(probe: &Arc<dyn ExecutionPlan>, id: Option<u64>) -> Result<bool> {
    probe.exists(|node| has_expression(node, |part| id.is_some() && part.expression_id() == id))
}

/// Whether any part of `node`'s own expressions is `wanted`.
pub fn has_expression(
    node: &Arc<dyn ExecutionPlan>,
    wanted: impl Fn(&PhysicalExprRef) -> bool,
) -> Result<bool> {
    let mut found = false;
    node.apply_expressions(&mut |root| {
        found |= root.exists(|part| Ok(wanted(part)))?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}
