//! Joins of bucketed tables.

mod choice;
mod custom_hash;
mod lost_rows;
mod memory;
mod pair;
mod property;
mod provider;
mod session;
mod spark_queries;
mod survival;
