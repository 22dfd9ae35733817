//! Why a join did not use a feature, and what would let it.

use std::fmt;

use datafusion_bucket_join::{BucketScanExec, UnusedLayout};
use datafusion_join_watchdog::Finding;
use datafusion_replicated_read::NotReplicated;
use datafusion_segmented_join::SegmentedHashJoinExec;

use super::{Plan, has_hashed_keys, input};

/// A remark on a join. Its [`Display`](fmt::Display) form is for users, and names any remedy.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Note {
    /// The watchdog finds the join dangerous.
    Dangerous(Box<Finding>),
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
    /// No input is bucketed by the join's keys.
    NotBucketed,
    /// The build side is not a replicated read.
    NotReplicated(NotReplicated),
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Dangerous(finding) => {
                write!(f, "Dangerous ({}): {}", finding.reason, finding.hint)
            }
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
    // A scan that is divided among a cluster's tasks cannot be seen from here.
    let is_hidden = leaves.iter().any(|it| it.name() == "DistributedLeafExec");
    if notes.is_empty()
        && !is_hidden
        && has_hashed_keys(join)
        && ours.and_then(SegmentedHashJoinExec::pairing).is_none()
    {
        notes.push(Note::NotBucketed);
    }
    let declined = declined.filter(|reason| *reason != NotReplicated::Bucketed);
    notes.extend(declined.map(Note::NotReplicated));
    notes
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
        NotReplicated::Disabled => " SET replicated_read.enabled = true.",
        NotReplicated::Scheme(_) => " Add it there if the store bears many readers.",
        NotReplicated::TooLarge { .. } => " Raise that setting.",
        NotReplicated::NotFiles | NotReplicated::Operator(_) => {
            " Only a plain scan of files can be."
        }
        _ => "",
    }
}
