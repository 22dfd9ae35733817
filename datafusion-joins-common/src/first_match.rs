//! As-of joins in DataFusion's own plan nodes.
//!
//! Such a join is a left join with one marked term in its filter. The mark says that each left row
//! takes only the first of its matches, in an order of the right rows. Only our operator reads it, so
//! no rule may move a filter into the right input, or make the join an inner one.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Join, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, SortExpr,
    Volatility, lit,
};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::{self, PhysicalExprRef, PhysicalSortExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;

use crate::Plan;
use crate::estimate::JoinShape;

const NAME: &str = "__first_match";

static MARK: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Arc::new(Mark(Signature::variadic_any(Volatility::Stable)).into()));

/// The function that is the mark. A worker decodes it by its name.
pub fn function() -> Arc<ScalarUDF> {
    MARK.clone()
}

/// A marked term of a physical filter.
#[derive(Clone, Debug)]
pub struct FirstMatch {
    /// What the term tests. It reads both sides, which keeps it in the join.
    pub condition: PhysicalExprRef,
    /// Whether `condition` is an inequality, and the rows that come nearest to failing it are first.
    pub is_nearest: bool,
    /// The order of the right rows, or of the equally near ones.
    pub order: Vec<PhysicalSortExpr>,
}

impl FirstMatch {
    /// The logical term that [`Self::of`] reads once it is planned.
    pub fn mark(condition: Expr, is_nearest: bool, order: &[SortExpr]) -> Expr {
        let keys =
            (order.iter()).flat_map(|it| [it.expr.clone(), lit(it.asc), lit(it.nulls_first)]);
        MARK.call(
            [condition, lit(is_nearest)]
                .into_iter()
                .chain(keys)
                .collect(),
        )
    }

    /// What `term` says, if it is marked.
    pub fn of(term: &PhysicalExprRef) -> Option<Self> {
        let call = term.downcast_ref::<ScalarFunctionExpr>();
        let [condition, is_nearest, keys @ ..] = call.filter(|it| it.name() == NAME)?.args() else {
            return None;
        };
        let flag = |it: &PhysicalExprRef| match it.downcast_ref::<Literal>()?.value() {
            ScalarValue::Boolean(flag) => *flag,
            _ => None,
        };
        let order = keys
            .as_chunks()
            .0
            .iter()
            .map(|[key, ascending, nulls_first]| {
                let options = SortOptions::new(!flag(ascending)?, flag(nulls_first)?);
                Some(PhysicalSortExpr::new(key.clone(), options))
            });
        Some(Self {
            condition: condition.clone(),
            is_nearest: flag(is_nearest)?,
            order: order.collect::<Option<_>>()?,
        })
    }
}

/// Whether a logical join has the mark.
pub fn is_in_join(join: &Join) -> bool {
    let mut terms = join.filter.iter().flat_map(split_conjunction);
    terms.any(|term| matches!(term, Expr::ScalarFunction(call) if call.name() == NAME))
}

/// Whether `node` is one of DataFusion's joins, and has the mark.
pub fn is_in_node(node: &dyn ExecutionPlan) -> bool {
    JoinShape::of(node).is_some_and(|join| join.takes_first_match())
}

/// [`is_in_node`] for any node of `plan`.
pub fn is_in_plan(plan: &Plan) -> bool {
    matches!(plan.exists(|node| Ok(is_in_node(node.as_ref()))), Ok(true))
}

impl JoinShape<'_> {
    /// Whether this is an as-of join.
    pub fn takes_first_match(&self) -> bool {
        let filter = self.filter.iter().map(|filter| filter.expression());
        (filter.flat_map(physical_expr::split_conjunction)).any(|it| FirstMatch::of(it).is_some())
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Mark(Signature);

impl ScalarUDFImpl for Mark {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        not_impl_err!(
            "An as-of join runs only in a session with datafusion-segmented-join installed"
        )
    }
}
