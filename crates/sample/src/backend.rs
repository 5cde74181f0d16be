//! What the back ends have in common: they deliver walks, finished or not.

use std::os::fd::{BorrowedFd, OwnedFd};

use unspool_unwind::runtimes::{Descriptors, Reading};
use unspool_unwind::{AddressSpace, Cursor, Frame};

use crate::Error;
use crate::perf::Start;
use crate::stack_copy::StackCopy;

/// A sample as the kernel delivered it.
pub struct RawSample {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    /// Leaf first.
    pub kernel: Vec<u64>,
    /// The user frames found so far, using the mappings as of `mappings_as_of`.
    pub frames: Vec<Frame>,
    pub mappings_as_of: u64,
    /// Where the walk stands, or how it ended.
    pub cursor: Cursor,
    pub stack: StackCopy,
    /// What interpreters were running.
    pub reading: Reading,
}

/// A source of samples.
pub trait Backend {
    /// Samples a thread and whatever it starts, for as long as the result is kept.
    fn open_timer(&mut self, tid: u32, start: Start) -> Result<OwnedFd, Error>;

    /// Becomes readable when samples should not wait.
    fn wakers(&self) -> Vec<BorrowedFd<'_>>;

    /// Moves samples to `samples`. Returns whether more are waiting.
    fn drain(&mut self, samples: &mut Vec<RawSample>) -> bool;

    /// How many samples did not fit the buffer.
    fn lost(&self) -> u64;

    /// Says that user space had to walk these frames.
    fn learn(&mut self, _space: &AddressSpace, _frames: &[Frame]) {}

    /// Gives a process's mappings, with every change before the time `as_of`.
    fn publish(&mut self, _pid: u32, _space: &AddressSpace, _as_of: u64) {}

    /// Gives what is needed to read the frames of a process's interpreters, or takes it back.
    fn publish_interpreters(&mut self, _pid: u32, _descriptors: Option<&Descriptors>) {}

    /// Says that a process has gone, or that its mappings are in doubt.
    fn forget(&mut self, _pid: u32) {}

    /// Does a little work that can wait. Returns whether there is more.
    fn work_ahead(&mut self) -> bool {
        false
    }
}
