//! A quick look at a plan that has not been optimized, which clears most queries: those whose
//! tables have no known size, and those whose joins all rest on equalities between plain columns.
//! Whatever it is unsure of, it passes on.

use std::collections::HashSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Join, LogicalPlan, Operator, Subquery};
use datafusion_joins_common::estimate::{Estimate, has_known_size};

use crate::config::JoinWatchdogConfig;

pub(super) fn may_have_finding(plan: &LogicalPlan, config: &JoinWatchdogConfig) -> bool {
    let is_join = |node: &_| matches!(node, LogicalPlan::Join(_) | LogicalPlan::Subquery(_));
    if !any_node(plan, is_join) || !any_node(plan, is_sized_table) {
        return false;
    }
    let mut screen = Screen {
        doubtful: doubtful_names(plan),
        seen: HashSet::new(),
    };
    config.strict || any_node(plan, |node| !screen.clears(node))
}

struct Screen {
    /// Names of columns that may hold a single value, and so make no key.
    doubtful: HashSet<String>,
    /// Joins that were looked at together with a node above them.
    seen: HashSet<*const Join>,
}

/// Inputs that inner joins combine in any order, and the equalities that hold between them.
#[derive(Default)]
struct JoinGraph<'a> {
    inputs: Vec<&'a LogicalPlan>,
    equalities: Vec<(&'a Expr, &'a Expr)>,
}

impl Screen {
    fn clears(&mut self, node: &LogicalPlan) -> bool {
        let mut graph = JoinGraph::default();
        match node {
            LogicalPlan::Filter(filter) => {
                graph.equalities.extend(equalities(&filter.predicate));
                self.gather(&filter.input, &mut graph);
            }
            LogicalPlan::Join(join) if self.seen.contains(&std::ptr::from_ref(join)) => {}
            LogicalPlan::Join(join) if join.null_aware => return false,
            LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
                self.gather(node, &mut graph);
            }
            LogicalPlan::Join(join) => {
                graph.equalities.extend(join_equalities(join));
                graph.inputs = vec![&join.left, &join.right];
            }
            _ => {}
        }
        self.is_connected(&graph) && !any_expr(node, |expr| !self.clears_subquery(expr))
    }

    fn gather<'a>(&mut self, top: &'a LogicalPlan, graph: &mut JoinGraph<'a>) {
        let mut pending = vec![top];
        while let Some(node) = pending.pop() {
            match node {
                LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
                    self.seen.insert(join);
                    graph.equalities.extend(join_equalities(join));
                    pending.extend([join.left.as_ref(), join.right.as_ref()]);
                }
                _ if is_one_row(node) => {}
                _ => graph.inputs.push(node),
            }
        }
    }

    fn is_connected(&self, graph: &JoinGraph) -> bool {
        if graph.inputs.len() < 2 {
            return true;
        }
        let input_of = |expr| {
            let column = self.key(expr)?;
            (graph.inputs.iter()).position(|input| input.schema().has_column(column))
        };
        let mut groups: Vec<usize> = (0..graph.inputs.len()).collect();
        for &(left, right) in &graph.equalities {
            if let Some((left, right)) = input_of(left).zip(input_of(right)) {
                let (kept, merged) = (groups[left], groups[right]);
                for group in groups.iter_mut().filter(|group| **group == merged) {
                    *group = kept;
                }
            }
        }
        groups.iter().all(|&group| group == groups[0])
    }

    /// Whether `expr` is anything but a subquery that may become a dangerous join.
    fn clears_subquery(&self, expr: &Expr) -> bool {
        match expr {
            Expr::ScalarSubquery(subquery) => {
                subquery.outer_ref_columns.is_empty() || self.is_correlated_by_key(subquery)
            }
            Expr::Exists(exists) => self.is_correlated_by_key(&exists.subquery),
            Expr::InSubquery(test) => {
                let mut fields = test.subquery.subquery.schema().fields().iter();
                !test.negated
                    && self.key(&test.expr).is_some()
                    && fields.all(|field| !self.doubtful.contains(field.name()))
            }
            Expr::Not(negated) => !matches!(**negated, Expr::InSubquery(_)),
            Expr::SetComparison(_) => false,
            _ => true,
        }
    }

    fn is_correlated_by_key(&self, subquery: &Subquery) -> bool {
        let correlates = |outer: &Expr, inner: &Expr| {
            matches!(outer, Expr::OuterReferenceColumn(_, it) if !self.doubtful.contains(&it.name))
                && self.key(inner).is_some()
        };
        let has_key = |node: &LogicalPlan| {
            Ok(matches!(node, LogicalPlan::Filter(filter)
                if equalities(&filter.predicate).any(|(a, b)| correlates(a, b) || correlates(b, a))))
        };
        subquery.subquery.exists(has_key).unwrap_or(false)
    }

    fn key<'a>(&self, expr: &'a Expr) -> Option<&'a Column> {
        column_of(expr).filter(|column| !self.doubtful.contains(&column.name))
    }
}

