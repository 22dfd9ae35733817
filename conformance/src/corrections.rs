//! The records whose expected rows or error are themselves wrong, from `corrections.txt`.

use std::collections::HashMap;

use crate::Result;
use crate::replay::Outcome;

/// The right answer of each listed record, by its place.
pub type Corrections = HashMap<String, String>;

pub fn read() -> Result<Corrections> {
    let text = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/corrections.txt"))?;
    let entries = text
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let entry = |line: &str| match line.split_once(' ') {
        Some((place, answer)) => Ok((place.to_owned(), answer.to_owned())),
        None => Err(format!("corrections.txt gives no answer for {line}").into()),
    };
    entries.map(entry).collect()
}

/// Whether `outcome` is the `right` answer, in one of the forms that the file's head describes.
pub fn is_met(right: &str, outcome: &Outcome) -> bool {
    if let Some(message) = right.strip_prefix("error: ") {
        return (outcome.error.as_ref()).is_some_and(|error| error.contains(message));
    }
    let Some(rows) = &outcome.rows else {
        return false;
    };
    let mut rows: Vec<_> = rows.iter().map(|row| row.join(" ")).collect();
    if let Some(ordered) = right.strip_prefix("ordered: ") {
        return rows.join("; ") == ordered;
    }
    rows.sort();
    right.strip_prefix("rows: ") == Some(&rows.join("; "))
}
