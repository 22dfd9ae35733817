//! Plans the scan of a snapshot from stock nodes, so that every rule and a cluster's workers know them.
//!
//! ```text
//! HashJoinExec: RightAnti       only with equality deletes
//!   DataSourceExec              the delete files
//!   BucketScanExec              only if all files are bucketed alike
//!     DataSourceExec            each file with its column mapping, live rows and bounds
//! ```

mod equality;
mod files;
mod prune;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use datafusion_joins_common::Plan;
use datafusion_segmented_join::overlay::LiveRows;

use crate::snapshot::{Column, DataFile, FileSet, Snapshot};
use files::FileScan;

pub struct Request<'a> {
    /// All the table's columns.
    pub columns: Vec<Column>,
    pub output: Vec<Column>,
    pub filters: &'a [Expr],
}

/// A file that is read.
#[derive(Clone)]
struct Chosen<'a> {
    set: &'a FileSet,
    index: usize,
    live_rows: Option<LiveRows>,
}

impl<'a> Chosen<'a> {
    fn new(set: &'a FileSet, index: usize) -> Self {
        Self {
            set,
            index,
            live_rows: None,
        }
    }

    fn file(&self) -> &'a DataFile {
        &self.set.files[self.index]
    }

    fn rows(&self) -> Option<u64> {
        (self.live_rows.as_ref().map(LiveRows::count)).or(self.file().rows)
    }
}

pub async fn plan(
    state: &dyn Session,
    snapshot: &dyn Snapshot,
    request: Request<'_>,
) -> Result<Plan> {
    let contents = snapshot.contents(state.runtime_env()).await?;
    let mut chosen = prune::files_that_may_match(state, &contents.data, &request)?;
    let files: Vec<_> = chosen.iter().map(Chosen::file).collect();
    let live_rows = snapshot.live_rows(state.runtime_env(), &files).await?;
    for (file, live_rows) in chosen.iter_mut().zip(live_rows) {
        file.live_rows = live_rows;
    }
    chosen.retain(|file| file.rows() != Some(0));
    let data = FileScan {
        files: chosen,
        output: request.output,
        bucket_keys: &request.columns,
        origins: None,
    };
    equality::without_deleted(state, data, &contents.equality_deletes).await
}
