//! Plans a `FROM` clause so that each merged key is the only column of its name.
//!
//! A key that is not the merged column stays, under a [hidden name](super::hidden_keys). DataFusion
//! then resolves a bare `k` rightly by itself, in every clause and from every subquery.

use std::sync::Arc;

use datafusion::common::{
    Column, DFSchema, Result, TableReference, internal_err, not_impl_err, plan_err,
};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    EmptyRelation, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, lit,
};
use datafusion::sql::sqlparser::ast::{
    self, Join, JoinConstraint, JoinOperator, ObjectName, ObjectNamePart, TableFactor,
    TableWithJoins,
};

use super::hidden_keys::{hidden, redirect_references};
use super::relation_planner::plan_around;
use super::syntax::join_kind;
use super::{merged_key, renamed};
use crate::as_of;

/// A `FROM` clause, or a part of one.
pub struct Joined {
    /// Has each table's columns in their own order, as `t.*` lists them.
    pub plan: LogicalPlan,
    /// The columns that `*` lists.
    pub visible: Vec<Column>,
    /// Each key of a full join, after the keys that it is computed from, by their names before hiding.
    pub coalesced: Vec<(Column, [Column; 2])>,
}

struct JoinKind {
    join_type: JoinType,
    /// Of an `ASOF JOIN`.
    match_condition: Option<Expr>,
}

impl JoinKind {
    const CROSS: Self = Self {
        join_type: JoinType::Inner,
        match_condition: None,
    };
}

pub fn plan(from: Vec<TableWithJoins>, context: &mut dyn RelationPlannerContext) -> Result<Joined> {
    let mut all: Option<Joined> = None;
    for item in from {
        let before = all.as_ref().map(|it| it.schema().clone());
        let next = plan_joins(item, &before.unwrap_or_else(DFSchema::empty), context)?;
        all = Some(match all {
            Some(all) => all.join(next, JoinKind::CROSS, None)?,
            None => next,
        });
    }
    all.map_or_else(|| internal_err!("A FROM clause without tables"), Ok)
}

/// `before` has the columns that a lateral item may name.
#[recursive::recursive]
fn plan_joins(
    from: TableWithJoins,
    before: &DFSchema,
    context: &mut dyn RelationPlannerContext,
) -> Result<Joined> {
    let mut left = plan_factor(from.relation, before, context)?;
    for join in from.joins {
        let Some((join_type, constraint)) = join_kind(&join.join_operator) else {
            return not_impl_err!(
                "This kind of join is not supported: {}",
                join.to_string().trim()
            );
        };
        let mut lateral = before.clone();
        // A lateral item cannot name a side that the join may pad or drop.
        if keeps_left(join_type) && !matches!(join_type, JoinType::Right | JoinType::Full) {
            lateral.merge(left.schema());
        }
        let right = plan_factor(join.relation, &lateral, context)?;
        let mut plan_condition = |condition: &ast::Expr| {
            let (mut condition, both) = (condition.clone(), left.schema().join(right.schema())?);
            redirect_references(&mut condition, &both, context);
            redirect_references(&mut condition, before, context);
            context.sql_to_expr(condition, &both)
        };
        let kind = JoinKind {
            join_type,
            match_condition: match &join.join_operator {
                JoinOperator::AsOf { .. } if matches!(right.plan, LogicalPlan::Subquery(_)) => {
                    return plan_err!("The right side of an ASOF JOIN cannot be LATERAL");
                }
                JoinOperator::AsOf {
                    match_condition, ..
                } => Some(plan_condition(match_condition)?),
                _ => None,
            },
        };
        left = match constraint {
            JoinConstraint::None => left.join(right, kind, None)?,
            JoinConstraint::On(condition) => {
                let condition = plan_condition(condition)?;
                left.join(right, kind, Some(condition))?
            }
            JoinConstraint::Using(keys) => {
                let names: Result<_> = keys.iter().map(|it| column_name(it, context)).collect();
                left.join_using(right, kind, names?)?
            }
            JoinConstraint::Natural => {
                let names = left.visible.iter().map(|it| it.name.clone());
                let shared = names.filter(|name| right.visible.iter().any(|it| it.name == *name));
                let shared: Vec<_> = shared.collect();
                refuse_near_misses(&left, &right, &shared)?;
                left.join_using(right, kind, shared)?
            }
        };
    }
    Ok(left)
}

