//! Sends joined rows, and the rows of one side alone, to the output.

use std::ops::Range;

use datafusion::common::{JoinType, Result};

use super::assemble::{Assembler, Rows};
use super::{JoinContext, Output, Resident};
use crate::tasks::cooperate;

/// Emits the rows of `segments` that the join owes once all probing is done.
pub async fn emit_build_rows(
    cx: &JoinContext,
    resident: &Resident,
    segments: impl IntoIterator<Item = usize>,
    out: &mut Output,
) -> Result<()> {
    if !cx.spec.tracks_build_rows() {
        return Ok(());
    }
    let Resident { table, visited, .. } = resident;
    let mut assembler = Assembler::new(table, &cx.spec.output, cx.batch);
    let mut segments = segments.into_iter().peekable();
    let mut rows = Vec::new();
    while let Some(segment) = segments.next() {
        rows.extend(select(cx.spec.join_type, table.addresses(segment), |row| {
            visited.contains(row)
        }));
        if 2 * rows.len() >= cx.batch.rows || segments.peek().is_none() {
            let marked = if cx.spec.join_type == JoinType::LeftMark {
                &rows[..]
            } else {
                &[]
            };
            let marks: Vec<_> = marked.iter().map(|&row| visited.contains(row)).collect();
            emit(
                cx,
                &mut assembler,
                Rows {
                    build: Some(&rows),
                    probe: None,
                    marks: &marks,
                },
                out,
            )
            .await?;
            rows.clear();
        }
        cooperate().await;
    }
    Ok(())
}

/// Those of one side's `rows` that are emitted on their own, without a row of the other side.
pub fn select(join_type: JoinType, rows: Range<u32>, matched: impl Fn(u32) -> bool) -> Vec<u32> {
    match join_type {
        JoinType::LeftMark | JoinType::RightMark => rows.collect(),
        JoinType::LeftSemi | JoinType::RightSemi => keep_if(rows, matched),
        _ => keep_if(rows, |row| !matched(row)),
    }
}

/// Filters without a branch, since matches are hard to predict.
pub fn keep_if(rows: Range<u32>, keep: impl Fn(u32) -> bool) -> Vec<u32> {
    let mut kept = vec![0; rows.len()];
    let mut count = 0;
    for row in rows {
        kept[count] = row;
        count += usize::from(keep(row));
    }
    kept.truncate(count);
    kept
}

pub async fn emit(
    cx: &JoinContext,
    assembler: &mut Assembler<'_>,
    rows: Rows<'_>,
    out: &mut Output,
) -> Result<()> {
    let mut done = 0;
    while done < rows.len() {
        let timers = cx.metrics.time_join();
        let batch = assembler.batch(rows, done)?;
        drop(timers);
        done += batch.num_rows();
        out.push(batch).await?;
    }
    Ok(())
}
