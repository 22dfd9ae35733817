//! Tests of all the features, installed together.

mod as_of;
mod guards;
mod install;
mod maintenance;
mod modify;
mod report;
mod rows;
mod set_operations;
mod subqueries;
mod using;
