//! The pipeline from a sampler to a profile.
//!
//! Internal to unspool: this API changes without notice.
//!
//! A [`Recording`] drives a sampler and keeps one table of [`Stacks`]. Each kind of event is a
//! [`Collector`], which asks for the sampler's reports and turns them into metrics.

mod collector;
mod counts;
mod generated;
mod naming;
mod newcomers;
mod private_copy;
mod recent;
mod recording;
mod sheet;
mod stacks;
mod time;

pub use collector::{Collector, Collectors};
pub use counts::Counts;
pub use newcomers::Newcomers;
pub use private_copy::PrivateCopy;
pub use recording::{Progress, Recording, Schedule};
pub use sheet::Sheet;
pub use stacks::{StackIndex, Stacks};
pub use time::Time;

/// Why a recording cannot start or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The sampler has failed.
    #[error(transparent)]
    Sampler(#[from] unspool_sample::Error),
    /// No folder would take the library that a command has to load.
    #[error("cannot write the {0} shim: {1}\nset TMPDIR to a folder that allows execution")]
    Shim(&'static str, std::io::Error),
}
