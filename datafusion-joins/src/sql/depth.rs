//! Refuses a statement that is plainly too deep. Planning it takes time that is quadratic in its length.

use std::ops::ControlFlow;

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Query, Select, Visit, Visitor};
use datafusion_joins_common::depth::check_depth;

pub(super) fn check(statement: &impl Visit) -> Result<()> {
    let mut longest = LongestList(0);
    let _ = statement.visit(&mut longest);
    check_depth(longest.0)
}

/// The most operators that one `FROM` or `WITH` makes: one for a table, and at least two for a CTE.
struct LongestList(usize);

impl Visitor for LongestList {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let ctes = query.with.as_ref().map_or(0, |with| with.cte_tables.len());
        self.0 = self.0.max(2 * ctes);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        let tables = select.from.iter().map(|from| 1 + from.joins.len());
        self.0 = self.0.max(tables.sum());
        ControlFlow::Continue(())
    }
}
