//! Inequalities between the two sides, and the choice of those that an index is built on.

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, Column, IsNullExpr, lit};
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr, ScalarFunctionExpr};
use datafusion_joins_common::cast::without_float_key;

use super::branch::alternatives;
use super::{BUILD, Difference, Operands, PROBE, Part, key_type};

/// Choosing a pair is quadratic in their number.
const MAX_CANDIDATES: usize = 32;

/// Build rows are sorted by one value. `lower` and `upper` cut a stretch out of that order, and
/// `other` picks rows from the stretch.
#[derive(Clone, Debug, Default)]
pub struct Bounds {
    /// Rules out the rows at the start.
    pub lower: Option<Bound>,
    /// Rules out the rows at the end. Its build operand is that of `lower`.
    pub upper: Option<Bound>,
    pub other: Option<Bound>,
}

#[derive(Clone, Debug)]
pub enum Bound {
    Comparison(Comparison),
    Difference(Difference),
}

/// `build > probe` or one of its kin.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub operands: [PhysicalExprRef; 2],
    pub key_type: DataType,
    pub is_build_greater: bool,
    pub is_strict: bool,
    /// For each side, when a row passes whatever the values are: `valid_to IS NULL OR t < valid_to`.
    pub unless: [Option<PhysicalExprRef>; 2],
}

/// A bound, the term that implies it, and whether it also implies that term.
struct Candidate {
    bound: Bound,
    term: usize,
    is_exact: bool,
}

impl Bounds {
    /// The bounds among `parts` that are likely to leave the fewest pairs, and the terms that they
    /// answer exactly.
    pub(super) fn best(parts: &[Part], operands: &Operands) -> (Option<Self>, Vec<usize>) {
        let all = candidates(parts, operands);
        let pairs = (0..all.len()).flat_map(|a| (a + 1..all.len()).map(move |b| (a, b)));
        let best = pairs.min_by_key(|&(a, b)| Reverse(all[a].bound.affinity(&all[b].bound)));
        let chosen = match best {
            None if all.is_empty() => return (None, Vec::new()),
            None => [Some(0), None, None],
            Some((a, b)) if all[a].bound.makes_band_with(&all[b].bound) => [
                Some(a),
                Some(b),
                (0..all.len()).find(|it| ![a, b].contains(it)),
            ],
            Some((a, b)) => [Some(a), None, Some(b)],
        };
        let (bounds, answered) = Self::of(&all, chosen);
        (Some(bounds), answered)
    }

    /// As [`Self::best`], for build rows that must be sorted by `key`.
    pub(super) fn in_order(
        parts: &[Part],
        key: &PhysicalSortExpr,
        operands: &Operands,
    ) -> (Self, Vec<usize>) {
        let all = candidates(parts, operands);
        let on_key = |is_lower: bool| {
            all.iter().position(|it| {
                it.bound.closed().is_some_and(|it| {
                    it.operands[BUILD].eq(&key.expr)
                        && (it.is_build_greater != key.options.descending) == is_lower
                })
            })
        };
        let (lower, upper) = (on_key(true), on_key(false));
        let other = (0..all.len()).find(|&it| ![lower, upper].contains(&Some(it)));
        Self::of(&all, [lower, upper, other])
    }

