//! Lists a table's folder, and tells its data files from the rest.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Fields};
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::datasource::listing::PartitionedFile;
use futures::TryStreamExt;
use object_store::ObjectMeta;

use super::commit::Snapshot;
use super::folder::{Folder, is_hidden};
use super::names::{self, Engine};
use super::partitions;
use crate::BucketSpec;

/// A data file, with what its path says.
pub(crate) struct ListedFile {
    pub object: ObjectMeta,
    bucket: u32,
    /// The column and the value of each `column=value` folder above it, unescaped.
    pub partition: Vec<(String, String)>,
}

/// The data files, by path, without those of writes that have not committed.
pub(crate) async fn list_files(
    table: &Folder,
    state: &dyn Session,
    spec: &BucketSpec,
) -> Result<Vec<ListedFile>> {
    let snapshot = Snapshot::take(table).await?;
    let mut objects: Vec<_> = table.store.list(Some(&table.root)).try_collect().await?;
    for object in &objects {
        if let Some(format) = table_format(&segments(table, object)) {
            return plan_err!(
                "{} is the root of {format} table, whose folder may hold deleted rows and \
                     uncommitted files. Take its files from its catalog, with a BucketCatalog",
                table.root
            );
        }
    }
    objects.retain(|object| object.size > 0 && !segments(table, object).into_iter().any(is_hidden));
    snapshot.hide_uncommitted(table, &mut objects).await?;
    objects.sort_unstable_by(|a, b| a.location.cmp(&b.location));

    let options = &state.config_options().execution;
    let reads_subfolders = !options.listing_table_ignore_subdirectory;
    let describe = |object: ObjectMeta| {
        let path = object.location.clone();
        let file = describe_file(table, object, spec, reads_subfolders);
        file.map_err(|error| error.context(format!("{path} is no file of a bucketed table")))
    };
    objects.into_iter().map(describe).collect()
}

fn segments<'a>(table: &Folder, object: &'a ObjectMeta) -> Vec<&'a str> {
    let path = object.location.as_ref();
    let relative = path.strip_prefix(table.root.as_ref()).unwrap_or(path);
    relative.split('/').filter(|it| !it.is_empty()).collect()
}

fn describe_file(
    table: &Folder,
    object: ObjectMeta,
    spec: &BucketSpec,
    reads_subfolders: bool,
) -> Result<ListedFile> {
    let mut folders = segments(table, &object);
    let name = folders.pop().unwrap_or_default();
    if Engine::of(spec) == Engine::Iceberg && folders.first() == Some(&"data") {
        folders.remove(0);
    }
    let (mut bucket, mut partition, mut plain_folder) = (None, Vec::new(), None);
    for folder in folders {
        let Some((column, value)) = folder.split_once('=') else {
            plain_folder = Some(folder);
            continue;
        };
        let (column, value) = (partitions::unescape(column), partitions::unescape(value));
        match names::bucket_of_folder(spec, &column, &value)? {
            Some(number) => bucket = Some(number),
            None => partition.push((column, value)),
        }
    }
    let bucket = bucket.map_or_else(|| names::bucket_of_file(spec, name), Ok)?;
    // Such a folder may hold a backup or a part of the table, so neither guess is safe.
    if let Some(folder) = plain_folder.filter(|_| !reads_subfolders) {
        return plan_err!(
            "its folder '{folder}' is no partition. To read such folders, set \
                 datafusion.execution.listing_table_ignore_subdirectory to false. To hide one, \
                 start its name with _"
        );
    }
    Ok(ListedFile {
        object,
        bucket,
        partition,
    })
}

impl ListedFile {
    /// The file, with its values for the partition `columns`, and its bucket.
    pub fn in_table(self, columns: &Fields) -> Result<(PartitionedFile, u32)> {
        let path = &self.object.location;
        let value = |column: &Arc<Field>| {
            let name = column.name();
            let mut folders = self.partition.iter();
            let folder = (folders.clone().find(|(folder, _)| folder == name))
                .or_else(|| folders.find(|(folder, _)| folder.eq_ignore_ascii_case(name)));
            let (_, text) = folder.ok_or_else(|| {
                plan_datafusion_err!("{path} is in no folder of the partition column '{name}'")
            })?;
            partitions::parse(text, column.data_type())
                .map_err(|error| error.context(format!("partition column '{name}' of {path}")))
        };
        let values = columns.iter().map(value).collect::<Result<_>>()?;
        let file = PartitionedFile::new_from_meta(self.object).with_partition_values(values);
        Ok((file, self.bucket))
    }
}

/// The table format to which a file with these `segments` below the root belongs.
fn table_format(segments: &[&str]) -> Option<&'static str> {
    match segments {
        ["_delta_log", _, ..] => Some("a Delta"),
        [".hoodie", _, ..] => Some("a Hudi"),
        ["metadata", name] if name.contains(".metadata.json") => Some("an Iceberg"),
        _ => None,
    }
}
