//! What a walk produces: frames without names.

use std::collections::HashSet;

use unspool_binary::ProcessAddress;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::runtimes::Script;
use crate::{End, Reason};

/// A place in a program's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CodeAddress {
    /// The instruction at which a thread was stopped or interrupted.
    Instruction(ProcessAddress),
    /// Where a call returns to, which can be past the end of the function that made it.
    Return(ProcessAddress),
}

impl CodeAddress {
    /// The address as it stood in a register or on the stack.
    pub fn raw(self) -> ProcessAddress {
        let (Self::Instruction(address) | Self::Return(address)) = self;
        address
    }

    /// An address inside the instruction that the frame was running. Look up names with this.
    pub fn lookup(self) -> ProcessAddress {
        match self {
            Self::Instruction(address) => address,
            Self::Return(address) => ProcessAddress(address.0.wrapping_sub(1)),
        }
    }
}

/// A native frame. The twin of `struct frame` in `walker/types.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Frame {
    pub(crate) address: u64,
    pub(crate) sp: u64,
}

const IS_RETURN: u64 = 1 << 63;

impl Frame {
    /// Where it is in the code.
    pub fn address(self) -> CodeAddress {
        match self.address & IS_RETURN {
            0 => CodeAddress::Instruction(ProcessAddress(self.address)),
            _ => CodeAddress::Return(ProcessAddress(self.address & !IS_RETURN)),
        }
    }

    /// Its stack pointer, where that is known.
    pub fn sp(self) -> Option<ProcessAddress> {
        (self.sp != 0).then_some(ProcessAddress(self.sp))
    }
}

/// A thread's stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    /// Its native frames, leaf first. [`Stack::mixed`] gives the script frames too.
    pub frames: Vec<Frame>,
    /// How the walk ended.
    pub end: End,
    /// Leaf first, each with the index of the native frame that runs it.
    pub(crate) scripts: Vec<(usize, Script)>,
}

impl Stack {
    /// The result of a walk. One that ran into a loop keeps only its first round.
    pub fn new(mut frames: Vec<Frame>, end: End) -> Self {
        if end == End::Incomplete(Reason::Loop) {
            let mut seen = HashSet::new();
            let repeat = frames.iter().position(|&frame| frame.sp != 0 && !seen.insert(frame));
            frames.truncate(repeat.unwrap_or(frames.len()));
        }
        Self { frames, end, scripts: Vec::new() }
    }
}
