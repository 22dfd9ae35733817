//! An expression on the wire.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::common::Result;
use datafusion::common::metadata::FieldMetadata;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::{CastExpr, Literal, TryCastExpr};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion_proto::protobuf::{self, PhysicalExprNode};
use prost::Message;

use crate::portable::survives;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Expression {
    #[prost(message, required, tag = "1")]
    pub stock: PhysicalExprNode,
    /// See [`lost_field`].
    #[prost(message, optional, tag = "2")]
    field: Option<protobuf::Field>,
}

/// The field of `part`'s result, if DataFusion's encoding would give it another. Its metadata tells
/// functions of extension types.
pub(super) fn lost_field(part: &PhysicalExprRef) -> Option<FieldRef> {
    if let Some(cast) = part.downcast_ref::<CastExpr>() {
        return cast.target_metadata().map(|_| cast.target_field().clone());
    }
    if let Some(cast) = part.downcast_ref::<TryCastExpr>() {
        return cast.target_metadata().map(|_| cast.target_field().clone());
    }
    let literal = part.downcast_ref::<Literal>();
    if literal.is_none() && !part.is::<ScalarFunctionExpr>() {
        return None;
    }
    // Neither looks at the schema.
    let field = part.return_field(&Schema::empty()).ok()?;
    let is_kept = field.metadata().is_empty() && literal.is_none_or(|it| survives(it.value()));
    (!is_kept).then_some(field)
}

impl Expression {
    pub fn new(part: &PhysicalExprRef, stock: PhysicalExprNode) -> Result<Self> {
        let field = lost_field(part).map(|field| field.as_ref().try_into());
        Ok(Self {
            stock,
            field: field.transpose()?,
        })
    }

    /// `part`, which was decoded from `stock`, as it was sent.
    pub fn restore(&self, part: PhysicalExprRef, task: &TaskContext) -> Result<PhysicalExprRef> {
        let Some(field) = &self.field else {
            return Ok(part);
        };
        let field = Arc::new(Field::try_from(field)?);
        Ok(if let Some(cast) = part.downcast_ref::<CastExpr>() {
            Arc::new(CastExpr::new_with_target_field(
                cast.expr().clone(),
                field,
                None,
            ))
        } else if let Some(cast) = part.downcast_ref::<TryCastExpr>() {
            Arc::new(TryCastExpr::new_with_target_field(
                cast.expr().clone(),
                field,
            ))
        } else if let Some(literal) = part.downcast_ref::<Literal>() {
            let value = literal.value().cast_to(field.data_type())?;
            let metadata = FieldMetadata::from(field.as_ref());
            Arc::new(Literal::new_with_metadata(value, Some(metadata)))
        } else if let Some(call) = part.downcast_ref::<ScalarFunctionExpr>() {
            Arc::new(ScalarFunctionExpr::new(
                call.name(),
                Arc::new(call.fun().clone()),
                call.args().to_vec(),
                field,
                task.session_config().options().clone(),
            ))
        } else {
            part
        })
    }
}
