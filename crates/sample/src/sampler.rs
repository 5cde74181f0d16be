//! The sampler: a back end's samples and perf's records, merged in order of time.

mod attach;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use unspool_binary::DebugSearch;
use unspool_unwind::{AddressSpace, End, Reason, Stack};

use crate::backend::{Backend, RawSample};
use crate::bpf::Bpf;
use crate::perf::{self, Event, Sideband};
use crate::processes::Processes;
use crate::scripts::Scripts;
use crate::{Error, Program, clock};

/// The most frames in a sample's user stack: `MAX_USER_FRAMES` in `bpf/shared.h`.
const MAX_FRAMES: usize = 4096;
/// However often it is woken, the sampler makes no more than one round in this time.
const SHORTEST_ROUND: Duration = Duration::from_micros(500);

/// How to sample.
#[derive(Clone, Debug)]
pub struct Options {
    /// The CPU time from one sample of a thread to the next.
    pub period: Duration,
    /// The kernel memory for rule tables: a multiple of 64 KiB.
    pub table_bytes: usize,
}

impl Options {
    /// The defaults for `hertz` samples in each second of CPU time.
    pub fn at(hertz: u32) -> Self {
        Self { period: Duration::from_secs(1) / hertz, table_bytes: 16 << 20 }
    }
}

/// One thread's stacks at one moment.
pub struct Sample<'a> {
    /// When it was taken, in nanoseconds of `CLOCK_MONOTONIC`.
    pub time: u64,
    /// What its process was running.
    pub program: &'a Arc<Program>,
    /// The code that was mapped then.
    pub space: &'a AddressSpace,
    /// The thread's ID.
    pub tid: u32,
    /// The thread's name.
    pub thread_name: &'a Arc<str>,
    /// The kernel's frames, leaf first. All but the first are return addresses.
    pub kernel: &'a [u64],
    /// The user frames. A thread that is exiting, or between two programs, has none.
    pub user: &'a Stack,
    /// Whether the walk needed no help from user space.
    pub finished_in_kernel: bool,
}

/// Samples processes, and everything that they start.
pub struct Sampler {
    backend: Box<dyn Backend>,
    sideband: Sideband,
    processes: Processes,
    scripts: Scripts,
    period: Duration,
    timers: Vec<OwnedFd>,
    /// When a command was started whose timers run from its `exec`.
    launched_at: Option<u64>,
    /// What has been read, and is too recent to be put in order.
    events: Vec<Event>,
    samples: Vec<RawSample>,
    /// Samples whose process was never seen.
    orphans: u64,
    last_round: Instant,
    is_behind: bool,
}

impl Sampler {
    /// Gets ready to sample. Fails here if this machine or this user cannot.
    pub fn new(options: &Options, search: &DebugSearch) -> Result<Self, Error> {
        perf::check_rate(options.period)?;
        Ok(Self {
            backend: Box::new(Bpf::new(options)?),
            sideband: Sideband::new().map_err(Error::Perf)?,
            processes: Processes::new(search),
            scripts: Scripts::default(),
            period: options.period,
            timers: Vec::new(),
            launched_at: None,
            events: Vec::new(),
            samples: Vec::new(),
            orphans: 0,
            last_round: Instant::now(),
            is_behind: false,
        })
    }

    /// The present time, on the clock of [`Sample::time`].
    pub fn now() -> u64 {
        clock::now()
    }

    /// The CPU time that each sample stands for.
    pub fn period(&self) -> Duration {
        self.period
    }

    /// Starts the samples, if a launch has not. Returns when they began.
    pub fn start(&mut self) -> Result<u64, Error> {
        if let Some(time) = self.launched_at {
            return Ok(time);
        }
        let time = clock::now();
        self.timers.iter().try_for_each(perf::enable).map_err(Error::Perf)?;
        Ok(time)
    }

    /// Ends the samples for good. Those already taken can still be collected.
    pub fn stop(&mut self) {
        self.timers.clear();
        self.sideband.drain(&mut self.events);
        self.sideband.close();
    }

    /// Whether any process that is being followed has not exited.
    pub fn any_running(&self) -> bool {
        self.processes.any_running()
    }

    /// How many samples were taken and could not be delivered.
    pub fn lost(&self) -> u64 {
        self.backend.lost() + self.orphans
    }

