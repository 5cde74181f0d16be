//! What the counting tool and its launcher tell each other.
//!
//! Internal to unspool: this API changes without notice.
//!
//! Each counted process holds one connection to the launcher. It sends a [`Request`] and waits for
//! the [`Reply`], so whatever a process has reported is in the launcher's hands before it ends.

#![no_std]

extern crate alloc;

mod code;
mod costs;
mod counts;
mod settings;

use alloc::vec::Vec;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use code::{Function, FunctionId, Layout, Location, ObjectId, Role, Span};
pub use costs::{Costs, Event};
pub use counts::{Call, Counts, Path};
pub use settings::{Geometry, Hierarchy, Settings};

/// Raised with each change to a message.
pub const VERSION: u32 = 3;

/// Stands for a thread's number where threads are not kept apart. Valgrind's own start at one.
pub const ALL_THREADS: u32 = 0;

/// A message from the tool.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The first from each program, answered by [`Reply::Settings`]. Its encoding never changes.
    Hello {
        /// The tool's [`VERSION`].
        version: u32,
    },
    /// The first from the child of a `fork`, in place of that.
    HelloFromChild,
    /// Code in a file is about to run. Answered by [`Reply::Layout`].
    Object {
        /// The path by which the process opened it.
        path: Vec<u8>,
        /// Its inode number.
        inode: u64,
    },
    /// What was counted since the last such message.
    Counts {
        /// Whose counts they are.
        thread: u32,
        /// The figures.
        counts: Counts,
    },
    /// The program asks to forget what was counted since the last dump.
    Zero {
        /// Whose counts it means.
        thread: u32,
    },
    /// The program asks for a profile of what was counted since the last dump.
    Dump {
        /// Whose counts it means.
        thread: u32,
        /// What it calls the profile.
        label: Vec<u8>,
    },
    /// The process has a new child, which is about to connect.
    Forked,
    /// The process is about to execute a file. Answered by [`Reply::Follow`].
    Exec {
        /// The file.
        path: Vec<u8>,
        /// The new program's arguments.
        arguments: Vec<Vec<u8>>,
    },
    /// That failed, and the process runs on.
    ExecFailed,
    /// The program reached an instruction that Valgrind cannot run.
    UnknownInstruction {
        /// Where it is.
        at: Location,
        /// Its first bytes.
        bytes: Vec<u8>,
    },
    /// A fault ends the process, at an instruction that is known only roughly.
    Crashed,
    /// The process ends, and has reported everything. May be answered by [`Reply::ExitWith`].
    Exit {
        /// Its status, as `wait` will give it.
        status: i32,
    },
}

/// The launcher's answer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// There is nothing to say.
    Done,
    /// How to count.
    Settings(Settings),
    /// The functions in a file.
    Layout(Layout),
    /// Whether the new program runs under the tool.
    Follow(bool),
    /// The launcher has failed, and the process is to exit with this status in place of its own.
    ExitWith(u8),
}

/// The bytes to send for `message`: its length as a little-endian `u64`, and then itself.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    const HEADER: usize = size_of::<u64>();
    let mut bytes = postcard::to_extend(message, alloc::vec![0; HEADER])
        .expect("messages hold only integers and vectors");
    let length = (bytes.len() - HEADER) as u64;
    bytes[..HEADER].copy_from_slice(&length.to_le_bytes());
    bytes
}

/// Reads one message through `fill`, which fills a buffer or fails.
pub fn decode<T: DeserializeOwned>(mut fill: impl FnMut(&mut [u8]) -> Option<()>) -> Option<T> {
    const STEP: u64 = 1 << 20;
    let mut length = [0; size_of::<u64>()];
    fill(&mut length)?;
    let mut missing = u64::from_le_bytes(length);
    let mut bytes = Vec::new();
    while missing > 0 {
        let (start, step) = (bytes.len(), missing.min(STEP));
        bytes.resize(start + step as usize, 0);
        fill(&mut bytes[start..])?;
        missing -= step;
    }
    postcard::from_bytes(&bytes).ok()
}
