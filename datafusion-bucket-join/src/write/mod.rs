//! Turns a stream of rows into a bucketed table's Parquet files.

mod buffer;
mod encoding;
mod files;
mod route;
mod sorter;
mod writer;

pub(crate) use writer::TableWriter;
