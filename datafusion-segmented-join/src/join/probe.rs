//! Probes one table with batch after batch, for every join type.

use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;

use super::assemble::{Assembler, NO_ROW, Rows};
use super::emit::{emit, keep_if, select};
use super::spec::Residual;
use super::{JoinContext, Output, Resident};
use crate::condition::PROBE;
use crate::gather::is_valid;
use crate::table::{Candidates, Matched, Pairs, Probe, Segment, Table, Visited};
use crate::tasks::cooperate;

/// Where one match is enough, each pass tries this many times the candidates of the pass before.
const PASS_GROWTH: usize = 4;
/// A filter may be slow, so the prober also yields by the clock, which lets a query be cancelled.
const TURN: Duration = Duration::from_millis(20);

pub struct Prober<'a> {
    cx: &'a JoinContext,
    table: &'a Table,
    visited: &'a Visited,
    output: Assembler<'a>,
    /// The index on the filter, if there is one, and then that on the keys.
    sources: Vec<Source<'a>>,
    /// The source of the current batch.
    source: usize,
    pairs: Pairs,
    /// Which rows of the current batch have matched, where the join type asks.
    matched: Vec<bool>,
    /// In an as-of join, the first match of each row of the current batch.
    first_matches: Vec<u32>,
    /// For `NOT IN`: build rows with a NULL key that no probe row has ruled out yet.
    null_keyed: Vec<u32>,
    all_visited: bool,
    turn_start: Instant,
}

/// Candidate pairs, and the test that they must pass.
struct Source<'a> {
    candidates: Box<dyn Candidates + 'a>,
    residual: Option<(&'a PhysicalExprRef, Assembler<'a>)>,
}

