//! Turns a stream of rows into a bucketed table's Parquet files, as one committed write.

mod buffer;
mod encoding;
mod files;
mod route;
mod sink;
mod sorter;

pub(crate) use sink::BucketedTableSink;
