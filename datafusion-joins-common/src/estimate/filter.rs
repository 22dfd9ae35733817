//! The share of its input that a predicate keeps.

use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    self, BinaryExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, NotExpr,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};

use super::Estimate;
use super::column::Column;
use super::expression::{as_cast, is_constant, literal_number};
use super::range::Range;
use super::trial::passing_rows;

/// Kept by an equality or a pattern that statistics say nothing about.
pub(super) const MATCH_SHARE: f64 = 0.1;
/// Kept by a threshold on values of unknown range, as in `HAVING sum(x) > 100`.
const THRESHOLD_SHARE: f64 = 0.2;
/// Kept by any other predicate.
const OTHER_SHARE: f64 = 0.5;
/// With fewer sampled rows that pass, their share is mostly chance.
const MIN_HITS: f64 = 8.0;

/// A selectivity, for an estimate's `rows` and for its `low_rows`.
#[derive(Clone, Copy)]
struct Share {
    high: f64,
    low: Option<f64>,
}

impl Share {
    fn of(share: f64) -> Self {
        Self::between(Some(share), share)
    }

    fn between(low: Option<f64>, high: f64) -> Self {
        let high = high.clamp(0.0, 1.0);
        let low = low.map(|low| low.min(high));
        Self { high, low }
    }

    fn combine(self, other: Self, by: fn(f64, f64) -> f64) -> Self {
        let low = self.low.zip(other.low).map(|(a, b)| by(a, b));
        Self::between(low, by(self.high, other.high))
    }
}

impl Estimate {
    /// `None` stands for a predicate that has no physical form.
    pub(super) fn filter(&self, predicate: Option<&PhysicalExprRef>) -> Self {
        let mut kept = self.clone();
        let share = predicate.map_or(Share::between(None, OTHER_SHARE), |predicate| {
            self.share_passing(predicate, &mut kept.columns)
        });
        for (column, before) in kept.columns.iter_mut().zip(&self.columns) {
            let thinned = before.thinned(self.rows, share.high);
            column.distinct = column.distinct.min(thinned.distinct);
            column.source = thinned.source;
            column.has_sampled_rows = false;
        }
        let low_rows = self.low_rows.zip(share.low).map(|(rows, low)| rows * low);
        kept.with_rows(self.rows * share.high, low_rows)
    }

    /// As [`kept_by`], but the terms that can be tried on a sample are, all together.
    fn share_passing(&self, predicate: &PhysicalExprRef, columns: &mut [Column]) -> Share {
        let both = |a: Share, b| a.combine(b, |a, b| a * b);
        let (mut untried, mut tried) = (Share::of(1.0), Share::of(1.0));
        let mut passing: Option<BooleanBuffer> = None;
        for term in split_conjunction(predicate) {
            let guess = kept_by(term, columns);
            let rows = match has_known_share(term, &self.columns) {
                true => None,
                false => passing_rows(term, &self.columns),
            };
            match rows.filter(|it| passing.as_ref().is_none_or(|all| all.len() == it.len())) {
                Some(rows) => {
                    passing = Some(passing.map_or(rows.clone(), |all| &all & &rows));
                    tried = both(tried, guess);
                }
                None => untried = both(untried, guess),
            }
            if !term.is::<IsNotNullExpr>() {
                for column in collect_columns(term) {
                    (columns.get_mut(column.index()).into_iter()).for_each(|it| it.frequent = None);
                }
            }
        }
        if let Some(passing) = passing {
            let (hits, rows) = (passing.count_set_bits() as f64, passing.len() as f64);
            tried = match hits >= MIN_HITS || rows >= self.rows {
                true => Share::of(hits / rows),
                // So few hits show only that the share is small.
                false => Share::between(
                    tried.low.map(|low| low.min(hits / rows)),
                    tried.high.clamp(hits / rows, (hits + 1.0) / rows),
                ),
            };
        }
        both(untried, tried)
    }
}

/// Whether `term` is a threshold on a column of known range. Such a column often rises through the
/// table, as the time of an event does, so its range says more than a few stretches of it.
fn has_known_share(term: &PhysicalExprRef, columns: &[Column]) -> bool {
    use Operator::{Gt, GtEq, Lt, LtEq};
    term.downcast_ref().is_some_and(|it: &BinaryExpr| {
        matches!(it.op(), Lt | LtEq | Gt | GtEq)
            && literal_number(it.right()).is_some()
            && Column::of_expr(it.left(), columns).is_some_and(|it| it.examined().range.is_some())
    })
}

/// The share of rows with these `columns` that pass `predicate`.
pub fn selectivity(predicate: &PhysicalExprRef, mut columns: Vec<Column>) -> f64 {
    kept_by(predicate, &mut columns).high
}

/// Also narrows the columns that `predicate` tests to the values that pass.
#[recursive::recursive]
fn kept_by(predicate: &PhysicalExprRef, columns: &mut [Column]) -> Share {
    if let Some(binary) = predicate.downcast_ref::<BinaryExpr>() {
        match binary.op() {
            Operator::And => {
                let left = kept_by(binary.left(), columns);
                left.combine(kept_by(binary.right(), columns), |a, b| a * b)
            }
            Operator::Or => either(binary, columns),
            _ => comparison(binary, columns),
        }
    } else if let Some(list) = predicate.downcast_ref::<InListExpr>() {
        match list.negated() {
            true => none_of(list.expr(), list.len(), columns),
            false => one_of(list.expr(), list.len(), columns),
        }
    } else if let Some(like) = predicate.downcast_ref::<LikeExpr>() {
        Share::of([MATCH_SHARE, 1.0 - MATCH_SHARE][usize::from(like.negated())])
    } else if let Some(test) = predicate.downcast_ref::<IsNullExpr>() {
        let column = Column::of_expr(test.arg(), columns);
        let known = column.filter(|it| it.knows_nulls || it.null_share > 0.0);
        Share::of(known.map_or(MATCH_SHARE, |it| it.null_share))
    } else if let Some(test) = predicate.downcast_ref::<IsNotNullExpr>() {
        Share::of(1.0 - Column::of_expr(test.arg(), columns).map_or(0.0, |it| it.null_share))
    } else if let Some(not) = predicate.downcast_ref::<NotExpr>() {
        // The share is itself an estimate, so its complement is never taken to be nothing.
        Share::of((1.0 - kept_by(not.arg(), &mut columns.to_vec()).high).max(MATCH_SHARE))
    } else {
        Share::of(OTHER_SHARE)
    }
}

