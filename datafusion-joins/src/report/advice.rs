//! What makes a join costly, and what would help.

use std::cmp::Reverse;
use std::fmt;

use datafusion::common::{human_readable_count, human_readable_size};
use datafusion_bucket_join::{BucketScanExec, UnusedLayout};
use datafusion_join_watchdog::Finding;
use datafusion_replicated_read::NotReplicated;
use datafusion_segmented_join::{JoinIndex, SegmentedHashJoinExec};

use super::{JoinRow, Plan, has_hashed_keys, input};

/// With less work than this, a join takes milliseconds, and no advice would help.
const MANY_ROWS: usize = 100_000;
const MANY_PAIRS: usize = 10_000_000;
const MANY_BYTES: usize = 256 << 20;
const MANY_TIMES: usize = 8;

/// A remark on a join. Its [`Display`](fmt::Display) form is for users, and names any remedy.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Note {
    /// The watchdog finds the join dangerous.
    Dangerous(Box<Finding>),
    /// The join emits many times the rows of its larger input.
    #[non_exhaustive]
    FanOut {
        /// The rows that it emits.
        rows: usize,
        /// The rows of the larger input.
        input_rows: usize,
    },
    /// The join compares many pairs of rows that do not match.
    #[non_exhaustive]
    ManyPairs {
        /// The pairs that it compares.
        compared: usize,
    },
    /// The join is built on an input that is far larger than the other.
    #[non_exhaustive]
    BuiltOnLargerSide {
        /// The rows built.
        build_rows: usize,
        /// The rows probed.
        probe_rows: usize,
    },
    /// The build side did not fit in memory.
    #[non_exhaustive]
    Spilled {
        /// The bytes written to disk.
        bytes: usize,
    },
    /// An input is bucketed, but the join does not use its buckets.
    #[non_exhaustive]
    BucketsUnused {
        /// The table's folder.
        table: String,
        /// The columns that it is bucketed by.
        columns: Vec<String>,
        /// Why they are not used.
        reason: UnusedLayout,
    },
    /// The build side is large, and no input is bucketed by the join's keys.
    NotBucketed,
    /// The build side is on an object store, and a setting keeps it from being a replicated read.
    NotReplicated(NotReplicated),
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Dangerous(finding) => {
                write!(f, "Dangerous ({}): {}", finding.reason, finding.hint)
            }
            Self::FanOut { rows, input_rows } => write!(
                f,
                "Fan-out: {} rows, {} times its larger input. The key repeats on both sides: \
                 add a column to it, or aggregate one side first.",
                human_readable_count(*rows),
                rows / input_rows.max(&1)
            ),
            Self::ManyPairs { compared } => write!(
                f,
                "Compares {} pairs. Add an equality, or spell the condition as a range or an OR of \
                 equalities, which get an index.",
                human_readable_count(*compared)
            ),
            Self::BuiltOnLargerSide {
                build_rows,
                probe_rows,
            } => write!(
                f,
                "Built on {} rows to probe {}. Write the smaller input first, and SET \
                 datafusion.optimizer.join_reordering = false.",
                human_readable_count(*build_rows),
                human_readable_count(*probe_rows)
            ),
            Self::Spilled { bytes } => write!(
                f,
                "Spilled {}. Raise the memory limit, or select fewer build columns.",
                human_readable_size(*bytes)
            ),
            Self::BucketsUnused {
                table,
                columns,
                reason,
            } => {
                let remedy = bucket_remedy(reason, &columns.join(", "));
                write!(f, "Buckets of {table} unused: {reason}.{remedy}")
            }
            Self::NotBucketed => f.write_str(
                "No bucket join: no input is bucketed by these keys. \
                 Declare or write a large table with bucket.columns.",
            ),
            Self::NotReplicated(reason) => {
                write!(f, "Not replicated: {reason}.{}", replication_remedy(reason))
            }
        }
    }
}

