//! Sampling back ends: kernel events to raw stacks.
//!
//! Internal to unspool: this API changes without notice.

mod bpf;
mod clock;
mod error;
mod events;
mod files;
mod host;
mod machine;
mod perf;
mod polling;
mod processes;
mod program;
mod report;
mod sampler;
mod scripts;
mod shared_memory;
mod stack_copy;

pub use clock::now;
pub use error::Error;
pub use host::poll;
pub use machine::{Machine, Obstacle};
pub use program::Program;
pub use report::{Activity, Report, Sample, Thread, Wait};
pub use sampler::{Backend, Losses, Mode, Options, Sampler, open, open_best};
