//! Compares `a.t - b.t` with an interval by their lengths.
//!
//! DataFusion casts the difference to an interval of nanoseconds alone, and Arrow compares intervals
//! field by field. So any difference is less than `INTERVAL '1 day'`.

use std::mem::take;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{
    DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion_joins_common::cast::{INTERVAL_LENGTH, interval_nanos};
use datafusion_joins_common::rules::{Analyzer, Step};

use super::wrappers::register;

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

static LENGTH: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Arc::new(Length(Signature::exact(vec![INTERVAL], Volatility::Immutable)).into())
});

pub fn install_on(builder: &mut SessionStateBuilder) {
    register(builder, LENGTH.clone());
    Step::IntervalLengths.install::<Analyzer>(builder, Arc::new(IntervalLengths));
}

#[derive(Debug)]
struct IntervalLengths;

impl AnalyzerRule for IntervalLengths {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|node| {
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                if !expr.exists(|part| Ok(is_cast_to_interval(part)))? {
                    return Ok(Transformed::no(expr));
                }
                let name = names.save(&expr);
                Ok(expr
                    .transform_up(by_length)?
                    .update_data(|it| name.restore(it)))
            })
        });
        Ok(rewritten?.data)
    }

    fn name(&self) -> &str {
        Step::IntervalLengths.name()
    }
}

fn is_cast_to_interval(expr: &Expr) -> bool {
    matches!(expr, Expr::Cast(cast) if *cast.field.data_type() == INTERVAL)
}

fn by_length(mut expr: Expr) -> Result<Transformed<Expr>> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let operands: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(it)
            if matches!(
                it.op,
                Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
            ) =>
        {
            vec![&mut it.left, &mut it.right]
        }
        Expr::Between(it) => vec![&mut it.expr, &mut it.low, &mut it.high],
        Expr::InList(it) => it.list.iter_mut().chain([&mut *it.expr]).collect(),
        _ => Vec::new(),
    };
    let is_changed = operands.iter().any(|it| is_cast_to_interval(it));
    for operand in operands.into_iter().filter(|_| is_changed) {
        *operand = LENGTH.call(vec![take(operand)]);
    }
    Ok(Transformed::new_transformed(expr, is_changed))
}

/// An interval as whole days and less than a day, which compare field by field as their lengths do.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Length(Signature);

impl ScalarUDFImpl for Length {
    fn name(&self) -> &str {
        INTERVAL_LENGTH
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(INTERVAL)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let intervals = call.args[0].to_array(call.number_rows)?;
        let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
        let lengths = intervals.try_unary::<_, IntervalMonthDayNanoType, _>(|interval| {
            let nanos = interval_nanos(interval);
            let days = i32::try_from(nanos.div_euclid(NANOS_PER_DAY))
                .map_err(|_| exec_datafusion_err!("an interval is too long to compare"))?;
            Result::<_>::Ok(IntervalMonthDayNano::new(
                0,
                days,
                nanos.rem_euclid(NANOS_PER_DAY) as i64,
            ))
        });
        Ok(ColumnarValue::Array(Arc::new(lengths?)))
    }
}
