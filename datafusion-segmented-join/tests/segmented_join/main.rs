//! Tests of the segmented hash join, through its public API.

mod columns;
mod conditions;
mod dynamic_filters;
mod faults;
mod join_order;
mod memory;
mod operators;
mod plans;
mod property;
mod reuse;
mod runtime_filters;
mod scans;
mod session;
mod settings;
mod streams;
