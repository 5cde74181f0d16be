//! Questions asked of a profile.

mod completeness;
mod functions;
mod top;

pub use completeness::Completeness;
pub(crate) use functions::Functions;
pub use top::{FunctionCost, Top};