/// A `NATURAL` join would silently leave out a key that its inputs spell in different letter cases.
fn refuse_near_misses(left: &Joined, right: &Joined, shared: &[String]) -> Result<()> {
    let [left, right] = [left, right].map(|side| {
        let names = side.visible.iter().map(|it| &it.name);
        names
            .filter(|name| !shared.contains(name))
            .collect::<Vec<_>>()
    });
    for own in left {
        if let Some(other) = right.iter().find(|it| it.eq_ignore_ascii_case(own)) {
            return plan_err!(
                "a NATURAL join would not match the columns {own:?} and {other:?}, which differ only \
                 in letter case: join with ON"
            );
        }
    }
    Ok(())
}

fn plan_factor(
    mut factor: TableFactor,
    before: &DFSchema,
    context: &mut dyn RelationPlannerContext,
) -> Result<Joined> {
    let plan = match factor {
        TableFactor::NestedJoin {
            table_with_joins,
            alias: None,
        } => return plan_joins(*table_with_joins, before, context),
        TableFactor::Table { .. } | TableFactor::Derived { lateral: false, .. } => {
            context.plan(factor)?
        }
        _ => {
            redirect_references(&mut factor, before, context);
            plan_lateral(factor, before, context)?
        }
    };
    let visible = plan.schema().columns();
    Ok(Joined {
        plan,
        visible,
        coalesced: Vec::new(),
    })
}

/// DataFusion shows a lateral item the columns before it only while it plans a join.
fn plan_lateral(
    factor: TableFactor,
    before: &DFSchema,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let left = LogicalPlan::EmptyRelation(EmptyRelation {
        produce_one_row: false,
        schema: Arc::new(before.clone()),
    });
    let joins = vec![Join {
        relation: factor,
        global: false,
        join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
    }];
    let joined = plan_around(left, context, |relation| TableFactor::NestedJoin {
        table_with_joins: Box::new(TableWithJoins { relation, joins }),
        alias: None,
    })?;
    match joined {
        LogicalPlan::Join(join) => Ok(Arc::unwrap_or_clone(join.right)),
        other => internal_err!("A cross join was planned as {}", other.display()),
    }
}

pub fn column_name(key: &ObjectName, context: &dyn RelationPlannerContext) -> Result<String> {
    match key.0.as_slice() {
        [ObjectNamePart::Identifier(name)] => Ok(context.normalize_ident(name.clone())),
        _ => plan_err!("Expected the name of a column without its table, and found {key}"),
    }
}

fn keeps_left(join_type: JoinType) -> bool {
    !matches!(join_type, JoinType::RightSemi | JoinType::RightAnti)
}

fn keeps_right(join_type: JoinType) -> bool {
    !matches!(join_type, JoinType::LeftSemi | JoinType::LeftAnti)
}

impl Joined {
    pub fn schema(&self) -> &DFSchema {
        self.plan.schema()
    }

    /// The rows as `SELECT *` gives them.
    pub fn into_visible(self) -> Result<LogicalPlan> {
        let columns = self.visible.into_iter().map(Expr::Column);
        LogicalPlanBuilder::from(self.plan)
            .project(columns)?
            .build()
    }

    fn join(self, right: Self, kind: JoinKind, mut condition: Option<Expr>) -> Result<Self> {
        let join_type = kind.join_type;
        if let Some(nearest) = kind.match_condition {
            condition = Some(as_of::condition(
                [self.schema(), right.schema()],
                condition,
                nearest,
            )?);
        }
        let mut visible = Vec::new();
        visible.extend(self.visible.into_iter().filter(|_| keeps_left(join_type)));
        visible.extend(right.visible.into_iter().filter(|_| keeps_right(join_type)));
        let left = LogicalPlanBuilder::from(self.plan);
        let plan = match (condition, join_type) {
            (None, JoinType::Inner) => left.cross_join(right.plan)?,
            (None, _) => left.join_on(right.plan, join_type, [lit(true)])?,
            (condition, _) => left.join_on(right.plan, join_type, condition)?,
        };
        let (plan, coalesced) = (plan.build()?, [self.coalesced, right.coalesced].concat());
        Ok(Self {
            plan,
            visible,
            coalesced,
        })
    }

