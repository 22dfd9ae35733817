//! A table as it is stored, which reading and writing both rest on. See docs/stored-formats.md.
//!
//! Each module uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `folder` | The table's place in its object store |
//! | `columns` | Columns as they are recorded, and when two are one |
//! | `partitions`, `names` | The paths of partitions and of buckets' files |
//! | `manifest` | The record of the table's layout |
//! | `staging` | Where a write keeps its files until it commits, and whether it is alive |
//! | `commit` | One change to the table's files |
//! | `head` | How far the log has come |
//! | `snapshot` | The sum of all commits |
//! | `log` | What a table remembers of those from one statement to the next |
//! | `walk`, `databricks` | The objects in the table's folders |
//! | `listing` | The data files that a reader sees |
//! | `transaction` | A write, from its start to its commit |
//! | `vacuum` | Deleting what dead writers left |

pub(crate) mod columns;
mod commit;
mod databricks;
mod folder;
mod head;
mod listing;
mod log;
mod manifest;
pub(crate) mod names;
pub(crate) mod partitions;
mod snapshot;
pub(crate) mod staging;
mod transaction;
mod vacuum;
mod walk;

pub(crate) use self::log::Log;
pub(crate) use columns::plain_type;
pub(crate) use commit::{Entry, Operation, Shape};
pub(crate) use folder::Folder;
pub(crate) use head::Position;
pub(crate) use listing::{DataFile, ListedFile, Lister, Listing, Origin};
pub(crate) use manifest::Manifest;
pub(crate) use partitions::{Partition, Partitioning};
pub(crate) use transaction::{Removal, Transaction};
pub(crate) use vacuum::vacuum;
pub(crate) use walk::Scope;
