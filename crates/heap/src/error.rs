//! Why a heap cannot be read. Callers add the name of the process or the core.

/// Why a heap cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The process cannot be held still.
    #[error(transparent)]
    Target(#[from] unspool_target::Error),
    /// It called `exec` after it was opened. Opening it again gives the new program.
    #[error("it keeps calling exec, which replaces its heap")]
    Replaced,
    /// Its allocator is the build that is named.
    #[error("it uses {0}, which is not supported")]
    UnknownAllocator(String),
    /// No allocator's records are in its data.
    #[error(
        "found no heap: the program has not called malloc yet, has an allocator of its own, or its \
         data is missing from the core"
    )]
    NoHeap,
    /// No block in use has this address in it.
    #[error("no block in use contains {0:#x}; `heap --list` shows those that there are")]
    NoBlock(u64),
    /// Its graph does not fit the numbers that nodes and edges have.
    #[error("it has over 268 million blocks or 3 billion pointers, which is too many to search")]
    TooLarge,
}