/// Columns that are computed, compared with one value or reported to have one, under any name.
fn doubtful_names(plan: &LogicalPlan) -> HashSet<String> {
    let mut names = HashSet::new();
    let mut renames = Vec::new();
    any_node(plan, |node| {
        match node {
            LogicalPlan::Projection(projection) => {
                for (expr, field) in projection.expr.iter().zip(projection.schema.fields()) {
                    match column_of(expr) {
                        Some(column) if column.name == *field.name() => {}
                        Some(column) => renames.push((column.name.clone(), field.name().clone())),
                        None => names.extend([field.name().clone()]),
                    }
                }
            }
            LogicalPlan::Aggregate(aggregate) => {
                let computed = aggregate.group_expr.iter().zip(aggregate.schema.fields());
                let computed = computed.filter(|(expr, _)| !matches!(expr, Expr::Column(_)));
                names.extend(computed.map(|(_, field)| field.name().clone()));
            }
            LogicalPlan::Filter(filter) => names.extend(pinned(&filter.predicate)),
            LogicalPlan::Join(join) => names.extend(join.filter.iter().flat_map(pinned)),
            LogicalPlan::TableScan(scan) => {
                let provider = source_as_provider(&scan.source).ok();
                if let Some(table) = provider.and_then(|it| Estimate::of_provider(it.as_ref())) {
                    let schema = scan.source.schema();
                    let columns = schema.fields().iter().zip(&table.columns);
                    let single = columns.filter(|(_, column)| column.is_constant);
                    names.extend(single.map(|(field, _)| field.name().clone()));
                }
            }
            _ => {}
        }
        false
    });
    // The walk met outer queries first.
    for (old, new) in renames.into_iter().rev() {
        if names.contains(&old) {
            names.insert(new);
        }
    }
    names
}

/// The columns that `predicate` holds to one value.
fn pinned(predicate: &Expr) -> Vec<String> {
    let is_value = |expr: &Expr| !expr.any_column_refs() && !expr.contains_outer();
    let compared = equalities(predicate)
        .flat_map(|(left, right)| [(left, right), (right, left)])
        .filter_map(|(operand, value)| is_value(value).then_some(operand));
    let listed = split_conjunction(predicate).into_iter();
    let listed = listed.filter_map(|term| match term {
        Expr::InList(list) if list.list.len() == 1 => Some(list.expr.as_ref()),
        _ => None,
    });
    let columns = compared.chain(listed).filter_map(column_of);
    columns.map(|column| column.name.clone()).collect()
}

fn equalities(predicate: &Expr) -> impl Iterator<Item = (&Expr, &Expr)> {
    let terms = split_conjunction(predicate).into_iter();
    terms.filter_map(|term| match term {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Eq,
            right,
        }) => Some((left.as_ref(), right.as_ref())),
        _ => None,
    })
}

fn join_equalities(join: &Join) -> impl Iterator<Item = (&Expr, &Expr)> {
    let keys = join.on.iter().map(|(left, right)| (left, right));
    keys.chain(join.filter.iter().flat_map(equalities))
}

fn column_of(expr: &Expr) -> Option<&Column> {
    match expr {
        Expr::Column(column) => Some(column),
        Expr::Alias(alias) => column_of(&alias.expr),
        Expr::Cast(cast) => column_of(&cast.expr),
        _ => None,
    }
}

fn is_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::Projection(projection) => is_one_row(&projection.input),
        LogicalPlan::SubqueryAlias(alias) => is_one_row(&alias.input),
        _ => false,
    }
}

fn is_sized_table(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::TableScan(scan) => {
            source_as_provider(&scan.source).is_ok_and(|it| has_known_size(it.as_ref()))
        }
        LogicalPlan::Values(_) => true,
        _ => false,
    }
}

/// Visits `plan` and its subqueries from the top, until `test` holds.
fn any_node(plan: &LogicalPlan, mut test: impl FnMut(&LogicalPlan) -> bool) -> bool {
    let walk = plan.apply_with_subqueries(|node| Ok(stop_if(test(node))));
    !matches!(walk, Ok(TreeNodeRecursion::Continue))
}

fn any_expr(node: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> bool {
    let walk = node.apply_expressions(|expr| expr.apply(|expr| Ok(stop_if(test(expr)))));
    !matches!(walk, Ok(TreeNodeRecursion::Continue))
}

fn stop_if(found: bool) -> TreeNodeRecursion {
    if found {
        TreeNodeRecursion::Stop
    } else {
        TreeNodeRecursion::Continue
    }
}
