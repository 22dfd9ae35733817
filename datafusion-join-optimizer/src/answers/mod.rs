//! Rules that give the right rows where DataFusion gives wrong ones.

mod guards;

use datafusion::execution::SessionStateBuilder;

pub fn install_on(builder: &mut SessionStateBuilder) {
    guards::install_on(builder);
}
