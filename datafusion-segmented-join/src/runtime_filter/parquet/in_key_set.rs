//! A key set as a Parquet row filter.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};

use crate::table::{KeySet, Keys};

/// Skipping scattered rows is slower than decoding them, unless runs begin at most this often.
const MAX_RUNS_PER_ROW: f64 = 0.025;

/// True for the values that a key set may hold. True for all where skipping the others would not pay,
/// and once the join has ended.
pub struct InKeySet {
    pub column: PhysicalExprRef,
    pub set: Weak<KeySet>,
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
        let mut present = set.contains(&keys);
        if f64::from(runs(&present)) > MAX_RUNS_PER_ROW * present.len() as f64 {
            present = BooleanBuffer::new_set(present.len());
        }
        let present = BooleanArray::new(present, None);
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

/// About how many runs of set bits begin after a clear one.
fn runs(bits: &BooleanBuffer) -> u32 {
    let starts = |word: u64| (word >> 1 & !word).count_ones();
    bits.bit_chunks().iter().map(starts).sum()
}
