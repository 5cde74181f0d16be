//! Builds and runs the programs that tests examine.
//!
//! Internal to unspool: this API changes without notice.
//!
//! Everything here panics with the cause, so a test that lacks a tool fails and says which.

mod cache;
mod cgroup;
mod cores;
mod damage;
mod folded;
mod host;
mod receiver;
mod ruby;
mod running;
mod scratch;
mod tools;
mod tracee;
mod wait;

pub use cgroup::Cgroup;
pub use damage::{damaged, damaged_text, fuzz_factor};
pub use folded::Folded;
pub use receiver::Receiver;
pub use ruby::{Backtraces, ruby};
pub use running::Running;
pub use scratch::{Scratch, workloads};
pub use tools::{
    PHP_TRACING, PROTECT_BRANCHES, dotnet, dotnet_root, environment, is_emulated, java, node, perl,
    php,
};
pub use tracee::Tracee;
pub use wait::eventually;
