//! Questions asked of a profile.

mod breakdown;
mod completeness;
mod estimates;
mod functions;
mod interpreters;
pub(crate) mod namesakes;
mod sites;
mod top;
mod tree;
mod waiters;

pub use breakdown::{Breakdown, Cost, LineCost};
pub use completeness::Completeness;
pub use estimates::Estimates;
pub(crate) use functions::Functions;
pub use interpreters::Interpreters;
pub use top::{FunctionCost, Top};
pub use tree::{Tree, TreeRow};
pub use waiters::WOKEN_BY;
