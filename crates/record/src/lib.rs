//! The pipeline from a sampler to a profile.
//!
//! Internal to unspool: this API changes without notice.

mod aggregate;
mod generated;
mod gpu;
mod intervals;
mod naming;
mod recent;
mod recording;
mod unsampled;
mod waits;

pub use naming::{metric, metrics};
pub use recording::{Progress, Recording, Schedule};
