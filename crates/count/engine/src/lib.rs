//! Shadow stacks: calls, jumps and returns to an exact call graph.
//!
//! Internal to unspool: this API changes without notice.
//!
//! The [`Engine`] hears of each transfer of control between functions, and of how many instructions
//! have run. It keeps a shadow stack for each thread, goroutine, fiber and signal handler. Each stack
//! has a clock of its own that stands still while another one runs, and a call's inclusive cost is
//! the time on that clock between its start and its end. [`Caches`] tells which accesses to
//! memory miss, for a clock that counts those too.

#![no_std]

extern crate alloc;

mod caches;
mod cost;
mod engine;
mod go;
mod graph;
mod landing;
mod machine;
mod paths;
mod signal;
mod stack;

pub use caches::{Cache, Caches};
pub use cost::{Cost, Shelf};
pub use engine::Engine;
pub use graph::Site;
pub use machine::{Machine, Place, Target};

/// A hash map that needs no operating system.
pub type Map<K, V> = hashbrown::HashMap<K, V, rustc_hash::FxBuildHasher>;
