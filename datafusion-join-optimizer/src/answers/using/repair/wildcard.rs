//! Finds what `*` was expanded to, and puts it in the standard's order.

use datafusion::common::Column;
use datafusion::logical_expr::Expr;

use super::scope::Scope;

/// Lists each merged key of a `*` once, and first. Returns whether `items` changed.
pub fn reorder(items: &mut Vec<Expr>, scope: &Scope) -> bool {
    let Some(range) = find(items, scope) else {
        return false;
    };
    let mut ordered = items[range.clone()].to_vec();
    ordered.sort_by_key(|item| place(item, scope));
    ordered.dedup_by_key(|item| place(item, scope));
    let is_changed = ordered != items[range.clone()];
    items.splice(range, ordered);
    is_changed
}

/// The items of `*`: columns in the order of the input, at least one of which no bare name gives.
fn find(items: &[Expr], scope: &Scope) -> Option<std::ops::Range<usize>> {
    let proves_wildcard = |item: &Expr| {
        let is_bare_key = |it: &Column| scope.key_of(it).is_some_and(|key| key.members[0] == *it);
        (item.try_as_col()).is_some_and(|it| scope.is_unqualified(it) && !is_bare_key(it))
    };
    let proof = items.iter().position(proves_wildcard)?;
    let follows = |index: usize| match (
        source(&items[index - 1], scope),
        source(&items[index], scope),
    ) {
        (Some(before), Some(after)) => before < after,
        _ => false,
    };
    let (mut start, mut end) = (proof, proof + 1);
    // `*` never lists a key's first member beside another, so that is the `k` of `SELECT k, *`.
    let is_listed_later = |item: &Expr| {
        let key = item.try_as_col().and_then(|it| scope.key_of(it));
        let others = key.into_iter().flat_map(|it| &it.members[1..]);
        let mut listed = items[proof..].iter().filter_map(Expr::try_as_col);
        listed.any(|it| scope.is_unqualified(it) && others.clone().any(|other| other == it))
    };
    while start > 0 && follows(start) && !is_listed_later(&items[start - 1]) {
        start -= 1;
    }
    while end < items.len() && follows(end) {
        end += 1;
    }
    // A plan built by hand has no spans either. Its lists are short, and have only first members.
    let is_later_member = |item: &Expr| {
        item.try_as_col()
            .is_some_and(|it| !scope.wildcard.contains(it))
    };
    (end - start >= scope.wildcard.len() || items[start..end].iter().any(is_later_member))
        .then_some(start..end)
}

/// The position in the input of the column that an item of `*` lists, or replaces.
fn source(item: &Expr, scope: &Scope) -> Option<usize> {
    let mut columns = scope.columns.iter();
    match item {
        Expr::Column(column) if scope.is_unqualified(column) || column.relation.is_none() => {
            columns.position(|it| it == column)
        }
        Expr::Alias(alias) => columns.position(|it| it.name == alias.name),
        _ => None,
    }
}

/// Where the standard lists an item of `*`.
fn place(item: &Expr, scope: &Scope) -> Option<usize> {
    let column = &scope.columns[source(item, scope)?];
    let column = scope.key_of(column).map_or(column, |key| &key.members[0]);
    scope.wildcard.iter().position(|it| it == column)
}
