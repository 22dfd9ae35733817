//! Deletes by position: Parquet files of paths and row numbers, and deletion vectors.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::{cast, partition};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion_segmented_join::overlay::LiveRows;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{self, DataFileFormat};
use object_store::ObjectStoreExt;
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::manifest::{Manifest, Paths};
use crate::location::{Location, READS_AT_ONCE};
use crate::snapshot::DataFile;

const VECTOR_MAGIC: [u8; 4] = [0xD1, 0xD3, 0x39, 0x64];

type Positions = HashMap<Location, RoaringTreemap>;

#[derive(Clone)]
pub struct PositionDelete {
    file: DataFile,
    /// The only data file that it is about, if the manifest says.
    target: Option<Location>,
    /// Where in a Puffin file its deletion vector lies.
    vector: Option<Range<u64>>,
}

impl PositionDelete {
    pub fn new(file: DataFile, stored: &spec::DataFile, paths: &Paths) -> Result<Self> {
        let target = stored.referenced_data_file().map(|it| paths.resolve(&it));
        let place = stored.content_offset().zip(stored.content_size_in_bytes());
        let vector = match (stored.file_format(), place, &target) {
            (DataFileFormat::Puffin, Some((start @ 0.., length @ 0..)), Some(_)) => {
                Some(start as u64..start as u64 + length as u64)
            }
            (DataFileFormat::Puffin, ..) => {
                return exec_err!("it does not say where in {} a vector is", file.location);
            }
            _ => None,
        };
        Ok(Self {
            target: target.transpose()?,
            file,
            vector,
        })
    }

    async fn read(&self, runtime: &RuntimeEnv, paths: &Paths) -> Result<Positions> {
        let (location, rows) = (&self.file.location, self.file.rows.unwrap_or_default());
        let Some((range, target)) = self.vector.clone().zip(self.target.clone()) else {
            let paths = paths.clone();
            let parse = move |bytes| parse_positions(bytes, &paths);
            return location.parse(runtime, None, parse).await;
        };
        let store = location.object_store(runtime)?;
        let blob = store.get_range(&location.path, range).await;
        let blob = blob.map_err(|error| location.unreadable(error))?;
        match parse_vector(&blob).filter(|vector| vector.len() == rows) {
            Some(vector) => Ok(HashMap::from([(target, vector)])),
            None => Err(location.unreadable("a deletion vector in it is damaged")),
        }
    }
}

/// A length, the magic number, a portable Roaring bitmap, and a checksum of the two before it.
fn parse_vector(blob: &[u8]) -> Option<RoaringTreemap> {
    let (checked, checksum) = blob.get(4..)?.split_last_chunk()?;
    let bitmap = checked.strip_prefix(&VECTOR_MAGIC)?;
    (crc32fast::hash(checked) == u32::from_be_bytes(*checksum)).then_some(())?;
    RoaringTreemap::deserialize_from(bitmap).ok()
}

fn parse_positions(bytes: Bytes, paths: &Paths) -> Result<Positions> {
    let file = ParquetRecordBatchReaderBuilder::try_new(bytes)?;
    let columns = ProjectionMask::columns(file.parquet_schema(), ["file_path", "pos"]);
    let mut positions = Positions::new();
    for batch in file
        .with_projection(columns)
        .with_batch_size(8192)
        .build()?
    {
        let batch = batch?;
        let column = |name, data_type| match batch.column_by_name(name) {
            Some(column) if column.null_count() == 0 => Ok(cast(column, data_type)?),
            _ => exec_err!("its column {name} is missing or has NULLs"),
        };
        let files = column("file_path", &DataType::Utf8)?;
        let rows = column("pos", &DataType::Int64)?;
        for run in partition(std::slice::from_ref(&files))?.ranges() {
            let file = paths.resolve(files.as_string::<i32>().value(run.start))?;
            let rows = &rows.as_primitive::<Int64Type>().values()[run];
            (positions.entry(file).or_default()).extend(rows.iter().map(|&row| row as u64));
        }
    }
    Ok(positions)
}

