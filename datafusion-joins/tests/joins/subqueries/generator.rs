//! Random nested queries, each as SQL and as a closure that runs every subquery for every row.

use std::rc::Rc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

pub type Value = Option<i64>;
/// Every table and every query has the two columns `a` and `b`.
pub type Row = [Value; 2];
/// The current row of each table alias, innermost last.
pub type Rows = Vec<(usize, Row)>;

type Evaluate<T> = dyn Fn(&Rows) -> Option<T>;

/// A piece of SQL and its meaning. It evaluates to `None` if a scalar subquery has two rows.
pub struct Sql<T> {
    pub text: String,
    pub eval: Rc<Evaluate<T>>,
}

pub fn sql<T>(text: String, eval: impl Fn(&Rows) -> Option<T> + 'static) -> Sql<T> {
    let eval = Rc::new(eval);
    Sql { text, eval }
}

/// The aliases that an expression may read.
#[derive(Clone, Default)]
pub struct Scope {
    pub own: Vec<usize>,
    pub outer: Vec<usize>,
    /// How many more levels of subqueries are allowed.
    pub depth: usize,
}

impl Scope {
    /// The scope of a query inside this one.
    pub fn inside(&self) -> Self {
        Self {
            own: Vec::new(),
            outer: [self.outer.as_slice(), &self.own].concat(),
            depth: self.depth.saturating_sub(1),
        }
    }

    pub fn without_subqueries(&self) -> Self {
        let depth = 0;
        Self {
            depth,
            ..self.clone()
        }
    }
}

pub struct Generator {
    pub rng: StdRng,
    pub tables: Vec<Vec<Row>>,
    pub aliases: usize,
}

const COMPARISONS: [&str; 9] = ["=", "=", "=", "=", "<>", "<", "<=", ">", ">="];

impl Generator {
    /// Three small tables of few values. Table 0 has no NULL, and is declared so.
    pub fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let table = |index: usize| {
            let count = [0, 3, 4, 5, 5, 6, 6, 7][rng.random_range(0..8)];
            let mut value = || (index == 0 || rng.random_bool(0.8)).then(|| rng.random_range(0..4));
            (0..count).map(|_| [value(), value()]).collect()
        };
        let tables = (0..3).map(table).collect();
        Self {
            rng,
            tables,
            aliases: 0,
        }
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.rng.random_range(0..limit)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    pub fn column(&mut self, aliases: &[usize]) -> Sql<Value> {
        let (alias, index) = (self.pick(aliases), self.below(2));
        sql(format!("t{alias}.{}", ["a", "b"][index]), move |rows| {
            Some(rows.iter().rfind(|row| row.0 == alias).unwrap().1[index])
        })
    }

    pub fn value(&mut self, scope: &Scope) -> Sql<Value> {
        match self.below(14) {
            0 => {
                let number = self.below(4) as i64;
                sql(number.to_string(), move |_| Some(Some(number)))
            }
            1 => plus(self.value(scope), self.value(&scope.without_subqueries())),
            2 => {
                let (test, then) = (self.condition(scope), self.value(scope));
                let text = format!("CASE WHEN {} THEN {} ELSE 1 END", test.text, then.text);
                sql(text, move |rows| match (test.eval)(rows)? {
                    Some(true) => (then.eval)(rows),
                    _ => Some(Some(1)),
                })
            }
            3 if scope.depth > 0 => {
                let test = self.subquery_test(scope);
                sql(format!("CAST({} AS BIGINT)", test.text), move |rows| {
                    Some((test.eval)(rows)?.map(i64::from))
                })
            }
            4..=6 if scope.depth > 0 => self.scalar_subquery(scope),
            7..=8 if !scope.outer.is_empty() => self.column(&scope.outer),
            _ if scope.own.is_empty() => sql("2".to_string(), |_| Some(Some(2))),
            _ => self.column(&scope.own),
        }
    }

    pub fn scalar_subquery(&mut self, scope: &Scope) -> Sql<Value> {
        let inside = scope.inside();
        // Only the outermost query has one that can fail: when others are evaluated is not defined.
        let query = match self.below(5) {
            0 if scope.outer.is_empty() => self.select(&inside, 1),
            0 | 1 => {
                let query = self.select(&inside, 1);
                self.limit(query, 1, 1)
            }
            _ => self.aggregate(&inside, 1, false),
        };
        sql(format!("({})", query.text), move |rows| {
            match (query.eval)(rows)?[..] {
                [] => Some(None),
                [row] => Some(row[0]),
                _ => None,
            }
        })
    }

