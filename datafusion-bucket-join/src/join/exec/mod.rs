//! The nodes that a region adds to a plan, and the check that it is still whole.

mod aggregate;
mod check;
mod exchange;
mod pairing;
mod route;

use std::sync::Arc;

use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::PlanProperties;

pub use aggregate::BucketAggregateExec;
pub use exchange::BucketExchangeExec;
pub use pairing::Pairing;
pub use route::BucketRoute;

/// The properties of the same rows in `partitions` other partitions, in no order.
fn rearranged(properties: &Arc<PlanProperties>, partitions: usize) -> PlanProperties {
    let mut equivalences = properties.eq_properties.clone();
    equivalences.clear_orderings();
    equivalences.clear_per_partition_constants();
    PlanProperties::new(
        equivalences,
        Partitioning::UnknownPartitioning(partitions),
        datafusion::physical_plan::execution_plan::EmissionType::Final,
        properties.boundedness,
    )
}
