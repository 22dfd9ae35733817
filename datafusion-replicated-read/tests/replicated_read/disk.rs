//! The disk cache: restarts, damage, and its stored format.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use datafusion_replicated_read::{CacheLayer, DimensionCache};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use parking_lot::Mutex;

use crate::lake::*;

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Recorder;

impl log::Log for Recorder {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        WARNINGS.lock().push(record.args().to_string());
    }

    fn flush(&self) {}
}

/// Whether there was such a warning about `folder`. All about it are forgotten.
fn warned(folder: &Path, trouble: &str) -> bool {
    let mut warnings = WARNINGS.lock();
    let about: Vec<_> = warnings
        .extract_if(.., |it| it.contains(folder.to_str().unwrap()))
        .collect();
    about.iter().any(|warning| warning.contains(trouble))
}

fn cache_in(folder: &Path) -> DimensionCache {
    static LOGGER: Once = Once::new();
    LOGGER.call_once(|| {
        log::set_logger(&Recorder).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
    });
    DimensionCache::builder().with_disk(folder).build()
}

fn block_files(folder: &Path) -> Vec<PathBuf> {
    let files = folder.join("v1").read_dir().unwrap();
    files.map(|entry| entry.unwrap().path()).collect()
}

/// Joins on a new cache, as a new process would. Returns the dimension's bytes that were fetched.
async fn restart(lake: &mut Lake, folder: &Path) -> usize {
    lake.cache = cache_in(folder);
    lake.server.take_requests();
    let session = lake.session().await;
    session.keep_join_order().await;
    assert_eq!(
        session
            .number("SELECT sum(v) FROM dim JOIN range(10000) ON k = value % 1000")
            .await,
        10_000
    );
    lake.fetched("dim/")
}

#[tokio::test]
async fn a_restart_fetches_no_dimension_byte() {
    let (mut lake, folder) = (Lake::new().await, tempfile::tempdir().unwrap());
    // The column that is not read lies between the others and the footer.
    let mut columns = vec![("k", (0..9_000).collect()), ("v", vec![1; 9_000])];
    columns.extend(
        ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "l", "m"].map(|it| (it, vec![0; 9_000])),
    );
    lake.server.put("dim/0.parquet", parquet(&columns)).await;
    assert!(restart(&mut lake, folder.path()).await > 0);
    assert_eq!(restart(&mut lake, folder.path()).await, 0);
    assert_eq!(
        lake.locations(CacheLayer::Disk),
        ["s3://lake/dim/0.parquet"]
    );
    assert!(!warned(folder.path(), ""));
    lake.cache.clear();
    assert!(block_files(folder.path()).is_empty());
}

#[tokio::test]
async fn a_damaged_block_is_a_miss_and_a_warning() {
    let (mut lake, folder) = (Lake::new().await, tempfile::tempdir().unwrap());
    restart(&mut lake, folder.path()).await;
    let file = block_files(folder.path()).remove(0);
    let whole = fs::read(&file).unwrap();
    let flipped = [0, 4, 9, 17, 25, 30, whole.len() / 2, whole.len() - 1].map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        bytes
    });
    let cut = [0, 10, 20, whole.len() - 1].map(|length| whole[..length].to_vec());
    let of_another_file = fs::read(fixture()).unwrap();
    for damaged in flipped.into_iter().chain(cut).chain([of_another_file]) {
        fs::write(&file, damaged).unwrap();
        assert!(restart(&mut lake, folder.path()).await > 0);
        assert!(warned(folder.path(), "holds a damaged block"));
        assert!(fs::read(&file).unwrap() == whole);
    }
}

#[tokio::test]
async fn a_folder_that_cannot_be_written_is_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let lake = Lake::with_cache(cache_in(folder.path())).await;
    // Permissions would not stop a test that runs as root.
    fs::remove_dir(folder.path().join("v1")).unwrap();
    fs::write(folder.path().join("v1"), "").unwrap();
    let session = lake.session().await;
    assert_eq!(session.number(JOIN).await, 10_000);
    assert!(warned(folder.path(), "cannot be written"));
    assert!(lake.locations(CacheLayer::Disk).is_empty());

    fs::remove_file(folder.path().join("v1")).unwrap();
    lake.cache.clear();
    assert_eq!(session.number(JOIN).await, 10_000);
    assert_eq!(block_files(folder.path()).len(), 1);
}

#[tokio::test]
async fn a_smaller_size_trims_the_folder_and_spares_other_files() {
    let (mut lake, folder) = (Lake::new().await, tempfile::tempdir().unwrap());
    lake.server
        .put("dim/0.parquet", dimension(0..100_000, 1))
        .await;
    restart(&mut lake, folder.path()).await;
    assert!(block_files(folder.path()).len() >= 4);
    let notes = folder.path().join("v1/notes.txt");
    fs::write(&notes, "mine").unwrap();
    let cache = DimensionCache::builder()
        .with_disk(folder.path())
        .with_disk_size(600 << 10)
        .build();
    let size = |file: &PathBuf| file.metadata().unwrap().len();
    assert!(block_files(folder.path()).iter().map(size).sum::<u64>() <= 600 << 10);
    cache.clear();
    assert_eq!(block_files(folder.path()), [notes]);
}

fn fixture() -> PathBuf {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/replicated_read/data");
    block_files(&data).remove(0)
}

#[tokio::test]
async fn a_block_of_format_version_1_is_read() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("v1")).unwrap();
    fs::copy(
        fixture(),
        folder
            .path()
            .join("v1")
            .join(fixture().file_name().unwrap()),
    )
    .unwrap();
    let store = Arc::new(InMemory::new());
    store
        .put(&"d.csv".into(), "k,v\n1,10\n2,20\n".into())
        .await
        .unwrap();
    let session = Session::new(&cache_in(folder.path()));
    session.register(store, "fixture");
    session.keep_join_order().await;
    session
        .text(
            "CREATE EXTERNAL TABLE d (k BIGINT, v BIGINT) STORED AS CSV LOCATION 's3://lake/d.csv'",
        )
        .await;
    let (sum, plan) = session
        .run("SELECT sum(v) FROM d JOIN range(5) ON k = value")
        .await;
    assert_eq!(
        (
            sum,
            metric(&plan, "disk_hits"),
            metric(&plan, "storage_bytes")
        ),
        (30, 1, 0)
    );
}
