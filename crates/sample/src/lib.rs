//! Sampling back ends: kernel events to raw stacks.
//!
//! Internal to unspool: this API changes without notice.

mod backend;
mod bpf;
mod clock;
mod error;
mod files;
mod perf;
mod processes;
mod program;
mod sampler;
mod scripts;
mod shared_memory;
mod stack_copy;

pub use error::Error;
pub use program::Program;
pub use sampler::{Options, Sample, Sampler};
