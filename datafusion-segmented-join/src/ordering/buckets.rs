//! Lets the crate that reads bucketed tables say how they are laid out, so that the order of joins
//! can keep the layout usable.

use std::sync::OnceLock;

use datafusion::config::ConfigOptions;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

/// How the rows of a scan are bucketed.
#[derive(Clone, Debug)]
pub struct BucketLayout {
    /// The name of the hash.
    pub hash: String,
    /// The number of buckets.
    pub count: u32,
    /// Where the key's columns are in the output.
    pub key: Vec<usize>,
}

type Recogniser = fn(&dyn ExecutionPlan, &ConfigOptions) -> Option<BucketLayout>;

/// It only tells one type of node from the others, so one serves every session.
static RECOGNISER: OnceLock<Recogniser> = OnceLock::new();

/// Sets the function that gives the layout of a bucketed scan. Later calls do nothing.
pub fn recognise_bucket_scans(recogniser: Recogniser) {
    RECOGNISER.get_or_init(|| recogniser);
}

/// The layout of a bucketed scan, perhaps beneath filters and projections.
#[recursive::recursive]
pub(super) fn layout_of(plan: &dyn ExecutionPlan, options: &ConfigOptions) -> Option<BucketLayout> {
    let recogniser = RECOGNISER.get()?;
    let sources: Vec<_> = if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let exprs = projection.expr().iter();
        (exprs.map(|it| it.expr.downcast_ref().map(Column::index))).collect()
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        let source = |index| filter.projection().as_ref().map_or(index, |it| it[index]);
        let outputs = 0..plan.schema().fields().len();
        outputs.map(source).map(Some).collect()
    } else {
        return recogniser(plan, options);
    };
    let mut layout = layout_of(plan.children()[0].as_ref(), options)?;
    for column in &mut layout.key {
        *column = sources.iter().position(|it| *it == Some(*column))?;
    }
    Some(layout)
}
