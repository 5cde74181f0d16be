//! Choosing the moment at which a thread can be stopped.
//!
//! A system call that a stop interrupts is made again, with its whole timeout. That is right only
//! for a call that has just begun: to the program, it is then as if the thread had been paused just
//! before it. So a thread is stopped when it is seen at work, or has just gone to sleep.
//!
//! It is not enough that `/proc` calls it running. A thread that waits for a processor may have
//! been woken at the very end of a long call.

use std::fs;
use std::time::{Duration, Instant};

use super::Need;
use crate::State;
use crate::live::Process;

/// A call counts as just begun if the thread went to sleep in it between two glances this close.
const FRESH: Duration = Duration::from_millis(10);
/// How long to wait for a thread to get a processor.
const STARVED: Duration = Duration::from_millis(500);

/// What to do with a thread now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Stop,
    /// It sleeps, and is better left so.
    Leave,
    /// It waits for a processor. Look again soon.
    Wait,
    /// It has exited, or is of no more interest.
    Forget,
}

/// What is known of a thread that has not been stopped.
#[derive(Debug)]
pub struct Watch {
    pub need: Need,
    last: Option<Glance>,
    /// How many looks have found that it went to sleep anew.
    naps: u32,
    /// Whether the last look found that it had run.
    pub has_run: bool,
    runnable_since: Option<Instant>,
    /// [`Process::unfinished_write`], when it was last seen asleep.
    write: Option<u64>,
}

/// The scheduler's counts for a thread.
#[derive(Clone, Copy, Debug)]
struct Glance {
    at: Instant,
    state: State,
    /// How often it has left the processor to sleep, and how often against its will.
    sleeps: u64,
    preemptions: u64,
    /// Its CPU time, which the kernel brings up to date at each tick.
    nanoseconds: u64,
    is_on_processor: bool,
}

impl Watch {
    pub fn new(need: Need) -> Self {
        Self { need, last: None, naps: 0, has_run: false, runnable_since: None, write: None }
    }

    /// How often the thread had left the processor, at the last look.
    pub fn switches(&self) -> u64 {
        self.last.map_or(0, |glance| glance.sleeps + glance.preemptions)
    }

    /// Whether it has been seen to wake, and so is worth looking at often.
    pub fn is_restless(&self) -> bool {
        self.naps > 0 || self.runnable_since.is_some()
    }

    /// Takes another glance. A quiet sleeper's system call is read only if `is_thorough`.
    pub fn look(&mut self, process: Process, tid: u32, is_thorough: bool) -> Verdict {
        let Some(now) = Glance::take(process, tid) else { return Verdict::Forget };
        let before = self.last.replace(now).unwrap_or(now);
        let (has_slept, is_running) = (now.sleeps != before.sleeps, now.state == State::Running);
        // A long write wakes each time that its reader makes room, and runs none of the program.
        let is_in_same_write = || self.write.is_some() && self.write == process.writes_made(tid);
        self.has_run = (has_slept || is_running) && !is_in_same_write();
        if !self.has_run && (self.write.is_some() || !is_thorough) {
            return Verdict::Leave;
        }
        self.naps += u32::from(has_slept);
        // One that wakes only once is left in its new call, which may last for hours.
        let keeps_waking = has_slept && self.naps > 1 && now.at - before.at < FRESH;

        if is_running {
            let has_worked =
                now.preemptions > before.preemptions || now.nanoseconds > before.nanoseconds;
            let is_starved = self.runnable_since.get_or_insert(now.at).elapsed() > STARVED;
            return match self.need {
                _ if now.is_on_processor || (has_worked && !has_slept) => Verdict::Stop,
                Need::Sample if has_slept || is_starved => Verdict::Forget,
                _ if keeps_waking || is_starved => Verdict::Stop,
                _ => Verdict::Wait,
            };
        }
        self.runnable_since = None;
        if self.need == Need::Sample {
            return Verdict::Forget;
        }
        let call = process.resting_place(tid).map(|(_, call)| call);
        let can_be_woken = || match (now.state, call) {
            (State::Stopped | State::Traced, _) => true,
            (State::Sleeping, Some(Some(call))) => process.can_be_woken(tid, &call),
            (State::Sleeping, None) => waits_on_futex(process, tid),
            _ => false,
        };
        if keeps_waking || ((has_slept || self.need == Need::Registers) && can_be_woken()) {
            return Verdict::Stop;
        }
        self.write = call.flatten().and_then(|call| process.unfinished_write(tid, &call));
        Verdict::Leave
    }
}

impl Glance {
    fn take(process: Process, tid: u32) -> Option<Self> {
        // It has the CPU time, the time spent waiting for a processor, and the turns on one.
        let counts = fs::read_to_string(process.thread_file(tid, "schedstat")).unwrap_or_default();
        let count = |at| counts.split_whitespace().nth(at).and_then(|it| it.parse().ok());
        let status = process.status(tid).ok().filter(|status| status.state() != State::Exited)?;
        let [sleeps, preemptions] = status.switches();
        Some(Self {
            at: Instant::now(),
            state: status.state(),
            sleeps,
            preemptions,
            nanoseconds: count(0).unwrap_or(0),
            // It has come to a processor once more than it has left. A kernel that does not count
            // turns leaves only the state to go by.
            is_on_processor: count(2).is_none_or(|turns: u64| turns > sleeps + preemptions),
        })
    }
}

/// With `CAP_SYS_PTRACE` alone, another user's system call cannot be read, but this can.
fn waits_on_futex(process: Process, tid: u32) -> bool {
    fs::read_to_string(process.thread_file(tid, "wchan")).is_ok_and(|name| name.contains("futex"))
}
