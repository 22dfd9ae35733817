//! Tests of the watchdog through its public API. No dangerous join is ever run.

mod cases;
mod coverage;
mod installation;
mod output;
mod rules;
mod session;
mod settings;
mod sources;
mod tables;
