//! Joins a partition that hashing cannot split, one block of build rows at a time. The probe rows are
//! read once for each block.

use std::sync::Arc;

use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt};

use super::Partition;
use super::fan_out::FanOut;
use super::first_match::Winners;
use super::ordered::Runs;
use crate::join::{Batches, Chunk, JoinContext, Output, Prober, Resident, emit_build_rows};
use crate::memory::Budget;
use crate::table::MAX_TABLE_ROWS;
use crate::tasks::cooperate;

pub async fn join_in_blocks(
    cx: &JoinContext,
    partition: Partition,
    budget: &Arc<Budget>,
    out: &mut Output,
) -> Result<()> {
    let winners = match cx.spec.takes_first_match() {
        true => Some(Winners::find(cx, &partition, budget).await?),
        false => None,
    };
    let mut build = partition.build.read();
    let mut rows_left = partition.build.rows();
    // For each probe batch, which rows matched in the blocks so far.
    let mut matched: Vec<BooleanBuffer> = Vec::new();
    let _matched = budget.hold(if cx.spec.tracks_probe_rows() {
        partition.probe.rows() / 8
    } else {
        0
    });
    let mut runs = cx
        .keep_order
        .then(|| Runs::new(cx, FanOut::new(cx, budget.fix(), 1, None)));
    let mut block_number = 0;
    while rows_left > 0 {
        let rows = winners.as_ref().map(|it| it.rows_of(block_number));
        let block = read_block(cx, budget, &mut build, rows, &mut rows_left).await?;
        let mut elsewhere = winners
            .as_ref()
            .map(|it| it.rows_won_elsewhere(block_number));
        block_number += 1;
        let block_out = runs.as_mut().map_or(&mut *out, Runs::output);
        let mut prober = Prober::new(cx, &block);
        let mut probe = partition.probe.read().enumerate();
        let earlier = std::mem::take(&mut matched);
        while let Some((number, batch)) = probe.next().await {
            let settled = match &mut elsewhere {
                Some(elsewhere) => elsewhere.try_next().await?,
                None => earlier.get(number).cloned(),
            };
            prober
                .probe_block(batch?, settled.as_ref(), rows_left == 0, block_out)
                .await?;
            if cx.spec.tracks_probe_rows() && winners.is_none() {
                matched.push(prober.matched());
            }
        }
        emit_build_rows(cx, &block, 0..block.table.segments.len(), block_out).await?;
        if let Some(runs) = &mut runs {
            runs.end_run().await?;
        }
    }
    match runs {
        Some(runs) => runs.merge(cx, budget, out).await,
        None => Ok(()),
    }
}

/// Reads so many rows as are `wanted`, or else until the budget refuses. The batch that was refused is
/// the block's last.
pub async fn read_block(
    cx: &JoinContext,
    budget: &Arc<Budget>,
    build: &mut Batches,
    wanted: Option<usize>,
    rows_left: &mut usize,
) -> Result<Resident> {
    let (mut chunks, mut rows) = (Vec::new(), 0);
    while let Some(batch) = build.try_next().await? {
        rows += batch.num_rows();
        let (chunk, refusal) = Chunk::admit(cx, budget, batch, 0)?;
        chunks.push(chunk);
        if wanted.map_or(refusal.is_some() || rows >= MAX_TABLE_ROWS / 2, |it| {
            rows >= it
        }) {
            break;
        }
        cooperate().await;
    }
    *rows_left -= rows;
    Resident::build(cx, budget, chunks, 1).await
}