    /// Sleeps until there is work, one of `others` is readable, a signal comes, or `limit` passes.
    pub fn wait(&mut self, limit: Duration, others: &[BorrowedFd<'_>]) {
        if self.is_behind || self.backend.work_ahead() {
            return;
        }
        let fds = self
            .backend
            .wakers()
            .into_iter()
            .chain(self.sideband.wakers())
            .chain(others.iter().copied());
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let _ = rustix::event::poll(&mut fds, Timespec::try_from(limit).ok().as_ref());
        std::thread::sleep(SHORTEST_ROUND.saturating_sub(self.last_round.elapsed()));
    }

    /// Passes waiting samples to `sink`. Returns whether more are waiting.
    pub fn collect(&mut self, sink: &mut dyn FnMut(Sample<'_>)) -> bool {
        self.last_round = Instant::now();
        // All that happened before this moment is in the rings by now.
        let mut horizon = clock::now();
        self.is_behind = self.backend.drain(&mut self.samples);
        self.sideband.drain(&mut self.events);
        self.samples.sort_by_key(|sample| sample.time);
        self.events.sort_by_key(|event| event.time);
        if self.is_behind {
            horizon = horizon.min(self.samples.last().map_or(0, |last| last.time));
        }

        let due_events = self.events.partition_point(|event| event.time < horizon);
        let due_samples = self.samples.partition_point(|sample| sample.time <= horizon);
        let mut events = self.events.drain(..due_events).collect::<Vec<_>>().into_iter().peekable();
        for sample in self.samples.drain(..due_samples).collect::<Vec<_>>() {
            while let Some(event) = events.next_if(|event| event.time <= sample.time) {
                self.processes.apply(event);
            }
            self.finish(sample, sink);
        }
        events.for_each(|event| self.processes.apply(event));

        for pid in self.processes.take_changed() {
            match self.processes.get(pid).filter(|_| self.processes.is_running(pid)) {
                Some(process) => {
                    self.backend.publish_interpreters(pid, self.scripts.descriptors(process));
                    self.backend.publish(pid, &process.space, horizon);
                }
                None => self.backend.forget(pid),
            }
        }
        while let Some(pid) = self.processes.pop_dead(horizon) {
            self.scripts.forget(pid);
            self.backend.forget(pid);
        }
        self.is_behind |= !self.samples.is_empty() || !self.events.is_empty();
        self.is_behind
    }

    fn finish(&mut self, raw: RawSample, sink: &mut dyn FnMut(Sample<'_>)) {
        let RawSample {
            time,
            pid,
            tid,
            kernel,
            mut frames,
            mappings_as_of,
            cursor,
            stack,
            mut reading,
        } = raw;
        if pid == std::process::id() {
            return;
        }
        // The record of its start can have been lost.
        if self.processes.get(pid).is_none() {
            let _ = self.processes.survey(pid, clock::now());
        }
        let Some(process) = self.processes.get(pid) else {
            self.orphans += 1;
            return;
        };
        let space = &process.space;

        // The kernel notices most changes itself. This catches the rest, and those that raced.
        let was_current = |frame: &unspool_unwind::Frame| {
            let region = space.region(frame.address().lookup());
            region.is_some_and(|region| region.since <= mappings_as_of.min(time))
        };
        let stale = frames.iter().position(|frame| !was_current(frame));
        let mut user = match (stale, cursor.end()) {
            (Some(first), _) => {
                frames.truncate(first);
                Stack::new(frames, End::Incomplete(Reason::UnknownMapping))
            }
            (None, Some(end)) => Stack::new(frames, end),
            (None, None) => {
                let known = frames.len();
                let scripts = (self.scripts.descriptors(process), &mut reading);
                let mut user = unspool_unwind::resume(
                    space, &cursor, &stack, frames, MAX_FRAMES, time, scripts,
                );
                self.backend.learn(space, user.frames.get(known..).unwrap_or_default());
                if user.end == End::Incomplete(Reason::UnreadableMemory) {
                    user.end = End::Incomplete(Reason::ShortCopy);
                }
                user
            }
        };
        let has_new_descriptors = self.scripts.add(process, &mut user, &reading);
        let finished_in_kernel = stale.is_none() && cursor.end().is_some();
        let (program, thread_name) = (&process.program, process.thread_name(tid));
        sink(Sample {
            time,
            program,
            space,
            tid,
            thread_name,
            kernel: &kernel,
            user: &user,
            finished_in_kernel,
        });

        if !finished_in_kernel || has_new_descriptors {
            self.processes.mark_changed(pid);
        }
        if user.end == End::Incomplete(Reason::UnknownMapping) {
            self.processes.survey_again(pid);
        }
    }
}
