//! Why a join did not use a feature, and what would let it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion_joins::bucket_join::{BucketScanExec, UnusedLayout};
use datafusion_joins::join_watchdog::Finding;
use datafusion_joins::replicated_read::{NotReplicated, replication_verdicts};
use datafusion_joins::segmented_join::SegmentedHashJoinExec;

use super::{Plan, hash_join, input};

const LINE_WIDTH: usize = 48;

pub fn for_each_join(
    plan: &Plan,
    joins: &[Plan],
    options: &ConfigOptions,
) -> Result<Vec<Vec<String>>> {
    let verdicts = replication_verdicts(plan, options)?;
    let notes = joins.iter().map(|join| {
        let verdict = verdicts.iter().find(|it| Arc::ptr_eq(&it.join, join));
        let declined = verdict.and_then(|verdict| verdict.declined.as_ref());
        let mut notes = on_buckets(join);
        notes.extend(declined.and_then(on_replication));
        notes
    });
    Ok(notes.collect())
}

pub fn of_finding(finding: &Finding) -> String {
    format!("Dangerous ({}): {}", finding.reason, finding.hint)
}

fn on_buckets(join: &Plan) -> Vec<String> {
    let leaves = join
        .children()
        .into_iter()
        .map(|side| input::chain(side).last());
    let scans = leaves.filter_map(|leaf| leaf?.downcast_ref::<BucketScanExec>());
    let unused = scans.filter_map(|scan| {
        let (table, reason) = (input::source(scan), scan.unused_layout()?);
        let remedy = bucket_remedy(reason, &scan.spec().columns().join(", "));
        Some(format!("Buckets of {table} unused: {reason}.{remedy}"))
    });
    let mut notes: Vec<_> = unused.collect();
    let ours = join.downcast_ref::<SegmentedHashJoinExec>();
    // A scan that is divided among a cluster's tasks cannot be seen from here.
    let is_hidden = join.children().into_iter().any(|side| {
        let leaf = input::chain(side).last();
        leaf.is_some_and(|leaf| leaf.name() == "DistributedLeafExec")
    });
    if notes.is_empty()
        && !is_hidden
        && hash_join(join).is_some()
        && ours.and_then(SegmentedHashJoinExec::pairing).is_none()
    {
        notes.push(
            "No bucket join: no input is bucketed by these keys. Declare or write a large table with bucket.columns."
                .to_owned(),
        );
    }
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

fn on_replication(reason: &NotReplicated) -> Option<String> {
    let remedy = match reason {
        NotReplicated::Bucketed => return None,
        NotReplicated::Disabled => " SET replicated_read.enabled = true.",
        NotReplicated::Scheme(_) => " Add it there if the store bears many readers.",
        NotReplicated::TooLarge { .. } => " Raise that setting.",
        NotReplicated::NotFiles | NotReplicated::Operator(_) => {
            " Only a plain scan of files can be."
        }
        _ => "",
    };
    Some(format!("Not replicated: {reason}.{remedy}"))
}

/// One note after another, in lines that fit a table's cell.
pub fn wrapped(notes: &[String]) -> String {
    let mut lines: Vec<String> = Vec::new();
    for note in notes {
        for (position, word) in note.split_whitespace().enumerate() {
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
