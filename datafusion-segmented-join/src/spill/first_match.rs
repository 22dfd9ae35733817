//! An as-of join in blocks. Each block offers a probe row its own first match, so a first round over
//! all blocks finds out which of them has the true one. The second round emits the row there.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, LargeBinaryBuilder, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::arrow::row::Rows;
use datafusion::common::{Result, internal_err};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::blocks::read_block;
use super::{Partition, Run, SpillWriter};
use crate::condition::BUILD;
use crate::join::{JoinContext, NO_ROW, Prober};
use crate::memory::Budget;
use crate::table::{Table, order_columns, order_converter};

pub struct Winners {
    block_rows: Vec<usize>,
    /// A batch for each probe batch: the sort key of each row's best match, and its block. A row
    /// without a match has NULL and the first block.
    best: Run,
}

impl Winners {
    pub async fn find(
        cx: &JoinContext,
        partition: &Partition,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let (mut build, mut rows_left) = (partition.build.read(), partition.build.rows());
        let (mut block_rows, mut best) = (Vec::new(), Run::default());
        while rows_left > 0 {
            let before = rows_left;
            let block = read_block(cx, budget, &mut build, None, &mut rows_left).await?;
            let (mut prober, mut writer) = (Prober::new(cx, &block), SpillWriter::new(cx));
            let (mut probe, mut earlier) = (partition.probe.read(), best.read());
            best = Run::default();
            while let Some(batch) = probe.try_next().await? {
                let matches = prober.first_matches(batch).await?;
                let keys = sort_keys(cx, &block.table, matches)?;
                let earlier = earlier.try_next().await?;
                let better = better_of(earlier, matches, keys, block_rows.len() as u32)?;
                writer.write(&better, &mut best)?;
            }
            writer.finish()?;
            block_rows.push(before - rows_left);
        }
        Ok(Self { block_rows, best })
    }

    pub fn rows_of(&self, block: usize) -> usize {
        self.block_rows[block]
    }

    /// For each probe batch, the rows that a block other than `block` emits.
    pub fn rows_won_elsewhere(&self, block: usize) -> BoxStream<'static, Result<BooleanBuffer>> {
        let elsewhere = self.best.read().map_ok(move |best| {
            let blocks = best.column(1).as_primitive::<UInt32Type>().values();
            BooleanBuffer::collect_bool(blocks.len(), |row| blocks[row] as usize != block)
        });
        elsewhere.boxed()
    }
}

/// The sort key of each of `matches` that is a row.
fn sort_keys(cx: &JoinContext, table: &Table, matches: &[u32]) -> Result<Vec<Rows>> {
    let search = cx.spec.search.as_ref();
    let Some((search, order)) = search.zip(search.and_then(|it| it.first_match.as_ref())) else {
        return internal_err!("only an as-of join has first matches");
    };
    let found: Vec<_> = matches.iter().copied().filter(|&it| it != NO_ROW).collect();
    if found.is_empty() {
        return Ok(Vec::new());
    }
    let encode = |rows: &RecordBatch| {
        let operands = search.operands.view(BUILD, rows)?;
        let columns = order_columns(&order.keys, &operands)?;
        Ok(order_converter(&order.keys, &operands)?.convert_columns(&columns)?)
    };
    table
        .columns
        .gather(table.picks(&found))?
        .iter()
        .map(encode)
        .collect()
}

fn better_of(
    earlier: Option<RecordBatch>,
    matches: &[u32],
    keys: Vec<Rows>,
    block: u32,
) -> Result<RecordBatch> {
    let mut keys = keys.iter().flatten();
    let mut earlier = earlier.iter().flat_map(|it| {
        let blocks = it.column(1).as_primitive::<UInt32Type>().values();
        it.column(0)
            .as_binary::<i64>()
            .iter()
            .zip(blocks.iter().copied())
    });
    let (mut best_keys, mut blocks) = (LargeBinaryBuilder::new(), Vec::new());
    for &address in matches {
        // Without an order there are no keys, and the first block with a match keeps the row.
        let ours = (address != NO_ROW).then(|| keys.next().map_or(&[][..], |key| key.data()));
        let (key, block) = match (ours, earlier.next().unwrap_or((None, 0))) {
            (Some(ours), (theirs, _)) if theirs.is_none_or(|theirs| ours < theirs) => {
                (Some(ours), block)
            }
            (_, theirs) => theirs,
        };
        best_keys.append_option(key);
        blocks.push(block);
    }
    let columns: [(_, ArrayRef, _); 2] = [
        ("key", Arc::new(best_keys.finish()), true),
        ("block", Arc::new(UInt32Array::from(blocks)), false),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}
