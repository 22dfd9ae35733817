//! What is known about where rows are, and how that passes through plan nodes.

mod key;
mod placement;
mod side;
mod widening;

pub use key::{Key, Match};
pub use placement::{Placement, folded};
pub use side::Side;
pub use widening::source_column;
