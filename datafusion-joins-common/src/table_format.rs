//! Tells the folders of lake tables, whose files hold deleted rows, from plain folders.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{DataFusionError, plan_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use futures::StreamExt;
use futures::future::{BoxFuture, join_all};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore};

/// One page of a listing.
const MAX_LISTED: usize = 1000;

/// A format in which metadata says which of a folder's rows are live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableFormat {
    /// Apache Iceberg.
    Iceberg,
    /// Delta Lake.
    Delta,
    /// Apache Hudi, which is recognised only to be refused.
    Hudi,
}

impl fmt::Display for TableFormat {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The root of a lake table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableRoot {
    /// What wrote it.
    pub format: TableFormat,
    /// Where it is, in the store that was searched.
    pub path: Path,
}

impl TableRoot {
    /// The table of which `folder` is the root, a partition or a data folder.
    ///
    /// A store that cannot list a place has no table there.
    pub async fn around(store: &Arc<dyn ObjectStore>, folder: &Path) -> Option<Self> {
        let mut parts: Vec<_> = folder.parts().collect();
        while parts.pop_if(|it| it.as_ref().contains('=')).is_some() {}
        let mut roots = vec![folder.clone(), Path::from_iter(parts)];
        roots.dedup();
        // A Delta table may also have Iceberg metadata, which then lags behind.
        let formats = [TableFormat::Delta, TableFormat::Hudi, TableFormat::Iceberg];
        let mut searches: Vec<BoxFuture<_>> = Vec::new();
        for root in roots {
            for format in formats {
                searches.push(Box::pin(Self::at(store, root.clone(), format)));
            }
        }
        searches.push(Box::pin(Self::above_data(store, folder)));
        join_all(searches).await.into_iter().flatten().next()
    }

    /// The Iceberg table in whose `data/` folder `folder` lies, unless it is a bucketed table of ours.
    pub async fn above_data(store: &Arc<dyn ObjectStore>, folder: &Path) -> Option<Self> {
        let parts: Vec<_> = folder.parts().collect();
        let data = parts.iter().rposition(|it| it.as_ref() == "data")?;
        let root = Path::from_iter(parts[..data].iter().cloned());
        let root = Self::at(store, root, TableFormat::Iceberg).await?;
        let manifest = folder.clone().join("_bucket").join("manifest.json");
        let head = store.get_opts(&manifest, GetOptions::new().with_head(true));
        head.await.is_err().then_some(root)
    }

    async fn at(store: &Arc<dyn ObjectStore>, path: Path, format: TableFormat) -> Option<Self> {
        let marks = path.clone().join(match format {
            TableFormat::Iceberg => "metadata",
            TableFormat::Delta => "_delta_log",
            TableFormat::Hudi => ".hoodie",
        });
        let is_mark = |file: &ObjectMeta| {
            let name = file.location.filename().unwrap_or_default();
            format != TableFormat::Iceberg
                || name.contains(".metadata.json")
                || name.ends_with("-m0.avro")
                || (name.starts_with("snap-") || name.starts_with("manifest-"))
                    && name.ends_with(".avro")
        };
        let mut files = store.list(Some(&marks));
        for _ in 0..MAX_LISTED {
            if is_mark(&files.next().await?.ok()?) {
                return Some(Self { format, path });
            }
        }
        None
    }

    /// Why the files at `location`, which this table was found around, are not read as they lie.
    pub fn refusal(&self, location: &ListingTableUrl) -> DataFusionError {
        let store = location.object_store();
        let store = match location.scheme() {
            "file" => "/",
            _ => store.as_str(),
        };
        let (format, root) = (self.format, format!("{store}{}", self.path));
        let advice = match format {
            TableFormat::Hudi => "Hudi tables cannot be read".into(),
            _ => format!(
                "Open it with CREATE EXTERNAL TABLE t STORED AS {} LOCATION '{}'",
                format.to_string().to_uppercase(),
                root.replace('\'', "''")
            ),
        };
        plan_datafusion_err!(
            "the files of the {format} table {root} may hold deleted rows, so they are not read as \
             plain Parquet. {advice}"
        )
    }
}
