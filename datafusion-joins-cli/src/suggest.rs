//! Names the table, setting or option that a mistyped one was probably meant to be.

use datafusion::common::TableReference;
use datafusion::common::utils::quote_identifier;
use datafusion::config::{ConfigFileType, ExtensionOptions, TableOptions};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use datafusion_cli::object_storage::{AwsOptions, GcpOptions};

use crate::error::Error;

/// Below this likeness, from 0 to 1, a suggestion is more likely noise than help.
const MIN_LIKENESS: f64 = 0.7;
const BUCKET_OPTIONS: [&str; 3] = ["bucket.columns", "bucket.count", "bucket.hash"];
/// datafusion-cli takes these, but leaves them out of its `entries`.
const UNLISTED_OPTIONS: [&str; 3] = ["aws.skip_signature", "aws.oss.endpoint", "aws.cos.endpoint"];

/// Adds a suggestion to the `error` of `sql`, if that names an unknown table, setting or option
/// which is close to a known one.
pub(crate) fn added_to(error: Error, sql: &str, state: &SessionState) -> Error {
    if let Error::Failed(message) = &error
        && !message.to_lowercase().contains("did you mean")
        && let Some(meant) = meant_in(sql, message, state)
    {
        return Error::Failed(format!("{message}\nDid you mean {meant}?"));
    }
    error
}

fn meant_in(sql: &str, message: &str, state: &SessionState) -> Option<String> {
    let dialect = &state.config_options().sql_parser.dialect;
    let statement = &state.sql_to_statement(sql, dialect).ok()?;
    let mut tables = state.resolve_table_references(statement).ok()?;
    tables.retain(|it| message.contains(&format!("{}' not found", it.table())));
    if let Some(missing) = tables.first() {
        let (name, known) = (missing.table().to_lowercase(), table_names(state));
        let likeness =
            |it: &String| strsim::normalized_damerau_levenshtein(&name, &it.to_lowercase());
        let alike = known.iter().filter(|it| likeness(it) >= MIN_LIKENESS);
        let meant = alike.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
        return Some(quote_identifier(meant).into_owned());
    }
    let (given, known) = match statement {
        Statement::Statement(statement) => (vec![setting_in(statement)?], settings(state)),
        Statement::CreateExternalTable(table) => (names_of(&table.options), table_options()),
        Statement::CopyTo(copy) => (names_of(&copy.options), table_options()),
        _ => return None,
    };
    (given.iter()).find_map(|name| closest(&name.to_lowercase(), &known).cloned())
}

/// The tables of the default schema.
pub(crate) fn table_names(state: &SessionState) -> Vec<String> {
    let schema = state.schema_for_ref(TableReference::bare(""));
    schema.map(|it| it.table_names()).unwrap_or_default()
}

fn setting_in(statement: &ast::Statement) -> Option<String> {
    match statement {
        ast::Statement::Set(ast::Set::SingleAssignment { variable, .. }) => {
            Some(variable.to_string())
        }
        ast::Statement::ShowVariable { variable } => {
            let parts: Vec<_> = variable.iter().map(|part| part.value.as_str()).collect();
            Some(parts.join("."))
        }
        _ => None,
    }
}

fn settings(state: &SessionState) -> Vec<String> {
    let mut entries = state.config_options().entries();
    entries.extend(state.runtime_env().config_entries());
    entries.into_iter().map(|entry| entry.key).collect()
}

/// DataFusion gives a name without a prefix to the format. One with `::` is for a single column.
fn names_of(options: &[(String, ast::Value)]) -> Vec<String> {
    let names = options.iter().map(|(name, _)| name);
    let in_full = |name: &String| match name.contains('.') {
        true => name.clone(),
        false => format!("format.{name}"),
    };
    names.filter(|it| !it.contains("::")).map(in_full).collect()
}

fn table_options() -> Vec<String> {
    let mut known = BUCKET_OPTIONS.map(String::from).to_vec();
    for format in [
        ConfigFileType::CSV,
        ConfigFileType::JSON,
        ConfigFileType::PARQUET,
    ] {
        let mut options = TableOptions::new();
        options.set_config_format(format);
        known.extend(options.entries().into_iter().map(|entry| entry.key));
    }
    let (aws, gcp) = (AwsOptions::default(), GcpOptions::default());
    for (prefix, entries) in [("aws", aws.entries()), ("gcp", gcp.entries())] {
        known.extend(entries.iter().map(|it| format!("{prefix}.{}", it.key)));
    }
    known.extend(UNLISTED_OPTIONS.map(String::from));
    known
}

fn closest<'a>(name: &str, known: &'a [String]) -> Option<&'a String> {
    if known.iter().any(|key| key == name) {
        return None;
    }
    let likeness = |key: &String| {
        let last = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
        let whole = strsim::normalized_damerau_levenshtein(name, key);
        // A name may lack its prefix, or have the wrong one.
        let own = strsim::normalized_damerau_levenshtein(&last(name), &last(key));
        (whole.max(own), whole + own)
    };
    let scored = known.iter().map(|key| (likeness(key), key));
    let plausible = scored.filter(|((best, _), _)| *best >= MIN_LIKENESS);
    plausible
        .max_by(|left, right| left.0.1.total_cmp(&right.0.1))
        .map(|(_, key)| key)
}