    fn of(all: &[Candidate], chosen: [Option<usize>; 3]) -> (Self, Vec<usize>) {
        let [lower, upper, other] = chosen.map(|it| Some(all[it?].bound.clone()));
        let chosen = chosen.into_iter().flatten().map(|it| &all[it]);
        let answered = chosen.filter(|it| it.is_exact).map(|it| it.term);
        let bounds = Self {
            lower,
            upper,
            other,
        };
        (bounds, answered.collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Bound> {
        [&self.lower, &self.upper, &self.other]
            .into_iter()
            .flatten()
    }
}

fn candidates(parts: &[Part], operands: &Operands) -> Vec<Candidate> {
    let of_part = |(term, expr): &Part| -> Vec<Candidate> {
        let (bounds, is_exact) = match Comparison::of(expr, operands) {
            Some(plain) => (vec![Bound::Comparison(plain)], true),
            None => (implied_by(expr, operands), false),
        };
        let is_ordered = |bound: &Bound| match bound {
            // Inside a nested value, NULL compares as neither less nor greater.
            Bound::Comparison(it) => !it.key_type.is_nested(),
            Bound::Difference(_) => true,
        };
        let candidate = |bound| Candidate {
            bound,
            term: *term,
            is_exact,
        };
        bounds
            .into_iter()
            .filter(is_ordered)
            .map(candidate)
            .collect()
    };
    parts
        .iter()
        .flat_map(of_part)
        .take(MAX_CANDIDATES)
        .collect()
}

fn implied_by(expr: &PhysicalExprRef, operands: &Operands) -> Vec<Bound> {
    let comparisons = Comparison::open_ended(expr, operands).into_iter();
    let comparisons = comparisons.chain(Comparison::of_case(expr, operands));
    let comparisons = comparisons.chain(Comparison::of_extremes(expr, operands));
    let differences = Difference::of(expr, operands).into_iter();
    (comparisons.map(Bound::Comparison))
        .chain(differences.map(Bound::Difference))
        .collect()
}

impl Bound {
    /// The comparison, if it has no open end.
    pub fn closed(&self) -> Option<&Comparison> {
        (self.as_comparison()).filter(|it| it.unless.iter().all(Option::is_none))
    }

    pub fn as_comparison(&self) -> Option<&Comparison> {
        match self {
            Self::Comparison(it) => Some(it),
            Self::Difference(_) => None,
        }
    }

    pub fn operand(&self, side: usize) -> &PhysicalExprRef {
        match self {
            Self::Comparison(it) => &it.operands[side],
            Self::Difference(it) => &it.operands[side].0,
        }
    }

    fn is_build_greater(&self) -> bool {
        match self {
            Self::Comparison(it) => it.is_build_greater,
            Self::Difference(it) => it.operands[BUILD].1 > 0.0,
        }
    }

    fn makes_band_with(&self, other: &Self) -> bool {
        self.closed().zip(other.closed()).is_some_and(|(a, b)| {
            a.is_build_greater != b.is_build_greater
                && a.operands[BUILD].eq(&b.operands[BUILD])
                && a.key_type == b.key_type
        })
    }

    /// Higher for two bounds that are the ends of one interval, or test an overlap.
    fn affinity(&self, other: &Self) -> i32 {
        let is_opposed = self.is_build_greater() != other.is_build_greater();
        let shares = |side| self.operand(side).eq(other.operand(side));
        let has_same_type = match (self, other) {
            (Self::Comparison(a), Self::Comparison(b)) => a.key_type == b.key_type,
            _ => false,
        };
        let score = match is_opposed {
            true if shares(BUILD) || shares(PROBE) => 8,
            true if has_same_type => 4,
            _ => 0,
        };
        score - i32::from(self.breaks_symmetry()) - i32::from(other.breaks_symmetry())
    }

    /// As `a.id < b.id`, which keeps half of all pairs.
    fn breaks_symmetry(&self) -> bool {
        let name = |side| Some(self.operand(side).downcast_ref::<Column>()?.name());
        self.closed().is_some() && name(BUILD).is_some() && name(BUILD) == name(PROBE)
    }
}

impl Comparison {
    pub(super) fn of(expr: &PhysicalExprRef, operands: &Operands) -> Option<Self> {
        let (pair, is_strict) = as_less_than(expr)?;
        Self::new(pair, is_strict, operands)
    }

    /// `pair` is the lesser and the greater.
    fn new(pair: [&PhysicalExprRef; 2], is_strict: bool, operands: &Operands) -> Option<Self> {
        let (pair, is_build_greater) = operands.by_side(pair)?;
        let (build, probe) = (operands.type_of(&pair[0])?, operands.type_of(&pair[1])?);
        Some(Self {
            key_type: key_type(&build, &probe).ok()?,
            operands: pair,
            is_build_greater,
            is_strict,
            unless: [None, None],
        })
    }

    /// One comparison, or any of some conditions that each read one side.
    fn open_ended(expr: &PhysicalExprRef, operands: &Operands) -> Option<Self> {
        let (mut comparisons, mut unless) = (Vec::new(), [None, None]);
        for alternative in alternatives(expr) {
            match operands.side_of(&alternative) {
                Some(side) => {
                    unless[side] = Some(match unless[side].take() {
                        Some(others) => {
                            Arc::new(BinaryExpr::new(others, Operator::Or, alternative))
                        }
                        None => alternative,
                    });
                }
                None => comparisons.push(Self::of(&alternative, operands)?),
            }
        }
        let [comparison] = comparisons.try_into().ok()?;
        Some(Self {
            unless,
            ..comparison
        })
    }

    /// `t <= coalesce(hi, t)`, which DataFusion spells with `CASE`, is `t <= hi` unless `hi` is NULL.
    fn of_case(expr: &PhysicalExprRef, operands: &Operands) -> Option<Self> {
        let (pair, is_strict) = as_less_than(expr)?;
        (0..2).find_map(|position| {
            let case = pair[position].downcast_ref::<CaseExpr>()?;
            let ([(when, then)], None) = (case.when_then_expr(), case.expr()) else {
                return None;
            };
            let mut pair = pair;
            pair[position] = then;
            let mut plain = Self::new(pair, is_strict, operands)?;
            let is_other = BinaryExpr::new(when.clone(), Operator::IsDistinctFrom, lit(true));
            plain.unless[operands.side_of(when)?] = Some(Arc::new(is_other));
            Some(plain)
        })
    }

    /// `greatest(a.lo, b.lo) < least(a.hi, b.hi)` puts each start before each end, unless it is NULL.
    fn of_extremes(expr: &PhysicalExprRef, operands: &Operands) -> Vec<Self> {
        fn arguments<'a>(expr: &'a PhysicalExprRef, name: &str) -> Option<&'a [PhysicalExprRef]> {
            let call = without_float_key(expr).downcast_ref::<ScalarFunctionExpr>()?;
            (call.name() == name).then(|| call.args())
        }
        let parts = as_less_than(expr).and_then(|([lesser, greater], is_strict)| {
            Some((
                arguments(lesser, "greatest")?,
                arguments(greater, "least")?,
                is_strict,
            ))
        });
        let Some((starts, ends, is_strict)) = parts else {
            return Vec::new();
        };
        let pairs = (starts.iter()).flat_map(|start| ends.iter().map(move |end| [start, end]));
        let comparison = |pair| {
            let plain = Self::new(pair, is_strict, operands)?;
            let is_null = |it| Some(Arc::new(IsNullExpr::new(it)) as PhysicalExprRef);
            // These functions and `<` disagree about NaN.
            (!plain.key_type.is_floating()).then(|| Self {
                unless: plain.operands.clone().map(is_null),
                ..plain
            })
        };
        pairs.filter_map(comparison).collect()
    }
}

/// The lesser and the greater operand of an inequality, and whether it is strict.
pub(super) fn as_less_than(expr: &PhysicalExprRef) -> Option<([&PhysicalExprRef; 2], bool)> {
    let binary = expr.downcast_ref::<BinaryExpr>()?;
    let (left, right) = (binary.left(), binary.right());
    match binary.op() {
        Operator::Lt => Some(([left, right], true)),
        Operator::LtEq => Some(([left, right], false)),
        Operator::Gt => Some(([right, left], true)),
        Operator::GtEq => Some(([right, left], false)),
        _ => None,
    }
}
