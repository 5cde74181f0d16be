//! Sampling back ends: kernel events to raw stacks.
//!
//! Internal to unspool: this API changes without notice.

mod blend;
mod bpf;
mod cgroup;
mod clock;
mod counted;
mod descendants;
mod error;
mod events;
mod host;
mod identity;
mod janitor;
mod losses;
mod machine;
mod options;
mod perf;
mod polling;
mod probe;
mod processes;
mod program;
mod report;
mod sampler;
mod shared_memory;
mod stack_copy;
mod tracefs;
mod trigger;

/// What is generated from `bpf/shared.h`, which explains it.
#[allow(dead_code, missing_docs, non_camel_case_types)]
mod shared {
    include!(concat!(env!("OUT_DIR"), "/shared.rs"));
}

pub use bpf::LiveBlocks;
pub use bpf::verify as verify_programs;
pub use cgroup::find_container;
pub use clock::now;
pub use counted::{Counted, Listing};
pub use error::Error;
pub use host::{poll, return_free_memory};
pub use identity::Identity;
pub use janitor::Janitor;
pub use losses::{Loss, Losses};
pub use machine::{Machine, Obstacle};
pub use options::{Options, Scope};
pub use probe::{Call, MAX_MESSAGE_BYTES, Marker, Probe, Site};
pub use program::Program;
pub use report::{Message, Release, Report, Sample, Thread, Wait};
pub use sampler::{Backend, Sampler, open, open_best};
pub use trigger::{EventId, MAX_EVENTS, Trigger, Waker};
