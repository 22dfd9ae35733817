//! Rewrites of Apache DataFusion's plans that need no operator of ours.
//!
//! [`install`] adds the rules that keep answers right. They have no settings. [`join_order`] and
//! [`reuse`] have plain functions from plan to plan, which `datafusion-segmented-join` installs with its settings.

mod answers;
mod as_of;
pub mod join_order;
pub mod reuse;
mod syntax;
mod unnest;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;
use datafusion_joins_common::rules::Step;

pub use answers::using::{repair as repair_using_joins, take_over_joins as take_over_using_joins};
pub use as_of::AsOfJoin;
pub use syntax::Syntax;
pub use unnest::defer_prepared_subqueries;

/// Corrects the answers of `ctx` from now on, where DataFusion's are wrong.
///
/// All that is registered is kept, except prepared statements. Installing again does nothing.
pub fn install(ctx: &SessionContext) {
    datafusion_joins_common::install(ctx, install_on);
}

/// [`install`] for a session that is being built. Call it after `with_config` and the
/// `with_*_rules` methods, which replace what the builder holds.
pub fn install_on(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    answers::install_on(&mut builder);
    unnest::install_on(&mut builder);
    reuse::install_on(&mut builder);
    builder
}

/// Whether [`install`] or [`install_on`] made `state`.
pub fn is_installed(state: &SessionState) -> bool {
    (state.analyzer().rules.iter()).any(|rule| Step::RestoreMeaning.is(rule))
}
