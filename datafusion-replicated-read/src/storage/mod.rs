//! Reading object stores by version, through the cache.
//!
//! [`VersionedStore`] is the `ObjectStore` that DataFusion sees. It pins the versions that it lists,
//! and reads them through a [`Reader`], which fills the cache from a [`Client`], which retries and
//! verifies the requests to a [`Backend`].

mod backend;
mod client;
mod grants;
mod local;
mod object;
mod reader;
mod registry;
mod stamp;
mod store;

pub use backend::register_store;
pub(crate) use backend::{Backend, prefix_of};
pub(crate) use client::Client;
pub(crate) use grants::Grants;
pub(crate) use object::{Object, StoreName, common_folder, version_of};
pub(crate) use reader::Reader;
pub(crate) use registry::{OneStore, VersionedRegistry};
pub(crate) use store::VersionedStore;