#[derive(Default)]
pub struct PositionDeletes {
    all: Vec<PositionDelete>,
    by_target: HashMap<Location, Vec<usize>>,
    /// Those with no single target.
    by_partition: HashMap<String, Vec<usize>>,
    /// By data file and sequence.
    known: Mutex<HashMap<(Location, i64), Option<LiveRows>>>,
}

impl PositionDeletes {
    pub fn of(manifests: &[Arc<Manifest>]) -> Self {
        let mut deletes = Self::default();
        for delete in manifests.iter().flat_map(|it| &it.position_deletes) {
            let list = match &delete.target {
                Some(target) => deletes.by_target.entry(target.clone()).or_default(),
                None => (deletes.by_partition.entry(delete.file.partition.clone())).or_default(),
            };
            list.push(deletes.all.len());
            deletes.all.push(delete.clone());
        }
        deletes
    }

    pub async fn live_rows(
        &self,
        runtime: &RuntimeEnv,
        paths: &Paths,
        files: &[&DataFile],
    ) -> Result<Vec<Option<LiveRows>>> {
        if self.all.is_empty() {
            return Ok(vec![None; files.len()]);
        }
        let key = |file: &DataFile| (file.location.clone(), file.sequence);
        let mut unknown = files.to_vec();
        unknown.retain(|file| !self.known.lock().contains_key(&key(file)));
        let mut deleted: HashMap<&Location, Vec<(&DataFile, RoaringTreemap)>> = HashMap::new();
        for &file in &unknown {
            (deleted.entry(&file.location).or_default()).push((file, RoaringTreemap::new()));
        }
        let read = |delete: usize| async move {
            let delete = &self.all[delete];
            Result::<_>::Ok((&delete.file, delete.read(runtime, paths).await?))
        };
        let reads: Vec<_> = self.for_files(&unknown).into_iter().map(read).collect();
        let mut reads = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
        while let Some((delete, positions)) = reads.try_next().await? {
            for (target, positions) in &positions {
                let targets = deleted.get_mut(target).into_iter().flatten();
                for (file, all) in targets.filter(|it| it.0.sequence <= delete.sequence) {
                    if let Some(last) = positions.max().filter(|&it| Some(it) >= file.rows) {
                        let cause = format!("it deletes row {last}, which {target} does not have");
                        return Err(delete.location.unreadable(cause));
                    }
                    *all |= positions;
                }
            }
        }
        for (file, positions) in deleted.into_values().flatten() {
            let rows = file.rows.unwrap_or_default();
            let live = (!positions.is_empty()).then(|| LiveRows::without(positions, rows));
            let live = live.transpose()?;
            self.known.lock().insert(key(file), live);
        }
        let known = self.known.lock();
        let live = |file: &&DataFile| known.get(&key(file)).cloned();
        (files.iter().map(live).collect::<Option<_>>())
            .ok_or_else(|| exec_datafusion_err!("the deletes of a file were not read"))
    }

    /// The deletes that may be about `files`. A vector holds all that older deletes of its file do.
    fn for_files(&self, files: &[&DataFile]) -> BTreeSet<usize> {
        let (mut wanted, mut partitions) = (BTreeSet::new(), BTreeSet::new());
        for file in files {
            let own = self.by_target.get(&file.location).into_iter().flatten();
            let vectors = own.clone().filter(|&&it| self.all[it].vector.is_some());
            if vectors.clone().next().is_some() {
                wanted.extend(vectors);
            } else {
                wanted.extend(own);
                partitions.extend([file.partition.as_str(), ""]);
            }
        }
        let shared = partitions
            .iter()
            .filter_map(|it| self.by_partition.get(*it));
        wanted.extend(shared.flatten());
        wanted
    }
}
