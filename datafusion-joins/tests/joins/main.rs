//! Tests of all the features, installed together.

mod install;
mod report;
