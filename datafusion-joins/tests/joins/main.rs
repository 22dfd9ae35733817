//! Tests of all the features, installed together.

mod guards;
mod install;
mod modify;
mod report;
mod rows;
mod set_operations;
mod subqueries;
mod using;
