//! What every back end offers, and the choice between them.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::process::{Child, Command};
use std::time::Duration;

use unspool_binary::DebugSearch;

use crate::bpf::Bpf;
use crate::events::EventSampler;
use crate::perf::StackCopier;
use crate::polling::Poller;
use crate::{Error, Report};

/// What to measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Time on a CPU.
    Cpu,
    /// Time off a CPU.
    OffCpu,
    /// Both.
    Wall,
}

/// How stacks are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// Walked in the kernel.
    Bpf,
    /// Copied by `perf_event_open`, and walked afterwards.
    Perf,
    /// Walked while the thread is stopped.
    Ptrace,
}

impl Backend {
    /// All of them, best first.
    pub const ALL: [Self; 3] = [Self::Bpf, Self::Perf, Self::Ptrace];
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bpf => "bpf",
            Self::Perf => "perf",
            Self::Ptrace => "ptrace",
        })
    }
}

/// How to sample.
#[derive(Clone, Debug)]
pub struct Options {
    /// What to measure.
    pub mode: Mode,
    /// The CPU time from one sample of a thread to the next.
    pub period: Duration,
    /// Shorter waits are only added up.
    pub min_wait: Duration,
    /// The kernel memory for rule tables: a multiple of the page size.
    pub table_bytes: usize,
}

impl Options {
    /// The defaults for `hertz` samples in each second of CPU time.
    pub fn at(hertz: u32) -> Self {
        let period = Duration::from_secs(1) / hertz;
        Self { mode: Mode::Cpu, period, min_wait: Duration::ZERO, table_bytes: 32 << 20 }
    }
}

/// What a recording lacks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    /// Samples that were due and could not be delivered.
    pub samples: u64,
    /// The sum of the waits that were shorter than [`Options::min_wait`].
    pub short_waits: Duration,
}

/// Samples processes, and everything that they start.
pub trait Sampler {
    /// Starts `command`, and samples it from its first instruction if `at_once`.
    fn launch(&mut self, command: Command, at_once: bool) -> Result<Child, Error>;

    /// Follows a running process.
    fn attach(&mut self, pid: u32) -> Result<(), Error>;

    /// Starts the samples, if a launch has not. Returns when they began.
    fn start(&mut self) -> Result<u64, Error>;

    /// Ends the samples for good. Those already taken can still be collected.
    fn stop(&mut self);

    /// Sleeps until there is work, one of `others` is readable, a signal comes, or `limit` passes.
    fn wait(&mut self, limit: Duration, others: &[BorrowedFd<'_>]);

    /// Passes on what is waiting. Returns whether there is more.
    fn collect(&mut self, sink: &mut dyn FnMut(Report<'_>)) -> bool;

    /// Whether any process that is being followed has not exited.
    fn any_running(&self) -> bool;

    /// What is missing so far.
    fn losses(&self) -> Losses;

    /// What this back end cannot see, if anything, as a clause.
    fn limits(&self) -> Option<&'static str>;
}

/// Gets one back end ready. Fails here if this machine or this user cannot run it.
pub fn open(
    backend: Backend,
    options: &Options,
    search: &DebugSearch,
) -> Result<Box<dyn Sampler>, Error> {
    Ok(match backend {
        Backend::Bpf => Box::new(EventSampler::new(backend, Box::new(Bpf::new(options)?), search)?),
        _ if options.mode != Mode::Cpu => return Err(Error::NeedsBpf),
        Backend::Perf => {
            Box::new(EventSampler::new(backend, Box::new(StackCopier::new(options)?), search)?)
        }
        Backend::Ptrace => Box::new(Poller::new(options, search)?),
    })
}

/// Gets the best back end that works ready. If that is not BPF, also returns one line that says
/// what is lost, and how to get it.
pub fn open_best(
    options: &Options,
    search: &DebugSearch,
) -> Result<(Box<dyn Sampler>, Option<String>), Error> {
    let obstacle = match open(Backend::Bpf, options, search) {
        Err(Error::Unavailable(_, obstacle)) if options.mode == Mode::Cpu => obstacle,
        result => return Ok((result?, None)),
    };
    for backend in [Backend::Perf, Backend::Ptrace] {
        let sampler = match open(backend, options, search) {
            Err(Error::Unavailable(..)) => continue,
            result => result?,
        };
        let (limits, cause, fix) =
            (sampler.limits().unwrap_or_default(), obstacle.cause, obstacle.fix);
        return Ok((
            sampler,
            Some(format!("{cause}, so sampling with {backend}: {limits}. For BPF, {fix}")),
        ));
    }
    Err(Error::Unavailable(Backend::Bpf, obstacle))
}
