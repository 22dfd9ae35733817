//! The generator's queries and `FROM` clauses.

use std::collections::{BTreeMap, BTreeSet};

use super::generator::{Generator, Row, Rows, Scope, Sql, Value, connect, plus, sql};

/// The rows of a `FROM` clause, each after the rows of the enclosing queries.
type Source = Sql<Vec<Rows>>;

impl Generator {
    /// A query of `width` columns. With one, `b` is NULL in its rows.
    pub fn query(&mut self, scope: &Scope, width: usize) -> Sql<Vec<Row>> {
        match self.below(14) {
            0 => self.aggregate(scope, width, false),
            1 | 2 => self.aggregate(scope, width, true),
            3 | 4 => {
                let (query, rows) = (self.query(scope, width), self.below(4));
                self.limit(query, width, rows)
            }
            5 => self.window(scope, width),
            6 | 7 => self.set_operation(scope, width),
            _ => self.select(scope, width),
        }
    }

    pub fn select(&mut self, scope: &Scope, width: usize) -> Sql<Vec<Row>> {
        let (source, scope) = self.filtered_source(scope);
        let (a, b) = (self.value(&scope), self.value(&scope.without_subqueries()));
        let distinct = self.pick(&["", "", "", "DISTINCT "]);
        let list = select_list(&a.text, &b.text, width);
        sql(
            format!("SELECT {distinct}{list} {}", source.text),
            move |outer| {
                let row = |rows: &Rows| Some(narrow([(a.eval)(rows)?, (b.eval)(rows)?], width));
                let rows = (source.eval)(outer)?
                    .iter()
                    .map(row)
                    .collect::<Option<_>>()?;
                Some(if distinct.is_empty() {
                    rows
                } else {
                    unique(rows)
                })
            },
        )
    }

    pub fn aggregate(&mut self, scope: &Scope, width: usize, is_grouped: bool) -> Sql<Vec<Row>> {
        let (source, inner) = self.filtered_source(scope);
        let function = self.pick(&["count", "count", "sum", "min", "max"]);
        let mut argument = self.column(&inner.own);
        if self.below(4) == 0 {
            argument = plus(argument, self.value(&inner));
        }
        let call = format!("{function}({})", argument.text);
        // Reads only outer columns, so it may stand beside an aggregate.
        let mut outside = inner.without_subqueries();
        outside.own.clear();
        let addend = (self.below(4) == 0).then(|| self.value(&outside));
        let group = is_grouped.then(|| self.column(&inner.own));
        let is_rollup = is_grouped && self.below(3) == 0;
        let having = (self.below(4) == 0).then(|| self.below(3));

        let first = addend
            .as_ref()
            .map_or(call.clone(), |it| format!("{call} + {}", it.text));
        let list = select_list(&first, group.as_ref().map_or("0", |it| &it.text), width);
        let mut text = format!("SELECT {list} {}", source.text);
        match &group {
            Some(group) if is_rollup => text += &format!(" GROUP BY ROLLUP ({})", group.text),
            Some(group) => text += &format!(" GROUP BY {}", group.text),
            None => {}
        }
        text.extend(having.map(|count| format!(" HAVING count(*) <> {count}")));
        sql(text, move |outer| {
            let (mut groups, mut all) = (BTreeMap::<Value, Vec<Value>>::new(), Vec::new());
            for rows in (source.eval)(outer)? {
                all.push((argument.eval)(&rows)?);
                if let Some(group) = &group {
                    groups
                        .entry((group.eval)(&rows)?)
                        .or_default()
                        .extend(all.last());
                }
            }
            let total = (!is_grouped || is_rollup).then_some(((!is_grouped).then_some(0), all));
            let addend = addend
                .as_ref()
                .map_or(Some(Some(0)), |it| (it.eval)(outer))?;
            let groups = groups.into_iter().chain(total);
            let kept = groups.filter(|(_, values)| Some(values.len()) != having);
            let row = |(key, values): (Value, Vec<Value>)| {
                let first = reduce(function, &values).zip(addend).map(|(a, b)| a + b);
                narrow([first, key], width)
            };
            Some(kept.map(row).collect())
        })
    }

