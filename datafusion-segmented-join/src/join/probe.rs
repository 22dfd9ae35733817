//! Probes one table with batch after batch, for every join type.

use std::ops::Range;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::{JoinType, Result};

use super::assemble::{Assembler, Rows};
use super::pairs::{Cursor, Pairs};
use super::visited::Visited;
use super::{JoinContext, Output, Resident};
use crate::gather::is_valid;
use crate::table::{Hits, Keys, Segment, Table};
use crate::tasks::cooperate;

pub struct Prober<'a> {
    cx: &'a JoinContext,
    table: &'a Table,
    visited: &'a Visited,
    output: Assembler<'a>,
    operands: Option<Assembler<'a>>,
    hits: Hits,
    pairs: Pairs,
    /// Which rows of the current batch have matched, where the join type asks.
    matched: Vec<bool>,
    /// Whether many rows of the last batch found no key.
    expect_misses: bool,
    /// For `NOT IN`: build rows with a NULL key that no probe row has ruled out yet.
    null_keyed: Vec<u32>,
    all_visited: bool,
}

impl<'a> Prober<'a> {
    pub fn new(cx: &'a JoinContext, resident: &'a Resident) -> Self {
        let table = &*resident.table;
        let residual = cx.spec.residual.as_ref();
        Self {
            cx,
            table,
            visited: &resident.visited,
            output: Assembler::new(table, &cx.spec.output, cx.batch),
            operands: residual.map(|residual| Assembler::new(table, &residual.layout, cx.batch)),
            hits: Hits::default(),
            pairs: Pairs::default(),
            matched: Vec::new(),
            expect_misses: false,
            null_keyed: if cx.spec.null_aware {
                table.null_keyed_rows()
            } else {
                Vec::new()
            },
            all_visited: false,
        }
    }

    /// Joins `batch` with a table that holds all build rows that it can match.
    pub async fn probe(&mut self, batch: RecordBatch, out: &mut Output) -> Result<()> {
        self.probe_block(batch, None, true, out).await
    }

    /// Joins `batch` with one block of the build side. `earlier` is what [`Self::matched`] gave for
    /// it after the block before. Probe rows are judged as a whole only in the last block.
    pub async fn probe_block(
        &mut self,
        batch: RecordBatch,
        earlier: Option<&BooleanBuffer>,
        is_last: bool,
        out: &mut Output,
    ) -> Result<()> {
        let spec = &*self.cx.spec;
        let (keys, batch) = self.look_up(batch, earlier);
        if spec.emits_pairs() || spec.residual.is_some() {
            self.join_pairs(&batch, is_last, out).await?;
        } else {
            self.note_hits();
        }
        if spec.null_aware {
            self.match_nulls(&batch, &keys).await?;
        }
        if is_last && spec.tracks_probe_rows() && !spec.emits_pairs() {
            let all = 0..keys.rows as u32;
            let rows = select(spec.join_type, all, |row| self.matched[row as usize]);
            let rows = Rows {
                build: None,
                probe: Some((&batch, &rows)),
                marks: &self.matched,
            };
            emit(self.cx, &mut self.output, rows, out).await?;
        }
        cooperate().await;
        Ok(())
    }

    /// Which rows of the last batch have matched so far.
    pub fn matched(&self) -> BooleanBuffer {
        self.matched.as_slice().into()
    }

    fn look_up(&mut self, batch: RecordBatch, earlier: Option<&BooleanBuffer>) -> (Keys, Segment) {
        let _timers = self.cx.metrics.time_join();
        let keys = self.cx.spec.probe.keys(&batch);
        self.table
            .index
            .find(&keys, self.expect_misses, &mut self.hits);
        self.expect_misses = 4 * self.hits.rows.len() < 3 * keys.rows;
        self.cx
            .metrics
            .record_lookups(keys.rows, self.hits.rows.len());
        self.matched.clear();
        match earlier {
            Some(earlier) => self.matched.extend(earlier),
            None if self.cx.spec.tracks_probe_rows() => self.matched.resize(keys.rows, false),
            None => {}
        }
        (keys, Segment::new(batch))
    }

    /// Without a residual filter, a semi, anti or mark join needs no pairs.
    fn note_hits(&mut self) {
        let _timers = self.cx.metrics.time_join();
        self.cx.metrics.record_pairs(self.hits.rows.len());
        if self.cx.spec.tracks_probe_rows() {
            return self
                .hits
                .rows
                .iter()
                .for_each(|&row| self.matched[row as usize] = true);
        }
        for entry in &self.hits.entries {
            let rows = self.table.index.groups.rows(entry);
            // A group is visited as a whole, so a hot key costs its size only once.
            if !self.visited.contains(rows[0]) {
                rows.iter().for_each(|&row| self.visited.insert(row));
            }
        }
    }

