//! What Linux's `perf` records. Its own file needs a walker, so the crate `unspool-perf-data` reads that.

mod events;
pub(crate) mod script;

pub use events::{EventProfile, EventSample};