impl<'a> Prober<'a> {
    pub fn new(cx: &'a JoinContext, resident: &'a Resident) -> Self {
        let (spec, table, visited) = (&*cx.spec, &*resident.table, &resident.visited);
        let matched = |residual: &Option<Residual>| {
            let is_exact = residual.is_none();
            (spec.asks_only_which_build_rows_match()).then_some(Matched { visited, is_exact })
        };
        let source = |candidates, residual: &'a Option<Residual>| Source {
            candidates,
            residual: (residual.as_ref())
                .map(|it| (&it.predicate, Assembler::new(table, &it.layout, cx.batch))),
        };
        let by_filter = table.by_filter(matched(&spec.rest));
        let by_keys = source(table.by_keys(matched(&spec.residual)), &spec.residual);
        Self {
            cx,
            table,
            visited,
            output: Assembler::new(table, &spec.output, cx.batch),
            sources: (by_filter.map(|it| source(it, &spec.rest)).into_iter())
                .chain([by_keys])
                .collect(),
            source: 0,
            pairs: Pairs::default(),
            matched: Vec::new(),
            first_matches: Vec::new(),
            null_keyed: if spec.null_aware {
                table.null_keyed_rows()
            } else {
                Vec::new()
            },
            all_visited: false,
            turn_start: Instant::now(),
        }
    }

    /// Joins `batch` with a table that holds all build rows that it can match.
    pub async fn probe(&mut self, batch: RecordBatch, out: &mut Output) -> Result<()> {
        self.probe_block(batch, None, true, out).await
    }

    /// Joins `batch` with one block of the build side. `earlier` is what [`Self::matched`] gave for
    /// it after the block before. Probe rows are judged as a whole only in the last block. An as-of
    /// join leaves the `earlier` rows out, and judges the others at once.
    pub async fn probe_block(
        &mut self,
        batch: RecordBatch,
        earlier: Option<&BooleanBuffer>,
        is_last: bool,
        out: &mut Output,
    ) -> Result<()> {
        let spec = &*self.cx.spec;
        let batch = self.look_up(batch, earlier)?;
        let all = 0..batch.batch.num_rows() as u32;
        if spec.takes_first_match() {
            self.find_one_match(&batch, earlier.is_some()).await?;
            let rows = keep_if(all, |row| earlier.is_none_or(|it| !it.value(row as usize)));
            let build: Vec<_> = rows
                .iter()
                .map(|&row| self.first_matches[row as usize])
                .collect();
            let rows = Rows {
                build: Some(&build[..]).filter(|_| !self.table.is_empty()),
                probe: Some((&batch, &rows)),
                marks: &[],
            };
            emit(self.cx, &mut self.output, rows, out).await?;
        } else if spec.asks_only_which_probe_rows_match() {
            if !self.note_hits() {
                self.find_one_match(&batch, earlier.is_some()).await?;
            }
            if is_last {
                let rows = select(spec.join_type, all, |row| self.matched[row as usize]);
                let rows = Rows {
                    build: None,
                    probe: Some((&batch, &rows)),
                    marks: &self.matched,
                };
                emit(self.cx, &mut self.output, rows, out).await?;
            }
        } else if spec.emits_pairs() || !self.note_hits() {
            self.join_pairs(&batch, is_last, out).await?;
        }
        if spec.null_aware {
            self.match_nulls(&batch).await?;
        }
        self.take_turns().await;
        Ok(())
    }

    /// Which rows of the last batch have matched so far.
    pub fn matched(&self) -> BooleanBuffer {
        self.matched.as_slice().into()
    }

    /// For an as-of join, the address that each row of `batch` would be paired with, or [`NO_ROW`].
    pub async fn first_matches(&mut self, batch: RecordBatch) -> Result<&[u32]> {
        let batch = self.look_up(batch, None)?;
        self.find_one_match(&batch, false).await?;
        Ok(&self.first_matches)
    }

    fn look_up(&mut self, batch: RecordBatch, earlier: Option<&BooleanBuffer>) -> Result<Segment> {
        let _timers = self.cx.metrics.time_join();
        let (spec, rows) = (&*self.cx.spec, batch.num_rows());
        let search = spec.search.as_ref().filter(|_| self.sources.len() > 1);
        let operands = search
            .map(|it| it.operands.view(PROBE, &batch))
            .transpose()?;
        let probe = Probe {
            keys: (&batch, &spec.probe.key_columns),
            operands: operands.as_ref().unwrap_or(&batch),
        };
        self.source = 0;
        let hits = match self.sources[0].candidates.look_up(probe) {
            // An operand may fail on a row that the filter as a whole never gets to.
            Err(_) if search.is_some() && !spec.takes_first_match() => {
                self.source = 1;
                self.sources[1].candidates.look_up(probe)?
            }
            hits => hits?,
        };
        self.cx.metrics.record_lookups(rows, hits);
        self.matched.clear();
        match earlier {
            Some(earlier) => self.matched.extend(earlier),
            None if spec.tracks_probe_rows() => self.matched.resize(rows, false),
            None => {}
        }
        if spec.takes_first_match() {
            self.first_matches.clear();
            self.first_matches.resize(rows, NO_ROW);
        }
        Ok(Segment::new(batch))
    }

    /// On equal keys alone, a semi, anti or mark join needs no pairs. Returns whether this is one.
    fn note_hits(&mut self) -> bool {
        let source = &self.sources[self.source];
        let (Some(hits), Some(index), None) = (
            source.candidates.hits(),
            &self.table.index,
            &source.residual,
        ) else {
            return false;
        };
        let _timers = self.cx.metrics.time_join();
        self.cx
            .metrics
            .record_pairs(hits.rows.len(), hits.rows.len());
        if self.cx.spec.tracks_probe_rows() {
            hits.rows
                .iter()
                .for_each(|&row| self.matched[row as usize] = true);
            return true;
        }
        for entry in &hits.entries {
            let rows = index.groups.rows(entry);
            // A group is visited as a whole, so a hot key costs its size only once.
            if !self.visited.contains(rows[0]) {
                rows.iter().for_each(|&row| self.visited.insert(row));
            }
        }
        true
    }

    /// Tries the candidates of each probe row only until one matches.
    async fn find_one_match(&mut self, batch: &Segment, mut has_settled: bool) -> Result<()> {
        let is_exact = self.sources[self.source].residual.is_none();
        let mut per_row = match is_exact || self.cx.spec.takes_first_match() {
            true => 1,
            false => PASS_GROWTH,
        };
        loop {
            let settled = if has_settled { &self.matched[..] } else { &[] };
            if !self.sources[self.source]
                .candidates
                .start_pass(per_row, settled)
            {
                return Ok(());
            }
            while self.next_pairs(batch)?.is_some() {
                self.take_turns().await;
            }
            if is_exact {
                return Ok(());
            }
            (per_row, has_settled) = (per_row.saturating_mul(PASS_GROWTH), true);
        }
    }

    async fn join_pairs(&mut self, batch: &Segment, is_last: bool, out: &mut Output) -> Result<()> {
        let spec = &*self.cx.spec;
        let pads = is_last && spec.emits_pairs() && spec.emits_unmatched_probe_rows();
        let mut settled = 0;
        self.sources[self.source]
            .candidates
            .start_pass(usize::MAX, &[]);
        loop {
            let unfinished = self.next_pairs(batch)?;
            if pads {
                let _timers = self.cx.metrics.time_join();
                let end = unfinished.unwrap_or(batch.batch.num_rows() as u32);
                self.pairs
                    .pad(&keep_if(settled..end, |row| !self.matched[row as usize]));
                settled = end;
            }
            if spec.emits_pairs() {
                emit(self.cx, &mut self.output, self.pairs.rows(batch), out).await?;
            }
            if unfinished.is_none() {
                return Ok(());
            }
            self.take_turns().await;
        }
    }

    /// Settles the next candidates. Returns the first probe row that may have more in this pass.
    fn next_pairs(&mut self, batch: &Segment) -> Result<Option<u32>> {
        let _timers = self.cx.metrics.time_join();
        let candidates = &mut self.sources[self.source].candidates;
        let unfinished = candidates.next(self.cx.batch.rows, &mut self.pairs);
        self.settle_pairs(batch)?;
        Ok(unfinished)
    }

    /// Applies the residual filter, and only then records which rows have matched.
    fn settle_pairs(&mut self, batch: &Segment) -> Result<()> {
        let (spec, compared) = (&*self.cx.spec, self.pairs.len());
        if let Some((predicate, operands)) = &mut self.sources[self.source].residual {
            if spec.asks_only_which_build_rows_match() {
                self.pairs.retain(|row| !self.visited.contains(row));
            }
            self.pairs.filter(predicate, operands, batch)?;
        }
        self.cx.metrics.record_pairs(compared, self.pairs.len());
        if let Some(counter) = &self.cx.pair_counter {
            counter.add(compared)?;
        }
        let Pairs { build, probe } = &self.pairs;
        if spec.tracks_build_rows() {
            build.iter().for_each(|&row| self.visited.insert(row));
        }
        if spec.takes_first_match() {
            for (&address, &row) in build.iter().zip(probe) {
                let first = &mut self.first_matches[row as usize];
                *first = if *first == NO_ROW { address } else { *first };
            }
        }
        if spec.tracks_probe_rows() {
            probe
                .iter()
                .for_each(|&row| self.matched[row as usize] = true);
        }
        Ok(())
    }

    async fn take_turns(&mut self) {
        if self.turn_start.elapsed() < TURN {
            return cooperate().await;
        }
        tokio::task::yield_now().await;
        self.turn_start = Instant::now();
    }

    /// `x NOT IN (...)` also fails when `x` or a listed value is NULL, among the rows that pass the
    /// residual filter. So a NULL on one side is paired with every row of the other.
    async fn match_nulls(&mut self, batch: &Segment) -> Result<()> {
        let keys = self.cx.spec.probe.keys(&batch.batch);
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
