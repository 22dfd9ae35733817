//! The expressions that may go to a worker.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr,
    IsNullExpr, LambdaExpr, LambdaVariable, LikeExpr, Literal, NegativeExpr, NoOp, NotExpr,
    TryCastExpr, UnKnownColumn,
};
use datafusion::physical_expr::{
    HigherOrderFunctionExpr, PhysicalExpr, PhysicalExprRef, ScalarFunctionExpr,
};
use datafusion::physical_plan::joins::{HashExpr, HashTableLookupExpr};
use datafusion::physical_plan::repartition::RangeExpr;

use super::nodes::Verdict;
use super::{is_same, round_trip, unless};

/// Each entry answers for one type of expression, without its operands.
const EXPRESSIONS: &[fn(&PhysicalExprRef) -> Option<Verdict>] = &[
    whole::<CaseExpr>,
    whole::<Column>,
    whole::<InListExpr>,
    whole::<IsNotNullExpr>,
    whole::<IsNullExpr>,
    whole::<LambdaExpr>,
    whole::<LambdaVariable>,
    whole::<LikeExpr>,
    whole::<NegativeExpr>,
    whole::<NotExpr>,
    whole::<UnKnownColumn>,
    // A dynamic filter, and what a join puts into one. A lookup arrives as `true`, which prunes less.
    whole::<DynamicFilterPhysicalExpr>,
    whole::<HashExpr>,
    whole::<HashTableLookupExpr>,
    whole::<RangeExpr>,
    // `functions` checks what is called.
    whole::<HigherOrderFunctionExpr>,
    // Our codec adds the field of the result to these four.
    whole::<ScalarFunctionExpr>,
    whole::<TryCastExpr>,
    |part| part.downcast_ref().map(cast),
    |part| Some(literal(part.downcast_ref::<Literal>()?.value())),
    |part| part.downcast_ref().map(binary),
];

pub(crate) fn check(part: &PhysicalExprRef) -> Verdict {
    let verdict = EXPRESSIONS.iter().find_map(|entry| entry(part));
    verdict.unwrap_or_else(|| Err("an expression of a custom type".into()))
}

fn whole<T: PhysicalExpr>(part: &PhysicalExprRef) -> Option<Verdict> {
    part.is::<T>().then_some(Ok(()))
}

fn cast(cast: &CastExpr) -> Verdict {
    let plain = CastExpr::new(cast.expr().clone(), cast.cast_type().clone(), None);
    let has_options = cast.cast_options() != plain.cast_options();
    unless(has_options, "a cast with options")
}

fn literal(value: &ScalarValue) -> Verdict {
    let arrived = round_trip(value).and_then(|it| with_type_of(it, value));
    let is_kept = arrived.is_some_and(|arrived| is_same(value, &arrived));
    unless(!is_kept, "a constant of this type")
}

fn with_type_of(arrived: ScalarValue, value: &ScalarValue) -> Option<ScalarValue> {
    match arrived.data_type() == value.data_type() {
        true => Some(arrived),
        false => arrived.cast_to(&value.data_type()).ok(),
    }
}

/// DataFusion encodes a chain of one operator at once, so this checks all its links.
fn binary(first: &BinaryExpr) -> Verdict {
    let blank: PhysicalExprRef = Arc::new(NoOp::new());
    let plain = BinaryExpr::new(blank.clone(), *first.op(), blank.clone());
    let mut chain = std::iter::successors(Some(first), |link| {
        let next = link.left().downcast_ref::<BinaryExpr>();
        next.filter(|next| next.op() == first.op())
    });
    // Only equality tells whether an overflow is an error.
    let is_plain = |link: &BinaryExpr| {
        let link = Arc::new(link.clone()).with_new_children(vec![blank.clone(); 2]);
        link.is_ok_and(|link| link.downcast_ref() == Some(&plain))
    };
    unless(!chain.all(is_plain), "arithmetic that checks for overflow")
}
