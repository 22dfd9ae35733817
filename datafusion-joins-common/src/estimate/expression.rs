//! What is known of an expression's values, from the columns that it reads.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    self, BinaryExpr, CaseExpr, CastExpr, Literal, TryCastExpr,
};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;

use super::column::{Column, Source, VIEW_WIDTH, fixed_width};
use super::range::{Range, is_whole, number};

/// Functions that seldom give two values the same result.
const VALUE_KEEPING: &str =
    "abs btrim concat concat_ws initcap lower lpad ltrim md5 nullif reverse rpad rtrim upper";

impl Column {
    /// `expr` as an output column. `source` is for one that reads none of `columns`.
    pub(super) fn projected(
        expr: &PhysicalExprRef,
        data_type: &DataType,
        columns: &[Self],
        source: impl FnOnce() -> Source,
    ) -> Self {
        let mut column = Self::of_expr(expr, columns).unwrap_or_else(|| Self {
            domain: 1.0,
            distinct: 1.0,
            width: 0.0,
            ..Self::unknown(source(), data_type)
        });
        if !expr.is::<expressions::Column>() {
            column.width = fixed_width(data_type).unwrap_or(column.width.max(VIEW_WIDTH));
            column.is_integer |= data_type.is_integer();
            column.has_sampled_rows = false;
            if is_constant(expr, columns) {
                column.pin();
            } else if *data_type == DataType::Boolean {
                column.inferred_distinct = Some(2.0);
            }
        }
        column
    }

    /// The values of `expr` over `columns`, or `None` if it reads no column.
    #[recursive::recursive]
    pub(super) fn of_expr(expr: &PhysicalExprRef, columns: &[Self]) -> Option<Self> {
        if let Some(column) = expr.downcast_ref::<expressions::Column>() {
            return columns.get(column.index()).cloned();
        } else if let Some((operand, data_type)) = as_cast(expr) {
            return Some(Self::of_expr(operand, columns)?.cast_to(data_type));
        }
        let of_each = |exprs: Vec<&PhysicalExprRef>| -> Vec<Self> {
            let operands = exprs.into_iter();
            let operands = operands.filter_map(|it| Self::of_expr(it, columns));
            operands.map(|it| it.examined().into_owned()).collect()
        };
        // A CASE, which is also how `coalesce` arrives, has the values of its results.
        let (tested, operands) = match expr.downcast_ref::<CaseExpr>() {
            Some(case) => {
                let branches = case.when_then_expr().iter();
                let tests = branches.clone().map(|it| &it.0).chain(case.expr());
                let results = branches.map(|it| &it.1).chain(case.else_expr());
                (of_each(tests.collect()), of_each(results.collect()))
            }
            None => (Vec::new(), of_each(expr.children())),
        };
        let all = tested.iter().chain(&operands);
        let mut column = all
            .max_by(|a, b| a.distinct.total_cmp(&b.distinct))?
            .clone();
        column.forget_sample();
        let by_literal = with_literal(expr);
        if let (Some((operator @ (Operator::Plus | Operator::Minus), amount)), Some(range)) =
            (by_literal, &mut column.range)
        {
            let shift = if operator == Operator::Plus {
                amount
            } else {
                -amount
            };
            (range.min, range.max) = (range.min + shift, range.max + shift);
            return Some(column);
        }

        let most = match by_literal {
            Some((Operator::Modulo, divisor)) => Some(divisor.abs()),
            Some((Operator::Divide, by)) => {
                column.range.map(|it| (it.max - it.min) / by.abs() + 1.0)
            }
            _ => None,
        };
        let inferred = operands.iter().map(|it| it.inferred_distinct);
        let inferred = inferred.reduce(|a, b| Some(a?.max(b?))).flatten();
        let keeps_values = keeps_values(expr);
        column.inferred_distinct = match most {
            Some(most) => Some(inferred.unwrap_or(column.distinct).min(most).max(1.0)),
            None => inferred.filter(|_| keeps_values),
        };
        column.is_integer &= keeps_values;
        Some(Self {
            range: None,
            is_counted: false,
            is_sampled: false,
            is_primary_key: false,
            is_constant: false,
            knows_nulls: false,
            ..column
        })
    }

    fn cast_to(mut self, data_type: &DataType) -> Self {
        // Many fractions fall on one integer, and many times on one day.
        if !self.is_integer && is_whole(data_type) {
            self.examine();
            let most = self
                .range
                .map(|Range { min, max, .. }| (max - min + 1.0).max(1.0));
            self.inferred_distinct = most.map(|it| it.min(self.inferred_distinct.unwrap_or(it)));
        }
        self
    }
}

fn keeps_values(expr: &PhysicalExprRef) -> bool {
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        // The difference of two columns, such as a delay in days, may have far fewer values.
        let has_literal = binary.left().is::<Literal>() || binary.right().is::<Literal>();
        match binary.op() {
            Operator::Plus | Operator::Minus | Operator::Multiply => has_literal,
            operator => *operator == Operator::StringConcat,
        }
    } else if let Some(function) = expr.downcast_ref::<ScalarFunctionExpr>() {
        VALUE_KEEPING.split(' ').any(|name| name == function.name())
    } else {
        expr.is::<CaseExpr>()
    }
}

/// Whether `expr` gives every row the same value, and that is not the NULL literal.
pub(super) fn is_constant(expr: &PhysicalExprRef, columns: &[Column]) -> bool {
    #[recursive::recursive]
    fn reads_only_constants(expr: &PhysicalExprRef, columns: &[Column]) -> bool {
        match expr.downcast_ref::<expressions::Column>() {
            Some(column) => columns.get(column.index()).is_some_and(|it| it.is_constant),
            None if cancels_out(expr) => true,
            None => (expr.children().into_iter()).all(|it| reads_only_constants(it, columns)),
        }
    }
    match expr.downcast_ref::<Literal>() {
        Some(literal) => !literal.value().is_null(),
        None => reads_only_constants(expr, columns) && !is_volatile(expr),
    }
}

/// `x * 0`, `x % 1` and `x - x`, which DataFusion leaves alone when `x` may be NULL.
fn cancels_out(expr: &PhysicalExprRef) -> bool {
    let is_integer = |expr: &PhysicalExprRef, wanted| {
        let value = expr.downcast_ref().map(Literal::value);
        value.is_some_and(|it| it.data_type().is_integer() && number(it) == Some(wanted))
    };
    expr.downcast_ref()
        .is_some_and(|it: &BinaryExpr| match it.op() {
            Operator::Multiply => is_integer(it.left(), 0.0) || is_integer(it.right(), 0.0),
            Operator::Modulo => is_integer(it.right(), 1.0),
            Operator::Minus => it.left() == it.right(),
            _ => false,
        })
}

pub(super) fn as_cast(expr: &PhysicalExprRef) -> Option<(&PhysicalExprRef, &DataType)> {
    let cast = expr.downcast_ref::<CastExpr>();
    cast.map(|it| (it.expr(), it.cast_type())).or_else(|| {
        let cast = expr.downcast_ref::<TryCastExpr>()?;
        Some((cast.expr(), cast.cast_type()))
    })
}

/// The operator and the second operand, if `expr` is arithmetic with a literal.
fn with_literal(expr: &PhysicalExprRef) -> Option<(Operator, f64)> {
    let binary = expr.downcast_ref::<BinaryExpr>()?;
    Some((*binary.op(), literal_number(binary.right())?))
}

/// The value of `expr`, if it is a literal number. Dates and times are in days.
pub fn literal_number(expr: &PhysicalExprRef) -> Option<f64> {
    number(expr.downcast_ref::<Literal>()?.value())
}
