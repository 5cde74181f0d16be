//! Holding threads still, without leaving them so and without changing what their calls return.
//!
//! A thread of ours, the tracer, stops those that run. Most that sleep are only watched, and are
//! stopped if they wake. The kernel resumes them all if unspool is killed. If unspool is
//! suspended, they are let go first.

mod finish;
mod own_signals;
mod tracer;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use self::own_signals::Deferral;
use self::tracer::Tracer;
use super::{Process, ptrace};
use crate::{Error, Registers, State};

/// What a hold needs of one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// Its registers, if it is running. It is of no interest once it sleeps.
    Sample,
    /// That it does not run. It is left alone for as long as it sleeps.
    Stillness,
    /// Its registers too. It is stopped even asleep, if its system call takes no harm.
    Registers,
}

/// Threads that are held still until this is dropped.
///
/// A `wait` elsewhere in unspool for one of them would report its stop. That can go on after the
/// drop, while a thread finishes a system call that its stop has cut short.
#[derive(Debug)]
pub struct Stopped {
    process: Process,
    held: Held,
    /// Asks for another look, and says whether to stop all the sleepers that can be.
    requests: Option<Sender<bool>>,
    /// Closes once the threads have been let go.
    reports: Receiver<Result<Held, Error>>,
    news: Arc<News>,
}

/// What the tracer reports after each look.
#[derive(Debug, Default)]
struct Held {
    threads: BTreeMap<u32, Option<Registers>>,
    /// For each thread that was left asleep, how often it had left the processor.
    sleepers: HashMap<u32, u64>,
    since: Option<Instant>,
}

/// What the tracer finds between two looks.
#[derive(Debug, Default)]
struct News {
    /// Some thread has run since the last report.
    is_disturbed: Arc<AtomicBool>,
    /// When it let go by itself, for a signal to unspool.
    released: std::sync::OnceLock<Instant>,
}

impl Stopped {
    /// Stops the `wanted` threads of `process`, those that start meanwhile too. One that sleeps in
    /// a system call that a stop would cut short is left alone, unless it wakes.
    pub fn new(
        process: Process,
        wanted: impl Fn(u32) -> bool + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Self::with(process, Arc::new(move |tid| wanted(tid).then_some(Need::Registers)))
    }

    /// Stops those of the threads `tids` that are using a processor.
    pub fn running(process: Process, tids: Vec<u32>) -> Result<Self, Error> {
        process.check_arch()?;
        Self::with(process, Arc::new(move |tid| tids.contains(&tid).then_some(Need::Sample)))
    }

    pub(crate) fn with(process: Process, needs: tracer::Needs) -> Result<Self, Error> {
        loop {
            let ((request, requests), (report, reports)) = (mpsc::channel(), mpsc::channel());
            let news = Arc::<News>::default();
            let tracer = Tracer::new(process, needs.clone(), news.clone(), Deferral::new()?);
            thread::Builder::new().name("tracer".into()).spawn(|| tracer.run(requests, report))?;
            let (held, requests) = (Held::default(), Some(request));
            let mut stopped = Self { process, held, requests, reports, news };
            if stopped.receive()? {
                return Ok(stopped);
            }
        }
    }

    /// Each thread that is held, and its registers. One that went into uninterruptible sleep just
    /// as it was stopped has none, but it cannot run its own code either.
    pub fn threads(&self) -> &BTreeMap<u32, Option<Registers>> {
        &self.held.threads
    }

    /// Whether the threads have been held throughout. They are let go early if unspool is suspended.
    pub fn is_intact(&self) -> bool {
        self.news.released.get().is_none()
    }

    /// Lets the threads go, and returns how long they were held.
    pub fn resume(mut self) -> Duration {
        self.release();
        let end = self.news.released.get().copied().unwrap_or_else(Instant::now);
        self.held.since.map_or(Duration::ZERO, |since| end.saturating_duration_since(since))
    }

    /// Looks at every thread again, and stops those that have woken. With `is_thorough`, it also
    /// stops every sleeper that can be. Returns whether the hold is intact.
    pub(crate) fn tighten(&mut self, is_thorough: bool) -> Result<bool, Error> {
        let _ = self.requests.as_ref().map(|requests| requests.send(is_thorough));
        self.receive()
    }

    /// How often a thread that was left asleep had left the processor, at the last look.
    pub(crate) fn switches_of(&self, tid: u32) -> Option<u64> {
        self.held.sleepers.get(&tid).copied()
    }

    /// A flag that is set as soon as some thread is seen to have run since the last look.
    pub(crate) fn disturbance(&self) -> Arc<AtomicBool> {
        self.news.is_disturbed.clone()
    }

    fn receive(&mut self) -> Result<bool, Error> {
        loop {
            match self.reports.recv_timeout(Duration::from_millis(100)) {
                Ok(held) => return held.map(|held| self.held = held).map(|()| true),
                Err(RecvTimeoutError::Timeout) => unblock_exec(self.process),
                Err(RecvTimeoutError::Disconnected) => {
                    assert!(!self.is_intact(), "the tracer has failed");
                    return Ok(false);
                }
            }
        }
    }

    fn release(&mut self) {
        self.requests = None;
        while self.reports.recv().is_ok() {}
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        self.release();
    }
}

impl News {
    fn set_disturbed(&self, is_disturbed: bool) {
        self.is_disturbed.store(is_disturbed, Ordering::Relaxed);
    }
}

/// A thread in `exec` waits for the others to be collected by their tracer, while it holds the
/// lock that the tracer needs to seize it.
fn unblock_exec(process: Process) {
    let threads = process.threads().unwrap_or_default().into_iter();
    let has_ended = |&tid: &u32| tid != process.pid && process.state_of(tid) == State::Exited;
    threads.filter(has_ended).for_each(ptrace::reap);
}

fn own_tid() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get() as u32
}

/// Sleeps between two polls, for longer the longer the wait has been.
fn nap(since: Instant) {
    thread::sleep((since.elapsed() / 8).clamp(Duration::from_micros(10), Duration::from_millis(2)));
}