    fn join_using(self, right: Self, kind: JoinKind, names: Vec<String>) -> Result<Self> {
        let join_type = kind.join_type;
        let left = self.apart_from(right.schema(), "left", false)?;
        let right = right.apart_from(left.schema(), "right", true)?;
        let mut pairs = Vec::new();
        for name in &names {
            let pair = (left.key(name, "left")?, right.key(name, "right")?);
            if !pairs.contains(&pair) {
                pairs.push(pair);
            }
        }
        let equalities = pairs.iter().cloned();
        let condition = conjunction(equalities.map(|(l, r)| Expr::Column(l).eq(Expr::Column(r))));
        let joined = left.join(right, kind, condition)?;
        if keeps_left(join_type) && keeps_right(join_type) {
            joined.merge(&pairs, join_type)
        } else {
            Ok(joined)
        }
    }

    /// Makes one column of each pair of keys, and lists those first.
    fn merge(mut self, pairs: &[(Column, Column)], join_type: JoinType) -> Result<Self> {
        let (mut visible, mut computed) = (Vec::new(), Vec::new());
        for (left, right) in pairs.iter().cloned() {
            let tables = [&left, &right].map(|it| it.relation.as_ref().map_or("", |it| it.table()));
            let both = Column::new(Some(TableReference::bare(tables.join("+"))), &left.name);
            let sources = [left.clone(), right.clone()];
            visible.push(match merged_key(join_type, left.into(), right.into()) {
                Expr::Column(column) => column,
                value => {
                    computed.push(value.alias_qualified(both.relation.clone(), &both.name));
                    self.coalesced.push((both.clone(), sources));
                    both
                }
            });
        }
        let is_key = |column: &Column| pairs.iter().any(|(l, r)| l == column || r == column);
        let columns = self.schema().columns().into_iter().map(|column| {
            if is_key(&column) && !visible.contains(&column) {
                renamed(column.clone(), hidden(&column))
            } else {
                Expr::Column(column)
            }
        });
        let columns: Vec<_> = columns.chain(computed).collect();
        visible.extend(self.visible.into_iter().filter(|it| !is_key(it)));
        let plan = LogicalPlanBuilder::from(self.plan)
            .project(columns)?
            .build()?;
        Ok(Self {
            plan,
            visible,
            ..self
        })
    }

    fn key(&self, name: &str, side: &str) -> Result<Column> {
        let mut found = self.visible.iter().filter(|it| it.name == name);
        match (found.next(), found.next()) {
            (Some(column), None) => Ok(column.clone()),
            (None, _) => plan_err!("The {side} side of the join has no column {name} to join on"),
            _ => {
                plan_err!("The {side} side of the join has more than one column {name} to join on")
            }
        }
    }

    /// Gives a table name to the columns that could not stand beside those of `other`. A subquery
    /// without an alias has such columns. Where both sides have one table name, the side that `yields`
    /// gives it up.
    fn apart_from(self, other: &DFSchema, side: &str, yields: bool) -> Result<Self> {
        let clashes = |column: &Column| match column.relation {
            None => other.has_column_with_unqualified_name(&column.name),
            Some(_) => yields && other.columns().contains(column),
        };
        let columns = self.schema().columns();
        if !columns.iter().any(clashes) {
            return Ok(self);
        }
        let table = TableReference::bare(format!("{side}{}", other.fields().len()));
        let moved = |column: &Column| match clashes(column) {
            true => column.with_relation(table.clone()),
            false => column.clone(),
        };
        let columns = columns.iter().map(|it| renamed(it.clone(), moved(it)));
        Ok(Self {
            visible: self.visible.iter().map(moved).collect(),
            coalesced: self.coalesced,
            plan: LogicalPlanBuilder::from(self.plan)
                .project(columns)?
                .build()?,
        })
    }
}
