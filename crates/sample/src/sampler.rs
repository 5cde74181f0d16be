//! What every back end offers, and the choice between them.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use unspool_binary::DebugSearch;

use crate::blend::Blend;
use crate::bpf::{Bpf, Programs};
use crate::events::EventSampler;
use crate::perf::{self, StackCopier};
use crate::polling::Poller;
use crate::{Error, LiveBlocks, Losses, Options, Probe, Program, Report, Scope, host};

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

/// Samples processes, and everything that they start.
pub trait Sampler {
    /// Starts `command`, and samples it from its first instruction if `at_once`.
    fn launch(&mut self, command: Command, at_once: bool) -> Result<Child, Error>;

    /// Follows what is running already.
    fn attach(&mut self, scope: &Scope) -> Result<(), Error>;

    /// Reports each time that a probe fires, until [`Self::stop`]. Adding one again changes nothing.
    fn add_probe(&mut self, _probe: Probe<'_>) -> Result<(), Error> {
        Err(Error::NeedsBpf("use probes"))
    }

    /// The sampled blocks that have not been freed, if allocations are recorded.
    fn live_blocks(&self) -> Option<LiveBlocks> {
        None
    }

    /// Starts to load what a process needs for its stacks to be walked in the kernel. It goes by
    /// the mappings as of [`Self::horizon`].
    fn preload(&mut self, _pid: u32) {}

    /// Whether [`Self::wait`] still has tables to load.
    fn is_loading(&self) -> bool {
        false
    }

    /// Everything before this time has been collected.
    fn horizon(&self) -> u64 {
        crate::now()
    }

    /// What each process that a probe can fire in is running.
    fn programs(&self) -> Vec<Arc<Program>> {
        Vec::new()
    }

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

    /// For long runs: frees what has not been used lately.
    fn trim(&mut self);

    /// What the kernel prints for `%ps` and this address, if this back end can ask it.
    fn kernel_name(&self, _address: u64) -> Option<String> {
        None
    }

    /// All the CPU time that the targets have used while they were sampled, if the samples can
    /// fall short of it.
    fn cpu_time(&self) -> Option<Duration> {
        None
    }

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
        Backend::Bpf => Box::new(open_bpf(options, search)?),
        Backend::Perf => Box::new(open_perf(options, search)?),
        Backend::Ptrace => Box::new(Poller::new(options, search)?),
    })
}

fn open_bpf(options: &Options, search: &DebugSearch) -> Result<EventSampler, Error> {
    options.timer().map_or(Ok(()), |(_, period)| perf::check_rate(period))?;
    host::reserve_descriptors();
    std::thread::scope(|scope| {
        let programs = host::meanwhile(scope, || Programs::load(options));
        EventSampler::new(Backend::Bpf, options, search, || {
            Ok(Box::new(Bpf::new(programs()?, options)?))
        })
    })
}

fn open_perf(options: &Options, search: &DebugSearch) -> Result<EventSampler, Error> {
    EventSampler::new(Backend::Perf, options, search, || Ok(Box::new(StackCopier::new(options)?)))
}

/// Gets the best back end that works ready. If that is not BPF, also returns one line that says
/// what is lost, and how to get it.
pub fn open_best(
    options: &Options,
    search: &DebugSearch,
) -> Result<(Box<dyn Sampler>, Option<String>), Error> {
    let obstacle = match open(Backend::Bpf, options, search) {
        Err(Error::Unavailable(_, obstacle)) if options.needs_bpf().is_none() => obstacle,
        result => return Ok((result?, None)),
    };
    let perf = if_available(open_perf(options, search))?;
    let children = options.children && perf.is_none();
    let ptrace = match options.only_timer() {
        Ok(_) => if_available(Poller::new(&Options { children, ..options.clone() }, search))?,
        Err(_) => None,
    };
    let (backend, sampler): (_, Box<dyn Sampler>) = match (perf, ptrace) {
        (Some(perf), Some(ptrace)) => (Backend::Perf, Box::new(Blend::new(perf, ptrace))),
        (Some(perf), None) => (Backend::Perf, Box::new(perf)),
        (None, Some(ptrace)) => (Backend::Ptrace, Box::new(ptrace)),
        (None, None) => return Err(Error::Unavailable(Backend::Bpf, obstacle)),
    };
    let (limits, cause, fix) = (sampler.limits().unwrap_or_default(), obstacle.cause, obstacle.fix);
    Ok((sampler, Some(format!("{cause}, so sampling with {backend}: {limits}. For BPF, {fix}"))))
}

fn if_available<T>(opened: Result<T, Error>) -> Result<Option<T>, Error> {
    match opened {
        Err(Error::Unavailable(..)) => Ok(None),
        opened => opened.map(Some),
    }
}
