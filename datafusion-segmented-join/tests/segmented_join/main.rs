//! Tests of the segmented hash join, through its public API.

mod columns;
mod conditions;
mod dynamic_filters;
mod faults;
mod join_order;
mod memory;
mod plans;
mod property;
mod runtime_filters;
mod session;
mod settings;
mod streams;
