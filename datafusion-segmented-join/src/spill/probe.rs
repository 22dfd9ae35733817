//! Probes the resident partitions, and writes the other probe rows beside their build rows.

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::common::Result;
use futures::StreamExt;

use super::fan_out::Sorter;
use super::{Run, SpillWriter, Spilled};
use crate::gather::batch_of;
use crate::join::{Batches, Build, JoinContext, Output, Prober, probe_in_memory};
use crate::tasks::cooperate;

/// What the sorter keeps for each row that waits.
const ADDRESS_BYTES: usize = 4;
/// Bounds the addresses that many tiny batches take.
const BYTES_PER_BATCH: usize = 256;

/// Returns the probe rows of each spilled partition, in their order.
pub async fn probe_and_spill(
    cx: &JoinContext,
    build: &Build,
    mut probe: Batches,
    out: &mut Output,
) -> Result<Vec<Run>> {
    let Some(spilled) = &build.spilled else {
        return probe_in_memory(cx, &build.resident, probe, out)
            .await
            .map(|()| Vec::new());
    };
    let mut prober = Prober::new(cx, &build.resident);
    let mut sorter = Sorter::new(spilled.fan_out, &cx.spec.probe);
    let mut runs = vec![Run::default(); spilled.fan_out.count + 1];
    let mut writer = SpillWriter::new(cx);
    let (mut waiting, mut waiting_bytes) = (Vec::new(), 0);
    while let Some(batch) = probe.next().await {
        let timers = cx.metrics.time_join();
        // Slices of one large batch would each fill the buffer on their own.
        let batch = cx.ledger.without_bulk(batch?)?;
        let bill = cx.ledger.bill(&batch);
        let bytes = bill.unpaid_bytes() + ADDRESS_BYTES * batch.num_rows() + BYTES_PER_BATCH;
        let mut funds = build.budget.hold(bytes);
        waiting.push((cx.ledger.pay(bill, &mut funds), funds));
        waiting_bytes += bytes;
        let resident_rows = route(cx, spilled, &batch, &mut sorter)?;
        if waiting_bytes >= spilled.fan_out.buffer_bytes {
            sorter.drain(|partition, piece| writer.write(&piece, &mut runs[partition]))?;
            (waiting, waiting_bytes) = (Vec::new(), 0);
        }
        drop(timers);
        if resident_rows.num_rows() > 0 {
            prober.probe(resident_rows, out).await?;
        }
        cooperate().await;
    }
    sorter.drain(|partition, piece| writer.write(&piece, &mut runs[partition]))?;
    writer.finish()?;
    Ok(runs)
}

/// Gives `sorter` the rows that can match on disk, and returns those to be settled now.
fn route(
    cx: &JoinContext,
    spilled: &Spilled,
    batch: &RecordBatch,
    sorter: &mut Sorter,
) -> Result<RecordBatch> {
    let spec = &cx.spec;
    let null_partition = spilled.fan_out.count;
    // Without a residual filter, any one row says as much to a NULL as all of them.
    let mut repeats = Repeats {
        all: spec.residual.is_some(),
        ..Repeats::default()
    };
    let mut now = Vec::new();
    sorter.add(batch, |row, address, lists| {
        if spec.null_aware && row.has_null_key {
            if repeats.wants_null() {
                now.push(row.row as u32);
                let on_disk = lists
                    .iter_mut()
                    .enumerate()
                    .filter(|(partition, _)| spilled.is_on_disk(*partition));
                on_disk.for_each(|(_, list)| list.push(address));
            }
            return;
        }
        if spilled.is_on_disk(null_partition) && repeats.wants_row() {
            lists[null_partition].push(address);
        }
        if spilled.is_on_disk(row.partition) && (!row.has_null_key || spec.null_keys_can_match()) {
            lists[row.partition].push(address);
        } else {
            now.push(row.row as u32);
        }
    });
    // `take_record_batch` fails on a batch without columns, which a cross join may have.
    let now = UInt32Array::from(now);
    let columns = take_arrays(batch.columns(), &now, None)?;
    Ok(batch_of(batch.schema_ref(), columns, now.len())?)
}

/// Which rows of a batch `NOT IN` sends beyond their own partition: all, or the first of each kind.
#[derive(Default)]
struct Repeats {
    all: bool,
    has_null: bool,
    has_row: bool,
}

impl Repeats {
    fn wants_null(&mut self) -> bool {
        self.all | !std::mem::replace(&mut self.has_null, true)
    }

    fn wants_row(&mut self) -> bool {
        self.all | !std::mem::replace(&mut self.has_row, true)
    }
}
