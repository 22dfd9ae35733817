//! The length of `generate_series` and `range`, which report no statistics.

use datafusion::arrow::datatypes::Schema;
use datafusion::functions_table::generate_series::{GenericSeriesState, TimestampValue};
use datafusion::physical_plan::memory::LazyBatchGenerator;

use super::Estimate;
use super::column::{Spread, Values};

const NANOS_IN_DAY: f64 = 86_400e9;
const DAYS_IN_MONTH: f64 = 30.44;

impl Estimate {
    pub fn of_series(generator: &dyn LazyBatchGenerator, schema: &Schema) -> Option<Self> {
        let generator = generator.as_any();
        let (start, end, step, includes_end) =
            if let Some(series) = generator.downcast_ref::<GenericSeriesState<i64>>() {
                let step = *series.step() as f64;
                (*series.start(), *series.end(), step, series.include_end())
            } else {
                let series = generator.downcast_ref::<GenericSeriesState<TimestampValue>>()?;
                let step = series.step();
                let days = f64::from(step.months) * DAYS_IN_MONTH + f64::from(step.days);
                let step = days * NANOS_IN_DAY + step.nanoseconds as f64;
                let (start, end) = (series.start().value(), series.end().value());
                (start, end, step, series.include_end())
            };
        let steps = (i128::from(end) - i128::from(start)) as f64 / step;
        let rows = if includes_end {
            steps.floor() + 1.0
        } else {
            steps.ceil()
        };
        let rows = rows.is_finite().then_some(rows.max(0.0))?;

        let mut estimate = Self::of_rows(Some(rows), schema);
        for column in &mut estimate.columns {
            column.values = Values::Known(Spread {
                distinct: Some(rows.max(1.0)),
                range: Some((start.min(end) as f64, start.max(end) as f64)),
            });
        }
        Some(estimate)
    }
}
