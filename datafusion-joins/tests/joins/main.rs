//! Tests of all the features, installed together.

mod guards;
mod install;
mod report;
