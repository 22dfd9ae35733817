//! Reads ranges of an object block by block: from memory, else from disk, else from the store.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use futures::future::{Shared, try_join_all};
use futures::{FutureExt, TryFutureExt};
use object_store::Result;
use parking_lot::Mutex;

use super::client::{detached, failure};
use super::object::{BLOCK_BYTES, blocks_of};
use super::{Client, Object};
use crate::cache::{BlockKey, Load};

/// 8 MiB. Longer runs are split, and their parts are fetched at the same time.
const MAX_BLOCKS_PER_REQUEST: usize = 32;
/// How much of a Parquet file's end DataFusion reads for the footer.
const FOOTER_BYTES: u64 = 512 << 10;

type Found = HashMap<u64, Bytes>;

pub struct Reader {
    pub client: Client,
    /// Neighbouring ranges share blocks. Counting those twice would make a single scan look hot.
    seen: Mutex<HashSet<BlockKey>>,
}

impl Reader {
    pub fn new(client: Client) -> Self {
        let seen = Mutex::default();
        Self { client, seen }
    }

    pub fn is_cached(&self, object: &Arc<Object>, range: &Range<u64>) -> bool {
        let blocks = self.client.cache.blocks();
        !range.is_empty() && blocks_of(range).all(|index| blocks.holds(object, index))
    }

    /// Reads `ranges`, and keeps their blocks in the cache.
    pub async fn read(&self, object: &Arc<Object>, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let is_outside = |range: &&Range<u64>| range.start > range.end || range.end > object.size;
        if let Some(range) = ranges.iter().find(is_outside) {
            let (location, size) = (object.location(), object.size);
            return Err(failure(format!(
                "{location} has {size} bytes, and no range {range:?}"
            )));
        }
        let mut wanted: BTreeSet<u64> = ranges.iter().flat_map(blocks_of).collect();
        self.count_uses(object, &mut wanted);
        let (mut found, loads) = self.find_or_load(object, wanted);
        let loads = loads.into_iter().map(|load| self.finish(object, load));
        found.extend(try_join_all(loads).await?.into_iter().flatten());
        self.client.check_access(object).await?;
        Ok(ranges.iter().map(|range| assemble(&found, range)).collect())
    }

    fn count_uses(&self, object: &Arc<Object>, wanted: &mut BTreeSet<u64>) {
        let (blocks, mut seen) = (self.client.cache.blocks(), self.seen.lock());
        // DataFusion read the footer while it planned, but a new process will need it from the disk.
        if let Some(disk) = blocks.disk_for(object) {
            let footer = blocks_of(&(object.size.saturating_sub(FOOTER_BYTES)..object.size));
            let is_unseen = |&index: &u64| !seen.contains(&(object.clone(), index));
            for index in footer.filter(is_unseen) {
                if !disk.holds(object, index) {
                    wanted.insert(index);
                } else if !wanted.contains(&index) {
                    disk.touch(object, index);
                }
            }
        }
        for &index in wanted.iter() {
            if seen.insert((object.clone(), index)) {
                blocks.touch(object, index);
            }
        }
    }

    fn find_or_load(&self, object: &Arc<Object>, wanted: BTreeSet<u64>) -> (Found, Vec<Awaited>) {
        let blocks = self.client.cache.blocks();
        let (mut found, mut missing) = (Found::new(), Vec::new());
        let mut loads: Vec<Awaited> = Vec::new();
        let mut loading = blocks.loading.lock();
        loading.retain(|_, load| load.upgrade().is_some());
        for index in wanted {
            if let Some(block) = blocks.in_memory(object, index) {
                self.client.metrics.memory.record(block.len());
                found.insert(index, block);
            } else if let Some(load) = loading
                .get(&(object.clone(), index))
                .and_then(|l| l.upgrade())
            {
                match loads.last_mut().filter(|last| last.load.ptr_eq(&load)) {
                    Some(last) => last.indexes.push(index),
                    None => loads.push(Awaited {
                        load,
                        indexes: vec![index],
                        is_own: false,
                    }),
                }
            } else {
                missing.push(index);
            }
        }
        for run in runs(&missing) {
            let work = detached(load(self.client.clone(), object.clone(), run.to_vec()));
            let load = work.map_ok(Arc::new).map_err(Arc::new).boxed().shared();
            for &index in run {
                loading.extend(load.downgrade().map(|weak| ((object.clone(), index), weak)));
            }
            loads.push(Awaited {
                load,
                indexes: run.to_vec(),
                is_own: true,
            });
        }
        (found, loads)
    }

