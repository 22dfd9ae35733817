//! `EXPLAIN JOINS [ANALYZE] query`: reads the statement, and lays the join report out as a table.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::common::{Result, human_readable_count, human_readable_size};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_joins::report::{Input, JoinRow, Note, Strategy, analyze_joins, explain_joins};
use datafusion_joins::segmented_join::JoinIndex;

const MAX_SOURCES: usize = 4;
const LINE_WIDTH: usize = 48;

pub(crate) struct Request<'a> {
    pub query: &'a str,
    /// Whether the query runs.
    pub analyze: bool,
}

impl<'a> Request<'a> {
    pub(crate) fn parse(sql: &'a str) -> Option<Self> {
        let rest = after_keyword(sql, "EXPLAIN")?;
        let (query, analyze) = match after_keyword(rest, "ANALYZE") {
            Some(rest) => (after_keyword(rest, "JOINS")?, true),
            None => {
                let rest = after_keyword(rest, "JOINS")?;
                after_keyword(rest, "ANALYZE").map_or((rest, false), |query| (query, true))
            }
        };
        Some(Self { query, analyze })
    }
}

fn after_keyword<'a>(sql: &'a str, keyword: &str) -> Option<&'a str> {
    let sql = sql.trim_start();
    if let Some(comment) = sql.strip_prefix("--") {
        return after_keyword(comment.split_once('\n')?.1, keyword);
    } else if let Some(comment) = sql.strip_prefix("/*") {
        return after_keyword(comment.split_once("*/")?.1, keyword);
    }
    let end = sql.find(|c: char| !c.is_alphanumeric() && c != '_');
    let (word, rest) = sql.split_at(end.unwrap_or(sql.len()));
    word.eq_ignore_ascii_case(keyword).then_some(rest)
}

/// A row for each join of `statement`, then one for each finding that belongs to no single join.
pub(crate) async fn table(statement: &DataFrame, analyze: bool) -> Result<DataFrame> {
    let report = match analyze {
        true => analyze_joins(statement).await?,
        false => explain_joins(statement).await?,
    };
    let each = |cell: fn(&JoinRow) -> String| report.joins.iter().map(cell).collect::<Vec<_>>();
    let mut columns = vec![
        ("join", each(condition)),
        ("strategy", each(strategy)),
        ("build", each(|join| input(&join.build))),
        ("probe", each(|join| input(&join.probe))),
    ];
    if analyze {
        columns.push(("measured", each(measured)));
    }
    let mut notes = each(|join| wrapped(&join.notes));
    notes.extend(report.notes.chunks(1).map(wrapped));
    let rows = notes.len();
    columns.push(("notes", notes));
    let arrays = columns.into_iter().map(|(name, mut cells)| {
        cells.resize(rows, String::new());
        (name, Arc::new(StringArray::from(cells)) as ArrayRef)
    });
    // A session of its own keeps the report off a cluster's workers.
    SessionContext::new().read_batch(RecordBatch::try_from_iter(arrays)?)
}

fn condition(join: &JoinRow) -> String {
    let keys = join.keys.iter();
    let keys: String = keys
        .map(|(build, probe)| format!("\n{build} = {probe}"))
        .collect();
    match join.join_type {
        Some(_) if join.is_cross => "Cross".to_owned(),
        Some(join_type) if keys.is_empty() => format!("{join_type}\nno equal keys"),
        Some(join_type) => format!("{join_type}{keys}"),
        None => String::new(),
    }
}

fn strategy(join: &JoinRow) -> String {
    let place = match join.strategy {
        Strategy::Segmented(mode) => format!("{mode:?}"),
        Strategy::ReplicatedRead => "Shared,\nreplicated read".to_owned(),
        _ => join.node.name().to_owned(),
    };
    match join.index.filter(|&index| index != JoinIndex::Hash) {
        Some(index) => format!("{place},\nindex {index:?}"),
        None => place,
    }
}

fn input(input: &Input) -> String {
    let mut lines = input.sources.clone();
    if lines.len() > MAX_SOURCES {
        let more = lines.drain(MAX_SOURCES - 1..).count();
        lines.push(format!("and {more} more"));
    }
    lines.push(match input.estimated_rows.zip(input.estimated_bytes) {
        Some((rows, bytes)) => format!(
            "~{} rows, {}",
            human_readable_count(rows),
            human_readable_size(bytes)
        ),
        None => "size unknown".to_owned(),
    });
    lines.join("\n")
}

fn measured(join: &JoinRow) -> String {
    let measured = &join.measured;
    let rows = |label, rows: Option<_>| Some(format!("{label} {}", human_readable_count(rows?)));
    let beside = |actual: Option<String>, estimate: Option<usize>| match estimate {
        Some(rows) => Some(format!("{} (est. {})", actual?, human_readable_count(rows))),
        None => actual,
    };
    let count = |label, count: Option<usize>| Some(format!("{label} {}", count?));
    let is_plain =
        join.index == Some(JoinIndex::Hash) && measured.pairs_compared == measured.pairs_emitted;
    let pairs = |pairs: Option<usize>| pairs.filter(|_| !is_plain);
    let lines = [
        beside(
            rows("built", measured.build_rows),
            join.build.estimated_rows,
        ),
        beside(
            rows("probed", measured.probe_rows),
            join.probe.estimated_rows,
        ),
        rows("pairs compared", pairs(measured.pairs_compared)),
        rows("pairs emitted", pairs(measured.pairs_emitted)),
        beside(rows("emitted", measured.output_rows), join.estimated_rows),
        (measured.peak_memory).map(|bytes| format!("memory {}", human_readable_size(bytes))),
        measured.spilled_bytes.map(|bytes| match bytes {
            0 => "no spill".to_owned(),
            bytes => format!("spilled {}", human_readable_size(bytes)),
        }),
        (measured.cpu_time).map(|time| format!("cpu {} ms", time.as_millis())),
        count("cached table hits", measured.table_hits),
        count("cached block hits", measured.block_hits),
        count("storage requests", measured.storage_requests),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

/// One note after another, in lines that fit a table's cell.
fn wrapped(notes: &[Note]) -> String {
    let mut lines: Vec<String> = Vec::new();
    for note in notes {
        for (position, word) in note.to_string().split_whitespace().enumerate() {
            match lines.last_mut() {
                Some(line) if position > 0 && line.len() + word.len() < LINE_WIDTH => {
                    line.extend([" ", word]);
                }
                _ if position > 0 => lines.push(format!("  {word}")),
                _ => lines.push(word.to_owned()),
            }
        }
    }
    lines.join("\n")
}
