//! Reads a join's filter for the terms that an index can answer.
//!
//! The filter is a conjunction of *terms*. Spreading its `OR`s gives *branches*, and a pair of rows
//! matches only if it meets one branch. Each branch has equal keys, or bounds, or both:
//!
//! ```text
//! (a.email = b.email OR a.phone = b.phone) AND a.t < b.t AND a.x <> b.x
//!
//! branch 1   keys: email   bounds: t
//! branch 2   keys: phone   bounds: t
//! rest       a.t < b.t AND a.x <> b.x
//! ```
//!
//! An index may give pairs that do not match, and never misses one that does. The terms that it
//! answers exactly are not tested again; the others are the *rest*.

mod bound;
mod branch;
mod canonical;
mod difference;
mod operands;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::{Result, internal_err};
use datafusion::physical_expr::{
    PhysicalExprRef, PhysicalSortExpr, conjunction_opt, split_conjunction,
};
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion_joins_common::first_match::FirstMatch;

pub use bound::{Bound, Bounds, Comparison};
pub use branch::{Branch, Key};
pub use canonical::{canonical, canonical_type, encode_rows, is_string, key_type};
pub use difference::Difference;
pub use operands::{BUILD, Operands, PROBE};

/// Each branch costs an index, so a longer `OR` is left to the rest.
const MAX_BRANCHES: usize = 64;
/// A further `OR` multiplies the branches, and narrows them less than the first.
const MAX_MULTIPLIED_BRANCHES: usize = 16;

/// How to find the matching pairs without trying all those that share the join's keys.
///
/// Its expressions are over the filter's own schema, and each reads one side only, except `rest`.
#[derive(Clone, Debug)]
pub struct Search {
    pub operands: Operands,
    pub branches: Vec<Branch>,
    pub rest: Option<PhysicalExprRef>,
    /// If each probe row takes only its first match: the order of the build rows, after the one that
    /// the bounds give them.
    pub first_match: Option<FirstMatchOrder>,
}

#[derive(Clone, Debug)]
pub struct FirstMatchOrder {
    pub keys: Vec<PhysicalSortExpr>,
    /// Whether the bounds sort by the first of `keys`.
    pub is_led_by_bounds: bool,
}

/// A part of a term of the filter, and that term's position.
type Part = (usize, PhysicalExprRef);

impl Search {
    /// `None` if no index helps with `filter`, beyond that on the join's keys.
    pub fn of(filter: &JoinFilter, has_keys: bool) -> Result<Option<Self>> {
        let operands = Operands::new(filter);
        let mut terms: Vec<_> = (split_conjunction(filter.expression()).into_iter())
            .cloned()
            .collect();
        let marked = (terms.iter_mut()).find_map(|term| Some((FirstMatch::of(term)?, term)));
        if let Some((first, term)) = marked {
            *term = first.condition.clone();
            return Self::of_first_match(first, terms, operands).map(Some);
        }

        let mut is_exact = vec![true; terms.len()];
        let spread = spread(&terms, &operands, has_keys);
        let is_alone = spread.len() == 1;
        let branches: Vec<_> = (spread.iter())
            .map(|parts| Branch::of(parts, is_alone, &operands, &mut is_exact))
            .collect();
        let narrows = !is_alone || branches[0].relates_sides();
        Ok(narrows.then(|| Self {
            operands,
            branches,
            rest: rest_of(terms, &is_exact),
            first_match: None,
        }))
    }

    fn of_first_match(
        first: FirstMatch,
        terms: Vec<PhysicalExprRef>,
        operands: Operands,
    ) -> Result<Self> {
        let mut keys = first.order;
        if first.is_nearest {
            let Some(comparison) = Comparison::of(&first.condition, &operands) else {
                return internal_err!("{} does not compare a join's sides", first.condition);
            };
            let options = SortOptions::new(!comparison.is_build_greater, false);
            let [nearest, _] = comparison.operands;
            keys.insert(0, PhysicalSortExpr::new(nearest, options));
        }
        let parts: Vec<_> = terms.iter().cloned().enumerate().collect();
        let mut is_exact = vec![false; terms.len()];
        let (bounds, answered) = match keys.first() {
            Some(key) => Bounds::in_order(&parts, key, &operands),
            None => {
                let (bounds, answered) = Bounds::best(&parts, &operands);
                (bounds.unwrap_or_default(), answered)
            }
        };
        answered.into_iter().for_each(|term| is_exact[term] = true);
        Ok(Self {
            first_match: Some(FirstMatchOrder {
                is_led_by_bounds: !keys.is_empty()
                    && (bounds.lower.is_some() || bounds.upper.is_some()),
                keys,
            }),
            branches: vec![Branch {
                bounds: Some(bounds),
                ..Branch::default()
            }],
            rest: rest_of(terms, &is_exact),
            operands,
        })
    }

    /// The bounds, if they are all that there is to search by.
    pub fn as_range(&self) -> Option<&Bounds> {
        match &self.branches[..] {
            [only] if !only.has_own_keys() => only.bounds.as_ref(),
            _ => None,
        }
    }
}

fn rest_of(terms: Vec<PhysicalExprRef>, is_exact: &[bool]) -> Option<PhysicalExprRef> {
    let terms = terms.into_iter().zip(is_exact);
    conjunction_opt(terms.filter_map(|(term, is_exact)| (!is_exact).then_some(term)))
}

/// The parts of each branch.
fn spread(terms: &[PhysicalExprRef], operands: &Operands, has_keys: bool) -> Vec<Vec<Part>> {
    let branch_of =
        |parts: &[Part]| Branch::of(parts, false, operands, &mut vec![true; terms.len()]);
    let (mut plain, mut choices) = (Vec::new(), Vec::new());
    for (position, term) in terms.iter().enumerate() {
        let whole = (position, term.clone());
        let parts_of = |alternative: &PhysicalExprRef| -> Vec<Part> {
            let parts = split_conjunction(alternative).into_iter();
            parts.map(|part| (position, part.clone())).collect()
        };
        let alternatives: Vec<_> = branch::alternatives(term).iter().map(parts_of).collect();
        let is_choice = (2..=MAX_BRANCHES).contains(&alternatives.len())
            && operands.side_of(term).is_none()
            && !branch_of(std::slice::from_ref(&whole)).relates_sides();
        let branches = alternatives.iter().filter(|_| is_choice);
        let branches: Vec<_> = branches.map(|parts| branch_of(parts)).collect();
        match is_choice && branches.iter().all(Branch::narrows) {
            true => choices.push((
                branches.iter().any(Branch::relates_sides),
                whole,
                alternatives,
            )),
            false => plain.push(whole),
        }
    }
    let mut is_narrow = has_keys || branch_of(&plain).relates_sides();
    let mut branches = vec![plain];
    choices.sort_by_key(|(relates_sides, ..)| !relates_sides);
    for (relates_sides, whole, alternatives) in choices {
        let fits =
            branches.len() == 1 || branches.len() * alternatives.len() <= MAX_MULTIPLIED_BRANCHES;
        let alternatives = match fits && (relates_sides || !is_narrow) {
            true => alternatives,
            false => vec![vec![whole]],
        };
        is_narrow = true;
        let extend = |branch: &Vec<Part>| -> Vec<Vec<Part>> {
            let parts = alternatives.iter();
            parts.map(|parts| [&branch[..], parts].concat()).collect()
        };
        branches = branches.iter().flat_map(extend).collect();
    }
    branches
}
