//! A table as it is stored, which reading and writing both rest on. See docs/stored-formats.md.
//!
//! Each module uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `folder` | The table's place in its object store |
//! | `partitions`, `names` | The paths of partitions and of buckets' files |
//! | `manifest` | The record of the table's layout |
//! | `commit` | The log of writes that have started and committed |
//! | `listing` | The data files that a reader sees |

mod commit;
mod folder;
mod listing;
mod manifest;
pub(crate) mod names;
pub(crate) mod partitions;

pub(crate) use commit::PendingWrite;
pub(crate) use folder::Folder;
pub(crate) use listing::{ListedFile, list_files};
pub(crate) use manifest::{Manifest, plain_type};
