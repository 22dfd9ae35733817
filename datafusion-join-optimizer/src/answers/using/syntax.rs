//! Hands each `SELECT` that has a `USING`, `NATURAL` or `ASOF` join to our relation planner.
//!
//! A relation planner is asked only about the items of a `FROM`. So the `SELECT` becomes one:
//!
//! ```text
//! SELECT k FROM a FULL JOIN b USING (k) ORDER BY k
//! SELECT * FROM (SELECT k FROM a FULL JOIN b USING (k) ORDER BY k) AS __using_select
//! ```

use std::convert::Infallible;
use std::mem::replace;
use std::ops::ControlFlow;

use datafusion::logical_expr::JoinType;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    GroupByExpr, Ident, JoinConstraint, JoinOperator, Query, Select, SelectFlavor, SelectItem,
    SetExpr, TableAlias, TableFactor, TableWithJoins, VisitorMut,
};

use crate::Syntax;

const MARK: &str = "__using_select";

/// Rewrites the queries in `syntax`, so that a session with this crate installed plans their
/// `USING` and `NATURAL` joins as the standard says. A second call changes nothing.
pub fn take_over_joins(syntax: &mut impl Syntax) {
    syntax.walk(&mut TakeOver::default());
}

/// Whether [`take_over_joins`] made the derived table of this alias.
pub fn is_taken_over(alias: &Option<TableAlias>) -> bool {
    alias.as_ref().is_some_and(|it| it.name.value == MARK)
}

/// Whether any of these joins, in parentheses or not, has `USING` or `NATURAL`, or is an `ASOF JOIN`.
#[recursive::recursive]
pub fn needs_our_planner(from: &TableWithJoins) -> bool {
    let is_nested = |factor: &TableFactor| {
        matches!(factor, TableFactor::NestedJoin { table_with_joins, .. }
            if needs_our_planner(table_with_joins))
    };
    is_nested(&from.relation)
        || from.joins.iter().any(|join| {
            let constraint = join_kind(&join.join_operator).map(|it| it.1);
            matches!(
                constraint,
                Some(JoinConstraint::Using(_) | JoinConstraint::Natural)
            ) || matches!(join.join_operator, JoinOperator::AsOf { .. })
                || is_nested(&join.relation)
        })
}

/// The type and constraint of a join that can be planned.
pub fn join_kind(operator: &JoinOperator) -> Option<(JoinType, &JoinConstraint)> {
    Some(match operator {
        JoinOperator::Join(it) | JoinOperator::Inner(it) => (JoinType::Inner, it),
        JoinOperator::CrossJoin(it @ JoinConstraint::None) => (JoinType::Inner, it),
        JoinOperator::Left(it) | JoinOperator::LeftOuter(it) => (JoinType::Left, it),
        JoinOperator::Right(it) | JoinOperator::RightOuter(it) => (JoinType::Right, it),
        JoinOperator::AsOf { constraint, .. } => (JoinType::Left, constraint),
        JoinOperator::FullOuter(it) => (JoinType::Full, it),
        JoinOperator::LeftSemi(it) => (JoinType::LeftSemi, it),
        JoinOperator::RightSemi(it) => (JoinType::RightSemi, it),
        JoinOperator::LeftAnti(it) => (JoinType::LeftAnti, it),
        JoinOperator::RightAnti(it) => (JoinType::RightAnti, it),
        _ => return None,
    })
}

/// The items that are joined, less the parentheses that have no alias.
#[recursive::recursive]
pub fn for_each_factor<'a>(from: &'a TableWithJoins, visit: &mut impl FnMut(&'a TableFactor)) {
    let joined = from.joins.iter().map(|join| &join.relation);
    for factor in [&from.relation].into_iter().chain(joined) {
        match factor {
            TableFactor::NestedJoin {
                table_with_joins,
                alias: None,
            } => for_each_factor(table_with_joins, visit),
            other => visit(other),
        }
    }
}

#[derive(Default)]
struct TakeOver {
    /// How many derived tables that are taken over already enclose the visitor.
    skipped: usize,
}

impl VisitorMut for TakeOver {
    type Break = Infallible;

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        self.skipped += usize::from(has_mark(factor));
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        self.skipped -= usize::from(has_mark(factor));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        if self.skipped > 0 {
            return ControlFlow::Continue(());
        }
        let mut pending = vec![&mut *query.body];
        // `ORDER BY` goes with the `SELECT` whose tables it may name. `WITH` stays outside.
        let mut tail = Some((&mut query.order_by, &mut query.limit_clause));
        while let Some(body) = pending.pop() {
            match (body, tail.take()) {
                (SetExpr::SetOperation { left, right, .. }, _) => {
                    pending.extend([&mut **left, &mut **right]);
                }
                (SetExpr::Select(select), tail) if select.from.iter().any(needs_our_planner) => {
                    let into = select.into.take();
                    let mut inner = query_of(replace(&mut **select, select_all()));
                    if let Some((order_by, limit)) = tail {
                        (inner.order_by, inner.limit_clause) = (order_by.take(), limit.take());
                    }
                    select.into = into;
                    select.from = vec![alone(derived(inner, Some(marking_alias())))];
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }
}

fn has_mark(factor: &TableFactor) -> bool {
    matches!(factor, TableFactor::Derived { alias, .. } if is_taken_over(alias))
}

fn marking_alias() -> TableAlias {
    TableAlias {
        explicit: true,
        name: Ident::new(MARK),
        columns: Vec::new(),
        at: None,
    }
}

pub fn alone(relation: TableFactor) -> TableWithJoins {
    let joins = Vec::new();
    TableWithJoins { relation, joins }
}

pub fn derived(query: Query, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived {
        lateral: false,
        subquery: Box::new(query),
        alias,
        sample: None,
    }
}

fn query_of(select: Select) -> Query {
    Query {
        with: None,
        body: Box::new(SetExpr::Select(Box::new(select))),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    }
}

fn select_all() -> Select {
    Select {
        select_token: AttachedToken::empty(),
        optimizer_hints: Vec::new(),
        distinct: None,
        select_modifiers: None,
        top: None,
        top_before_distinct: false,
        projection: vec![SelectItem::Wildcard(Default::default())],
        exclude: None,
        into: None,
        from: Vec::new(),
        lateral_views: Vec::new(),
        prewhere: None,
        selection: None,
        connect_by: Vec::new(),
        group_by: GroupByExpr::Expressions(Vec::new(), Vec::new()),
        cluster_by: Vec::new(),
        distribute_by: Vec::new(),
        sort_by: Vec::new(),
        having: None,
        named_window: Vec::new(),
        qualify: None,
        window_before_qualify: false,
        value_table_mode: None,
        flavor: SelectFlavor::Standard,
    }
}