/// The notes on `join`, whose build side is not replicated for the reason `declined`.
pub fn notes_on(join: &Plan, declined: Option<NotReplicated>) -> Vec<Note> {
    let sides = join.children().into_iter();
    let leaves: Vec<_> = sides.filter_map(|side| input::chain(side).last()).collect();
    let unused = leaves.iter().filter_map(|leaf| {
        let scan = leaf.downcast_ref::<BucketScanExec>()?;
        Some(Note::BucketsUnused {
            reason: scan.unused_layout()?.clone(),
            table: input::source(scan),
            columns: scan.spec().columns().to_vec(),
        })
    });
    let mut notes: Vec<_> = unused.collect();
    let ours = join.downcast_ref::<SegmentedHashJoinExec>();
    let reads_files = leaves.iter().any(|it| input::files(it.as_ref()).is_some());
    if notes.is_empty()
        && reads_files
        && has_hashed_keys(join)
        && ours.and_then(SegmentedHashJoinExec::pairing).is_none()
    {
        notes.push(Note::NotBucketed);
    }
    let declined = declined.filter(|reason| !replication_remedy(reason).is_empty());
    notes.extend(declined.map(Note::NotReplicated));
    notes
}

/// Adds the notes that the sizes of `join` call for, drops those that would not help, and sorts them.
pub fn weigh(join: &mut JoinRow) {
    let (measured, is_loop) = (&join.measured, join.index == Some(JoinIndex::NestedLoop));
    let build_rows = measured
        .build_rows
        .or(join.build.estimated_rows)
        .unwrap_or(0);
    let probe_rows = measured
        .probe_rows
        .or(join.probe.estimated_rows)
        .unwrap_or(0);
    let rows = measured.output_rows.or(join.estimated_rows).unwrap_or(0);
    let all_pairs = is_loop.then(|| build_rows.saturating_mul(probe_rows));
    let compared = measured.pairs_compared.or(all_pairs).unwrap_or(0);
    let bytes = measured.spilled_bytes.unwrap_or(0);
    let build_bytes = measured
        .peak_memory
        .or(join.build.estimated_bytes)
        .unwrap_or(0);
    // Runtime filters may have dropped most of the probe rows.
    let unfiltered = probe_rows.max(join.probe.estimated_rows.unwrap_or(0));
    let input_rows = build_rows.max(unfiltered);

    let is_many_times = |more: usize, fewer: usize| more >= MANY_ROWS && more / MANY_TIMES >= fewer;
    let found = [
        (is_many_times(rows, input_rows) && !join.is_cross)
            .then_some(Note::FanOut { rows, input_rows }),
        (compared >= MANY_PAIRS
            && (join.is_cross || is_many_times(compared, rows.max(input_rows))))
        .then_some(Note::ManyPairs { compared }),
        (is_many_times(build_rows, unfiltered) && join.index != Some(JoinIndex::AsOf)).then_some(
            Note::BuiltOnLargerSide {
                build_rows,
                probe_rows,
            },
        ),
        (bytes > 0).then_some(Note::Spilled { bytes }),
    ];
    join.notes
        .retain(|note| *note != Note::NotBucketed || bytes > 0 || build_bytes >= MANY_BYTES);
    join.notes.extend(found.into_iter().flatten());
    // In rows of work, roughly.
    join.notes.sort_by_key(|note| {
        Reverse(match note {
            Note::Dangerous(_) => usize::MAX,
            Note::FanOut { .. } => rows,
            Note::ManyPairs { .. } => compared / 4,
            Note::BuiltOnLargerSide { .. } => build_rows.saturating_mul(2),
            Note::Spilled { .. } => bytes / 8,
            _ => build_rows,
        })
    });
}

fn bucket_remedy(reason: &UnusedLayout, columns: &str) -> String {
    use UnusedLayout::*;
    match reason {
        Disabled => " SET bucket_join.enabled = true.".to_owned(),
        KeysDoNotCover | NotHashJoin(_) => {
            format!(" Join by equality on all of {columns}, with no expression around them.")
        }
        OtherHash | OtherCount | OtherKey => {
            " Write both tables with one hash, key type and count.".to_owned()
        }
        NullAware => " NOT EXISTS can use them.".to_owned(),
        NullPadded => " Join with = to use them.".to_owned(),
        Limit => " Put the limit after the join.".to_owned(),
        reason if reason.is_by_cost() => " SET bucket_join.force = true overrides this.".to_owned(),
        _ => String::new(),
    }
}

fn replication_remedy(reason: &NotReplicated) -> &'static str {
    match reason {
        NotReplicated::Scheme(scheme) if scheme != "file" => {
            " Add it there if the store bears many readers."
        }
        NotReplicated::TooLarge { .. } => " Raise that setting.",
        NotReplicated::Uncached => " SET replicated_read.cache = true.",
        _ => "",
    }
}
