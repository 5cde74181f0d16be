//! The sampler that the kernel drives: a source's samples and perf's records, merged in order of time.

mod attach;
mod chosen;
mod finish;
mod kernel_frames;
mod source;
mod tasks;
mod wide;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::BorrowedFd;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use unspool_binary::DebugSearch;
use unspool_unwind::Miss;

use self::chosen::Chosen;
use self::kernel_frames::KernelFrames;
pub use self::source::{Raw, RawMessage, RawSample, Source, Target, Toll};
use self::tasks::TaskSampler;
use self::wide::Wide;
use crate::perf::{Change, Event, Sideband};
use crate::processes::Processes;
use crate::{
    Backend, Error, LiveBlocks, Losses, MAX_EVENTS, Machine, Options, Probe, Program, Report,
    Sampler, Scope, Trigger, clock, host,
};

/// However often it is woken, the sampler makes no more than one round in this time.
const SHORTEST_ROUND: Duration = Duration::from_micros(500);

pub struct EventSampler {
    source: Box<dyn Source>,
    sideband: Sideband,
    processes: Processes,
    /// Present if children are left out: the only processes that are sampled.
    chosen: Option<Chosen>,
    kernel_frames: KernelFrames,
    /// Present if a cgroup or the whole machine is sampled.
    wide: Option<Wide>,
    /// Present if suspended tasks are sampled.
    tasks: Option<TaskSampler>,
    is_frugal: bool,
    started: Option<u64>,
    has_stopped: bool,
    /// What has been read, and is too recent to be put in order.
    events: Vec<Event>,
    records: Vec<Raw>,
    /// Those published in the last round. The records of an `exec` come a moment before the kernel
    /// notes it, which can make that table stale, so each is published once more.
    to_confirm: FxHashSet<u32>,
    /// Those published in the last round that have an interpreter.
    interpreted: Vec<u32>,
    /// For each event, the records whose process was never seen.
    orphans: [u64; MAX_EVENTS],
    /// How many walks the kernel has left to user space, for each cause.
    misses: BTreeMap<Miss, u64>,
    last_round: Instant,
    horizon: u64,
    is_behind: bool,
}

impl EventSampler {
    /// `source` is asked for last, so that another thread can be getting it ready.
    pub fn new(
        backend: Backend,
        options: &Options,
        search: &DebugSearch,
        source: impl FnOnce() -> Result<Box<dyn Source>, Error>,
    ) -> Result<Self, Error> {
        let refused = |error| Error::Unavailable(backend, Machine::read().explain_perf(&error));
        // The first event on a machine waits until every CPU has passed through the scheduler.
        let sideband = Sideband::new(options.frugal);
        let mut processes = Processes::new(options, search);
        if backend == Backend::Bpf && !options.frugal {
            processes.compile_c_library();
        }
        Ok(Self {
            source: source()?,
            sideband: sideband.map_err(refused)?,
            processes,
            chosen: (!options.children).then(Chosen::default),
            kernel_frames: KernelFrames::new(),
            wide: None,
            tasks: options.event_of(|it| *it == Trigger::Tasks).map(|it| TaskSampler::new(it.0)),
            is_frugal: options.frugal,
            started: None,
            has_stopped: false,
            events: Vec::new(),
            records: Vec::new(),
            to_confirm: FxHashSet::default(),
            interpreted: Vec::new(),
            orphans: [0; MAX_EVENTS],
            misses: BTreeMap::new(),
            last_round: Instant::now(),
            horizon: 0,
            is_behind: false,
        })
    }

    /// The processes that changed in the last round, and have an interpreter.
    pub fn interpreted(&self) -> &[u32] {
        &self.interpreted
    }

    /// Whether samples of this process can still come.
    pub fn knows(&self, pid: u32) -> bool {
        self.processes.get(pid).is_some()
    }

    fn apply(&mut self, event: Event, sink: &mut dyn FnMut(Report<'_>)) {
        let (time, pid) = (event.time, event.pid);
        let (is_exec, was_running) =
            (matches!(event.change, Change::Exec(_)), self.processes.is_running(pid));
        let mut end = |processes: &Processes| {
            let process = processes.get(pid).filter(|process| !process.is_unspool);
            sink(Report::End { time, pid, ran: process.map(|it| (&*it.program, &it.code.space)) });
        };
        if was_running && is_exec {
            end(&self.processes);
        }
        self.processes.apply(event);
        if was_running && !is_exec && !self.processes.is_running(pid) {
            end(&self.processes);
        }
    }

    /// Brings the source's tables up to `horizon`.
    fn publish(&mut self, horizon: u64) {
        self.interpreted.clear();
        let changed = self.processes.take_changed();
        for &pid in changed.union(&self.to_confirm) {
            match self.processes.is_running(pid).then(|| self.processes.up_to_date(pid)).flatten() {
                Some(process) => {
                    self.source.publish(pid, &process.code.space, horizon);
                    let descriptors = process.code.descriptors();
                    self.interpreted.extend(descriptors.map(|_| pid));
                    self.source.publish_interpreters(pid, descriptors);
                }
                None => self.source.forget(pid),
            }
        }
        if !self.is_frugal {
            self.to_confirm = changed;
        }
        while let Some(pid) = self.processes.pop_dead(horizon) {
            self.source.remove_probes(pid);
            self.source.forget(pid);
        }
    }
}

impl Drop for EventSampler {
    fn drop(&mut self) {
        for (cause, count) in &self.misses {
            tracing::debug!("misses because {cause}: {count}");
        }
    }
}

impl Sampler for EventSampler {
    fn launch(&mut self, command: Command, at_once: bool) -> Result<Child, Error> {
        self.launch_from_thread(command, at_once)
    }

