//! Probes in a program's code, through which it asks for its own stack or hands over data.

use std::path::Path;

use unspool_binary::FileOffset;

use crate::{EventId, shared};

/// The longest message. A longer one counts as lost.
pub const MAX_MESSAGE_BYTES: usize = crate::shared::MAX_MESSAGE_BYTES as usize;

/// Probes in one file.
#[derive(Clone, Copy, Debug)]
pub struct Probe<'a> {
    /// The event that their reports belong to.
    pub event: EventId,
    /// The process that they are attached to, or else the command that is about to be launched.
    pub process: Option<u32>,
    /// The ELF file.
    pub file: &'a Path,
    /// Where in it they are.
    pub site: Site<'a>,
}

/// Where probes are, and what happens when they fire.
#[derive(Clone, Copy, Debug)]
pub enum Site<'a> {
    /// The USDT probe with this name, whose provider is `unspool`. Its semaphore is raised while it
    /// is attached. For a command it fires in every process that maps the file, so that must be a
    /// copy which only the command knows.
    Marker(&'a str, Marker),
    /// An allocator's functions, for a [`crate::Trigger::Allocations`]. The processes that the
    /// probed one starts inherit them.
    Allocator(&'a [(Call, FileOffset)]),
}

/// What a USDT probe's arguments mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    /// The thread's stack is taken. The one argument is the sample's key.
    Stack,
    /// The arguments are the address and the length of a [`crate::Message`].
    Message,
    /// It tells of a sampled allocation or of a release. See `bpf/allocations.h`.
    Allocation,
}

/// The C function whose arguments and result an allocator's function has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "each is the name of a function")]
#[repr(u32)]
pub enum Call {
    Malloc = shared::CALL_MALLOC,
    Calloc = shared::CALL_CALLOC,
    Realloc = shared::CALL_REALLOC,
    Memalign = shared::CALL_MEMALIGN,
    PosixMemalign = shared::CALL_POSIX_MEMALIGN,
    Free = shared::CALL_FREE,
    Mmap = shared::CALL_MMAP,
    Munmap = shared::CALL_MUNMAP,
    Mremap = shared::CALL_MREMAP,
}
