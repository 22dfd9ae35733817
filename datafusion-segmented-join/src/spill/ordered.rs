//! Keeps the probe order through a spill. Probe rows are numbered, each part of the join writes its
//! output, which is in that order, as a run, and the runs are merged.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::common::{Result, internal_err};
use futures::{StreamExt, TryStreamExt};

use super::fan_out::FanOut;
use super::{Run, RunWriter, join_partition, join_resident};
use crate::gather::{BatchGatherer, Buffers, Span, Spans, batch_of};
use crate::join::{Batches, Build, Destination, JoinContext, Output};
use crate::memory::{Budget, batch_bytes, slices};

pub async fn join_in_order(
    cx: &JoinContext,
    build: Build,
    probe: Batches,
    out: &mut Output,
) -> Result<()> {
    let Some(fan_out) = build.spilled.as_ref().map(|spilled| spilled.fan_out) else {
        return internal_err!("only a spilled join needs its order restored");
    };
    let (numbered, probe) = match cx.depth {
        0 => {
            let spec = Arc::new(cx.spec.with_row_numbers());
            let probe = number_rows(probe, spec.probe.schema.clone());
            (JoinContext { spec, ..cx.clone() }, probe)
        }
        _ => (cx.clone(), probe),
    };
    let mut runs = Runs::new(&numbered, fan_out);
    let (partitions, budget) = join_resident(&numbered, build, probe, runs.output()).await?;
    runs.end_run().await?;
    for partition in partitions {
        join_partition(&numbered, partition, &budget, runs.output()).await?;
        runs.end_run().await?;
    }
    runs.merge(cx, &budget, out).await
}

fn number_rows(probe: Batches, schema: SchemaRef) -> Batches {
    let mut next = 0;
    let numbered = probe.map(move |batch| {
        let (_, mut columns, rows) = batch?.into_parts();
        columns.push(Arc::new(UInt64Array::from_iter_values(
            next..next + rows as u64,
        )));
        next += rows as u64;
        Ok(batch_of(&schema, columns, rows)?)
    });
    numbered.boxed()
}

/// Output with row numbers, as runs on disk that are each in order.
pub struct Runs {
    cx: JoinContext,
    fan_out: FanOut,
    output: Output,
}

impl Runs {
    pub fn new(cx: &JoinContext, fan_out: FanOut) -> Self {
        let output = Output::new(
            cx,
            Destination::Run(RunWriter::new(cx, 2 * fan_out.piece_bytes())),
        );
        Self {
            cx: cx.clone(),
            fan_out,
            output,
        }
    }

    pub fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    pub async fn end_run(&mut self) -> Result<()> {
        self.output.flush().await?;
        self.writer().map(RunWriter::end_run)
    }

    /// Sends all rows to `out` in order, with the columns that `target` has in its output.
    pub async fn merge(
        mut self,
        target: &JoinContext,
        budget: &Arc<Budget>,
        out: &mut Output,
    ) -> Result<()> {
        // One piece of each run is in memory, and pieces are sized for this many.
        let width = self.fan_out.count + 1;
        let mut runs = self.writer()?.finish()?;
        while runs.len() > width {
            let cx = self.cx.clone();
            for group in runs.chunks(width) {
                merge(group, &cx, budget, &mut self.output).await?;
                self.end_run().await?;
            }
            runs = self.writer()?.finish()?;
        }
        merge(&runs, target, budget, out).await
    }

    fn writer(&mut self) -> Result<&mut RunWriter> {
        match self.output.destination() {
            Destination::Run(writer) => Ok(writer),
            _ => internal_err!("runs are written to disk"),
        }
    }
}

fn row_numbers(batch: &RecordBatch) -> &[u64] {
    batch
        .column(batch.num_columns() - 1)
        .as_primitive::<UInt64Type>()
        .values()
}

/// In each round, emits every row up to the end of the piece that ends first. The matches of one
/// probe row come run by run, which for blocks is the build side's order.
async fn merge(
    runs: &[Run],
    target: &JoinContext,
    budget: &Arc<Budget>,
    out: &mut Output,
) -> Result<()> {
    let (mut readers, mut pieces) = (Vec::new(), Vec::new());
    for mut reader in runs.iter().map(Run::read) {
        if let Some(piece) = reader.try_next().await? {
            readers.push((reader, budget.hold(batch_bytes(&piece)), 0));
            pieces.push(piece);
        }
    }
    while let Some(bound) = pieces
        .iter()
        .enumerate()
        .filter_map(|(index, piece)| Some((*row_numbers(piece).last()?, index)))
        .min()
    {
        let mut rows = Vec::new();
        for (index, (piece, (_, _, done))) in pieces.iter().zip(&mut readers).enumerate() {
            let numbers = row_numbers(piece);
            let end = numbers
                .partition_point(|&number| (number, index) <= bound)
                .max(*done);
            rows.extend((*done..end).map(|row| (numbers[row], index, row)));
            *done = end;
        }
        rows.sort_unstable();
        let spans: Vec<_> = rows
            .iter()
            .map(|&(_, index, row)| Span::new(index, row, 1))
            .collect();
        let gatherer = BatchGatherer::new(&target.spec.output.schema, &pieces, Buffers::Compact);
        for batch in gatherer.gather(Spans::new(&spans))? {
            for slice in slices(&batch, target.batch.rows, target.batch.bytes) {
                out.push(slice).await?;
            }
        }
        for index in (0..pieces.len()).rev() {
            let (reader, held, done) = &mut readers[index];
            if *done < pieces[index].num_rows() {
                continue;
            }
            match reader.try_next().await? {
                Some(piece) => {
                    (*held, *done, pieces[index]) = (budget.hold(batch_bytes(&piece)), 0, piece)
                }
                None => drop((readers.remove(index), pieces.remove(index))),
            }
        }
    }
    Ok(())
}
