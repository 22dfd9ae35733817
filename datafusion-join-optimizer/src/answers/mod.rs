//! Rules that give the right rows where DataFusion gives wrong ones.

mod guards;
mod modify;
mod set_operations;
mod statement;
pub mod using;

use datafusion::execution::SessionStateBuilder;

pub use guards::without_implicit_group_keys;

pub fn install_on(builder: &mut SessionStateBuilder) {
    statement::install_on(builder);
    guards::install_on(builder);
}
