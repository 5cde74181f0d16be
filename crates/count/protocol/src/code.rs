//! What the tool knows of a program's code. Names stay with the launcher.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// A file of code, numbered by the launcher for all the processes of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId(pub u16);

impl ObjectId {
    /// Code that is in no file, such as a JIT compiler's.
    pub const ANONYMOUS: Self = Self(0);
}

/// An instruction: its object and its offset in that file, which are the same in every process.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[repr(transparent)]
pub struct Location(u64);

impl Location {
    const OFFSET_BITS: u32 = 48;

    /// The instruction at `offset` in `object`. For anonymous code, the offset is its address.
    pub const fn new(object: ObjectId, offset: u64) -> Self {
        Self((object.0 as u64) << Self::OFFSET_BITS | Self(offset).offset())
    }

    /// The file that holds it.
    pub const fn object(self) -> ObjectId {
        ObjectId((self.0 >> Self::OFFSET_BITS) as u16)
    }

    /// Its position in that file.
    pub const fn offset(self) -> u64 {
        self.0 & ((1 << Self::OFFSET_BITS) - 1)
    }

    /// The location `bytes` further on in the same file.
    pub const fn plus(self, bytes: i64) -> Self {
        Self::new(self.object(), self.offset().saturating_add_signed(bytes))
    }
}

/// A function, numbered densely by the launcher for all the processes of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FunctionId(pub u32);

impl FunctionId {
    /// All the code in [`ObjectId::ANONYMOUS`].
    pub const ANONYMOUS: Self = Self(0);
    /// Not code: the root of the paths that came after the limit on their number was reached.
    pub const OVERFLOW: Self = Self(1);
    /// Not code: the calls that were left out of a path, from a function until it was called again.
    pub const RECURSION: Self = Self(2);
}

/// The ways in which a function departs from plain calls and returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// It does not.
    Plain,
    /// PLT entries. They count as part of the call that goes through them.
    Stub,
    /// The PLT's first entry, which jumps to the dynamic loader to bind a symbol.
    BindingStub,
    /// Go's `gogo`, whose last jump runs a goroutine.
    Resume,
    /// Go's `mcall`, which suspends the goroutine and calls a function on the scheduler's stack.
    Suspend,
    /// Go's `morestack`, which grows the stack and returns by [`Resume`](Self::Resume), unless it
    /// reaches a [`Scheduler`](Self::Scheduler) function first.
    Grow,
    /// A function of Go's scheduler that gives the running goroutine away.
    Scheduler,
    /// Go's `cgocallbackg`, by which a thread that C started becomes a goroutine.
    Callback,
    /// Go's `asyncPreempt`, to which a signal handler diverts a goroutine.
    Preempt,
}

/// What the tool needs to know of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    /// Its number.
    pub id: FunctionId,
    /// What it does to the stack.
    pub role: Role,
    /// Whether collection is toggled when it is entered and when it is left.
    pub toggles: bool,
}

impl Function {
    /// An ordinary function.
    pub const fn plain(id: FunctionId) -> Self {
        Self { id, role: Role::Plain, toggles: false }
    }

    /// Whether it is part of a PLT.
    pub const fn is_stub(self) -> bool {
        matches!(self.role, Role::Stub | Role::BindingStub)
    }
}

/// The code from one file offset up to the next span's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    /// Its first byte, which is the function's entry.
    pub start: u64,
    /// Whose code it is.
    pub function: Function,
}

/// The functions in a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// The file's number.
    pub object: ObjectId,
    /// Sorted, and starting at offset zero.
    pub spans: Vec<Span>,
    /// Whether the file holds a Go runtime.
    pub is_go: bool,
}