    async fn join_pairs(&mut self, batch: &Segment, is_last: bool, out: &mut Output) -> Result<()> {
        let spec = &*self.cx.spec;
        let pads = is_last && spec.emits_pairs() && spec.emits_unmatched_probe_rows();
        let all_rows = batch.batch.num_rows() as u32;
        let (mut cursor, mut settled) = (Cursor::default(), 0);
        loop {
            let timers = self.cx.metrics.time_join();
            let one_match_is_enough = spec.tracks_probe_rows() && !spec.emits_pairs();
            let skip = |row: u32| one_match_is_enough && self.matched[row as usize];
            self.pairs.expand(
                self.table,
                &mut self.hits,
                &mut cursor,
                self.cx.batch.rows,
                skip,
            );
            self.cx.metrics.record_pairs(self.pairs.len());
            self.settle_pairs(batch)?;
            let next_hit = self.hits.rows.get(cursor.hit).copied();
            if pads {
                let end = next_hit.unwrap_or(all_rows);
                self.pairs
                    .pad(&keep_if(settled..end, |row| !self.matched[row as usize]));
                settled = end;
            }
            drop(timers);
            if spec.emits_pairs() {
                emit(self.cx, &mut self.output, self.pairs.rows(batch), out).await?;
            }
            if next_hit.is_none() {
                return Ok(());
            }
            cooperate().await;
        }
    }

    /// Applies the residual filter, and only then records which rows have matched.
    fn settle_pairs(&mut self, batch: &Segment) -> Result<()> {
        let spec = &*self.cx.spec;
        if let (Some(residual), Some(operands)) = (&spec.residual, &mut self.operands) {
            if spec.tracks_build_rows() && !spec.emits_pairs() {
                self.pairs.retain(|_, row| !self.visited.contains(row));
            }
            self.pairs.filter(&residual.predicate, operands, batch)?;
        }
        if spec.tracks_build_rows() {
            self.pairs
                .build
                .iter()
                .for_each(|&row| self.visited.insert(row));
        }
        if spec.tracks_probe_rows() {
            self.pairs
                .probe
                .iter()
                .for_each(|&row| self.matched[row as usize] = true);
        }
        Ok(())
    }

    /// `x NOT IN (...)` also fails when `x` or a listed value is NULL, among the rows that pass the
    /// residual filter. So a NULL on one side is paired with every row of the other.
    async fn match_nulls(&mut self, batch: &Segment, keys: &Keys) -> Result<()> {
        let all_rows = 0..keys.rows as u32;
        let null_rows = match keys.without_nulls(|_| true) {
            None => Vec::new(),
            valid => keep_if(all_rows.clone(), |row| !is_valid(&valid, row as usize)),
        };
        let mut null_keyed = std::mem::take(&mut self.null_keyed);
        if self.cx.spec.residual.is_some() {
            self.try_all_pairs(batch, null_keyed.iter().copied(), all_rows)
                .await?;
            let table = self.table;
            for segment in (0..table.segments.len()).filter(|_| !null_rows.is_empty()) {
                self.try_all_pairs(batch, table.addresses(segment), null_rows.iter().copied())
                    .await?;
            }
        } else if !null_rows.is_empty() && !self.all_visited {
            self.visited.insert_all();
            self.all_visited = true;
        } else if keys.rows > 0 {
            null_keyed.iter().for_each(|&row| self.visited.insert(row));
        }
        null_keyed.retain(|&row| !self.visited.contains(row));
        self.null_keyed = null_keyed;
        Ok(())
    }

    async fn try_all_pairs(
        &mut self,
        batch: &Segment,
        build_rows: impl Iterator<Item = u32>,
        probe_rows: impl Iterator<Item = u32> + Clone,
    ) -> Result<()> {
        self.pairs.clear();
        for build_row in build_rows {
            if !self.visited.contains(build_row) {
                probe_rows
                    .clone()
                    .for_each(|probe_row| self.pairs.push(build_row, probe_row));
            }
            if self.pairs.len() >= self.cx.batch.rows {
                self.settle_pairs(batch)?;
                self.pairs.clear();
                cooperate().await;
            }
        }
        self.settle_pairs(batch)
    }
}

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
fn select(join_type: JoinType, rows: Range<u32>, matched: impl Fn(u32) -> bool) -> Vec<u32> {
    match join_type {
        JoinType::LeftMark | JoinType::RightMark => rows.collect(),
        JoinType::LeftSemi | JoinType::RightSemi => keep_if(rows, matched),
        _ => keep_if(rows, |row| !matched(row)),
    }
}

/// Filters without a branch, since matches are hard to predict.
fn keep_if(rows: Range<u32>, keep: impl Fn(u32) -> bool) -> Vec<u32> {
    let mut kept = vec![0; rows.len()];
    let mut count = 0;
    for row in rows {
        kept[count] = row;
        count += usize::from(keep(row));
    }
    kept.truncate(count);
    kept
}

async fn emit(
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
