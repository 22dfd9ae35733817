//! Keeps DataFusion's unsound rules away from the shapes that they break.

mod duplicate_column_names;

use datafusion::execution::SessionStateBuilder;

pub fn install_on(builder: &mut SessionStateBuilder) {
    duplicate_column_names::install_on(builder);
}
