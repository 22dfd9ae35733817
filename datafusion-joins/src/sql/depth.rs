//! Refuses a statement that is plainly too deep. Planning it takes time that is quadratic in its length.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Query, Select, VisitorMut};
use datafusion_join_optimizer::Syntax;
use datafusion_joins_common::depth::check_depth;

pub(super) fn check(statement: &mut impl Syntax) -> Result<()> {
    let mut longest = LongestList(0);
    statement.walk(&mut longest);
    check_depth(longest.0)
}

/// The most operators that one `FROM` or `WITH` makes: one for a table, and at least two for a CTE.
struct LongestList(usize);

impl VisitorMut for LongestList {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        let ctes = query.with.as_ref().map_or(0, |with| with.cte_tables.len());
        self.0 = self.0.max(2 * ctes);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        let tables = select.from.iter().map(|from| 1 + from.joins.len());
        self.0 = self.0.max(tables.sum());
        ControlFlow::Continue(())
    }
}
