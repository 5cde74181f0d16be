//! What the BPF and perf back ends have in common: they deliver walks, finished or not.

use std::io;
use std::os::fd::BorrowedFd;

use unspool_unwind::runtimes::{Descriptors, Reading};
use unspool_unwind::{AddressSpace, Cursor, Frame};

use crate::perf::Start;
use crate::stack_copy::StackCopy;
use crate::{Error, Losses};

/// A record as the kernel delivered it.
pub enum Raw {
    Sample(Box<RawSample>),
    Wait(RawWait),
}

impl Raw {
    pub fn time(&self) -> u64 {
        match self {
            Self::Sample(sample) => sample.time,
            Self::Wait(wait) => wait.time,
        }
    }

    pub fn pid(&self) -> u32 {
        match self {
            Self::Sample(sample) => sample.pid,
            Self::Wait(wait) => wait.pid,
        }
    }
}

/// Why a stack was taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// The thread had run for this many nanoseconds.
    Timer(u64),
    /// It left its CPU.
    Wait,
    /// It was waiting when the recording began. Only its registers were taken.
    EarlierWait,
}

pub struct RawSample {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub cause: Cause,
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

/// The twin of `struct wait_record` in `bpf/shared.h`.
#[derive(zerocopy::FromBytes)]
#[repr(C)]
pub struct RawWait {
    _kind: u64,
    /// When it ended.
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub since: u64,
    pub woken: u64,
    pub ran: u64,
}

/// What is followed, along with whatever it starts.
#[derive(Clone, Copy)]
pub enum Target {
    Thread(u32),
    Process(u32),
}

/// A source of samples.
pub trait Source {
    /// Samples a thread, and whatever it starts, on its CPU clock.
    fn add_timer(&mut self, tid: u32, start: Start) -> io::Result<()>;

    /// Follows a target in the scheduler, if waits are timed.
    fn follow(&mut self, _target: Target) -> Result<(), Error> {
        Ok(())
    }

    /// Starts to record. Timers that wait for an `exec` are left to it.
    fn start(&mut self, with_timers: bool) -> Result<(), Error>;

    fn stop(&mut self);

    /// Becomes readable when samples should not wait.
    fn wakers(&self) -> Vec<BorrowedFd<'_>>;

    /// Moves what has arrived to `records`. Returns whether more is waiting.
    fn drain(&mut self, records: &mut Vec<Raw>) -> bool;

    fn losses(&self) -> Losses;

    /// See [`crate::Sampler::limits`].
    fn limits(&self) -> Option<&'static str> {
        None
    }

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
