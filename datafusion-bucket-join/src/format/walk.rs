//! Finds the objects in those folders of a table that a statement needs.

use datafusion::common::{Result, plan_err};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::folder::{Folder, REQUESTS_AT_ONCE, is_hidden, split};

/// Says whether the folder at a relative path may hold a file that is wanted.
type FolderTest<'a> = Box<dyn Fn(&str) -> bool + Send + Sync + 'a>;

/// The part of a table that is listed.
pub(crate) struct Scope<'a> {
    /// How many levels of folders the test can tell apart.
    pub depth: usize,
    pub keeps: FolderTest<'a>,
}

impl Scope<'_> {
    pub fn all() -> Self {
        Self {
            depth: 0,
            keeps: Box::new(|_| true),
        }
    }
}

/// The objects in `scope`, hidden ones among them. `None` if the table's folder holds nothing.
pub(super) async fn walk(table: &Folder, scope: &Scope<'_>) -> Result<Option<Vec<ObjectMeta>>> {
    let (mut objects, mut folders) = (Vec::new(), vec![table.root.clone()]);
    let mut has_folders = false;
    for _ in 0..scope.depth {
        let list =
            |folder: Path| async move { table.store.list_with_delimiter(Some(&folder)).await };
        let levels: Vec<_> = folders.drain(..).map(list).collect();
        let mut levels = stream::iter(levels).buffer_unordered(REQUESTS_AT_ONCE);
        while let Some(level) = levels.try_next().await? {
            objects.extend(level.objects);
            for folder in level.common_prefixes {
                let path = table.relative(&folder);
                has_folders = true;
                refuse_other_formats(table, path, "")?;
                if !is_hidden(split(path).1) && (scope.keeps)(path) {
                    folders.push(folder);
                }
            }
        }
    }
    let list = |folder: Path| table.store.list(Some(&folder)).try_collect::<Vec<_>>();
    let trees: Vec<_> = folders.into_iter().map(list).collect();
    let trees = stream::iter(trees).buffer_unordered(REQUESTS_AT_ONCE);
    objects.extend(trees.try_concat().await?);
    for object in &objects {
        if let Some((top, rest)) = table.relative(&object.location).split_once('/') {
            refuse_other_formats(table, top, rest)?;
        }
    }
    Ok((has_folders || !objects.is_empty()).then_some(objects))
}

fn refuse_other_formats(table: &Folder, top: &str, rest: &str) -> Result<()> {
    let format = match top {
        "_delta_log" => "a Delta",
        ".hoodie" => "a Hudi",
        "metadata" if rest.contains(".metadata.json") => "an Iceberg",
        _ => return Ok(()),
    };
    plan_err!(
        "{} is the root of {format} table, whose folder may hold deleted rows and \
         uncommitted files. Open it as the table that it is, with STORED AS ICEBERG or DELTA",
        table.root
    )
}
