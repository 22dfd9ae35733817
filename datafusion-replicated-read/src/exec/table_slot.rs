//! Connects the join to the layer of built tables.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_joins_common::node::NodeRegistry;
use datafusion_segmented_join::overlay::Overlay;
use datafusion_segmented_join::table_cache::{
    BuiltTable, Lease, TableCache, TableRequest, TableSlot,
};
use futures::future::{BoxFuture, try_join_all};

use super::format_key::format_key;
use super::subplan::irreproducible_part;
use super::{ReplicatedReadExec, Subplan};
use crate::ReplicatedReadConfig;
use crate::cache::TableKey;
use crate::storage::Client;

pub struct ReplicatedTables;

impl TableCache for ReplicatedTables {
    fn slot(&self, request: TableRequest<'_>) -> Option<Box<dyn TableSlot>> {
        let read = request.input.downcast_ref::<ReplicatedReadExec>()?;
        let options = request.task.session_config().options();
        let is_cacheable = ReplicatedReadConfig::of(options).cache
            && read.caches_table
            && request
                .computed_keys
                .iter()
                .all(|key| irreproducible_part(key).is_none());
        if !is_cacheable {
            return None;
        }
        // A store that is missing is reported by the scan.
        let client = read.client(request.task).ok()?;
        let files: Vec<_> = read
            .files
            .iter()
            .map(|file| file.object(&client.backend))
            .collect();
        if !files.iter().all(|file| file.can_be_validated()) {
            return None;
        }
        let mut expressions = read.subplan.expressions();
        let boundary = expressions.len();
        expressions.extend(request.computed_keys);
        let mut rest = format!(
            "{} {boundary} {}",
            describe(&read.subplan, NodeRegistry::of(options))?,
            request.layout
        );
        if let Some(order) = read.properties.output_ordering() {
            write!(rest, " sorted by {order}").ok()?;
        }
        // Equality of expressions overlooks little, but their text costs nothing.
        expressions
            .iter()
            .try_for_each(|it| write!(rest, " {it}"))
            .ok()?;
        let key = Arc::new(TableKey {
            files,
            expressions,
            rest,
        });
        let pool = request.task.memory_pool().clone();
        Some(Box::new(Slot { key, client, pool }))
    }

    fn builds_early(&self, input: &Arc<dyn ExecutionPlan>) -> bool {
        input.is::<ReplicatedReadExec>()
    }
}

/// All that decides the rows of `subplan`, besides its files and expressions. `None` if the
/// application's own code reads or decrypts the files.
fn describe(subplan: &Subplan, nodes: &NodeRegistry) -> Option<String> {
    let (scan, source) = (&subplan.scan, &subplan.scan.file_source);
    if scan.expr_adapter_factory.is_some() {
        return None;
    }
    let mut text = format!(
        "{} {:?} {:?} {}",
        format_key(scan)?,
        scan.file_compression_type,
        source.table_schema(),
        source.filter().is_some(),
    );
    write!(text, "{:?}", scan.projected_schema().ok()?.fields()).ok()?;
    for step in &subplan.steps {
        write!(text, " {}", step.name()).ok()?;
        for output in nodes.input_exprs(step.as_ref())? {
            write!(text, " {output}").ok()?;
        }
    }
    write!(text, "{:?}", portions(subplan)).ok()?;
    Some(text)
}

/// What is read of each file, as which partition and under which overlay. How the scan divides the work is left out.
fn portions(subplan: &Subplan) -> BTreeMap<String, Vec<(i64, i64)>> {
    let mut portions: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for file in subplan.files() {
        let (meta, values) = (&file.object_meta, &file.partition_values);
        let (schema, overlay) = (&file.arrow_schema, Overlay::of(file));
        let name = format!("{} {values:?} {schema:?} {overlay:?}", meta.location);
        let range = file.range.as_ref().map(|range| (range.start, range.end));
        portions
            .entry(name)
            .or_default()
            .push(range.unwrap_or((0, meta.size as i64)));
    }
    for ranges in portions.values_mut() {
        ranges.sort_unstable();
        ranges.dedup_by(|next, joined| {
            let adjoins = joined.1 == next.0;
            if adjoins {
                joined.1 = next.1;
            }
            adjoins
        });
    }
    portions
}

struct Slot {
    key: Arc<TableKey>,
    client: Client,
    pool: Arc<dyn MemoryPool>,
}

impl TableSlot for Slot {
    fn get(&self, room: usize) -> BoxFuture<'_, Result<Option<(BuiltTable, Lease)>>> {
        Box::pin(async move {
            let Client { cache, metrics, .. } = &self.client;
            let Some((table, lease, bytes)) = cache.tables().get(&self.key, &self.pool, room)
            else {
                metrics.table_misses.add(1);
                return Ok(None);
            };
            let files = &self.key.files;
            try_join_all(files.iter().map(|file| self.client.check_access(file))).await?;
            // The bytes beneath a hot table are hot, though nothing reads them.
            for file in files {
                file.blocks()
                    .for_each(|index| cache.blocks().touch(file, index));
            }
            metrics.table.record(bytes);
            Ok(Some((table, lease)))
        })
    }

    fn put(self: Box<Self>, table: BuiltTable, bytes: usize) -> Lease {
        self.client
            .cache
            .tables()
            .put(self.key, table, bytes, &self.pool)
    }
}
