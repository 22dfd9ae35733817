//! Finds the buckets that a filter can select.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator};

use crate::BucketSpec;
use crate::hash::value_type;

/// The most keys that an AND is multiplied out to. Far fewer already select most buckets.
const MAX_KEYS: usize = 1 << 16;

/// A value for each key column, or `None` where any value will do.
type Pattern = Vec<Option<ScalarValue>>;

/// Whether each bucket can hold a row that passes all `filters`, or `None` if all can.
pub fn selected_buckets(
    spec: &BucketSpec,
    file_schema: &Schema,
    filters: &[Expr],
) -> Result<Option<Vec<bool>>> {
    let types: Vec<_> = (spec.key_indices(file_schema)?.into_iter())
        .map(|index| value_type(file_schema.field(index).data_type()).clone())
        .collect();
    if !spec.keeps_equal_keys_together(&types) {
        return Ok(None);
    }
    let key = Key { spec, types };
    let patterns = filters.iter().map(|filter| key.patterns(filter));
    let patterns = patterns.fold(key.anything(), both);
    if patterns.iter().flatten().any(Option::is_none) {
        return Ok(None);
    }
    let mut selected = vec![false; spec.total_buckets()];
    if !patterns.is_empty() {
        let column = |index: usize| {
            ScalarValue::iter_to_array(patterns.iter().filter_map(|key| key[index].clone()))
        };
        let keys: Vec<_> = (0..key.types.len()).map(column).collect::<Result<_>>()?;
        // A value that the hash refuses, such as a date past its calendar, is no error in a filter.
        let Ok(buckets) = spec.buckets(&keys) else {
            return Ok(None);
        };
        for bucket in buckets {
            selected[bucket as usize] = true;
        }
    }
    Ok(Some(selected))
}

struct Key<'a> {
    spec: &'a BucketSpec,
    types: Vec<DataType>,
}

impl Key<'_> {
    fn anything(&self) -> Vec<Pattern> {
        vec![vec![None; self.types.len()]]
    }

    /// Patterns of which the key of a row that passes `filter` fits at least one.
    #[recursive::recursive]
    fn patterns(&self, filter: &Expr) -> Vec<Pattern> {
        let known = match filter {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::And => Some(both(self.patterns(left), self.patterns(right))),
                Operator::Or => {
                    let mut either = self.patterns(left);
                    either.extend(self.patterns(right));
                    Some(either)
                }
                Operator::Eq | Operator::IsNotDistinctFrom => {
                    let null_matches = *op == Operator::IsNotDistinctFrom;
                    (self.equal_to(left, right, null_matches))
                        .or_else(|| self.equal_to(right, left, null_matches))
                }
                _ => None,
            },
            Expr::InList(list) if !list.negated => (list.list.iter())
                .map(|value| self.equal_to(&list.expr, value, false))
                .collect::<Option<Vec<_>>>()
                .map(|patterns| patterns.concat()),
            Expr::IsNull(column) => self.having(column, &ScalarValue::Null),
            // What DataFusion leaves of `k = true` and `k = false`.
            Expr::Column(_) => self.having(filter, &true.into()),
            Expr::Not(column) => self.having(column, &false.into()),
            _ => None,
        };
        known.unwrap_or_else(|| self.anything())
    }

    fn equal_to(&self, column: &Expr, value: &Expr, null_matches: bool) -> Option<Vec<Pattern>> {
        match value.as_literal()? {
            value if value.is_null() && !null_matches => Some(Vec::new()),
            value => self.having(column, value),
        }
    }

    /// The keys in which `column` has `value`, if it is a key column.
    fn having(&self, column: &Expr, value: &ScalarValue) -> Option<Vec<Pattern>> {
        let position = self.position(column)?;
        let stored_type = &self.types[position];
        let stored = if value.is_null() {
            ScalarValue::try_new_null(stored_type).ok()?
        } else {
            let stored = value.cast_to(stored_type).ok()?;
            (stored.cast_to(&value.data_type()).ok()? == *value).then_some(stored)?
        };
        // Zeros, and NaNs, differ in their bits, so two patterns might wrongly exclude each other.
        if stored_type.is_floating()
            && let ScalarValue::Float64(Some(float)) = stored.cast_to(&DataType::Float64).ok()?
            && (float == 0.0 || float.is_nan())
        {
            return None;
        }
        let mut patterns = self.anything();
        patterns[0][position] = Some(stored);
        Some(patterns)
    }

    /// Which key column `expr` is, alone or under a cast that keeps its values apart.
    fn position(&self, expr: &Expr) -> Option<usize> {
        match expr {
            Expr::Column(column) => self.spec.columns().iter().position(|it| *it == column.name),
            Expr::Cast(Cast { expr, field }) if matches!(**expr, Expr::Column(_)) => {
                let position = self.position(expr)?;
                keeps_values(&self.types[position], field.data_type()).then_some(position)
            }
            _ => None,
        }
    }
}

/// Whether a cast that succeeds has changed no value.
fn keeps_values(from: &DataType, to: &DataType) -> bool {
    let scale = |data_type: &DataType| match data_type {
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) => Some(*scale),
        other => other.is_integer().then_some(0),
    };
    let to = value_type(to);
    (from.is_string() && to.is_string()) || scale(from).zip(scale(to)).is_some_and(|(a, b)| a <= b)
}

/// Patterns that cover the keys which fit both one of `left` and one of `right`.
fn both(left: Vec<Pattern>, right: Vec<Pattern>) -> Vec<Pattern> {
    let (fewer, more) = match left.len() <= right.len() {
        true => (left, right),
        false => (right, left),
    };
    if fewer.len() > 1 && fewer.len().saturating_mul(more.len()) > MAX_KEYS {
        return fewer;
    }
    let merge = |a: &Pattern, b: &Pattern| -> Option<Pattern> {
        let value = |(a, b): (&Option<ScalarValue>, &Option<ScalarValue>)| match (a, b) {
            (Some(a), Some(b)) if a != b => None,
            _ => Some(a.as_ref().or(b.as_ref()).cloned()),
        };
        a.iter().zip(b).map(value).collect()
    };
    let merged = fewer
        .iter()
        .flat_map(|a| more.iter().filter_map(|b| merge(a, b)));
    merged.collect()
}