    fn attach(&mut self, scope: &Scope) -> Result<(), Error> {
        match scope {
            Scope::Processes(pids) => {
                let pids = pids.iter().map(|&pid| host::process_of(pid));
                let pids: BTreeSet<_> = pids.collect::<Result<_, _>>()?;
                self.follow_family(&Vec::from_iter(pids))
            }
            Scope::Cgroup(path) => self.watch(Some(path)),
            Scope::Machine => self.watch(None),
        }
    }

    fn add_probe(&mut self, probe: Probe<'_>) -> Result<(), Error> {
        self.source.add_probe(probe)
    }

    fn live_blocks(&self) -> Option<LiveBlocks> {
        self.source.live_blocks()
    }

    fn preload(&mut self, pid: u32) {
        if let Some(process) = self.processes.get(pid) {
            self.source.preload(&process.code.space);
        }
    }

    fn is_loading(&self) -> bool {
        self.source.is_loading()
    }

    fn horizon(&self) -> u64 {
        self.horizon
    }

    fn programs(&self) -> Vec<Arc<Program>> {
        self.processes.programs()
    }

    fn start(&mut self) -> Result<u64, Error> {
        if let Some(time) = self.started {
            return Ok(time);
        }
        // With the tables in place first, few samples miss.
        self.collect(&mut |_| {});
        let time = *self.started.insert(clock::now());
        self.source.start(true).map(|()| time)
    }

    fn stop(&mut self) {
        self.has_stopped = true;
        self.source.stop();
        self.sideband.drain(&mut self.events);
        self.sideband.close();
    }

    fn wait(&mut self, limit: Duration, others: &[BorrowedFd<'_>]) {
        if self.is_behind || self.source.work_ahead() {
            return;
        }
        let tasks = self.tasks.as_ref().filter(|_| self.started.is_some() && !self.has_stopped);
        let limit = tasks.map_or(limit, |tasks| limit.min(tasks.until_due()));
        if self.to_confirm.is_empty() {
            let own = self.source.wakers().into_iter().chain(self.sideband.wakers());
            host::poll(own.chain(others.iter().copied()), limit);
        }
        std::thread::sleep(SHORTEST_ROUND.saturating_sub(self.last_round.elapsed()));
    }

    fn collect(&mut self, sink: &mut dyn FnMut(Report<'_>)) -> bool {
        self.last_round = Instant::now();
        // All that happened before this moment is in the rings by now.
        let mut horizon = clock::now();
        self.is_behind = self.source.drain(&mut self.records);
        self.sideband.drain(&mut self.events);
        let unspool = std::process::id();
        self.records.retain(|record| record.pid() != unspool);
        if let Some(chosen) = &mut self.chosen {
            chosen.sift(&mut self.records, &mut self.events);
            chosen.read_clocks(self.started.is_some() && !self.has_stopped);
        }
        self.discover();
        self.records.sort_by_key(Raw::time);
        self.events.sort_by_key(|event| event.time);
        if self.is_behind {
            horizon = horizon.min(self.records.last().map_or(0, Raw::time));
        }

        let due_events = self.events.partition_point(|event| event.time < horizon);
        let due_records = self.records.partition_point(|record| record.time() <= horizon);
        let mut events = self.events.drain(..due_events).collect::<Vec<_>>().into_iter().peekable();
        for record in self.records.drain(..due_records).collect::<Vec<_>>() {
            while let Some(event) = events.next_if(|event| event.time <= record.time()) {
                self.apply(event, sink);
            }
            self.report(record, sink);
        }
        events.for_each(|event| self.apply(event, sink));
        self.recapture();
        self.processes.recover();
        self.keep_up(horizon);
        self.publish(horizon);
        if let (Some(tasks), Some(started), false) =
            (&mut self.tasks, self.started, self.has_stopped)
        {
            tasks.look(&mut self.processes, started, sink);
        }
        self.horizon = horizon;
        self.is_behind || !self.records.is_empty() || !self.events.is_empty()
    }

    fn any_running(&self) -> bool {
        self.wide.as_ref().map_or_else(|| self.processes.any_running(), Wide::exists)
    }

    fn trim(&mut self) {
        self.processes.trim();
        self.source.trim();
        self.kernel_frames.forget_names();
    }

    fn kernel_name(&self, address: u64) -> Option<String> {
        self.kernel_frames.name(address, |address| self.source.kernel_name(address))
    }

    fn cpu_time(&self) -> Option<Duration> {
        // A CPU's timer counts idle time too, but it misses no short life.
        let counted = self.source.cpu_time().filter(|_| self.wide.is_none())?;
        Some(self.chosen.as_ref().map_or(counted, |chosen| chosen.cpu_time))
    }

    fn losses(&self) -> Losses {
        let mut losses = self.source.losses();
        for (loss, orphans) in losses.by_event.iter_mut().zip(self.orphans) {
            loss.records += orphans;
        }
        if let Some(tasks) = &self.tasks {
            losses.by_event[tasks.event.index()].records += tasks.torn;
        }
        losses
    }

    fn limits(&self) -> Option<&'static str> {
        self.source.limits()
    }
}
