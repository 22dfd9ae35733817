//! Partitions the build side, and keeps as many partitions in memory as fit.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use parking_lot::Mutex;

use super::fan_out::{FanOut, Sorter};
use super::{Partition, Run, SpillWriter};
use crate::join::{Chunk, JoinContext};
use crate::memory::Budget;
use crate::table::MAX_TABLE_ROWS;

pub struct BuildSpill {
    cx: JoinContext,
    budget: Arc<Budget>,
    fan_out: FanOut,
    max_resident_bytes: usize,
    share_of_each_prober: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The first partitions; the list only shrinks, from its end.
    resident: Vec<Vec<Chunk>>,
    resident_bytes: usize,
    runs: Vec<Run>,
    rows: usize,
}

impl BuildSpill {
    pub fn start(
        cx: JoinContext,
        budget: Arc<Budget>,
        tasks: usize,
        shared_by: usize,
        expected_bytes: Option<usize>,
    ) -> Self {
        let allowance = budget.fix();
        let fan_out = FanOut::new(&cx, allowance, tasks, expected_bytes);
        // Partitions that probe on their own load spilled rows while the others still use the table.
        let max_resident_bytes = if shared_by > 1 {
            allowance / 4
        } else {
            Budget::table_share(allowance)
        };
        let is_forced = cx.test_mode.forced_allowance().is_some();
        let resident = if is_forced {
            fan_out.count / 4
        } else {
            fan_out.count
        };
        let state = State {
            resident: (0..resident).map(|_| Vec::new()).collect(),
            runs: vec![Run::default(); fan_out.count + 1],
            ..State::default()
        };
        Self {
            max_resident_bytes: max_resident_bytes
                .min(MAX_TABLE_ROWS.saturating_mul(cx.spec.index_bytes_per_row())),
            share_of_each_prober: (allowance - max_resident_bytes) / shared_by,
            state: Mutex::new(state),
            cx,
            budget,
            fan_out,
        }
    }

    pub fn fan_out(&self) -> FanOut {
        self.fan_out
    }

    pub fn partition(&self, chunks: Vec<Chunk>, writer: &mut SpillWriter) -> Result<()> {
        let _timers = self.cx.metrics.time_build();
        let null_partition = self.cx.spec.null_aware.then_some(self.fan_out.count);
        let mut sorter = Sorter::new(self.fan_out, &self.cx.spec.build);
        for chunk in &chunks {
            sorter.add(&chunk.batch, |row, address, lists| {
                lists[null_partition
                    .filter(|_| row.has_null_key)
                    .unwrap_or(row.partition)]
                .push(address);
            });
        }
        sorter.drain(|partition, piece| {
            let mut state = self.state.lock();
            state.rows += piece.num_rows();
            if partition >= state.resident.len() {
                drop(state);
                return self.write(partition, [&piece], writer);
            }
            let (chunk, _) = Chunk::admit(&self.cx, &self.budget, piece, 0)?;
            state.resident_bytes += chunk.bytes;
            state.resident[partition].push(chunk);
            drop(state);
            self.evict(writer)
        })
    }

    fn evict(&self, writer: &mut SpillWriter) -> Result<()> {
        loop {
            let mut state = self.state.lock();
            if state.resident_bytes <= self.max_resident_bytes {
                return Ok(());
            }
            let chunks = state.resident.pop().unwrap_or_default();
            state.resident_bytes -= chunks.iter().map(|chunk| chunk.bytes).sum::<usize>();
            let partition = state.resident.len();
            drop(state);
            self.write(partition, chunks.iter().map(|chunk| &chunk.batch), writer)?;
        }
    }

    fn write<'a>(
        &self,
        partition: usize,
        pieces: impl IntoIterator<Item = &'a RecordBatch>,
        writer: &mut SpillWriter,
    ) -> Result<()> {
        let mut run = Run::default();
        pieces
            .into_iter()
            .try_for_each(|piece| writer.write(piece, &mut run))?;
        self.state.lock().runs[partition].append(run);
        Ok(())
    }

    /// The resident rows, and the others if there are any.
    pub fn finish(&self) -> (Vec<Chunk>, Option<Spilled>) {
        let State {
            resident,
            runs,
            rows,
            ..
        } = std::mem::take(&mut *self.state.lock());
        let any = runs.iter().any(|run| run.rows() > 0);
        let spilled = Spilled {
            fan_out: self.fan_out,
            share_of_each_prober: self.share_of_each_prober,
            runs,
            rows,
        };
        (
            resident.into_iter().flatten().collect(),
            any.then_some(spilled),
        )
    }
}

/// The build rows on disk.
pub struct Spilled {
    pub(super) fan_out: FanOut,
    /// The memory that each partition may use for them, where several probe on their own.
    pub(super) share_of_each_prober: usize,
    runs: Vec<Run>,
    /// All build rows, the resident ones included.
    rows: usize,
}

impl Spilled {
    pub(super) fn is_on_disk(&self, partition: usize) -> bool {
        self.runs[partition].rows() > 0
    }

    /// The partitions that can add to the output, given the runs that each prober wrote.
    pub fn pair_with(&self, cx: &JoinContext, probers: Vec<Vec<Run>>) -> Vec<Partition> {
        let mut probes = vec![Run::default(); self.runs.len()];
        for runs in probers {
            probes
                .iter_mut()
                .zip(runs)
                .for_each(|(all, run)| all.append(run));
        }
        let needs_probe_rows = !cx.spec.emits_unmatched_build_rows();
        let pairs = self.runs.iter().zip(probes).enumerate();
        pairs
            .filter(|(_, (build, probe))| {
                build.rows() > 0 && !(needs_probe_rows && probe.rows() == 0)
            })
            .map(|(partition, (build, probe))| Partition {
                can_split: partition < self.fan_out.count && build.rows() <= self.rows / 4 * 3,
                build_bytes: build.bytes() + cx.spec.index_bytes_per_row() * build.rows(),
                build: build.clone(),
                probe,
            })
            .collect()
    }
}