    fn window(&mut self, scope: &Scope, width: usize) -> Sql<Vec<Row>> {
        let (source, scope) = self.filtered_source(scope);
        let function = self.pick(&["count", "sum", "max"]);
        let argument = plus(self.column(&scope.own), self.value(&scope));
        let part = self.value(&scope.without_subqueries());
        let order = self.column(&scope.own);
        let over = format!(
            "PARTITION BY {} ORDER BY {} NULLS FIRST",
            part.text, order.text
        );
        let call = format!("{function}({}) OVER ({over})", argument.text);
        let list = select_list(&call, &order.text, width);
        sql(format!("SELECT {list} {}", source.text), move |outer| {
            let input = |rows: &Rows| {
                Some([
                    (part.eval)(rows)?,
                    (order.eval)(rows)?,
                    (argument.eval)(rows)?,
                ])
            };
            let inputs: Vec<_> = (source.eval)(outer)?
                .iter()
                .map(input)
                .collect::<Option<_>>()?;
            let row = |[part, order, _]: &[Value; 3]| {
                let frame = inputs.iter().filter(|it| it[0] == *part && it[1] <= *order);
                let values: Vec<_> = frame.map(|it| it[2]).collect();
                narrow([reduce(function, &values), *order], width)
            };
            Some(inputs.iter().map(row).collect())
        })
    }

    /// Orders by all columns, so that it does not matter how ties fall.
    pub fn limit(&mut self, query: Sql<Vec<Row>>, width: usize, rows: usize) -> Sql<Vec<Row>> {
        let skip = self.pick(&[0, 0, 1, 2]);
        let order = ["a DESC NULLS LAST", "b DESC NULLS LAST"][..width].join(", ");
        let text = format!(
            "SELECT * FROM ({}) AS unordered ORDER BY {order} LIMIT {rows} OFFSET {skip}",
            query.text
        );
        sql(text, move |outer| {
            let mut all = (query.eval)(outer)?;
            all.sort();
            Some(all.into_iter().rev().skip(skip).take(rows).collect())
        })
    }

    fn set_operation(&mut self, scope: &Scope, width: usize) -> Sql<Vec<Row>> {
        let left = self.select(scope, width);
        let right = self.query(&scope.without_subqueries(), width);
        let word = self.pick(&["UNION ALL", "UNION", "INTERSECT", "EXCEPT"]);
        sql(
            format!(
                "SELECT * FROM (({}) {word} ({})) AS combined",
                left.text, right.text
            ),
            move |outer| {
                let (mut left, right) = ((left.eval)(outer)?, (right.eval)(outer)?);
                match word {
                    "UNION ALL" => return Some([left, right].concat()),
                    "UNION" => left.extend(right),
                    _ => left.retain(|row| right.contains(row) == (word == "INTERSECT")),
                }
                Some(unique(left))
            },
        )
    }

    /// `FROM ... WHERE ...`, most often correlated, and the scope of its select list.
    fn filtered_source(&mut self, scope: &Scope) -> (Source, Scope) {
        let (from, scope) = self.from(scope);
        let mut conditions = Vec::new();
        if !scope.outer.is_empty() && self.below(5) > 0 {
            let (inner, outer) = (self.column(&scope.own), self.column(&scope.outer));
            conditions.push(self.comparison(inner, outer));
        }
        match self.below(4) {
            0 if scope.depth > 0 => conditions.push(self.subquery_test(&scope)),
            1 => conditions.push(self.condition(&scope)),
            _ => {}
        }
        let Some(condition) = conditions.into_iter().reduce(|a, b| connect(a, "AND", b)) else {
            return (from, scope);
        };
        let text = format!("{} WHERE {}", from.text, condition.text);
        let eval = move |outer: &Rows| passing((from.eval)(outer)?, &condition);
        (sql(text, eval), scope)
    }

