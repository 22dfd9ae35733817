//! The merged keys that a plan node can name.

use datafusion::common::{Column, NullEquality, Result, internal_err};
use datafusion::logical_expr::{Expr, Join, JoinConstraint, JoinType, LogicalPlan};

use crate::answers::using::merged_key;

#[derive(Clone)]
pub struct Key {
    /// The columns that were merged, from left to right.
    pub members: Vec<Column>,
    pub value: Expr,
    /// An outer join may have made the members differ.
    pub is_outer: bool,
}

#[derive(Default)]
pub struct Scope {
    pub keys: Vec<Key>,
    /// The columns of `*` in the standard's order, with each key as its first member.
    pub wildcard: Vec<Column>,
    /// All the columns of the joined tables, in DataFusion's order.
    pub columns: Vec<Column>,
}

/// Whether DataFusion's planner made `join` from `USING` or `NATURAL`.
pub fn is_using(join: &Join) -> bool {
    join.join_constraint == JoinConstraint::Using
        && join.null_equality == NullEquality::NullEqualsNothing
}

impl Scope {
    /// The scope of the expressions of `node`. It is empty unless a `USING` join is in reach.
    pub fn seen_by(node: &LogicalPlan) -> Result<Self> {
        let mut scope = Self::default();
        if node.inputs().into_iter().any(has_keys) {
            for input in node.inputs() {
                scope.extend(Self::of(input)?);
            }
        }
        Ok(scope)
    }

    #[recursive::recursive]
    fn of(plan: &LogicalPlan) -> Result<Self> {
        let join = match plan {
            LogicalPlan::Join(join) => join,
            LogicalPlan::Filter(it) => return Self::of(&it.input),
            LogicalPlan::Window(it) => return Self::of(&it.input),
            _ => {
                return Ok(Self {
                    keys: Vec::new(),
                    wildcard: plan.schema().columns(),
                    columns: plan.schema().columns(),
                });
            }
        };
        match join.join_type {
            JoinType::LeftSemi | JoinType::LeftAnti => return Self::of(&join.left),
            JoinType::RightSemi | JoinType::RightAnti => return Self::of(&join.right),
            _ => {}
        }
        let mut scope = Self::of(&join.left)?;
        scope.extend(Self::of(&join.right)?);
        if is_using(join) {
            for (left, right) in key_columns(join)?.into_iter().rev() {
                scope.merge(left, right, join.join_type);
            }
        }
        Ok(scope)
    }

    fn extend(&mut self, other: Self) {
        self.keys.extend(other.keys);
        self.wildcard.extend(other.wildcard);
        self.columns.extend(other.columns);
    }

    fn merge(&mut self, left: &Column, right: &Column, join_type: JoinType) {
        if self
            .key_of(left)
            .is_some_and(|it| it.members.contains(right))
        {
            return;
        }
        let [left, right] = [left, right].map(|column| {
            let found = self.keys.iter().position(|it| it.members.contains(column));
            found
                .map(|index| self.keys.remove(index))
                .unwrap_or_else(|| Key {
                    members: vec![column.clone()],
                    value: Expr::Column(column.clone()),
                    is_outer: false,
                })
        });
        let members = [left.members, right.members].concat();
        self.wildcard.retain(|it| !members.contains(it));
        self.wildcard.insert(0, members[0].clone());
        let value = merged_key(join_type, left.value, right.value);
        let is_outer = left.is_outer || right.is_outer || join_type != JoinType::Inner;
        self.keys.push(Key {
            members,
            value,
            is_outer,
        });
    }

    pub fn key_of(&self, column: &Column) -> Option<&Key> {
        self.keys.iter().find(|it| it.members.contains(column))
    }

    /// Whether `column` came from `*`, from a bare name that several tables have, or from a number.
    ///
    /// | Written | Span | Table name |
    /// |---|---|---|
    /// | `a.k`, or an `x` that one table has | yes | the schema's own |
    /// | `a.*` | no | a new string, from the query |
    /// | `k`, `*`, `GROUP BY 1` of `*` | no | the schema's own |
    pub fn is_unqualified(&self, column: &Column) -> bool {
        let (Some(table), None) = (&column.relation, column.spans().first()) else {
            return false;
        };
        let mut tables = self.columns.iter().flat_map(|it| &it.relation);
        tables.any(|own| std::ptr::eq(own.table(), table.table()))
    }
}

/// The left and right column of each key of a `USING` join.
pub fn key_columns(join: &Join) -> Result<Vec<(&Column, &Column)>> {
    let pairs =
        join.on.iter().map(
            |(a, b)| match (a.get_as_join_column(), b.get_as_join_column()) {
                (Some(a), Some(b)) if join.left.schema().has_column(a) => Ok((a, b)),
                (Some(a), Some(b)) => Ok((b, a)),
                _ => internal_err!("The USING key {a} = {b} is not a pair of columns"),
            },
        );
    pairs.collect()
}

#[recursive::recursive]
fn has_keys(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Join(join) => is_using(join) || has_keys(&join.left) || has_keys(&join.right),
        LogicalPlan::Filter(it) => has_keys(&it.input),
        LogicalPlan::Window(it) => has_keys(&it.input),
        _ => false,
    }
}