    async fn finish(&self, object: &Arc<Object>, awaited: Awaited) -> Result<Found> {
        match awaited.load.await {
            Ok(found) => Ok(Arc::unwrap_or_clone(found)),
            Err(error) if awaited.is_own => Err(Arc::try_unwrap(error).unwrap_or_else(failure)),
            // Another caller's failure, such as a refusal, need not be this one's.
            Err(_) => detached(load(self.client.clone(), object.clone(), awaited.indexes)).await,
        }
    }
}

struct Awaited {
    load: Shared<Load>,
    indexes: Vec<u64>,
    is_own: bool,
}

/// Cuts sorted `indexes` into runs that one request each can fetch.
fn runs(indexes: &[u64]) -> impl Iterator<Item = &[u64]> {
    let runs = indexes.chunk_by(|before, after| before + 1 == *after);
    runs.flat_map(|run| run.chunks(MAX_BLOCKS_PER_REQUEST))
}

async fn load(client: Client, object: Arc<Object>, mut indexes: Vec<u64>) -> Result<Found> {
    let blocks = client.cache.blocks();
    let has_disk = blocks.disk_for(&object).is_some();
    let mut found = Found::new();
    if has_disk {
        let (client, object, indexes) = (client.clone(), object.clone(), indexes.clone());
        let read = SpawnedTask::spawn_blocking(move || {
            let disk = client.cache.blocks().disk_for(&object);
            let read = |index| Some((index, disk?.read(&object, index)?));
            indexes.into_iter().filter_map(read).collect()
        });
        found = read.join_unwind().await.map_err(failure)?;
    }
    found
        .values()
        .for_each(|block| client.metrics.disk.record(block.len()));
    indexes.retain(|index| !found.contains_key(index));

    let fetches: Vec<_> = runs(&indexes)
        .map(|run| fetch(&client, &object, run))
        .collect();
    let fetched: Vec<_> = try_join_all(fetches).await?.into_iter().flatten().collect();
    found.extend(fetched.iter().cloned());
    for (&index, block) in &found {
        blocks.keep_in_memory(&object, index, block.clone());
    }
    // Written before the query goes on, so that no process has anything to flush when it ends.
    if has_disk && !fetched.is_empty() {
        let write = SpawnedTask::spawn_blocking(move || {
            if let Some(disk) = client.cache.blocks().disk_for(&object) {
                fetched
                    .into_iter()
                    .for_each(|(index, block)| disk.write(&object, index, block));
            }
        });
        write.join_unwind().await.map_err(failure)?;
    }
    Ok(found)
}

async fn fetch(client: &Client, object: &Arc<Object>, run: &[u64]) -> Result<Vec<(u64, Bytes)>> {
    let (first, last) = (run[0], run[run.len() - 1]);
    let range = object.block_range(first).start..object.block_range(last).end;
    let bytes = client.get(object, range).await?;
    // Copies, so that a block that stays in the cache does not keep its neighbours in memory.
    let blocks = bytes
        .chunks(BLOCK_BYTES as usize)
        .map(Bytes::copy_from_slice);
    Ok(run.iter().copied().zip(blocks).collect())
}

fn assemble(found: &Found, range: &Range<u64>) -> Bytes {
    let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
    for index in blocks_of(range) {
        let (block, start) = (&found[&index], index * BLOCK_BYTES);
        let end = ((range.end - start) as usize).min(block.len());
        bytes.extend_from_slice(&block[range.start.saturating_sub(start) as usize..end]);
    }
    bytes.into()
}
