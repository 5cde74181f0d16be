//! The ways in which the kernel can be made to take a stack.

use std::time::Duration;

use crate::Counted;

/// The most events in one recording.
pub const MAX_EVENTS: usize = crate::shared::MAX_EVENTS as usize;

/// Names one of [`crate::Options::events`] in the reports that it causes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventId(pub(crate) u32);

impl EventId {
    /// Its position among the events.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What causes an event's reports. That gives a sample's weight and key their meanings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// A thread has run for a while. The weight is in nanoseconds. A recording has at most one.
    Timer {
        /// The CPU time from one sample of a thread to the next.
        period: Duration,
        /// Whether the weight is the time that the scheduler has counted since the thread's last
        /// sample, and not the period. That needs [`Self::Waits`].
        is_measured: bool,
    },
    /// A thread leaves its CPU. A [`crate::Wait`] follows when it is back. A recording has at most one.
    Waits {
        /// Shorter waits are only added up.
        shortest: Duration,
    },
    /// Something ends one of those waits. [`Waker::of`] reads the key.
    Wakers,
    /// A task or a goroutine is seen to be suspended. The weight is in nanoseconds, and can stand for
    /// other tasks too. The key is the nanoseconds since the last look.
    Tasks,
    /// A thread reaches one of the probes that [`crate::Sampler::add_probe`] has attached.
    Probes {
        /// What they are for, in words that can follow "only the bpf back end can".
        purpose: &'static str,
    },
    /// A thread allocates memory, as an allocator's probes see it. The weight is the size, and the
    /// key is what a [`crate::Release`] will refer to. A recording has at most one.
    Allocations {
        /// The mean bytes between two samples, where 1 means every allocation.
        interval: u32,
    },
    /// A thread releases such memory. Its reports are [`crate::Release`]s.
    Releases,
    /// Something happens that can be counted. The weight is a number of such events.
    Count {
        /// What that is.
        what: Counted,
        /// The events between two samples. Without one, the sampler keeps its own cost low.
        period: Option<u32>,
    },
}

impl Trigger {
    /// A timer for `hertz` samples in each second of CPU time.
    pub fn timer(hertz: u32) -> Self {
        Self::Timer { period: Duration::from_secs(1) / hertz, is_measured: false }
    }

    /// What it does that only the BPF back end can, if anything.
    pub(crate) fn needs_bpf(&self) -> Option<&'static str> {
        match self {
            Self::Timer { .. } => None,
            Self::Waits { .. } | Self::Wakers | Self::Tasks => Some("time waits"),
            Self::Probes { purpose } => Some(purpose),
            Self::Allocations { .. } | Self::Releases => Some("record allocations"),
            Self::Count { what, .. } => what.needs_bpf(),
        }
    }

    /// How the names of its BPF programs start.
    pub(crate) fn programs(&self) -> &'static str {
        match self {
            Self::Timer { .. } => "on_timer",
            Self::Waits { .. } | Self::Tasks => "waits_",
            Self::Wakers => "wakers_",
            Self::Probes { .. } => "probes_",
            Self::Allocations { .. } | Self::Releases => "alloc_",
            Self::Count { what, .. } => what.program(),
        }
    }
}

/// Whose sample a report of [`Trigger::Wakers`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Waker {
    /// A thread that is being recorded.
    Recorded,
    /// One of the kernel's own threads. The sample has only kernel frames.
    KernelThread,
    /// Any other thread. The sample has only kernel frames.
    OtherProcess,
}

impl Waker {
    /// The waker, and the ID of the thread that it woke, from a sample's key.
    pub fn of(key: u64) -> (Self, u32) {
        let waker = match (key >> 32) as u32 {
            crate::shared::WAKER_RECORDED => Self::Recorded,
            crate::shared::WAKER_KERNEL_THREAD => Self::KernelThread,
            _ => Self::OtherProcess,
        };
        (waker, key as u32)
    }
}
