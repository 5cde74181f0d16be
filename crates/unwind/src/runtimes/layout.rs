//! The twins of the types in `walker/runtimes/types.h`.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// How many runtimes there is room for.
pub const RUNTIME_SLOTS: usize = 2;

/// What a runtime's C file needs to know about one process.
pub type Descriptor = [u64; 32];

/// The variables of a runtime's C file, as a walk left them.
pub type State = [u64; 24];

/// The descriptors of one process.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Descriptors {
    pub(crate) serial: u64,
    pub(crate) present: u64,
    pub(crate) words: [Descriptor; RUNTIME_SLOTS],
}

/// A call of an interpreted function, before it has a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, Immutable)]
#[repr(C)]
pub struct RawScriptFrame {
    /// The function's identity, which is mostly its address.
    pub function: u64,
    /// A digest that changes when the function's memory is reused.
    pub stamp: u64,
    /// An address within the native frame that runs the call.
    pub sp: u64,
    /// Where the call stands in its function.
    pub position: u32,
    pub(crate) runtime: u8,
    /// For the runtime to define.
    pub flags: u8,
    padding: u16,
}

impl RawScriptFrame {
    /// The same, at another stack address.
    pub fn at(self, sp: u64) -> Self {
        Self { sp, ..self }
    }
}

/// The twin of `struct reading`.
#[derive(Clone, Debug, FromBytes, Immutable)]
#[repr(C)]
pub(crate) struct ReadingHead {
    pub serial: u64,
    pub present: u64,
    pub count: u32,
    pub end: u8,
    pub resumed: u8,
    padding: u16,
    pub state: [State; RUNTIME_SLOTS],
}

/// What the runtimes read of one thread, at one moment. The default says that they did not run.
#[derive(Clone, Debug)]
pub struct Reading {
    pub(crate) head: ReadingHead,
    pub(crate) frames: Vec<RawScriptFrame>,
}

impl Default for Reading {
    fn default() -> Self {
        Self { head: ReadingHead::new_zeroed(), frames: Vec::new() }
    }
}

impl Reading {
    /// Reads the runtime words of a sample.
    pub fn parse(bytes: &[u8]) -> Self {
        let Ok((head, rest)) = ReadingHead::read_from_prefix(bytes) else { return Self::default() };
        let frames = rest.chunks_exact(size_of::<RawScriptFrame>());
        Self { head, frames: frames.flat_map(RawScriptFrame::read_from_bytes).collect() }
    }
}

/// Adds a word to a stamp. The twin of `mix` in `walker/runtimes/host.h`.
pub fn mix(stamp: u64, word: u64) -> u64 {
    let stamp = (stamp ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    stamp ^ stamp >> 32
}
