//! A dangerous join as a value, as JSON, as text for people, and as an error.

use std::error::Error;
use std::fmt;

use datafusion::common::{DataFusionError, JoinType, human_readable_count, human_readable_size};
use serde::{Serialize, Serializer};

use crate::config::Action;

/// The rule that a join broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub enum Reason {
    /// Every row of one large input is paired with every row of another.
    Cartesian,
    /// An equi-join holds a large build side whole.
    OversizedBroadcastFallback,
    /// An outer, semi, anti or mark join without keys buffers its large side in a nested loop.
    SecondBNLJ,
    /// A key with few or frequent values, or a wide range, gives many times the rows that go in.
    ExplodingJoin,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// One dangerous join. Sizes are estimates, and `None` where there is none.
///
/// `Display` gives a few lines for a person to read, and [`Finding::to_json`] one for a log.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Finding {
    /// The text given to [`with_statement`](crate::with_statement), or else the query's plan.
    pub sql: String,
    /// The join's type. A cross join is an inner join without a condition.
    #[serde(serialize_with = "serialize_join_type")]
    pub join_type: JoinType,
    /// The rule that the join broke.
    pub reason: Reason,
    /// Bytes in the left input.
    pub left_size: Option<u64>,
    /// Bytes in the right input.
    pub right_size: Option<u64>,
    /// `join_watchdog.broadcast_threshold` when the join was judged.
    pub broadcast_threshold: u64,
    /// `join_watchdog.broadcast_ratio` when the join was judged.
    pub broadcast_ratio: f64,
    /// The tables that the left input reads, then those of the right.
    pub tables: Vec<String>,
    /// The join's condition after optimization, if it has one.
    pub condition: Option<String>,
    /// How the query might be mended.
    pub hint: String,
    /// Rows in the left input.
    pub left_rows: Option<u64>,
    /// Rows in the right input.
    pub right_rows: Option<u64>,
    /// Whether the policy lets the query run.
    #[serde(skip)]
    pub action: Action,
}

impl Finding {
    /// The finding behind a rejection, however the error has been wrapped since.
    pub fn from_error(error: &DataFusionError) -> Option<&Self> {
        std::iter::successors(Some(error as &dyn Error), |&error| error.source())
            .find_map(|error| error.downcast_ref::<Rejection>())
            .map(|rejection| &rejection.0)
    }

    /// The finding as one line of JSON.
    pub fn to_json(&self) -> String {
        // JSON allows these three unescaped, but some log readers end a line at them.
        serde_json::to_string(self)
            .expect("a finding holds only text and numbers")
            .replace('\u{85}', "\\u0085")
            .replace('\u{2028}', "\\u2028")
            .replace('\u{2029}', "\\u2029")
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = |rows: Option<u64>, bytes: Option<u64>| match rows.zip(bytes) {
            Some((rows, bytes)) => format!(
                "about {} rows ({})",
                human_readable_count(rows as usize),
                human_readable_size(bytes as usize)
            ),
            None => "an input of unknown size".to_owned(),
        };
        writeln!(f, "dangerous join ({}): {}", self.reason, self.hint)?;
        write!(
            f,
            "  {} join of {} with {}",
            join_type_name(self.join_type),
            side(self.left_rows, self.left_size),
            side(self.right_rows, self.right_size)
        )?;
        if !self.tables.is_empty() {
            write!(f, "\n  tables: {}", self.tables.join(", "))?;
        }
        match &self.condition {
            Some(condition) => write!(f, "\n  condition: {condition}"),
            None => Ok(()),
        }
    }
}

/// The error of a refused query.
#[derive(Debug)]
pub(crate) struct Rejection(pub Finding);

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "errorCode=41101 Query rejected due to dangerous join strategy: {}",
            self.0.to_json()
        )
    }
}

impl Error for Rejection {}

impl From<Rejection> for DataFusionError {
    fn from(rejection: Rejection) -> Self {
        Self::External(Box::new(rejection))
    }
}

/// The first `most_chars` characters of `text`, then `...` if there were more.
pub(crate) fn shorten(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

fn join_type_name(join_type: JoinType) -> &'static str {
    match join_type {
        JoinType::Inner => "INNER",
        JoinType::Left => "LEFT",
        JoinType::Right => "RIGHT",
        JoinType::Full => "FULL",
        JoinType::LeftSemi => "LEFT_SEMI",
        JoinType::RightSemi => "RIGHT_SEMI",
        JoinType::LeftAnti => "LEFT_ANTI",
        JoinType::RightAnti => "RIGHT_ANTI",
        JoinType::LeftMark => "LEFT_MARK",
        JoinType::RightMark => "RIGHT_MARK",
    }
}

fn serialize_join_type<S: Serializer>(join_type: &JoinType, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(join_type_name(*join_type))
}
