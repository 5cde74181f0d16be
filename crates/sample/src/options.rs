//! What to sample, and how.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use unspool_runtimes::Set;

use crate::{Error, EventId, MAX_EVENTS, Trigger};

/// Which of the running processes to sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Those with these IDs, and their descendants if [`Options::children`] is set.
    Processes(Vec<u32>),
    /// Whatever is in this cgroup or below it.
    Cgroup(PathBuf),
    /// All of them, and the kernel's threads.
    Machine,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Processes(pids) => {
                let each: Vec<_> = pids.iter().map(|pid| format!("process {pid}")).collect();
                f.write_str(&each.join(" "))
            }
            Self::Cgroup(path) => write!(f, "cgroup {}", path.display()),
            Self::Machine => f.write_str("the whole machine"),
        }
    }
}

/// How to sample.
#[derive(Clone, Debug)]
pub struct Options {
    /// What causes reports. [`Self::add`] adds one.
    pub events: Vec<Trigger>,
    /// Whether the descendants of a command or of a chosen process are sampled too.
    pub children: bool,
    /// The kernel memory for rule tables: a multiple of the page size.
    pub table_bytes: usize,
    /// Whether to find out each process's [`crate::Identity`]. A [`Scope::Cgroup`] needs it.
    pub labels: bool,
    /// Whether samples are so few that nothing is worth doing before one needs it.
    pub frugal: bool,
    /// The runtimes that the kernel's walker has from the start.
    pub runtimes: Set,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            children: true,
            table_bytes: 20 << 20,
            labels: false,
            frugal: false,
            runtimes: Set::ALWAYS_LOADED,
        }
    }
}

impl Options {
    /// The defaults, with a timer for `hertz` samples in each second of CPU time.
    pub fn at(hertz: u32) -> Self {
        Self { events: vec![Trigger::timer(hertz)], ..Self::default() }
    }

    /// The defaults for a sampler that is left on: little memory, and few wake-ups.
    pub fn continuous() -> Self {
        // More CPUs run more programs.
        let table_bytes = crate::perf::possible_cpus().len().clamp(4, 16) << 20;
        Self { table_bytes, labels: true, frugal: true, ..Self::default() }
    }

    /// Adds an event. Panics if there are [`MAX_EVENTS`] already.
    pub fn add(&mut self, trigger: Trigger) -> EventId {
        assert!(self.events.len() < MAX_EVENTS, "too many events");
        self.events.push(trigger);
        EventId(self.events.len() as u32 - 1)
    }

    /// The timer's event, and its period.
    pub(crate) fn timer(&self) -> Option<(EventId, Duration)> {
        self.numbered().find_map(|(event, trigger)| match trigger {
            Trigger::Timer { period, .. } => Some((event, *period)),
            _ => None,
        })
    }

    /// The same for the ptrace back end, which has nothing but a timer.
    pub(crate) fn only_timer(&self) -> Result<(EventId, Duration), Error> {
        let timer = self.timer().filter(|_| self.events.len() == 1);
        timer.ok_or_else(|| self.needs_bpf().map_or(Error::OnlyTimer, Error::NeedsBpf))
    }

    /// The first event whose trigger `is_wanted`.
    pub(crate) fn event_of(
        &self,
        is_wanted: impl Fn(&Trigger) -> bool,
    ) -> Option<(EventId, &Trigger)> {
        self.numbered().find(|(_, trigger)| is_wanted(trigger))
    }

    /// The event of waits, and the shortest that is reported.
    pub(crate) fn waits(&self) -> Option<(EventId, Duration)> {
        self.numbered().find_map(|(event, trigger)| match trigger {
            Trigger::Waits { shortest } => Some((event, *shortest)),
            _ => None,
        })
    }

    /// Whether an event can come at any moment, and so needs scratch memory for probes.
    pub(crate) fn has_probes(&self) -> bool {
        use Trigger::{Tasks, Timer, Waits, Wakers};
        !self.events.iter().all(|it| matches!(it, Timer { .. } | Waits { .. } | Wakers | Tasks))
    }

    /// The mean bytes between the samples of allocations, if those are recorded.
    pub(crate) fn allocation_interval(&self) -> Option<u32> {
        self.events.iter().find_map(|trigger| match trigger {
            Trigger::Allocations { interval } => Some(*interval),
            _ => None,
        })
    }

    /// The first thing that it asks for and that only the BPF back end can do.
    pub(crate) fn needs_bpf(&self) -> Option<&'static str> {
        self.events.iter().find_map(Trigger::needs_bpf)
    }

    pub(crate) fn numbered(&self) -> impl Iterator<Item = (EventId, &Trigger)> {
        (0..).map(EventId).zip(&self.events)
    }
}
