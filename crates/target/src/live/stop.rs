//! Holding threads still, in a way that cannot leave them so.
//!
//! A thread of ours seizes them, and lets go by exiting. The kernel then does what it does when
//! unspool is killed: it resumes each one, delivers the signal that it was about to take, and
//! puts back a job-control stop. That also frees a thread that never stopped, which
//! `PTRACE_DETACH` cannot. No stop is collected with `wait`, since that discards its signal.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Process, ptrace};
use crate::{Error, Registers, State};

/// How long the others wait for a thread in uninterruptible sleep.
const SLEEPER_PATIENCE: Duration = Duration::from_millis(10);
/// How long they wait for any other thread, which needs a turn on a processor to stop.
const PATIENCE: Duration = Duration::from_secs(2);

/// Threads that are held still until this is dropped.
///
/// Meanwhile, a `wait` elsewhere in unspool for one of them would collect its stop.
#[derive(Debug, Default)]
pub struct Stopped {
    held: Held,
    tracer: Option<(mpsc::Sender<()>, JoinHandle<u32>)>,
}

#[derive(Debug, Default)]
struct Held {
    threads: BTreeMap<u32, Option<Registers>>,
    since: Option<Instant>,
}

impl Stopped {
    /// Stops the `wanted` threads of `process`, those that start meanwhile too.
    pub fn new(
        process: Process,
        wanted: impl Fn(u32) -> bool + Send + 'static,
    ) -> Result<Self, Error> {
        let (report, reported) = mpsc::channel();
        let (release, released) = mpsc::channel();
        let tracer = thread::Builder::new().name("tracer".into()).spawn(move || {
            let _ = report.send(stop(process, &wanted));
            let _ = released.recv();
            own_tid()
        })?;
        let mut stopped = Self { held: Held::default(), tracer: Some((release, tracer)) };
        stopped.held = loop {
            match reported.recv_timeout(Duration::from_millis(100)) {
                Ok(held) => break held?,
                Err(RecvTimeoutError::Timeout) => unblock_exec(process),
                Err(RecvTimeoutError::Disconnected) => panic!("the tracer has failed"),
            }
        };
        Ok(stopped)
    }

    /// Each thread that is held, and its registers. One in uninterruptible sleep has none, but
    /// it cannot run its own code either.
    pub fn threads(&self) -> &BTreeMap<u32, Option<Registers>> {
        &self.held.threads
    }

    /// Lets the threads go, and returns how long they were held.
    pub fn resume(mut self) -> Duration {
        self.release();
        self.held.since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    fn release(&mut self) {
        let Some((release, tracer)) = self.tracer.take() else { return };
        drop(release);
        // `join` returns a moment before the kernel detaches, and the next stop must come after.
        if let Ok(tid) = tracer.join() {
            let (task, start) = (format!("/proc/self/task/{tid}"), Instant::now());
            // Under a debugger of its own, the tracer stays listed until that one collects it.
            while Path::new(&task).exists() && start.elapsed() < PATIENCE {
                thread::sleep(Duration::from_micros(10));
            }
        }
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        self.release();
    }
}

fn stop(process: Process, wanted: &dyn Fn(u32) -> bool) -> Result<Held, Error> {
    let (mut held, mut seen) = (Held::default(), HashSet::new());
    loop {
        let mut seized = Vec::new();
        let listed = process.threads().map_err(|error| process.explain(error))?;
        for tid in listed.into_iter().filter(|&tid| wanted(tid) && seen.insert(tid)) {
            if seize(process, tid)? {
                seized.push(tid);
            }
        }
        if seized.is_empty() {
            return Ok(held);
        }
        let since = *held.since.get_or_insert_with(Instant::now);
        seized.retain(|&tid| ptrace::interrupt(tid).is_ok());
        await_stops(process, seized, &mut held);
        // Threads that each start another and exit can stay ahead of us for ever.
        if since.elapsed() > PATIENCE {
            return Ok(held);
        }
    }
}

/// Whether `tid` was still there to seize.
fn seize(process: Process, tid: u32) -> Result<bool, Error> {
    // In `exec`, a thread takes over the ID of the main one, which is briefly a zombie.
    let mut attempts = 0;
    loop {
        let Err(error) = ptrace::seize(tid) else { return Ok(true) };
        attempts += 1;
        match process.tracer_of(tid) {
            _ if process.state_of(tid) == State::Exited => return Ok(false),
            Some(Error::AlreadyTraced { pid, .. }) if pid == own_tid() => return Ok(true),
            Some(traced) => return Err(traced),
            None if attempts == 4 => return Err(process.explain(error)),
            None => {}
        }
    }
}

fn own_tid() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get() as u32
}

fn await_stops(process: Process, mut pending: Vec<u32>, held: &mut Held) {
    let start = Instant::now();
    while !pending.is_empty() {
        thread::sleep((start.elapsed() / 8).max(Duration::from_micros(10)));
        let waited = start.elapsed();
        pending.retain(|&tid| {
            if let Some((registers, call)) = ptrace::registers(tid) {
                call.inspect(|call| ptrace::resume_interrupted_wait(tid, &registers, call));
                held.threads.insert(tid, Some(registers));
                return false;
            }
            match (waited > SLEEPER_PATIENCE).then(|| process.state_of(tid)) {
                Some(State::Exited) => false,
                state if state == Some(State::Uninterruptible) || waited > PATIENCE => {
                    held.threads.insert(tid, None);
                    false
                }
                _ => true,
            }
        });
    }
}

/// A thread in `exec` waits for the others to be collected by their tracer, while it holds the
/// lock that the tracer needs to seize it.
fn unblock_exec(process: Process) {
    let threads = process.threads().unwrap_or_default().into_iter();
    let has_ended = |&tid: &u32| tid != process.pid && process.state_of(tid) == State::Exited;
    threads.filter(has_ended).for_each(ptrace::reap);
}
