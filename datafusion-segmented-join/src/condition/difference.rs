//! Bounds on the difference or the sum of the two sides, as in `abs(a.x - b.x) <= 5`.
//!
//! Moving a term across a comparison could overflow or round. So the index works in `f64`, with a
//! tolerance in favour of each pair, and the comparison as it was written has the last word.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Literal};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion_joins_common::cast::{INTERVAL_LENGTH, is_lossless, without_float_key};

use super::Operands;
use super::bound::as_less_than;

/// Shares of a term's size, well above the rounding of a few operations.
const F64_TOLERANCE: f64 = 1.0 / (1u64 << 47) as f64;
const F32_TOLERANCE: f64 = 1.0 / (1u64 << 19) as f64;
const SECONDS_PER_DAY: f64 = 86_400.0;

/// An expression and its factor. Dates, times and intervals count in seconds.
pub type Term = (PhysicalExprRef, f64);

/// Holds if its three terms add up to zero or more.
#[derive(Clone, Debug)]
pub struct Difference {
    pub operands: [Term; 2],
    pub limit: Term,
    pub limit_side: usize,
    pub tolerance: f64,
    /// How far the measure as written may be from the true one.
    pub slack: f64,
    /// Whether it bounds an absolute value, which NaN or an infinity in an operand never meets.
    pub is_absolute: bool,
    /// The size from which the sum of the operands wraps around, and may then meet any bound.
    pub wraps_at: f64,
}

impl Difference {
    /// The bounds that `expr` implies.
    pub(super) fn of(expr: &PhysicalExprRef, operands: &Operands) -> Vec<Self> {
        let equality = expr.downcast_ref::<BinaryExpr>();
        let inequalities = match equality.filter(|it| *it.op() == Operator::Eq) {
            Some(it) => vec![[it.left(), it.right()], [it.right(), it.left()]],
            None => Vec::from_iter(as_less_than(expr).map(|(pair, _)| pair)),
        };
        let bounds = inequalities.into_iter().filter_map(|[lesser, greater]| {
            Self::new(greater, lesser, 1.0, operands)
                .or_else(|| Self::new(lesser, greater, -1.0, operands))
        });
        bounds.flatten().collect()
    }

    /// The bounds for `sign * (measure - limit) >= 0`.
    fn new(
        measure: &PhysicalExprRef,
        limit: &PhysicalExprRef,
        sign: f64,
        operands: &Operands,
    ) -> Option<Vec<Self>> {
        let limit_side = operands.side_of(limit)?;
        let (mut inner, mut is_absolute, mut has_length) = (measure, false, false);
        let (mut tolerance, mut slack) = (F64_TOLERANCE, 0.0);
        let (sum, sum_type) = loop {
            inner = without_float_key(inner);
            let data_type = operands.type_of(inner)?;
            match data_type {
                DataType::Float32 => tolerance = F32_TOLERANCE,
                DataType::Float16 => return None,
                _ => {}
            }
            inner = if let Some(sum) = inner.downcast_ref::<BinaryExpr>() {
                break (sum, data_type);
            } else if let Some(cast) = inner.downcast_ref::<CastExpr>() {
                let from = operands.type_of(cast.expr())?;
                let keeps_value = match (&from, &data_type) {
                    (DataType::Duration(_), DataType::Interval(_)) => has_length,
                    _ => {
                        from.is_numeric()
                            && data_type.is_numeric()
                            && (data_type.is_floating() || is_lossless(&from, &data_type))
                    }
                };
                keeps_value.then(|| cast.expr())?
            } else {
                let call = inner.downcast_ref::<ScalarFunctionExpr>()?;
                is_absolute |= call.name() == "abs";
                has_length |= call.name() == INTERVAL_LENGTH;
                match (call.name(), call.args()) {
                    ("abs" | INTERVAL_LENGTH, [value]) => value,
                    ("date_part", [part, value]) if is_epoch(part) => {
                        let is_duration = matches!(operands.type_of(value)?, DataType::Duration(_));
                        // DataFusion cuts most durations down to whole seconds.
                        slack = 1.0;
                        is_duration.then_some(value)?
                    }
                    _ => return None,
                }
            };
        };
        let right_factor = match sum.op() {
            Operator::Plus => 1.0,
            Operator::Minus => -1.0,
            _ => return None,
        };
        let types = [
            operands.type_of(sum.left())?,
            operands.type_of(sum.right())?,
        ];
        let is_plain = |it: &DataType| it.is_numeric() && !it.is_unsigned_integer();
        let unit = match (&types, &sum_type) {
            ([DataType::Date32, DataType::Date32], DataType::Int64) => 1.0 / SECONDS_PER_DAY,
            ([DataType::Timestamp(..), DataType::Timestamp(..)], DataType::Duration(_)) => 1.0,
            _ if types.iter().all(is_plain) => 1.0,
            _ => return None,
        };
        let ([build, probe], is_swapped) = operands.by_side([sum.left(), sum.right()])?;
        let bits = sum_type.primitive_width().filter(|_| sum_type.is_integer());
        let bound = |direction: f64| {
            let mut factors = [unit * direction, unit * direction * right_factor];
            if is_swapped {
                factors.reverse();
            }
            Self {
                operands: [(build.clone(), factors[0]), (probe.clone(), factors[1])],
                limit: (limit.clone(), -sign),
                limit_side,
                tolerance,
                slack,
                is_absolute,
                wraps_at: bits.map_or(f64::INFINITY, |bytes| 2f64.powi(8 * bytes as i32 - 1)),
            }
        };
        match is_absolute {
            false => Some(vec![bound(sign)]),
            // A distance of at least so much is one bound or the other.
            true => (sign < 0.0).then(|| vec![bound(1.0), bound(-1.0)]),
        }
    }
}

fn is_epoch(part: &PhysicalExprRef) -> bool {
    let text = part
        .downcast_ref()
        .map(Literal::value)
        .and_then(ScalarValue::try_as_str);
    text.flatten()
        .is_some_and(|it| it.eq_ignore_ascii_case("epoch"))
}
