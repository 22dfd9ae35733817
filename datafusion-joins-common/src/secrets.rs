//! Keeps the secrets of object stores out of all that is shown, logged or saved.
//!
//! This module alone decides what is secret. It reads SQL without a parser, since a statement that does
//! not parse holds the same keys.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use datafusion::logical_expr::{DdlStatement, LogicalPlan};

/// What stands in for a secret.
pub const HIDDEN: &str = "***";

const SECRET_WORDS: [&str; 6] = ["secret", "token", "passw", "credential", "key", "sas"];
/// Options under these prefixes are secret unless they are known to be harmless, so that a mistyped
/// name shows nothing.
const SECRET_PREFIXES: [&str; 4] = ["aws.", "gcp.", "azure.", "format.crypto."];
const HARMLESS_ENDINGS: [&str; 6] = [
    ".region",
    ".endpoint",
    ".allow_http",
    ".skip_signature",
    ".nosign",
    "_path",
];

/// Whether the value of the table option `name` is a secret.
pub fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_harmless = HARMLESS_ENDINGS.iter().any(|end| name.ends_with(end));
    // What follows `::` is a column's name.
    let option = name.split("::").next().unwrap_or_default();
    !is_harmless && (has_secret_prefix(option) || has_secret_word(option))
}

fn has_secret_word(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

fn has_secret_prefix(name: &str) -> bool {
    SECRET_PREFIXES.iter().any(|it| name.starts_with(it))
}

/// `sql` with [`HIDDEN`] for each secret option, and for the password and signature of each URL.
///
/// ```
/// # use datafusion_joins_common::secrets::redact_sql;
/// let sql = "COPY t TO 's3://lake/t/' OPTIONS ('aws.session_token' 'AQoD', 'aws.region' 'eu')";
/// assert_eq!(redact_sql(sql), sql.replace("AQoD", "***"));
/// ```
pub fn redact_sql(sql: &str) -> String {
    let mut places = secret_values(sql);
    places.extend(secrets_in_urls(sql));
    replace(sql, places)
}

/// `plan` with [`HIDDEN`] for the secrets of its `COPY` or `CREATE EXTERNAL TABLE`, to be shown.
pub fn redact_plan(plan: &LogicalPlan) -> Cow<'_, LogicalPlan> {
    let redact_url = |url: &mut String| *url = replace(url, secrets_in_urls(url));
    let redact_option = |(name, value): (&String, &mut String)| match is_secret(name) {
        true => *value = HIDDEN.into(),
        false => redact_url(value),
    };
    let redact_input = |input: &mut Arc<_>| *input = Arc::new(redact_plan(input).into_owned());
    let mut redacted = Cow::Borrowed(plan);
    if matches!(
        plan,
        LogicalPlan::Copy(_)
            | LogicalPlan::Ddl(_)
            | LogicalPlan::Explain(_)
            | LogicalPlan::Analyze(_)
    ) {
        match redacted.to_mut() {
            LogicalPlan::Copy(copy) => {
                redact_url(&mut copy.output_url);
                copy.options.iter_mut().for_each(redact_option);
            }
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) => {
                table.locations.iter_mut().for_each(redact_url);
                table.options.iter_mut().for_each(redact_option);
            }
            LogicalPlan::Analyze(analyze) => redact_input(&mut analyze.input),
            LogicalPlan::Explain(explain) => {
                let mut secrets = Secrets::default();
                if let LogicalPlan::Copy(copy) = explain.plan.as_ref() {
                    (copy.options.iter()).for_each(|(name, value)| secrets.add_option(name, value));
                }
                for shown in &mut explain.stringified_plans {
                    shown.plan = Arc::new(secrets.redact(&shown.plan));
                }
                redact_input(&mut explain.plan);
            }
            _ => {}
        }
    }
    redacted
}

