//! What the BPF and perf back ends have in common: they deliver walks, finished or not.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use unspool_unwind::slots::Descriptors;
use unspool_unwind::{AddressSpace, Cursor, Frame, Reading};

use crate::perf::{Start, Subject};
use crate::shared::WaitRecord;
use crate::stack_copy::StackCopy;
use crate::{Error, EventId, LiveBlocks, Losses, Probe, Release};

/// A record as the kernel delivered it.
pub enum Raw {
    Sample(Box<RawSample>),
    Wait(WaitRecord),
    Message(RawMessage),
    Release(Release),
}

impl Raw {
    pub fn time(&self) -> u64 {
        match self {
            Self::Sample(sample) => sample.time,
            Self::Wait(wait) => wait.time,
            Self::Message(message) => message.time,
            Self::Release(release) => release.time,
        }
    }

    pub fn event(&self) -> EventId {
        match self {
            Self::Sample(sample) => sample.event,
            Self::Wait(wait) => EventId(wait.event),
            Self::Message(message) => message.event,
            Self::Release(release) => release.event,
        }
    }

    pub fn pid(&self) -> u32 {
        match self {
            Self::Sample(sample) => sample.pid,
            Self::Wait(wait) => wait.pid,
            Self::Message(message) => message.pid,
            Self::Release(release) => release.pid,
        }
    }
}

pub struct RawSample {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub event: EventId,
    pub weight: u64,
    pub key: u64,
    /// Whether it was waiting when the recording began, so that only its registers were taken.
    pub is_asleep: bool,
    /// The path of its cgroup, if the source knows that.
    pub cgroup: Option<Arc<str>>,
    pub labels: Vec<(String, String)>,
    /// Leaf first.
    pub kernel: Vec<u64>,
    /// The user frames found so far, using the mappings as of `mappings_as_of`.
    pub frames: Vec<Frame>,
    pub mappings_as_of: u64,
    /// Where the walk stands, or how it ended.
    pub cursor: Cursor,
    pub stack: StackCopy,
    /// What interpreters were running, if the process has any.
    pub reading: Option<Box<Reading>>,
}

pub struct RawMessage {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub event: EventId,
    pub bytes: Box<[u8]>,
}

/// What it has cost that user space had to finish a walk.
#[derive(Clone, Copy)]
pub enum Toll {
    /// Only time, for a copy of this many bytes.
    Copy(usize),
    /// The copy was large, or a runtime's frames had to be read late. The next stack may not survive that.
    Risk,
    /// The copy was too short for the stack.
    Stack,
}

/// What is followed, along with whatever it starts.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// The threads and the processes with these IDs.
    Tasks(&'a [u32]),
    /// Every process but unspool, or those of them under the cgroup with this ID.
    Others { cgroup: Option<u64> },
}

/// A source of samples.
pub trait Source {
    /// Whether it has a timer on each CPU, and so samples what [`Self::follow`] names and not what
    /// [`Self::add_timer`] does.
    fn samples_by_cpu(&self) -> bool {
        false
    }

    /// Opens the events that belong to `subject`: perf's timer and counters, or BPF's probes in code.
    fn add_timer(&mut self, _subject: Subject<'_>, _start: Start) -> io::Result<()> {
        Ok(())
    }

    /// See [`crate::Sampler::cpu_time`].
    fn cpu_time(&self) -> Option<Duration> {
        None
    }

    /// See [`crate::Sampler::add_probe`].
    fn add_probe(&mut self, _probe: Probe<'_>) -> Result<(), Error> {
        Err(Error::NeedsBpf("use probes"))
    }

    /// See [`crate::Sampler::live_blocks`].
    fn live_blocks(&self) -> Option<LiveBlocks> {
        None
    }

    /// Detaches the probes of a process that has exited.
    fn remove_probes(&mut self, _pid: u32) {}

    /// Lets a target through the kernel's filter, if this source has one.
    fn follow(&mut self, _target: Target<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// Catches up with the tasks that have moved into or out of a followed cgroup.
    fn follow_again(&mut self) {}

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
    fn learn(&mut self, _space: &AddressSpace, _frames: &[Frame], _toll: Toll) {}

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

    /// Whether [`Self::work_ahead`] has anything to do.
    fn is_loading(&self) -> bool {
        false
    }

    /// Has [`Self::work_ahead`] get ready to walk any stack in `space`.
    fn preload(&mut self, _space: &AddressSpace) {}

    /// Frees what it keeps about files that have been closed.
    fn trim(&mut self) {}

    /// See [`crate::Sampler::kernel_name`].
    fn kernel_name(&self, _address: u64) -> Option<String> {
        None
    }
}
