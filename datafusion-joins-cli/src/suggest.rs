//! Names the setting or option that a mistyped one was probably meant to be.

use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

/// Below this likeness, from 0 to 1, a suggestion is more likely noise than help.
const MIN_LIKENESS: f64 = 0.7;
const BUCKET_OPTIONS: [&str; 3] = ["bucket.columns", "bucket.count", "bucket.hash"];

/// A sentence for the error of `statement`, if it names an unknown setting or table option that is
/// close to a known one.
pub(crate) fn for_statement(statement: &Statement, state: &SessionState) -> Option<String> {
    let (given, known) = match statement {
        Statement::Statement(statement) => (vec![setting_in(statement)?], settings(state)),
        Statement::CreateExternalTable(table) => {
            let given = table.options.iter().map(|(name, _)| name.clone());
            (given.collect(), BUCKET_OPTIONS.map(String::from).to_vec())
        }
        _ => return None,
    };
    let meant = given
        .iter()
        .find_map(|name| closest(&name.to_lowercase(), &known))?;
    Some(format!("Did you mean {meant}?"))
}

pub(crate) fn added_to(error: DataFusionError, suggestion: Option<String>) -> DataFusionError {
    match suggestion {
        Some(suggestion) if !error.to_string().to_lowercase().contains("did you mean") => {
            DataFusionError::Configuration(format!("{}\n{suggestion}", error.message()))
        }
        _ => error,
    }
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