fn either(or: &BinaryExpr, columns: &mut [Column]) -> Share {
    let (mut left, mut right) = (columns.to_vec(), columns.to_vec());
    let shares = (
        kept_by(or.left(), &mut left),
        kept_by(or.right(), &mut right),
    );
    for ((column, left), right) in columns.iter_mut().zip(left).zip(right) {
        column.distinct = column.distinct.min(left.distinct + right.distinct);
    }
    shares.0.combine(shares.1, |a, b| a + b - a * b)
}

fn comparison(binary: &BinaryExpr, columns: &mut [Column]) -> Share {
    let (left, right) = (binary.left(), binary.right());
    let is_value = |expr| Column::of_expr(expr, columns).is_none_or(|it| it.is_constant);
    let (operand, operator, value) = match binary.op().swap() {
        _ if is_value(right) => (left, *binary.op(), right),
        Some(swapped) if is_value(left) => (right, swapped, left),
        _ if *binary.op() == Operator::Eq => return Share::of(MATCH_SHARE),
        _ if *binary.op() == Operator::NotEq => return Share::of(1.0 - MATCH_SHARE),
        _ => return Share::of(OTHER_SHARE),
    };
    match operator {
        Operator::Eq | Operator::IsNotDistinctFrom => equality(operand, value, columns),
        Operator::NotEq | Operator::IsDistinctFrom => none_of(operand, 1, columns),
        Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => {
            let column = column_of(operand, columns);
            threshold(column, operator, literal_number(value))
        }
        _ => Share::of(OTHER_SHARE),
    }
}

fn equality(operand: &PhysicalExprRef, value: &PhysicalExprRef, columns: &mut [Column]) -> Share {
    let (share, is_constant) = (one_of(operand, 1, columns), is_constant(value, columns));
    if let Some(column) = column_of(operand, columns) {
        if let Some(value) = literal_number(value) {
            column.narrow(between(value, value));
        }
        // A guessed share must not make an ordinary look-up by key seem a product.
        let is_whole_value = column.is_integer || as_cast(operand).is_none();
        if is_constant && is_whole_value && column.inferred_distinct.is_some() {
            column.pin();
        }
    }
    share
}

fn threshold(mut column: Option<&mut Column>, operator: Operator, value: Option<f64>) -> Share {
    let narrowed = column.as_mut().zip(value).and_then(|(column, value)| {
        let step = f64::from(column.range?.is_whole);
        column.narrow(match operator {
            Operator::Lt => between(f64::MIN, value - step),
            Operator::LtEq => between(f64::MIN, value),
            Operator::Gt => between(value + step, f64::MAX),
            _ => between(value, f64::MAX),
        })
    });
    // An integer without statistics is often a key or a rank, of which `<` picks the first few.
    let may_pick_few = matches!(operator, Operator::Lt | Operator::LtEq)
        && column.is_some_and(|column| column.is_integer);
    let guess = Share::between((!may_pick_few).then_some(THRESHOLD_SHARE), THRESHOLD_SHARE);
    narrowed.map_or(guess, Share::of)
}

/// The share of rows in which `operand` has one of `count` given values.
fn one_of(operand: &PhysicalExprRef, count: usize, columns: &mut [Column]) -> Share {
    let count = count as f64;
    let guess = count / (count - 1.0 + 1.0 / MATCH_SHARE);
    let share = Column::of_expr(operand, columns).map_or(Share::of(guess), |mut column| {
        column.examine();
        let even_share = count / column.domain;
        let high = match column.is_counted || column.range.is_some_and(|range| range.is_whole) {
            true => even_share,
            false => even_share.max(guess),
        };
        // An integer without statistics is often a key, of which a filter picks a few.
        let low = column.inferred_distinct.map(|distinct| count / distinct);
        Share::between(low.or((!column.is_integer).then_some(guess)), high)
    });
    if let Some(column) = column_of(operand, columns) {
        column.distinct = column.distinct.min(count.max(1.0));
    }
    share
}

fn none_of(operand: &PhysicalExprRef, count: usize, columns: &[Column]) -> Share {
    // The listed values may well not occur at all.
    Share::of((1.0 - one_of(operand, count, &mut columns.to_vec()).high).max(OTHER_SHARE))
}

fn between(min: f64, max: f64) -> Range {
    Range::new(min, max, &DataType::Float64)
}

/// The column that `expr` is, or is a cast of, with its sample taken in.
fn column_of<'a>(mut expr: &PhysicalExprRef, columns: &'a mut [Column]) -> Option<&'a mut Column> {
    while let Some((operand, _)) = as_cast(expr) {
        expr = operand;
    }
    let column = columns.get_mut(expr.downcast_ref::<expressions::Column>()?.index())?;
    column.examine();
    Some(column)
}
