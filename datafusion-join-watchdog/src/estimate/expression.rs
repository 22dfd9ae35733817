//! What is known about the values of an expression, from the columns that it reads.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    self, BinaryExpr, CaseExpr, CastExpr, Literal, TryCastExpr,
};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;

use super::column::{Column, Spread, Values, number};

/// Functions that seldom give two values the same result.
const VALUE_KEEPING: [&str; 14] = [
    "abs",
    "btrim",
    "concat",
    "concat_ws",
    "initcap",
    "lower",
    "lpad",
    "ltrim",
    "md5",
    "nullif",
    "reverse",
    "rpad",
    "rtrim",
    "upper",
];

impl Column {
    /// The result of `expr` over `inputs`, if anything is known about it.
    pub fn of_expr(expr: &PhysicalExprRef, inputs: &[Self]) -> Option<Self> {
        if let Some(column) = expr.downcast_ref::<expressions::Column>() {
            return inputs.get(column.index()).cloned();
        }
        if is_constant(expr, inputs) {
            let mut constant = Self::of_type(&DataType::Null, None);
            constant.pin();
            return Some(constant);
        }
        if let Some(cast) = expr.downcast_ref::<CastExpr>() {
            Self::of_expr(cast.expr(), inputs)?.cast_to(cast.cast_type())
        } else if let Some(cast) = expr.downcast_ref::<TryCastExpr>() {
            Self::of_expr(cast.expr(), inputs)?.cast_to(cast.cast_type())
        } else if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            Self::of_binary(binary, inputs)
        } else if let Some(case) = expr.downcast_ref::<CaseExpr>() {
            // `coalesce` arrives in this form.
            let results = case.when_then_expr().iter().map(|(_, then)| then);
            Self::most_varied(results.chain(case.else_expr()), inputs)
        } else {
            let function = expr.downcast_ref::<ScalarFunctionExpr>()?;
            let keeps_values = VALUE_KEEPING.contains(&function.name());
            keeps_values.then(|| Self::most_varied(function.args(), inputs))?
        }
    }

    fn of_binary(binary: &BinaryExpr, inputs: &[Self]) -> Option<Self> {
        let operands = [binary.left(), binary.right()];
        let divisor = || Some(number(binary.right().downcast_ref::<Literal>()?.value())?.abs());
        match binary.op() {
            Operator::StringConcat => Self::most_varied(operands, inputs),
            // The difference of two columns, such as a delay in days, may have far fewer values.
            Operator::Plus | Operator::Minus | Operator::Multiply
                if operands.iter().any(|it| it.is::<Literal>()) =>
            {
                Self::most_varied(operands, inputs)
            }
            Operator::Modulo => {
                let (column, divisor) = (Self::of_expr(binary.left(), inputs)?, divisor()?);
                Some(column.with_at_most(divisor))
            }
            Operator::Divide => {
                let (column, divisor) = (Self::of_expr(binary.left(), inputs)?, divisor()?);
                let (min, max) = column.spread().range?;
                Some(column.with_at_most((max - min) / divisor + 1.0))
            }
            _ => None,
        }
    }

    /// Like the operand that has the most values. `None` if all are constants.
    fn most_varied<'a>(
        operands: impl IntoIterator<Item = &'a PhysicalExprRef>,
        inputs: &[Self],
    ) -> Option<Self> {
        let varying = operands.into_iter().filter(|it| !it.is::<Literal>());
        let columns: Option<Vec<_>> = varying.map(|it| Self::of_expr(it, inputs)).collect();
        let varying = columns?.into_iter().filter(|column| !column.is_constant);
        let values = |column: &Self| column.distinct().unwrap_or(f64::INFINITY);
        let mut column = varying.max_by(|a, b| values(a).total_cmp(&values(b)))?;
        column.null_share = None;
        let distinct = column.spread().distinct;
        Some(column.with_distinct(distinct))
    }

    fn cast_to(self, data_type: &DataType) -> Option<Self> {
        let Spread { distinct, range } = self.spread();
        match data_type {
            // Many timestamps fall on one day.
            DataType::Date32 | DataType::Date64 | DataType::Boolean => None,
            _ if self.is_integer => Some(self),
            _ if data_type.is_integer() => {
                let (min, max) = range?;
                Some(self.with_at_most(max - min + 1.0))
            }
            _ => Some(self.with_distinct(distinct)),
        }
    }

    fn with_at_most(mut self, values: f64) -> Self {
        let values = values.max(1.0);
        self.domain = self.domain.min(values);
        let distinct = self.spread().distinct.map_or(values, |own| own.min(values));
        self.with_distinct(Some(distinct))
    }

    /// So many values, which no longer lie where the column's did.
    fn with_distinct(mut self, distinct: Option<f64>) -> Self {
        self.values = Values::Known(Spread {
            distinct,
            range: None,
        });
        self
    }
}

/// Whether `expr` gives every row the same value, and that is not the NULL literal.
pub(super) fn is_constant(expr: &PhysicalExprRef, inputs: &[Column]) -> bool {
    fn reads_only_constants(expr: &PhysicalExprRef, inputs: &[Column]) -> bool {
        match expr.downcast_ref::<expressions::Column>() {
            Some(column) => inputs.get(column.index()).is_some_and(|it| it.is_constant),
            None if cancels_out(expr) => true,
            None => (expr.children().into_iter()).all(|it| reads_only_constants(it, inputs)),
        }
    }
    match expr.downcast_ref::<Literal>() {
        Some(literal) => !literal.value().is_null(),
        None => reads_only_constants(expr, inputs) && !is_volatile(expr),
    }
}

/// `x * 0`, `x % 1` and `x - x`, which DataFusion leaves alone when `x` may be NULL.
fn cancels_out(expr: &PhysicalExprRef) -> bool {
    let Some(binary) = expr.downcast_ref::<BinaryExpr>() else {
        return false;
    };
    let integer = |expr: &PhysicalExprRef| {
        let value = expr.downcast_ref::<Literal>()?.value();
        number(value).filter(|_| value.data_type().is_integer())
    };
    match binary.op() {
        Operator::Multiply => [binary.left(), binary.right()]
            .map(integer)
            .contains(&Some(0.0)),
        Operator::Modulo => integer(binary.right()) == Some(1.0),
        Operator::Minus => binary.left() == binary.right(),
        _ => false,
    }
}
