//! Completes keywords, tables and columns on Tab. The rest of the line editor is datafusion-cli's.

use std::borrow::Cow;
use std::collections::BTreeSet;

use datafusion::common::TableReference;
use datafusion::common::utils::quote_identifier;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::keywords::ALL_KEYWORDS;
use datafusion_cli::helper::CliHelper;
use rustyline::completion::{Completer, Pair};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper, Result};

use crate::suggest::table_names;

pub(crate) struct Completing {
    stock: CliHelper,
    names: BTreeSet<String>,
}

impl Completing {
    pub(crate) async fn new(stock: CliHelper, ctx: &SessionContext) -> Self {
        let mut names = BTreeSet::new();
        for name in table_names(&ctx.state()) {
            if let Ok(table) = ctx
                .table_provider(TableReference::bare(name.as_str()))
                .await
            {
                names.extend(table.schema().fields().iter().map(|it| it.name().clone()));
            }
            names.insert(name);
        }
        Self { stock, names }
    }

    /// Names first. Keywords follow the letter case of `word`.
    fn starting_with(&self, word: &str) -> Vec<String> {
        let fits =
            |it: &&str| (it.get(..word.len())).is_some_and(|it| it.eq_ignore_ascii_case(word));
        let names = self.names.iter().map(String::as_str).filter(fits);
        let keywords = ALL_KEYWORDS.iter().copied().filter(fits);
        let keywords = keywords.map(|keyword| match word.contains(char::is_lowercase) {
            true => keyword.to_lowercase(),
            false => keyword.to_owned(),
        });
        let keywords = keywords.filter(|it| !word.is_empty() && !self.names.contains(it));
        (names
            .map(|it| quote_identifier(it).into_owned())
            .chain(keywords))
        .collect()
    }
}

impl Completer for Completing {
    type Candidate = Pair;

    fn complete(&self, line: &str, end: usize, context: &Context) -> Result<(usize, Vec<Pair>)> {
        let before = &line[..end];
        if before.matches('\'').count() % 2 == 1 {
            return self.stock.complete(line, end, context);
        }
        let start = (before.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_')).len();
        let pair = |word: String| Pair {
            display: word.clone(),
            replacement: word,
        };
        let words = self.starting_with(&before[start..]);
        Ok((start, words.into_iter().map(pair).collect()))
    }
}

impl Hinter for Completing {
    type Hint = String;

    fn hint(&self, line: &str, position: usize, context: &Context) -> Option<String> {
        self.stock.hint(line, position, context)
    }
}

impl Highlighter for Completing {
    fn highlight<'a>(&self, line: &'a str, position: usize) -> Cow<'a, str> {
        self.stock.highlight(line, position)
    }

    fn highlight_hint<'a>(&self, hint: &'a str) -> Cow<'a, str> {
        self.stock.highlight_hint(hint)
    }

    fn highlight_char(&self, line: &str, position: usize, kind: CmdKind) -> bool {
        self.stock.highlight_char(line, position, kind)
    }
}

impl Validator for Completing {
    fn validate(&self, context: &mut ValidationContext) -> Result<ValidationResult> {
        self.stock.validate(context)
    }
}

impl Helper for Completing {}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn tables_columns_and_keywords_are_completed() {
        let ctx = SessionContext::new();
        let create = r#"CREATE TABLE sellers (seller_id INT, "Sell By" DATE)"#;
        ctx.sql(create).await.unwrap();
        let helper = Completing::new(CliHelper::default(), &ctx).await;
        let history = rustyline::history::DefaultHistory::new();
        let complete = |line: &str| {
            let found = helper.complete(line, line.len(), &Context::new(&history));
            let (start, found) = found.unwrap();
            (
                start,
                found
                    .into_iter()
                    .map(|it| it.replacement)
                    .collect::<Vec<_>>(),
            )
        };
        let (start, found) = complete("SELECT s.sell");
        assert_eq!(start, 9);
        assert_eq!(found, ["\"Sell By\"", "seller_id", "sellers"]);
        assert_eq!(complete("selec").1, ["select"]);
        assert_eq!(complete("SELECT * FROM t WHER").1, ["WHERE"]);
    }
}
