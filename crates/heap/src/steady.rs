//! Getting a reading that can be believed from a process that does not rest.
//!
//! A thread that is stopped in the middle of `malloc` or `free` leaves records that disagree, just
//! as an overflow does. Real damage stays, though, and this kind passes. So a reading that shows
//! damage in a busy process is repeated, and only what every reading shows is called corrupt.

use std::time::{Duration, Instant};

use unspool_binary::ProcessAddress;
use unspool_target::{Hold, Memory, State, Target, Thread};

use crate::Error;
use crate::usage::{Hex, Problem, ProblemKind};

/// A busy process that shows damage is read at least this often,
const FEWEST_READINGS: u32 = 4;
/// and then again until either of these is reached.
const MOST_READINGS: u32 = 24;
const PATIENCE: Duration = Duration::from_secs(2);
/// How long its threads are left to run between two readings.
const INTERVAL: Duration = Duration::from_millis(10);

/// The system calls that an allocator makes in the middle of a change.
const MEMORY_CALLS: [&str; 6] = ["brk", "mmap", "munmap", "mremap", "mprotect", "madvise"];

/// What was read, with what makes it inexact.
pub struct Reading<T> {
    pub value: T,
    pub problems: Vec<Problem>,
    /// How long a live process was held still, for all readings together.
    pub held: Option<Duration>,
}

/// Calls `read` while `target` is held still, more than once if it has to.
pub fn read<T, E: From<Error>>(
    target: &mut Target,
    mut read: impl FnMut(&Target, &mut Vec<Problem>) -> Result<T, E>,
) -> Result<Reading<T>, E> {
    let (start, mut held, mut readings) = (Instant::now(), Duration::ZERO, 0);
    // The damage that every reading so far has shown.
    let mut lasting: Option<Vec<Problem>> = None;
    loop {
        let once = |target: &Target| {
            let mut problems = Vec::new();
            (read(target, &mut problems), problems)
        };
        let ((value, mut problems), hold) = target.while_still(once).map_err(Error::from)?;
        let value = value?;
        let Some(hold) = hold else {
            excuse_core(target, &mut problems);
            return Ok(Reading { value, problems, held: None });
        };
        (held, readings) = (held + hold.time, readings + 1);
        let damage = problems.iter().filter(|problem| problem.kind.is_damage());
        let is_sound = damage.clone().next().is_none();
        let is_busy = !hold.restless.is_empty()
            || target.threads().iter().any(|thread| may_be_allocating(target, thread));
        let lasting = lasting.get_or_insert_with(|| damage.cloned().collect());
        lasting.retain(|problem| problems.contains(problem));
        let is_last = readings >= MOST_READINGS
            || (readings >= FEWEST_READINGS && start.elapsed() > PATIENCE);
        if is_sound || !is_busy || is_last {
            if is_busy {
                problems.iter_mut().filter(|problem| !lasting.contains(problem)).for_each(excuse);
            }
            problems.extend(restless_threads(&hold));
            return Ok(Reading { value, problems, held: Some(held) });
        }
        std::thread::sleep(INTERVAL);
    }
}

fn may_be_allocating(target: &Target, thread: &Thread) -> bool {
    match thread.system_call {
        Some(call) => call.name(target.arch).is_some_and(|name| MEMORY_CALLS.contains(&name)),
        None => thread.state != Some(State::Exited),
    }
}

/// A core cannot be read at another moment. If a thread was inside the allocator, and the process
/// did not crash or abort by itself, that thread explains the damage.
fn excuse_core(target: &Target, problems: &mut [Problem]) {
    let has_failed =
        target.signal.is_some_and(|signal| signal.is_fault() || signal.sender == Some(target.pid));
    if !has_failed && problems.iter().any(|problem| problem.kind == ProblemKind::InsideMalloc) {
        problems.iter_mut().for_each(excuse);
    }
}

/// Turns a report of damage into one of a change that was under way.
fn excuse(problem: &mut Problem) {
    if problem.kind.is_damage() {
        let place = problem.address.map_or(String::new(), |Hex(at)| format!(" at {at:#x}"));
        problem.kind = ProblemKind::InsideMalloc;
        problem.message = format!(
            "a thread was in the middle of changing the heap{place}, so blocks may be wrong or \
             missing"
        );
    }
}

/// A warning for each thread that ran during the walk.
fn restless_threads(hold: &Hold) -> impl Iterator<Item = Problem> {
    hold.restless.iter().map(|tid| {
        let message =
            format!("thread {tid} woke while the process was read, so the result may be wrong");
        ProblemKind::ThreadRan.anywhere(message)
    })
}

/// Tells whether a live process still runs the program that it ran when it was opened. The kernel
/// gives each program 16 random bytes, which serve as its mark.
pub struct Program(Option<[u8; 16]>);

impl Program {
    pub fn of(target: &Target) -> Self {
        let mut bytes = [0; 16];
        let place = target.auxiliary_value(libc::AT_RANDOM).map(ProcessAddress);
        Self(place.and_then(|at| target.read(at, &mut bytes)).map(|()| bytes))
    }

    /// Fails if the process has called `exec`, or has ended.
    pub fn check(&self, target: &Target) -> Result<(), Error> {
        let Some(process) = target.process() else { return Ok(()) };
        let tid = process.live_thread().map_err(|error| process.explain(error))?;
        // The vector is empty in the middle of an `exec`, and may be older than the mark.
        let vector = std::fs::read(format!("/proc/{tid}/auxv")).unwrap_or_default();
        let has_entry = target.auxiliary_value(libc::AT_RANDOM).is_some_and(|place| {
            let entry = [libc::AT_RANDOM, place].map(u64::to_le_bytes);
            vector.chunks(16).any(|own| own == entry.as_flattened())
        });
        if has_entry && Self::of(target).0 == self.0 { Ok(()) } else { Err(Error::Replaced) }
    }
}
