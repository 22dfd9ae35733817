//! Keeps DataFusion's unsound rules away from the shapes that they break.
//!
//! Each file names its cause in DataFusion. Its test in `datafusion-joins` asserts that DataFusion
//! alone is still wrong, so a failure there after an upgrade means that the file can go.

mod as_of_joins;
mod barrier;
mod common_subexpressions;
mod decimal_float_keys;
mod duplicate_column_names;
mod false_orderings;
mod filters_above_totals;
mod filters_beneath_limits;
mod float_keys;
mod functional_dependencies;
mod implicit_group_keys;
mod interval_lengths;
mod long_chains;
mod min_max_bounds;
mod mixed_null_keys;
mod null_safe_keys;
mod opaque;
mod piecewise_joins;
mod rescaled_keys;
mod sort_over_offset;
mod sorted_unions;
mod struct_fields;
mod widened_sums;
mod window_frames;
mod wrappers;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion_joins_common::Plan;

pub use implicit_group_keys::without_implicit_group_keys;

pub fn install_on(builder: &mut SessionStateBuilder) {
    as_of_joins::install_on(builder);
    long_chains::install_on(builder);
    common_subexpressions::install_on(builder);
    decimal_float_keys::install_on(builder);
    duplicate_column_names::install_on(builder);
    false_orderings::install_on(builder);
    filters_above_totals::install_on(builder);
    filters_beneath_limits::install_on(builder);
    float_keys::install_on(builder);
    functional_dependencies::install_on(builder);
    implicit_group_keys::install_on(builder);
    interval_lengths::install_on(builder);
    min_max_bounds::install_on(builder);
    mixed_null_keys::install_on(builder);
    null_safe_keys::install_on(builder);
    piecewise_joins::install_on(builder);
    rescaled_keys::install_on(builder);
    sort_over_offset::install_on(builder);
    sorted_unions::install_on(builder);
    struct_fields::install_on(builder);
    widened_sums::install_on(builder);
    window_frames::install_on(builder);
}

/// The items of a projection that passes on all of `input`.
fn columns_of(input: &Plan) -> Vec<(PhysicalExprRef, String)> {
    let schema = input.schema();
    let names = schema.fields().iter().map(|field| field.name()).enumerate();
    let item =
        |(index, name): (_, &String)| (Arc::new(Column::new(name, index)) as _, name.clone());
    names.map(item).collect()
}
