//! Tests of all the features, installed together.

mod as_of;
mod depth;
mod guards;
mod install;
mod maintenance;
mod modify;
mod nan;
mod report;
mod rows;
mod secrets;
mod set_operations;
mod subqueries;
mod using;
mod watchdog;
