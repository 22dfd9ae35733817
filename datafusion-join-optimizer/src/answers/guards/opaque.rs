//! `opaque(x, ...)`: the value of `x`, of which DataFusion's planner knows nothing.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, Volatility,
};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

pub static OPAQUE: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    let forms = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
    let signature = Signature::one_of(forms, Volatility::Immutable);
    Arc::new(Opaque(signature).into())
});

/// `value`, but neither constant, nor ordered, nor equal to a call with another `tag`.
pub fn opaque(
    value: PhysicalExprRef,
    tag: usize,
    input: &Schema,
    options: &ConfigOptions,
) -> Result<PhysicalExprRef> {
    let options = Arc::new(options.clone());
    let call = |arguments| -> Result<PhysicalExprRef> {
        let call = ScalarFunctionExpr::try_new(OPAQUE.clone(), arguments, input, options.clone());
        Ok(Arc::new(call?))
    };
    // DataFusion takes a function of constants for a constant, but not a function of nothing.
    call(vec![value, call(Vec::new())?, lit(tag as u64)])
}

/// Returns its first argument, or NULL if it has none.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Opaque(Signature);

impl ScalarUDFImpl for Opaque {
    fn name(&self) -> &str {
        "__opaque"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments.first().cloned().unwrap_or(DataType::Null))
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let null = || Arc::new(Field::new(self.name(), DataType::Null, true));
        Ok(call.arg_fields.first().cloned().unwrap_or_else(null))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let first = call.args.into_iter().next();
        Ok(first.unwrap_or(ColumnarValue::Scalar(ScalarValue::Null)))
    }
}