/// Values that are known to be secret, for text of no known shape: a parser's error, a server's
/// answer, another library's log.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Learns the secrets of a statement.
    pub fn add_sql(&mut self, sql: &str) {
        for place in secret_values(sql).into_iter().chain(secrets_in_urls(sql)) {
            self.add(&sql[place.clone()]);
            self.add(&sql[place].replace("''", "'"));
        }
    }

    /// Learns `value`, if the option `name` is secret.
    pub fn add_option(&mut self, name: &str, value: &str) {
        if is_secret(name) {
            self.add(value);
        }
    }

    fn add(&mut self, value: &str) {
        let escaped = format!("{value:?}");
        for form in [value, &escaped[1..escaped.len() - 1]] {
            if !form.trim().is_empty() && !self.0.iter().any(|known| known == form) {
                self.0.push(form.into());
            }
        }
    }

    /// `text` with [`HIDDEN`] for each of these values, and for the password and signature of each URL.
    pub fn redact(&self, text: &str) -> String {
        /// A shorter value is likely to be part of other words too.
        const UNMISTAKABLE: usize = 12;
        let mut places = secrets_in_urls(text);
        for value in &self.0 {
            let found = text
                .match_indices(value)
                .map(|(at, _)| at..at + value.len());
            places.extend(found.filter(|place| {
                value.len() >= UNMISTAKABLE
                    || !text[..place.start].ends_with(is_in_word)
                        && !text[place.end..].starts_with(is_in_word)
            }));
        }
        replace(text, places)
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn replace(text: &str, mut places: Vec<Range<usize>>) -> String {
    places.sort_by_key(|place| place.start);
    let (mut redacted, mut done) = (String::new(), 0);
    for place in places.into_iter().filter(|place| !place.is_empty()) {
        if place.start >= done {
            redacted.extend([&text[done..place.start], HIDDEN]);
        }
        done = done.max(place.end);
    }
    redacted + &text[done..]
}

fn secrets_in_urls(text: &str) -> Vec<Range<usize>> {
    let (mut places, mut done) = (Vec::new(), 0);
    while let Some(found) = text[done..].find("://") {
        let start = done + found + "://".len();
        let mut rest = text[start..].split(|it: char| it.is_whitespace() || "'\"".contains(it));
        let url = rest.next().unwrap_or_default();
        let authority = url.split(['/', '?']).next().unwrap_or_default();
        if let (Some(colon), Some(at)) = (authority.find(':'), authority.rfind('@')) {
            places.push(start + colon + 1..start + at);
        }
        done = start + authority.len();
        let Some(query) = url.split("://").next().and_then(|own| own.find('?')) else {
            continue;
        };
        done = start + query;
        for pair in url[query + 1..].split('&') {
            let name = pair
                .split('=')
                .next()
                .unwrap_or_default()
                .to_ascii_lowercase();
            if has_secret_word(&name) || name.contains("sig") {
                places.push(done + name.len() + 2..done + 1 + pair.len());
            }
            done += 1 + pair.len();
        }
    }
    places
}

/// Where the values of secret options are, without their quotes.
fn secret_values(sql: &str) -> Vec<Range<usize>> {
    let tokens = tokens(sql);
    let text = |at: usize| tokens.get(at).map_or("", |token| &sql[token.clone()]);
    let (mut places, mut in_options, mut at) = (Vec::new(), false, 0);
    while at < tokens.len() {
        let name = sql[unquoted(sql, &tokens[at])].to_ascii_lowercase();
        let starts_option = in_options && at > 0 && matches!(text(at - 1), "(" | ",");
        // Elsewhere, as in `SET` or after a missing comma, the name could be a column's.
        let is_plain = has_secret_prefix(&name) && has_secret_word(&name);
        match text(at) {
            ")" | ";" => in_options = false,
            "(" if at > 0 && text(at - 1).eq_ignore_ascii_case("options") => in_options = true,
            _ => {}
        }
        at += 1;
        if (starts_option || is_plain) && is_secret(&name) {
            at += usize::from(matches!(text(at), "=" | ":" | "," | "to" | "TO"));
            let first = at;
            while !matches!(text(at), "" | "," | ")" | ";") {
                at += 1;
            }
            // All of a value that lacks its quotes, and each string of several.
            let value = tokens.get(first..at).unwrap_or_default();
            for run in value.chunk_by(|before, after| before.end == after.start) {
                places.push(unquoted(sql, &(run[0].start..run[run.len() - 1].end)));
            }
        }
    }
    places
}

fn unquoted(sql: &str, token: &Range<usize>) -> Range<usize> {
    let text = &sql[token.clone()];
    let text = text
        .strip_prefix(['e', 'E'])
        .filter(|it| it.starts_with('\''))
        .unwrap_or(text);
    match text.strip_prefix(['\'', '"']) {
        Some(inside) => {
            let start = token.end - inside.len();
            start..start + inside.strip_suffix(&text[..1]).unwrap_or(inside).len()
        }
        None => token.clone(),
    }
}

/// Strings, dotted words and single marks. A string that is never closed takes the rest.
fn tokens(sql: &str) -> Vec<Range<usize>> {
    let (mut tokens, mut start) = (Vec::new(), 0);
    while let Some(first) = sql[start..].chars().next() {
        let rest = &sql[start..];
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let (length, counts) = if rest.starts_with("--") {
            (through("\n"), false)
        } else if rest.starts_with("/*") {
            (through("*/"), false)
        } else if rest.starts_with("e'") || rest.starts_with("E'") {
            (1 + string_length(&rest[1..], true), true)
        } else if first == '\'' || first == '"' {
            (string_length(rest, false), true)
        } else if is_in_word(first) {
            let end = rest.find(|it| !is_in_word(it) && it != '.');
            (end.unwrap_or(rest.len()), true)
        } else {
            (first.len_utf8(), !first.is_whitespace())
        };
        tokens.extend(counts.then_some(start..start + length));
        start += length;
    }
    tokens
}

fn string_length(text: &str, has_escapes: bool) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while at < bytes.len() {
        let is_quote = bytes[at] == bytes[0];
        if is_quote && bytes.get(at + 1) != Some(&bytes[0]) {
            return at + 1;
        }
        at += 1 + usize::from(is_quote || has_escapes && bytes[at] == b'\\');
    }
    text.len()
}
