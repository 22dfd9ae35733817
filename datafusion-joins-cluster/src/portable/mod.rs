//! The lists of what is known to arrive on a worker unchanged.
//!
//! DataFusion's encoding drops fields without a word, so being encodable proves nothing. Each entry
//! here was checked against that encoding, field by field. A query that needs anything else on a
//! worker stays on the coordinator.
//!
//! To add a stock node, source or expression, add an entry to its list. A node of ours or of an
//! application needs only a codec: the stock parts that it encodes are checked as any others.

pub(crate) mod expressions;
pub(crate) mod functions;
pub(crate) mod nodes;
pub(crate) mod sources;

use datafusion::common::ScalarValue;
use datafusion_proto::protobuf;

/// What cannot travel, in words that fit before "cannot be sent to workers". It holds no value from
/// the plan, since that could be a secret.
pub(crate) type Obstacle = String;

pub(crate) fn reason(obstacle: &str) -> String {
    format!("{obstacle} cannot be sent to workers")
}

fn unless(is_lost: bool, obstacle: &str) -> Result<(), Obstacle> {
    match is_lost {
        true => Err(obstacle.into()),
        false => Ok(()),
    }
}

/// What DataFusion's encoding makes of `value`.
fn round_trip(value: &ScalarValue) -> Option<ScalarValue> {
    ScalarValue::try_from(&protobuf::ScalarValue::try_from(value).ok()?).ok()
}

fn is_same(value: &ScalarValue, other: &ScalarValue) -> bool {
    // Equality alone ignores time zones.
    value == other && value.data_type() == other.data_type()
}

/// Whether DataFusion's encoding keeps `value` and its type. It widens a `Float16`, for one.
pub(crate) fn survives(value: &ScalarValue) -> bool {
    round_trip(value).is_some_and(|arrived| is_same(value, &arrived))
}
