//! Tests over the tables in `lake/`, which `scripts/make_lake_tables.py /lake 120` wrote.
//!
//! `DFJOIN_TEST_LAKE` names another folder of that script's, with at least as many rows.

mod cache;
mod catalog;
mod deletes;
mod faults;
mod lake;
mod layout;
mod plain_parquet;
mod rows;
mod snapshots;
