//! The thread of ours that stops the others, and watches those that it leaves asleep.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use unspool_binary::Arch;

use super::finish::{self, Halted, Lingering};
use super::own_signals::{self, Deferral};
use super::watch::{Verdict, Watch};
use super::{Held, Need, News, nap, own_tid};
use crate::live::{Process, ptrace};
use crate::{Error, Registers, State};

/// How long the others wait for a thread that has gone into uninterruptible sleep.
const SLEEPER_PATIENCE: Duration = Duration::from_millis(10);
/// How long they wait for any other thread, which needs a turn on a processor to stop.
const PATIENCE: Duration = Duration::from_secs(2);
/// The time between two rounds of watching, and how many quiet sleepers each round looks at.
const ROUND: Duration = Duration::from_millis(1);
const SLEEPERS_PER_ROUND: usize = 16;

/// What is needed of each thread, by its ID.
pub type Needs = Arc<dyn Fn(u32) -> Option<Need> + Send + Sync>;

pub struct Tracer {
    process: Process,
    needs: Needs,
    news: Arc<News>,
    deferral: Deferral,
    watched: BTreeMap<u32, Watch>,
    /// Those that have been asked to stop, each with the signals that it blocked then.
    asked: BTreeMap<u32, u64>,
    halted: BTreeMap<u32, Halted>,
    /// Those that are still finishing a call for an earlier hold, and stay in it meanwhile.
    borrowed: BTreeMap<u32, Arc<Registers>>,
    /// Those that have exited, or are of no interest.
    forgotten: Vec<u32>,
    since: Option<Instant>,
    /// Whether some thread is attached that only the tracer's exit can let go.
    has_strays: bool,
    /// How many quiet sleepers have had their turn to be looked at.
    turn: usize,
}

impl Tracer {
    pub fn new(process: Process, needs: Needs, news: Arc<News>, deferral: Deferral) -> Self {
        let (watched, asked, halted, borrowed, forgotten) = Default::default();
        let (since, has_strays, turn) = (None, false, 0);
        Self {
            process,
            needs,
            news,
            deferral,
            watched,
            asked,
            halted,
            borrowed,
            forgotten,
            since,
            has_strays,
            turn,
        }
    }

    /// Holds the threads until `requests` closes or unspool gets a signal.
    pub fn run(mut self, requests: Receiver<bool>, reports: Sender<Result<Held, Error>>) {
        let mut request = Ok(false);
        loop {
            let report = match request {
                Ok(is_thorough) => Some(self.settle(is_thorough)),
                Err(RecvTimeoutError::Timeout) => self.watch().err().map(Err),
                Err(RecvTimeoutError::Disconnected) => break,
            };
            if own_signals::is_deferred() {
                let _ = self.news.released.set(Instant::now());
                self.news.set_disturbed(true);
                break;
            }
            let _ = report.map(|report| reports.send(report));
            self.deferral.renew();
            request = requests.recv_timeout(ROUND);
        }
        self.release(reports);
    }

    /// Looks at every thread, and waits until each is stopped or asleep.
    fn settle(&mut self, is_thorough: bool) -> Result<Held, Error> {
        let start = Instant::now();
        if is_thorough {
            self.watched.values_mut().for_each(|watch| watch.need = Need::Registers);
        }
        let mut pending: Vec<_> = self.watched.keys().copied().collect();
        // Threads that each start another and exit can stay ahead of us for ever.
        while start.elapsed() < PATIENCE && !own_signals::is_deferred() {
            pending.extend(self.find_threads(is_thorough)?);
            if pending.is_empty() {
                break;
            }
            loop {
                let mut waiting = Vec::new();
                for tid in pending {
                    waiting.extend((self.look(tid, true)? == Verdict::Wait).then_some(tid));
                }
                pending = waiting;
                let is_still = self.collect_stops(start.elapsed()) && pending.is_empty();
                if is_still || start.elapsed() > PATIENCE || own_signals::is_deferred() {
                    break;
                }
                self.deferral.renew();
                nap(start);
            }
        }
        self.news.set_disturbed(false);
        let halted = self.halted.iter().map(|(&tid, halted)| (tid, halted.registers.clone()));
        let borrowed = self.borrowed.iter().map(|(&tid, lent)| (tid, Some((**lent).clone())));
        let asked = self.asked.keys().map(|&tid| (tid, None));
        Ok(Held {
            threads: halted.chain(borrowed).chain(asked).collect(),
            sleepers: self.watched.iter().map(|(&tid, watch)| (tid, watch.switches())).collect(),
            since: self.since,
        })
    }