    fn from(&mut self, scope: &Scope) -> (Source, Scope) {
        let mut inner = scope.clone();
        if !scope.outer.is_empty() && self.below(10) == 0 {
            // The alias hides one of an enclosing query.
            let alias = inner.outer.remove(self.below(scope.outer.len()));
            inner.own.push(alias);
            let table = self.table(alias, &scope.without_subqueries(), false);
            return (
                sql(format!("FROM {}", table.text), move |it| (table.eval)(it)),
                inner,
            );
        }
        self.aliases += 2;
        let (first, second) = (self.aliases - 1, self.aliases);
        let left = self.table(first, scope, false);
        inner.own.push(first);
        if self.below(4) > 0 {
            return (
                sql(format!("FROM {}", left.text), move |it| (left.eval)(it)),
                inner,
            );
        }
        let kind = self.pick(&["INNER", "LEFT", "LEFT", "RIGHT", "FULL"]);
        let is_lateral = matches!(kind, "INNER" | "LEFT") && scope.depth > 0 && self.below(2) == 0;
        let right = self.table(second, if is_lateral { &inner } else { scope }, is_lateral);
        inner.own.push(second);
        let (l, r) = (self.column(&[first]), self.column(&[second]));
        let mut on = self.comparison(l, r);
        if self.below(2) == 0 {
            on = connect(on, self.pick(&["AND", "AND", "OR"]), self.condition(&inner));
        }
        let text = format!(
            "FROM {} {kind} JOIN {} ON {}",
            left.text, right.text, on.text
        );
        let join = sql(text, move |outer| {
            let with = |rows: &Rows, row: (usize, Row)| [rows.clone(), vec![row]].concat();
            let mut joined = Vec::new();
            for rows in (left.eval)(outer)? {
                let pairs = passing((right.eval)(&rows)?, &on)?;
                if pairs.is_empty() && matches!(kind, "LEFT" | "FULL") {
                    joined.push(with(&rows, (second, [None; 2])));
                }
                joined.extend(pairs);
            }
            if !is_lateral {
                let mut unmatched = (right.eval)(&with(outer, (first, [None; 2])))?;
                for rows in &(right.eval)(outer)? {
                    if !passing((left.eval)(rows)?, &on)?.is_empty() {
                        unmatched.retain(|it| it.last() != rows.last());
                    }
                }
                joined.extend(
                    unmatched
                        .into_iter()
                        .filter(|_| matches!(kind, "RIGHT" | "FULL")),
                );
            }
            Some(joined)
        });
        (join, inner)
    }

    fn table(&mut self, alias: usize, scope: &Scope, is_lateral: bool) -> Source {
        let rows = if is_lateral || scope.depth > 0 && self.below(5) == 0 {
            let query = self.query(&scope.inside(), 2);
            let word = if is_lateral { "LATERAL " } else { "" };
            sql(format!("{word}({})", query.text), move |it| {
                (query.eval)(it)
            })
        } else {
            let index = self.below(self.tables.len());
            let rows = self.tables[index].clone();
            sql(format!("table{index}"), move |_| Some(rows.clone()))
        };
        sql(format!("{} AS t{alias}", rows.text), move |outer| {
            let after_outer = |row| [outer.clone(), vec![(alias, row)]].concat();
            Some((rows.eval)(outer)?.into_iter().map(after_outer).collect())
        })
    }
}

fn passing(all: Vec<Rows>, condition: &Sql<Option<bool>>) -> Option<Vec<Rows>> {
    let mut kept = Vec::new();
    for rows in all {
        if (condition.eval)(&rows)? == Some(true) {
            kept.push(rows);
        }
    }
    Some(kept)
}

fn select_list(a: &str, b: &str, width: usize) -> String {
    [format!("{a} AS a"), format!("{b} AS b")][..width].join(", ")
}

fn narrow([a, b]: Row, width: usize) -> Row {
    [a, b.filter(|_| width == 2)]
}

fn unique(rows: Vec<Row>) -> Vec<Row> {
    BTreeSet::from_iter(rows).into_iter().collect()
}

fn reduce(function: &str, values: &[Value]) -> Value {
    let values = values.iter().flatten().copied();
    match function {
        "count" => Some(values.count() as i64),
        "sum" => values.reduce(|a, b| a + b),
        "min" => values.min(),
        _ => values.max(),
    }
}
