//! Sampling the tasks and goroutines that are suspended, while their process runs on.
//!
//! No event says that a task is suspended, so their lists are read from time to time. Each look
//! reads a random part of them, and weighs those up to stand for all.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_runtimes::{Glimpse, Scheduler, glimpse};
use unspool_target::own_pointer_auth_mask;

use crate::processes::{Process, Processes};
use crate::{EventId, Report, Sample, Thread, clock};

/// The mean time between looks, unless they cost too much.
const PERIOD: Duration = Duration::from_millis(20);
/// The pause after a look is at least this many times its CPU time.
const REST_FACTOR: u32 = 30;
/// How many of a scheduler's tasks one look reads.
const MOST_READ: usize = 96;
/// A runtime can take this many nanoseconds to start, before its silence is worth a warning.
const PATIENCE: u64 = 2_000_000_000;

pub struct TaskSampler {
    pub event: EventId,
    /// How many tasks changed while they were read.
    pub torn: u64,
    /// When the last look was, and when the next is due.
    last: u64,
    next: u64,
    /// By the serial of each one's program.
    programs: FxHashMap<u64, Known>,
}

struct Known {
    schedulers: Vec<Box<dyn Scheduler>>,
    first_seen: u64,
    /// When the schedulers are looked for again, since a program sets them up as it goes.
    search_at: u64,
    /// That of its address space at the last search.
    revision: u64,
    has_warned: bool,
}

impl TaskSampler {
    pub fn new(event: EventId) -> Self {
        Self { event, torn: 0, last: 0, next: 0, programs: FxHashMap::default() }
    }

    pub fn until_due(&self) -> Duration {
        Duration::from_nanos(self.next.saturating_sub(clock::now()))
    }

    /// Takes a look, if one is due. Sampling began at the time `started`.
    pub fn look(
        &mut self,
        processes: &mut Processes,
        started: u64,
        sink: &mut dyn FnMut(Report<'_>),
    ) {
        let (now, cpu_before) = (clock::now(), clock::own_cpu_time());
        if now < self.next {
            return;
        }
        let elapsed = now - std::mem::replace(&mut self.last, now).max(started);
        let mut known = std::mem::take(&mut self.programs);
        for program in processes.programs() {
            let process =
                processes.is_running(program.pid).then(|| processes.up_to_date(program.pid));
            let Some(process) = process.flatten() else { continue };
            let new = Known {
                schedulers: Vec::new(),
                first_seen: now,
                search_at: 0,
                revision: 0,
                has_warned: false,
            };
            let mut own = known.remove(&program.serial).unwrap_or(new);
            own.search(process, now);
            // A process that is new has not lived through all of the pause.
            let age = program.started.elapsed().map_or(elapsed, |age| age.as_nanos() as u64);
            for scheduler in &mut own.schedulers {
                self.read(&mut **scheduler, process, (now, elapsed.min(age)), sink);
            }
            self.programs.insert(program.serial, own);
        }
        // The pause is random, so that it keeps step with nothing in the program.
        let pause = PERIOD.max((clock::own_cpu_time() - cpu_before) * REST_FACTOR);
        self.next = clock::now() + pause.mul_f64(0.5 + fastrand::f64()).as_nanos() as u64;
    }

    fn read(
        &mut self,
        scheduler: &mut dyn Scheduler,
        process: &mut Process,
        (time, elapsed): (u64, u64),
        sink: &mut dyn FnMut(Report<'_>),
    ) {
        let all = scheduler.list(&process.memory);
        let count = all.len() as u64;
        let chosen = fastrand::choose_multiple(all, MOST_READ);
        let weight = elapsed * count / chosen.len().max(1) as u64;
        let live = (&process.memory as _, own_pointer_auth_mask());
        for Glimpse { parked, stack, .. } in glimpse(scheduler, &chosen, &mut process.code, live) {
            let Some(user) = &stack else {
                self.torn += 1;
                continue;
            };
            let name = Arc::from(format!("[{}s]", parked.kind));
            sink(Report::Sample(Sample {
                time,
                thread: Thread { tid: 0, name: &name, ..process.thread(0) },
                read_at: time,
                event: self.event,
                weight,
                key: elapsed,
                space: &process.code.space,
                kernel: &[],
                user,
                finished_in_kernel: false,
                labels: &[],
            }));
        }
    }
}

impl Known {
    fn search(&mut self, process: &mut Process, now: u64) {
        let revision = process.code.space.revision();
        if std::mem::replace(&mut self.revision, revision) == revision && now < self.search_at {
            return;
        }
        let age = now - self.first_seen;
        self.search_at = now + age;
        self.schedulers.clear();
        for found in process.code.schedulers(&process.memory) {
            match found {
                Ok(scheduler) => self.schedulers.extend(scheduler.has_tasks().then_some(scheduler)),
                Err(problem)
                    if age > PATIENCE && !std::mem::replace(&mut self.has_warned, true) =>
                {
                    tracing::warn!("{problem}");
                }
                Err(_) => {}
            }
        }
    }
}
