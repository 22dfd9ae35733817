//! Sends a stage to nobody, to learn whether it would arrive.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{Partitioning, PhysicalExprRef};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_distributed::MaybeEncoded;
use prost::Message;

use super::expression::lost_field;
use super::parcel::Parcel;
use super::reader::read;
use super::writer::Writer;
use crate::Plan;
use crate::portable::{Obstacle, nodes};

/// Encodes `stage` and the stages beneath it, decodes them, and compares each node with its original.
pub(crate) fn rehearse(stage: &Plan, task: &Arc<TaskContext>) -> Result<(), Obstacle> {
    let writer = Writer::new(task);
    if writer.plan(stage).is_err() {
        return Err(writer.obstacle().cloned().unwrap_or_default());
    }
    let (parcel, sent) = writer.finish();
    // Only types can still nest too deeply.
    let parcel = Parcel::decode(&parcel.encode_to_vec()[..]);
    let parcel = parcel.map_err(|_| "a type that is nested so deeply")?;
    let mut arrived = Vec::new();
    if let Err(error) = read(&parcel, task, &mut arrived) {
        let name = sent[arrived.len()].name();
        log::debug!("a {name} cannot be decoded: {error}");
        return Err(format!("its {name}, as planned,"));
    }
    sent.iter().zip(&arrived).try_for_each(|(sent, arrived)| {
        nodes::compare(sent, arrived)?;
        match !sent.is::<RepartitionExec>() || has_plain_keys(sent, task) {
            true => Ok(()),
            false => Err("the key of one of its shuffles".into()),
        }
    })
}

/// The engine sends the keys of a shuffle once more, from task to task, in DataFusion's encoding.
fn has_plain_keys(exchange: &Plan, task: &Arc<TaskContext>) -> bool {
    let partitioning = exchange.output_partitioning();
    let Partitioning::Hash(keys, _) = partitioning else {
        return true;
    };
    // A cast gives the same values without its field.
    let is_changed = |part: &PhysicalExprRef| {
        let field = lost_field(part);
        Ok(field.is_some_and(|it| part.children().is_empty() || !it.metadata().is_empty()))
    };
    let arrived = MaybeEncoded::Decoded(partitioning.clone())
        .encode(task)
        .and_then(|it| MaybeEncoded::<Partitioning>::Encoded(it).decode(exchange.schema(), task));
    arrived.is_ok()
        && keys
            .iter()
            .all(|key| matches!(key.exists(is_changed), Ok(false)))
}
