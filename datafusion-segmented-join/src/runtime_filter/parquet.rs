//! Moves very selective filters into a Parquet scan, which then decodes other columns only for the
//! rows that pass.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileScanConfigBuilder, FileSource, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{
    DynamicFilterTracking, PhysicalExpr, PhysicalExprRef, conjunction,
};
use datafusion::physical_plan::ExecutionPlan;

use super::{Filter, Publisher};
use crate::table::{KeySet, Keys};

/// Skipping scattered rows is slower than decoding them, unless at most this share is left.
const MAX_SHARE: f64 = 0.02;

fn as_parquet(node: &Arc<dyn ExecutionPlan>) -> Option<(&FileScanConfig, &ParquetSource)> {
    let scan = node.downcast_ref::<DataSourceExec>()?;
    scan.downcast_to_file_source()
        .filter(|_| node.fetch().is_none() && node.schema().fields().len() > 1)
}

pub fn can_filter(node: &Arc<dyn ExecutionPlan>) -> bool {
    as_parquet(node).is_some()
}

/// `node` with the filters inside it, if its statistics say that they leave few rows.
pub fn filtered(
    node: &Arc<dyn ExecutionPlan>,
    filters: &[Filter],
    joins: &Arc<Publisher>,
) -> Option<Arc<dyn ExecutionPlan>> {
    let (config, source) = as_parquet(node)?;
    // The scan's pruning hints become row filters too, which is safe only for those that are final.
    let is_changing = |hint| {
        matches!(
            DynamicFilterTracking::classify(&hint),
            DynamicFilterTracking::Watching(_)
        )
    };
    if source.filter().is_some_and(is_changing)
        || !source.table_schema().virtual_columns().is_empty()
    {
        return None;
    }
    let statistics = config.statistics();
    let candidates = filters.iter().filter_map(|filter| {
        let column = source.projection()?.as_ref()[filter.column].expr.clone();
        let index = column.downcast_ref::<Column>()?.index();
        let (set, known) = (
            joins.set(filter.id)?,
            statistics.column_statistics.get(index)?,
        );
        let (low, high) = (known.min_value.get_value()?, known.max_value.get_value()?);
        let share = set.share_of(integer(low)?, integer(high)?)?;
        let set = Arc::downgrade(&set);
        Some((share, Arc::new(InKeySet { column, set }) as PhysicalExprRef))
    });
    let mut candidates: Vec<_> = candidates.collect();
    candidates.sort_by(|left, right| left.0.total_cmp(&right.0));

    let (mut left, mut predicates) = (1.0, Vec::new());
    for (share, predicate) in candidates {
        if left > MAX_SHARE {
            left *= share;
            predicates.push(predicate);
        }
    }
    if left > MAX_SHARE || predicates.len() >= node.schema().fields().len() {
        return None;
    }
    let predicate = conjunction(predicates.into_iter().chain(source.filter()));
    let source = source.with_predicate(predicate).with_pushdown_filters(true);
    let config = FileScanConfigBuilder::from(config.clone()).with_source(Arc::new(source));
    Some(DataSourceExec::from_data_source(config.build()))
}

fn integer(value: &ScalarValue) -> Option<i64> {
    match value.cast_to(&DataType::Int64) {
        Ok(ScalarValue::Int64(value)) => value,
        _ => None,
    }
}

/// True for the values that a key set may hold, and for all once its join has ended.
struct InKeySet {
    column: PhysicalExprRef,
    set: Weak<KeySet>,
}

impl PhysicalExpr for InKeySet {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(false)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let Some(set) = self.set.upgrade() else {
            return Ok(ColumnarValue::Scalar(true.into()));
        };
        let values = self.column.evaluate(batch)?.into_array(batch.num_rows())?;
        let keys = Keys::new(&RecordBatch::try_from_iter([("key", values)])?, &[0]);
        let present = BooleanArray::new(set.contains(&keys), None);
        Ok(ColumnarValue::Array(Arc::new(present)))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.column]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        let [column] = datafusion::common::utils::take_function_args("InKeySet", children)?;
        let set = self.set.clone();
        Ok(Arc::new(Self { column, set }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl fmt::Display for InKeySet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} IN (join keys)", self.column)
    }
}

impl fmt::Debug for InKeySet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl PartialEq for InKeySet {
    fn eq(&self, other: &Self) -> bool {
        self.column.eq(&other.column) && self.set.ptr_eq(&other.set)
    }
}

impl Eq for InKeySet {}

impl Hash for InKeySet {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.column.hash(state);
    }
}
