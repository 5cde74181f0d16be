//! What a sampler delivers. Times are nanoseconds of `CLOCK_MONOTONIC`.

use std::ops::Range;
use std::sync::Arc;

use unspool_unwind::{AddressSpace, Stack};

use crate::{EventId, Identity, Program};

/// One piece of news about a thread. Each thread's come in order.
pub enum Report<'a> {
    /// Its stack.
    Sample(Sample<'a>),
    /// The end of a wait, or of the thread.
    Wait(Wait<'a>),
    /// What it gave to a probe.
    Message(Message<'a>),
    /// Memory that it has given back.
    Release(Release),
    /// Its process has exited, or has begun to run another program.
    End {
        /// When.
        time: u64,
        /// The process's ID.
        pid: u32,
        /// What it ran, and the code that it had mapped, unless that was unspool.
        ran: Option<(&'a Program, &'a AddressSpace)>,
    },
}

impl Report<'_> {
    /// The event that caused it. An end concerns them all.
    pub fn event(&self) -> Option<EventId> {
        match self {
            Self::Sample(Sample { event, .. })
            | Self::Wait(Wait { event, .. })
            | Self::Message(Message { event, .. })
            | Self::Release(Release { event, .. }) => Some(*event),
            Self::End { .. } => None,
        }
    }
}

/// A thread, as it was at one moment.
#[derive(Clone, Copy)]
pub struct Thread<'a> {
    /// What its process was running.
    pub program: &'a Arc<Program>,
    /// Its ID.
    pub tid: u32,
    /// Its name.
    pub name: &'a Arc<str>,
    /// Where its process belongs, if [`crate::Options::labels`] is set.
    pub identity: Option<&'a Arc<Identity>>,
}

/// One thread's stacks at one moment.
pub struct Sample<'a> {
    /// When it was taken.
    pub time: u64,
    /// Whose it is.
    pub thread: Thread<'a>,
    /// When its user stack was read. That is later only for a thread that was already waiting when
    /// the recording began, and then the stack holds only if the wait lasted until then.
    pub read_at: u64,
    /// What caused it.
    pub event: EventId,
    /// How much it stands for, in the unit that its [`crate::Trigger`] gives.
    pub weight: u64,
    /// By this, a later report of its event can refer to it.
    pub key: u64,
    /// The keys and values with which the program had labelled this work.
    pub labels: &'a [(String, String)],
    /// The code that was mapped then.
    pub space: &'a AddressSpace,
    /// The kernel's frames, leaf first. All but the first are return addresses.
    pub kernel: &'a [u64],
    /// The user frames. A thread that is starting, exiting or between two programs has none.
    pub user: &'a Stack,
    /// Whether the walk needed no help from user space.
    pub finished_in_kernel: bool,
}

/// A wait that has ended. Its stack is that of the sample from its start. One that was too short to
/// count has no length.
pub struct Wait<'a> {
    /// Whose it is.
    pub thread: Thread<'a>,
    /// The event of waits.
    pub event: EventId,
    /// When it was asleep.
    pub asleep: Range<u64>,
    /// When it was then ready to run, and had no CPU.
    pub runnable: Range<u64>,
    /// At the end of a thread or a recording, its running time that no sample stands for.
    pub ran: u64,
}

/// The bytes that a thread gave to a probe.
pub struct Message<'a> {
    /// When it fired the probe.
    pub time: u64,
    /// Whose it is.
    pub thread: Thread<'a>,
    /// The probe's event.
    pub event: EventId,
    /// At most [`crate::MAX_MESSAGE_BYTES`].
    pub bytes: &'a [u8],
}

/// The end of memory that may have been sampled.
#[derive(Clone, Copy, Debug)]
pub struct Release {
    /// When it was released.
    pub time: u64,
    /// Whose it was.
    pub pid: u32,
    /// The event of releases.
    pub event: EventId,
    /// The key of a block's sample, or the start of a range of addresses.
    pub key: u64,
    /// The length of the range, or zero for a block.
    pub length: u64,
    /// The start and the length that the range has now, if it was moved and not unmapped. For a
    /// block, it means that its last release has failed.
    pub moved: Option<(u64, u64)>,
}
