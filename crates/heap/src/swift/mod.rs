//! The Swift runtime's structures, read from outside. Its own reflection library is not loaded:
//! that would run the target's code, and only on the same architecture.
//!
//! Layouts are those of `include/swift/ABI` on Linux, where there is no Objective-C.

mod allocations;
mod arrays;
mod concurrency;
mod conformances;
mod context;
mod mangled;
mod names;
mod report;
mod runtime;
mod text;

pub(crate) use self::names::Names;
pub use self::report::{Backtraces, Report, Request, Spelling};
pub(crate) use self::runtime::is_present;

/// Why a Swift runtime cannot be examined.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The process cannot be held still, or its heap cannot be read.
    #[error(transparent)]
    Heap(#[from] crate::Error),
    /// It is no Swift program.
    #[error("it has no Swift runtime")]
    NoRuntime,
    /// The runtime's file cannot be opened, for the reason given.
    #[error("cannot read its Swift runtime, {0}; try --sysroot")]
    MissingRuntime(String),
    /// The runtime differs from the known one in the way given.
    #[error("its Swift runtime is not one that unspool knows, which is Swift 6.0's: {0}")]
    UnknownRuntime(String),
    /// The runtime keeps what was asked for only with this environment variable.
    #[error("it was not started with {0}=1, so its runtime has not kept this")]
    NeedsVariable(&'static str),
    /// The part of the runtime that is named is not in readable memory.
    #[error("cannot read its runtime's {0}")]
    Unreadable(&'static str),
}

/// A block that holds a Swift object.
struct Object {
    address: u64,
    size: u64,
    metadata: u64,
}

/// Whether `word` can be an object's second: reference counts, with an unowned count that is small
/// or marks it immortal, or the place of a side table.
pub(crate) fn is_reference_count(word: u64) -> bool {
    (2..1 << 20).contains(&(word as u32)) || word >> 63 == 1
}

/// An object with weak references keeps the address of its counts instead, shifted and marked.
#[inline]
pub(crate) fn side_table(word: u64) -> Option<u64> {
    (word >> 56 == 0xc0).then_some(word << 3)
}
