//! Tests of all the features, installed together.

mod as_of;
mod guards;
mod install;
mod modify;
mod report;
mod rows;
mod set_operations;
mod subqueries;
mod using;