    /// Starts to watch the threads that are new, and returns them. Those that will be stopped come
    /// last, so that they do not wait while the others are looked at.
    fn find_threads(&mut self, is_thorough: bool) -> Result<Vec<u32>, Error> {
        let mut new = Vec::new();
        for tid in self.process.threads().map_err(|error| self.process.explain(error))? {
            let is_known = self.watched.contains_key(&tid)
                || self.asked.contains_key(&tid)
                || self.halted.contains_key(&tid)
                || self.borrowed.contains_key(&tid)
                || self.forgotten.contains(&tid);
            let Some(need) = (self.needs)(tid).filter(|_| !is_known) else { continue };
            if let Some(registers) = finish::borrow(tid) {
                self.borrowed.insert(tid, registers);
            } else {
                let need = if is_thorough { Need::Registers } else { need };
                self.watched.insert(tid, Watch::new(need));
                new.push(tid);
            }
        }
        new.sort_by_key(|tid| self.watched[tid].need != Need::Stillness);
        Ok(new)
    }

    /// One round: looks at the sleepers that have woken before, and at a few of the others.
    fn watch(&mut self) -> Result<(), Error> {
        let (restless, quiet): (Vec<u32>, Vec<u32>) =
            self.watched.keys().partition(|tid| self.watched[tid].is_restless());
        let first = self.turn % quiet.len().max(1);
        let chosen = quiet.iter().cycle().skip(first).take(SLEEPERS_PER_ROUND.min(quiet.len()));
        self.turn = first + SLEEPERS_PER_ROUND;
        for &tid in restless.iter().chain(chosen) {
            self.look(tid, false)?;
            if self.watched.get(&tid).is_none_or(|watch| watch.has_run) {
                self.news.set_disturbed(true);
            }
        }
        self.collect_stops(Duration::ZERO);
        Ok(())
    }

    fn look(&mut self, tid: u32, is_thorough: bool) -> Result<Verdict, Error> {
        let Some(watch) = self.watched.get_mut(&tid) else { return Ok(Verdict::Forget) };
        let verdict = watch.look(self.process, tid, is_thorough);
        if matches!(verdict, Verdict::Stop | Verdict::Forget) {
            self.watched.remove(&tid);
            if verdict == Verdict::Forget || !self.ask(tid)? {
                self.forgotten.push(tid);
            }
        }
        Ok(verdict)
    }

    /// Asks `tid` to stop, and returns whether it was still there.
    fn ask(&mut self, tid: u32) -> Result<bool, Error> {
        if !seize(self.process, tid)? {
            return Ok(false);
        }
        // From here on, no signal handler starts unseen.
        let status = (Arch::HOST == Arch::Arm64).then(|| self.process.status(tid).ok()).flatten();
        self.since.get_or_insert_with(Instant::now);
        self.asked.insert(tid, status.map_or(0, |status| status.signals("SigBlk")));
        self.has_strays |= ptrace::interrupt(tid).is_err();
        Ok(true)
    }

    /// Takes note of the threads that have stopped. Returns whether none is worth waiting for.
    fn collect_stops(&mut self, waited: Duration) -> bool {
        let mut is_still = true;
        self.asked.retain(|&tid, &mut blocked| {
            if let Some(halted) = Halted::examine(self.process, tid, blocked) {
                self.halted.insert(tid, halted);
                return false;
            }
            let is_late = waited > SLEEPER_PATIENCE;
            if is_late && !finish::is_ours(self.process, tid) {
                self.has_strays = true;
                self.forgotten.push(tid);
                return false;
            }
            is_still &= is_late && self.process.state_of(tid) == State::Uninterruptible;
            true
        });
        is_still
    }

    /// Lets the threads go, closes `reports`, and then sees their calls to an end.
    fn release(self, reports: Sender<Result<Held, Error>>) {
        drop(self.borrowed);
        let mut lingering = Lingering::new(self.process, self.halted, self.asked);
        let mut reports = Some(reports);
        if lingering.has_work() {
            reports = None;
            lingering.finish(&self.deferral);
        }
        if self.has_strays || lingering.has_strays() {
            // The kernel detaches a moment after this thread has ended. Until then, unspool must
            // neither be suspended nor start another hold.
            let (task, deferral) = (format!("/proc/self/task/{}", own_tid()), self.deferral);
            let _ = std::thread::Builder::new().spawn(move || {
                let start = Instant::now();
                // Under a debugger of its own, the tracer stays listed until that one collects it.
                while Path::new(&task).exists() && start.elapsed() < PATIENCE {
                    nap(start);
                }
                drop((deferral, reports));
            });
        } else {
            drop((self.deferral, reports));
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
