//! The separator of a CSV file, and whether its header comes first.

use csv_nose::{Quote, Sniffer};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;

use super::{Head, set_default};

const DELIMITER: &str = "format.delimiter";
/// The sniffer also tries spaces and the like, which a column of plain text is full of.
const USUAL_DELIMITERS: &[u8] = b",;\t|";

/// Gives `command` the separator that `head` uses, and refuses a title above the header.
pub(super) fn sniff(
    head: &Head,
    command: &mut CreateExternalTable,
    state: &SessionState,
) -> Result<()> {
    let given = |option: &str| command.options.get(option).map(String::as_str);
    let comment = given("format.comment").unwrap_or("\n");
    let lines = head.text.lines();
    let lines: Vec<_> = (lines.filter(|it| !it.is_empty() && !it.starts_with(comment))).collect();
    let text = lines.join("\n");
    let sniff = |delimiter: Option<u8>| {
        let mut sniffer = Sniffer::new();
        sniffer.quote(Quote::Some(b'"'));
        if let Some(delimiter) = delimiter {
            sniffer.delimiter(delimiter);
        }
        sniffer.sniff_bytes(text.as_bytes()).ok()
    };
    let Some(found) = sniff(given(DELIMITER).and_then(|it| it.bytes().next())) else {
        return Ok(());
    };
    let delimiter = char::from(found.dialect.delimiter);
    if !USUAL_DELIMITERS.contains(&found.dialect.delimiter) || found.num_fields < 2 {
        return Ok(());
    }
    let has_header = given("format.has_header")
        .map_or(state.config_options().catalog.has_header, |it| {
            it.eq_ignore_ascii_case("true")
        });
    let first = lines[0].trim_end_matches(delimiter);
    // An open quote goes on in the next line.
    let is_whole = first.matches('"').count().is_multiple_of(2);
    let is_title = has_header && is_whole && !first.contains(delimiter);
    // One column may hold any separator but the one that it was written with.
    let is_one_column = first == lines[0] && delimiter != ',' && found.num_fields < 3;
    if is_title && !is_one_column && command.schema.fields().is_empty() {
        return plan_err!(
            "{} starts with {:?}, which looks like a title above a header of {} columns. Remove it, \
             or start it with # and add OPTIONS ('format.comment' '#'). If it is the header of one column, \
             list that column",
            head.files[0].location,
            lines[0].chars().take(80).collect::<String>(),
            found.num_fields
        );
    }
    let fits = |other: &&u8| {
        lines[0].contains(char::from(**other))
            && sniff(Some(**other)).is_some_and(|it| {
                it.num_fields > 1
                    && !it.dialect.flexible
                    && it.dialect.header.num_preamble_rows == 0
            })
    };
    let fitting: Vec<_> = USUAL_DELIMITERS
        .iter()
        .filter(fits)
        .map(|&it| char::from(it))
        .collect();
    if fitting.len() > 1 && given(DELIMITER).is_none() {
        // Whoever lists the columns has chosen the default.
        if fitting.contains(&',') && !command.schema.fields().is_empty() {
            return Ok(());
        }
        return plan_err!(
            "{} could be separated by any of {fitting:?}. Open it with CREATE EXTERNAL TABLE and \
             OPTIONS ('{DELIMITER}' '{}')",
            head.files[0].location,
            fitting[1]
        );
    }
    if lines[0].contains(delimiter) && command.schema.fields().len() != 1 {
        set_default(command, DELIMITER, delimiter);
    }
    Ok(())
}
