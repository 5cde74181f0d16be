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
    /// Its allocator is the one named.
    #[error("it uses {0}, which is not supported; only glibc's malloc is")]
    OtherAllocator(&'static str),
    /// Nothing in its data looks like an arena.
    #[error(
        "found no heap of glibc's malloc: the program has not called it yet, has an allocator of \
         its own, or its data is missing from the core"
    )]
    NoArena,
}
