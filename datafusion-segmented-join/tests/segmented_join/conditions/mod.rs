//! Range, as-of, `OR` and nested-loop joins.

mod plans;
mod property;
mod tables;
