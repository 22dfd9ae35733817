//! Tells the folders of lake tables, whose files hold deleted rows, from plain folders.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{DataFusionError, plan_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use futures::StreamExt;
use futures::future::{BoxFuture, join_all};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore};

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

/// A Delta or Hudi table may also have Iceberg metadata, which then lags behind.
const FORMATS: [TableFormat; 3] = [TableFormat::Delta, TableFormat::Hudi, TableFormat::Iceberg];

impl TableFormat {
    fn folder(self) -> &'static str {
        match self {
            Self::Iceberg => "metadata",
            Self::Delta => "_delta_log",
            Self::Hudi => ".hoodie",
        }
    }

    /// Whether `file`, if it is in the format's folder, shows that there is a table.
    fn is_marked_by(self, file: &Path) -> bool {
        let name = file.filename().unwrap_or_default();
        let is_manifest = name.starts_with("snap-") || name.starts_with("manifest-");
        self != Self::Iceberg
            || name.contains(".metadata.json")
            || name.ends_with("-m0.avro")
            || is_manifest && name.ends_with(".avro")
    }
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
        let mut searches: Vec<BoxFuture<_>> = Vec::new();
        for root in roots {
            for format in FORMATS {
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
        let mut files = store.list(Some(&path.clone().join(format.folder())));
        for _ in 0..MAX_LISTED {
            if format.is_marked_by(&files.next().await?.ok()?.location) {
                return Some(Self { format, path });
            }
        }
        None
    }

    /// A table in a subfolder of `location`, whose Parquet files that would read. Only the first page of
    /// the listing is searched.
    pub async fn beneath(
        store: &Arc<dyn ObjectStore>,
        location: &ListingTableUrl,
        ignores_subfolders: bool,
    ) -> Option<Self> {
        let (mut listing, mut files) = (store.list(Some(location.prefix())), Vec::new());
        while let Some(Ok(file)) = listing.next().await.filter(|_| files.len() < MAX_LISTED) {
            files.push(file.location);
        }
        let mut roots = Vec::new();
        for file in &files {
            for format in FORMATS.into_iter().filter(|it| it.is_marked_by(file)) {
                let path = file.parts().take_while(|it| it.as_ref() != format.folder());
                let path: Path = path.collect();
                roots.extend((path != *file).then_some(Self { format, path }));
            }
        }
        roots.dedup();
        files.retain(|it| {
            it.extension() == Some("parquet") && location.contains(it, ignores_subfolders)
        });
        let is_read = |root: &Self| files.iter().any(|it| it.prefix_matches(&root.path));
        roots.retain(|root| {
            root.path.prefix_matches(location.prefix()) && root.path != *location.prefix()
        });
        roots.into_iter().find(is_read)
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
