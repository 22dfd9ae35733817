//! Lets a worker remember which files have passed `bucket_join.verify`. Each task decodes a scan of
//! its own, and would otherwise read every file's first rows again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion_joins::bucket_join::BucketScanExec;
use parking_lot::Mutex;

/// A worker never learns that a file has left its table, so it forgets them all now and then.
const MEMORY: Duration = Duration::from_secs(3600);

/// For each store and way of bucketing, a scan of no files that holds the record.
#[derive(Default)]
pub(crate) struct CheckedFiles(Mutex<HashMap<String, (Instant, BucketScanExec)>>);

impl CheckedFiles {
    pub fn share_with(&self, scan: BucketScanExec, store: &str) -> Result<BucketScanExec> {
        if scan.groups().is_none() {
            return Ok(scan);
        }
        let key = format!(
            "{store} {} {:?} {:?}",
            scan.spec(),
            scan.key_in_table(),
            scan.key_types()
        );
        let mut records = self.0.lock();
        records.retain(|_, (since, _)| since.elapsed() < MEMORY);
        if let Some((_, earlier)) = records.get(&key) {
            return Ok(scan.with_checks_of(earlier));
        }
        records.insert(key, (Instant::now(), scan.pinned(vec![Vec::new()])?));
        Ok(scan)
    }
}
