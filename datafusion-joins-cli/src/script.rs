//! Reads SQL text and cuts it into statements.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;

use datafusion::config::Dialect;
use datafusion::sql::sqlparser::dialect::{GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer};

use crate::error::{Error, Result};

/// SQL text, handed out one statement at a time.
pub(crate) struct Script {
    /// The file that it came from, if any.
    name: Option<String>,
    text: String,
    /// Where the text that was not handed out yet begins.
    position: usize,
    /// The statements after `position`, as they are in `dialect`.
    upcoming: VecDeque<Range<usize>>,
    dialect: Option<Dialect>,
}

impl Script {
    pub(crate) fn from_text(text: &str) -> Self {
        Self {
            name: None,
            text: text.trim_start_matches('\u{feff}').to_string(),
            position: 0,
            upcoming: VecDeque::new(),
            dialect: None,
        }
    }

    pub(crate) fn from_file(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let unreadable = |cause| Error::failed(format_args!("cannot read {name}"), cause);
        let bytes = std::fs::read(path).map_err(|error| unreadable(error.to_string()))?;
        let text = decode(bytes).map_err(unreadable)?;
        let mut script = Self::from_text(&with_line_feeds(text));
        if script.text.starts_with("#!") {
            script.text.replace_range(..2, "--");
        }
        script.name = Some(name);
        Ok(script)
    }

    /// The next statement, without its semicolon or the comments around it. The dialect decides
    /// what is a string, and an earlier statement may have changed it.
    pub(crate) fn next_statement(&mut self, dialect: Dialect) -> Option<Range<usize>> {
        if self.dialect.replace(dialect) != Some(dialect) {
            let start = self.position;
            let statements = split(&self.text[start..], dialect).statements.into_iter();
            self.upcoming = statements.map(|s| start + s.start..start + s.end).collect();
        }
        let statement = self.upcoming.pop_front()?;
        self.position = statement.end;
        Some(statement)
    }

    pub(crate) fn sql(&self, statement: &Range<usize>) -> &str {
        &self.text[statement.clone()]
    }

    /// Adds the file and line of `statement` to its error.
    pub(crate) fn locate(&self, statement: &Range<usize>, error: Error) -> Error {
        let line = 1 + self.text[..statement.start].matches('\n').count();
        match &self.name {
            Some(name) => error.at(format_args!("{name}:{line}")),
            None => error,
        }
    }
}

/// Whether `text` stops between statements, and not inside one or inside a comment.
pub(crate) fn is_complete(text: &str, dialect: Dialect) -> bool {
    split(text, dialect).is_complete
}

/// UTF-8, or UTF-16 with a byte order mark, which is what PowerShell writes.
fn decode(bytes: Vec<u8>) -> std::result::Result<String, String> {
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                let line = valid.split(|&byte| byte == b'\n').count();
                format!("line {line} is not UTF-8; save the file as UTF-8")
            });
        }
    };
    let (pairs, odd_byte) = bytes.as_chunks::<2>();
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    match String::from_utf16(&units) {
        Ok(text) if odd_byte.is_empty() => Ok(text),
        _ => Err("it is not valid UTF-16; save the file as UTF-8".to_string()),
    }
}

/// A lone carriage return ends lines only in a file that has no line feed.
fn with_line_feeds(text: String) -> String {
    let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
    text.replace(line_end, "\n")
}

struct Split {
    statements: Vec<Range<usize>>,
    is_complete: bool,
}

fn split(text: &str, dialect: Dialect) -> Split {
    let dialect = dialect_from_str(dialect).unwrap_or_else(|| Box::new(GenericDialect));
    let mut tokens = Vec::new();
    let tokenized =
        Tokenizer::new(dialect.as_ref(), text).tokenize_with_location_into_buf(&mut tokens);

    let mut cursor = Cursor::new(text);
    let mut statements = Vec::new();
    let mut open: Option<Range<usize>> = None;
    for token in &tokens {
        let (start, end) = (cursor.seek(token.span.start), cursor.seek(token.span.end));
        match token.token {
            Token::Whitespace(_) => {}
            Token::SemiColon => statements.extend(open.take()),
            _ => open.get_or_insert(start..end).end = end,
        }
    }
    if tokenized.is_err() {
        // Such as a string that never closes. The parser reports it, after what comes before ran.
        open.get_or_insert(cursor.offset..text.len()).end = text.len();
    }
    let is_complete = open.is_none();
    statements.extend(open);
    Split {
        statements,
        is_complete,
    }
}

/// Turns the tokenizer's ascending lines and columns into byte offsets.
struct Cursor<'a> {
    text: &'a str,
    offset: usize,
    location: Location,
}

impl<'a> Cursor<'a> {
    fn new(text: &'a str) -> Self {
        Self {
            text,
            offset: 0,
            location: Location::new(1, 1),
        }
    }

    fn seek(&mut self, target: Location) -> usize {
        while self.location < target
            && let Some(next) = self.text[self.offset..].chars().next()
        {
            self.offset += next.len_utf8();
            self.location = match next {
                '\n' => Location::new(self.location.line + 1, 1),
                _ => Location::new(self.location.line, self.location.column + 1),
            };
        }
        self.offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statements(text: &str) -> Vec<&str> {
        let ranges = split(text, Dialect::Generic).statements;
        ranges.into_iter().map(|range| &text[range]).collect()
    }

    #[test]
    fn semicolons_in_strings_names_and_comments_end_nothing() {
        let text = "-- it's; fine\nSELECT 'é;\n--x' AS \"a;b\"; /* ; */ ;; SELECT $$;$$ -- end;";
        assert_eq!(
            statements(text),
            ["SELECT 'é;\n--x' AS \"a;b\"", "SELECT $$;$$"]
        );
    }

    #[test]
    fn an_unclosed_string_takes_the_rest() {
        assert_eq!(
            statements("SELECT 1; SELECT 'a; b"),
            ["SELECT 1", "SELECT 'a; b"]
        );
        assert_eq!(statements("SELECT 1; 'a"), ["SELECT 1", "'a"]);
    }

    #[test]
    fn text_is_complete_only_between_statements() {
        for text in ["", "-- a\n", "SELECT 1; -- b\n"] {
            assert!(is_complete(text, Dialect::Generic), "{text}");
        }
        for text in ["SELECT 1", "SELECT ';", "SELECT 1; /* ;", "SELECT 1 -- ;"] {
            assert!(!is_complete(text, Dialect::Generic), "{text}");
        }
    }
}
