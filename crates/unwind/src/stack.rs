//! What a walk produces: native frames without names, and the script frames between them.

use std::collections::HashSet;
use std::sync::Arc;

use unspool_binary::ProcessAddress;
use unspool_profile::Kind;

use crate::{End, Frame, Reason, types};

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

const IS_RETURN: u64 = 1 << types::FRAME_RETURN_BIT;
const IS_VOUCHED: u64 = 1 << types::FRAME_VOUCHED_BIT;

impl Frame {
    /// One that is at `address`.
    pub fn new(address: CodeAddress, sp: Option<ProcessAddress>) -> Self {
        let flag = if matches!(address, CodeAddress::Return(_)) { IS_RETURN } else { 0 };
        Self { address: address.raw().0 | flag, sp: sp.map_or(0, |sp| sp.0) }
    }

    /// Where it is in the code.
    pub fn address(self) -> CodeAddress {
        let address = ProcessAddress(self.address & !(IS_RETURN | IS_VOUCHED));
        match self.address & IS_RETURN {
            0 => CodeAddress::Instruction(address),
            _ => CodeAddress::Return(address),
        }
    }

    /// Whether a runtime has stepped to it, by what it knows of the callee's code.
    pub fn is_vouched_for(self) -> bool {
        self.address & IS_VOUCHED != 0
    }

    /// Its stack pointer, where that is known.
    pub fn sp(self) -> Option<ProcessAddress> {
        (self.sp != 0).then_some(ProcessAddress(self.sp))
    }
}

/// A place in a script.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Script {
    /// What it is written in.
    pub kind: Kind,
    /// The function's name.
    pub function: Arc<str>,
    /// Its file.
    pub file: Option<Arc<str>>,
    /// The line that is running.
    pub line: Option<u32>,
    /// The line at which the function starts, which tells it from others of its name in the file.
    pub first_line: Option<u32>,
}

impl Script {
    /// A call whose function could not be read. Left out, its caller would seem to call its callee.
    pub fn unknown(kind: Kind) -> Self {
        Self { kind, function: "[unknown]".into(), file: None, line: None, first_line: None }
    }
}

/// A frame of either sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MixedFrame<'a> {
    /// Compiled code.
    Native(Frame),
    /// An interpreted function.
    Script(&'a Script),
}

/// A thread's stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    /// Its native frames, leaf first. [`Stack::mixed`] gives the script frames too.
    pub frames: Vec<Frame>,
    /// How the walk ended.
    pub end: End,
    /// Leaf first, each with the index of the native frame that runs it.
    pub scripts: Vec<(usize, Script)>,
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

    /// One that has script frames alone, leaf first.
    pub fn of_scripts(scripts: impl IntoIterator<Item = Script>, end: End) -> Self {
        Self { frames: Vec::new(), end, scripts: scripts.into_iter().map(|it| (0, it)).collect() }
    }

    /// All its frames, leaf first.
    pub fn mixed(&self) -> impl DoubleEndedIterator<Item = MixedFrame<'_>> {
        (0..=self.frames.len()).flat_map(|index| {
            let start = self.scripts.partition_point(|(host, _)| *host < index);
            let end = self.scripts.partition_point(|(host, _)| *host <= index);
            let scripts = self.scripts[start..end].iter().map(|(_, at)| MixedFrame::Script(at));
            scripts.chain(self.frames.get(index).copied().map(MixedFrame::Native))
        })
    }
}
