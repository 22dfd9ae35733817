//! One alternative of a condition: its equal keys, its bounds, and what it asks of each side alone.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr, IsNullExpr, Literal};
use datafusion::physical_expr::{
    PhysicalExprRef, ScalarFunctionExpr, conjunction_opt, split_conjunction,
};
use datafusion_joins_common::cast::{value_type, without_float_key};

use super::{Bounds, Operands, Part, key_type};

#[derive(Clone, Debug, Default)]
pub struct Branch {
    /// Besides the join's own. At most one has a list.
    pub keys: Vec<Key>,
    /// For each side, what a row must meet whatever its partner.
    pub filters: [Option<PhysicalExprRef>; 2],
    pub bounds: Option<Bounds>,
}

#[derive(Clone, Debug)]
pub struct Key {
    pub operands: [PhysicalExprRef; 2],
    /// Whether the operand is a list, of which any element may be the equal one.
    pub is_list: [bool; 2],
    pub key_type: DataType,
    pub nulls_match: bool,
}

impl Branch {
    /// Clears `is_exact` for each term of which a part must be tested again. `is_alone` says that
    /// there is no other branch.
    pub(super) fn of(
        parts: &[Part],
        is_alone: bool,
        operands: &Operands,
        is_exact: &mut [bool],
    ) -> Self {
        let (mut keys, mut others) = (Vec::<Key>::new(), Vec::new());
        for part @ (term, expr) in parts {
            let has_list = keys.iter().any(Key::has_list);
            match Key::of(expr, operands).filter(|(key, _)| !(has_list && key.has_list())) {
                Some((key, is_key_exact)) => {
                    keys.push(key);
                    is_exact[*term] &= is_key_exact;
                }
                None => others.push(part.clone()),
            }
        }
        let is_range = is_alone && keys.is_empty();
        let (bounds, answered) = match keys.iter().any(Key::has_list) {
            true => (None, Vec::new()),
            false => Bounds::best(&others, operands),
        };
        let mut filters = [Vec::new(), Vec::new()];
        for (term, expr) in others {
            match operands.side_of(&expr).filter(|_| !is_range) {
                Some(side) => filters[side].push(expr),
                // A branch with keys sorts its rows only if they are many to a key.
                None => is_exact[term] &= is_range && answered.contains(&term),
            }
        }
        Self {
            keys,
            filters: filters.map(conjunction_opt),
            bounds,
        }
    }

    pub fn has_own_keys(&self) -> bool {
        !self.keys.is_empty() || self.filters.iter().any(Option::is_some)
    }

    pub(super) fn relates_sides(&self) -> bool {
        !self.keys.is_empty() || self.bounds.is_some()
    }

    pub(super) fn narrows(&self) -> bool {
        self.has_own_keys() || self.bounds.is_some()
    }
}

impl Key {
    pub fn has_list(&self) -> bool {
        self.is_list != [false; 2]
    }

    /// The key that `expr` tests, and whether equal keys make it true.
    fn of(expr: &PhysicalExprRef, operands: &Operands) -> Option<(Self, bool)> {
        let (pair, mut is_list, nulls_match) = if let Some(pair) = split(expr, Operator::Eq) {
            (pair, [false; 2], false)
        } else if let Some(pair) = null_safe_pair(expr) {
            (pair, [false; 2], true)
        } else {
            let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
            match (call.name(), call.args()) {
                ("array_has", [list, element]) => ([list, element], [true, false], false),
                ("array_has_any", [left, right]) => ([left, right], [true, true], true),
                _ => return None,
            }
        };
        let (pair, is_swapped) = operands.by_side(pair)?;
        if is_swapped {
            is_list.reverse();
        }
        let types = [0, 1].map(
            |side| match (operands.type_of(&pair[side])?, is_list[side]) {
                (data_type, false) => Some(data_type),
                (
                    DataType::List(item)
                    | DataType::LargeList(item)
                    | DataType::FixedSizeList(item, _),
                    true,
                ) => Some(item.data_type().clone()),
                _ => None,
            },
        );
        let [Some(build), Some(probe)] = types else {
            return None;
        };
        let key_type = key_type(&build, &probe).ok()?;
        // These functions, and `=` on nested values, have rules of their own for NULL and zero.
        let is_exact = match is_list {
            [false, false] => !key_type.is_nested(),
            [true, true] => false,
            _ => !key_type.is_nested() && !value_type(&key_type).is_floating(),
        };
        let key = Self {
            operands: pair,
            is_list,
            key_type,
            nulls_match,
        };
        Some((key, is_exact))
    }
}

fn split(expr: &PhysicalExprRef, op: Operator) -> Option<[&PhysicalExprRef; 2]> {
    let binary = expr.downcast_ref::<BinaryExpr>()?;
    (*binary.op() == op).then(|| [binary.left(), binary.right()])
}

/// The operands of `a IS NOT DISTINCT FROM b`, or of `a = b OR (a IS NULL AND b IS NULL)`.
fn null_safe_pair(expr: &PhysicalExprRef) -> Option<[&PhysicalExprRef; 2]> {
    let Some([left, right]) = split(expr, Operator::Or) else {
        return split(expr, Operator::IsNotDistinctFrom);
    };
    [[left, right], [right, left]]
        .into_iter()
        .find_map(|[equality, both_null]| {
            let pair = split(equality, Operator::Eq)?;
            let tests = split_conjunction(both_null);
            let is_tested = |operand: &&PhysicalExprRef| {
                let mut tested = tests
                    .iter()
                    .filter_map(|it| it.downcast_ref::<IsNullExpr>());
                tested.any(|it| without_float_key(it.arg()) == without_float_key(operand))
            };
            (tests.len() == 2 && pair.iter().all(is_tested)).then_some(pair)
        })
}

/// Conditions of which one is true exactly when `term` is.
pub(super) fn alternatives(term: &PhysicalExprRef) -> Vec<PhysicalExprRef> {
    let (mut pending, mut found) = (vec![term], Vec::new());
    while let Some(expr) = pending.pop() {
        if let Some([left, right]) = split(expr, Operator::Or) {
            pending.extend([right, left]);
        } else if let Some(list) = expr.downcast_ref::<InListExpr>()
            && !list.negated()
            && !list.list().iter().all(|item| item.is::<Literal>())
        {
            let equality = |item: &PhysicalExprRef| -> PhysicalExprRef {
                Arc::new(BinaryExpr::new(
                    list.expr().clone(),
                    Operator::Eq,
                    item.clone(),
                ))
            };
            found.extend(list.list().iter().map(equality));
        } else {
            found.push(expr.clone());
        }
    }
    found
}
