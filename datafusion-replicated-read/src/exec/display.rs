//! How a replicated read appears in `EXPLAIN`.

use std::fmt::{Formatter, Result};

use datafusion::execution::memory_pool::human_readable_size;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};

use super::ReplicatedReadExec;

impl DisplayAs for ReplicatedReadExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> Result {
        let mut parts = vec![
            format!("table={}", self.location()),
            format!("files={}", self.files.len()),
            format!("size={}", human_readable_size(self.size() as usize)),
        ];
        let steps = self.subplan.steps.iter();
        let mut filters: Vec<_> = steps
            .filter_map(|step| Some(step.downcast_ref::<FilterExec>()?.predicate().clone()))
            .collect();
        if filters.is_empty() {
            filters.extend(
                self.subplan
                    .scan
                    .file_source
                    .filter()
                    .filter(|it| it != &lit(true)),
            );
        }
        parts.extend(
            filters
                .iter()
                .map(|it| format!("filter={}", fmt_sql(it.as_ref()))),
        );
        if matches!(format, DisplayFormatType::TreeRender) {
            return parts.iter().try_for_each(|part| writeln!(f, "{part}"));
        }
        let schema = self.schema();
        let columns: Vec<_> = schema
            .fields()
            .iter()
            .map(|it| it.name().as_str())
            .collect();
        parts.push(format!("columns=[{}]", columns.join(", ")));
        if matches!(format, DisplayFormatType::Verbose) {
            let pins = self
                .files
                .iter()
                .map(|file| format!("{}@{}", file.path, file.version));
            parts.push(format!(
                "versions=[{}]",
                pins.collect::<Vec<_>>().join(", ")
            ));
        }
        write!(f, "{}: {}", self.name(), parts.join(", "))
    }
}
