//! One walk over SQL syntax trees, for all visitors.
//!
//! `VisitMut::visit` is compiled anew for each type of visitor, which takes most of a minute.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, OrderBy, Query, Select, Statement, TableFactor, VisitMut, VisitorMut,
};

/// A node of a syntax tree.
pub trait Syntax {
    /// As `VisitMut::visit`, but `visitor` is not told of statements and values.
    fn walk(&mut self, visitor: &mut dyn VisitorMut<Break = Infallible>);

    /// Calls `visit` with each expression, after those in it.
    fn for_each_expr(&mut self, visit: &mut dyn FnMut(&mut Expr)) {
        self.walk(&mut Exprs(visit));
    }
}

macro_rules! syntax {
    ($($node:ty),+) => {$(
        impl Syntax for $node {
            #[inline(never)]
            fn walk(&mut self, visitor: &mut dyn VisitorMut<Break = Infallible>) {
                let ControlFlow::Continue(()) = self.visit(&mut AnyVisitor(visitor));
            }
        }
    )+};
}

syntax!(Statement, Query, Select, TableFactor, Expr, Option<OrderBy>);

struct AnyVisitor<'a>(&'a mut dyn VisitorMut<Break = Infallible>);

macro_rules! forward {
    ($($node:ty: $($method:ident),+;)+) => {$($(
        fn $method(&mut self, node: &mut $node) -> ControlFlow<Infallible> {
            self.0.$method(node)
        }
    )+)+};
}

impl VisitorMut for AnyVisitor<'_> {
    type Break = Infallible;

    forward! {
        Query: pre_visit_query, post_visit_query;
        Select: pre_visit_select, post_visit_select;
        ObjectName: pre_visit_relation, post_visit_relation;
        TableFactor: pre_visit_table_factor, post_visit_table_factor;
        Expr: pre_visit_expr, post_visit_expr;
    }
}

struct Exprs<'a>(&'a mut dyn FnMut(&mut Expr));

impl VisitorMut for Exprs<'_> {
    type Break = Infallible;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        self.0(expr);
        ControlFlow::Continue(())
    }
}