    pub fn condition(&mut self, scope: &Scope) -> Sql<Option<bool>> {
        match self.below(14) {
            0 | 1 => self.connect(scope, "AND"),
            2 => self.connect(scope, "OR"),
            3 => {
                let test = self.condition(scope);
                sql(format!("(NOT {})", test.text), move |rows| {
                    Some((test.eval)(rows)?.map(|it| !it))
                })
            }
            4 => {
                let value = self.value(scope);
                sql(format!("({} IS NULL)", value.text), move |rows| {
                    Some(Some((value.eval)(rows)?.is_none()))
                })
            }
            5..=8 if scope.depth > 0 => self.subquery_test(scope),
            _ => {
                let (left, right) = (self.value(scope), self.value(scope));
                self.comparison(left, right)
            }
        }
    }

    pub fn comparison(&mut self, left: Sql<Value>, right: Sql<Value>) -> Sql<Option<bool>> {
        let op = match self.below(10) {
            0 => "IS NOT DISTINCT FROM",
            _ => self.pick(&COMPARISONS),
        };
        sql(
            format!("({} {op} {})", left.text, right.text),
            move |rows| Some(compare((left.eval)(rows)?, op, (right.eval)(rows)?)),
        )
    }

    fn connect(&mut self, scope: &Scope, word: &'static str) -> Sql<Option<bool>> {
        let left = self.condition(scope);
        connect(left, word, self.condition(&scope.without_subqueries()))
    }

    pub fn subquery_test(&mut self, scope: &Scope) -> Sql<Option<bool>> {
        let kind = self.below(9);
        let (not, negate) = self.pick(&[("", false), ("NOT ", true)]);
        let query = self.query(&scope.inside(), if kind < 4 { 2 } else { 1 });
        if kind < 3 {
            return sql(format!("({not}EXISTS ({}))", query.text), move |rows| {
                Some(Some((query.eval)(rows)?.is_empty() == negate))
            });
        }
        let operands = scope.without_subqueries();
        let (x, y) = (self.value(&operands), self.value(&operands));
        if kind == 3 {
            let list = format!("SELECT struct(a, b) FROM ({}) AS pairs", query.text);
            let text = format!("(struct({}, {}) {not}IN ({list}))", x.text, y.text);
            return sql(text, move |rows| {
                let (x, y) = ((x.eval)(rows)?, (y.eval)(rows)?);
                let is_equal = |[a, b]: Row| fold([compare(x, "=", a), compare(y, "=", b)], false);
                let found = fold((query.eval)(rows)?.into_iter().map(is_equal), true);
                Some(found.map(|it| it != negate))
            });
        }
        let (op, is_any) = (self.pick(&COMPARISONS[3..]), self.below(2) == 0);
        let (words, op, is_any) = match kind {
            4..=6 => (format!("{not}IN"), if negate { "<>" } else { "=" }, !negate),
            _ => (
                format!("{op} {}", if is_any { "ANY" } else { "ALL" }),
                op,
                is_any,
            ),
        };
        sql(
            format!("({} {words} ({}))", x.text, query.text),
            move |rows| {
                let x = (x.eval)(rows)?;
                let list = (query.eval)(rows)?.into_iter();
                Some(fold(list.map(|row| compare(x, op, row[0])), is_any))
            },
        )
    }
}

pub fn plus(left: Sql<Value>, right: Sql<Value>) -> Sql<Value> {
    sql(format!("({} + {})", left.text, right.text), move |rows| {
        let both = (left.eval)(rows)?.zip((right.eval)(rows)?);
        Some(both.map(|(a, b)| a + b))
    })
}

pub fn connect(
    left: Sql<Option<bool>>,
    word: &'static str,
    right: Sql<Option<bool>>,
) -> Sql<Option<bool>> {
    sql(
        format!("({} {word} {})", left.text, right.text),
        move |rows| {
            Some(fold(
                [(left.eval)(rows)?, (right.eval)(rows)?],
                word == "OR",
            ))
        },
    )
}

fn compare(left: Value, op: &str, right: Value) -> Option<bool> {
    if op == "IS NOT DISTINCT FROM" {
        return Some(left == right);
    }
    let (left, right) = left.zip(right)?;
    Some(match op {
        "=" => left == right,
        "<>" => left != right,
        "<" => left < right,
        "<=" => left <= right,
        ">" => left > right,
        _ => left >= right,
    })
}

/// `OR` of `tests` if `is_any`, and else `AND`.
fn fold(tests: impl IntoIterator<Item = Option<bool>>, is_any: bool) -> Option<bool> {
    let tests: Vec<_> = tests.into_iter().collect();
    match tests.contains(&Some(is_any)) {
        true => Some(is_any),
        false => (!tests.contains(&None)).then_some(!is_any),
    }
}
