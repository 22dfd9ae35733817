//! Chooses the workers for a stage's tasks.

use datafusion::common::Result;
use datafusion_distributed::{RouteTasksEvent, RouteTasksEventResponse};

pub(super) fn to_warm_workers(_: RouteTasksEvent) -> Option<Result<RouteTasksEventResponse>> {
    None
}
