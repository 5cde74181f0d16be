//! Letting threads go, and seeing to the end the system calls that their stops have cut short.
//!
//! Such a thread is set back to its `syscall` instruction, with arguments for the rest of the call.
//! When that returns, the thread gets its own registers back, with the sum of the counts. The
//! tracer has to stay until then, however long it takes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use unspool_binary::Arch;

use super::own_signals::{self, Deferral, Errand};
use super::{nap, own_tid, unblock_exec};
use crate::live::Process;
use crate::live::calls::{self, Rest, Step};
use crate::live::ptrace::{self, Stop};
use crate::register_set::RESULT;
use crate::{Registers, State};

/// How long a call gets to finish once unspool has been told to end, and how long unspool waits
/// for one in silence.
const GRACE: Duration = Duration::from_secs(1);
/// How often to check that the threads still exist.
const ROLL_CALL: Duration = Duration::from_millis(20);
/// A leaf function on x86-64 may keep this much below the stack pointer.
const RED_ZONE: u64 = 128;

/// The registers of each thread that is finishing a call, in all of unspool's tracers.
static FINISHING: Mutex<BTreeMap<u32, Arc<Registers>>> = Mutex::new(BTreeMap::new());

fn finishing() -> MutexGuard<'static, BTreeMap<u32, Arc<Registers>>> {
    FINISHING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The registers of `tid`, if it is finishing a call. It stays in that call while they are kept.
pub fn borrow(tid: u32) -> Option<Arc<Registers>> {
    finishing().get(&tid).cloned()
}

/// Whether `tid` lives, and the calling thread is its tracer. An `exec` can end either.
pub fn is_ours(process: Process, tid: u32) -> bool {
    process.status(tid).is_ok_and(|status| {
        status.state() != State::Exited && status.number("TracerPid") == Some(own_tid())
    })
}

/// A thread that has stopped.
pub struct Halted {
    /// A thread of a 32-bit program has none that unspool can read.
    pub registers: Option<Registers>,
    stop: Stop,
    rest: Option<Rest>,
}

impl Halted {
    /// `None` until `tid` has stopped. `blocked` is its signal mask from when it was asked to.
    pub fn examine(process: Process, tid: u32, blocked: u64) -> Option<Self> {
        let stop = ptrace::stop(tid)?;
        let registers = ptrace::traced_registers(tid);
        Some(Self { registers, stop, rest: calls::mend(process, tid, stop, blocked) })
    }
}

/// The threads that stay attached after a hold.
pub struct Lingering {
    process: Process,
    /// Those that have yet to stop, each with the signals that it blocked when it was asked to.
    asked: BTreeMap<u32, u64>,
    calls: BTreeMap<u32, Call>,
    has_strays: bool,
    errand: Option<Errand>,
}

/// A call that is being finished.
struct Call {
    /// The thread's own registers, from the end of the call's first part.
    registers: Arc<Registers>,
    rest: Rest,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The thread is on its way into, or is inside, a step that should return this count.
    Entering(u64),
    Inside(u64),
    /// It has its registers back, and waits in this stop until nobody is reading its stack.
    Over(Stop),
}

impl Lingering {
    /// Lets go of every thread that needs nothing more.
    pub fn new(process: Process, halted: BTreeMap<u32, Halted>, asked: BTreeMap<u32, u64>) -> Self {
        let calls = BTreeMap::new();
        let mut lingering = Self { process, asked, calls, has_strays: false, errand: None };
        halted.into_iter().for_each(|(tid, halted)| lingering.let_go(tid, halted));
        // The parent of a `vfork` does not stop until its child is done, and takes no harm.
        let is_safe = |&tid: &u32, _: &mut u64| {
            let call = process.resting_place(tid).and_then(|(_, call)| call?.name(Arch::HOST));
            matches!(call, Some("vfork" | "clone" | "clone3"))
        };
        if lingering.calls.is_empty() {
            lingering.has_strays |= lingering.asked.extract_if(.., is_safe).count() > 0;
        }
        lingering.errand = lingering.has_work().then(Errand::new);
        lingering
    }

    pub fn has_work(&self) -> bool {
        !self.calls.is_empty() || !self.asked.is_empty()
    }

    /// Whether some thread is attached that only the tracer's exit can let go.
    pub fn has_strays(&self) -> bool {
        self.has_strays
    }

    /// Works until every thread has been let go.
    pub fn finish(&mut self, deferral: &Deferral) {
        let (mut last_event, mut last_roll_call) = (Instant::now(), Instant::now());
        let (mut awaited_since, mut ending_since) = (None::<Instant>, None::<Instant>);
        let mut has_warned = false;
        while self.has_work() {
            let has_lasted = |since: &mut Option<Instant>, holds: bool| {
                *since = holds.then(|| since.unwrap_or_else(Instant::now));
                since.is_some_and(|since| since.elapsed() > GRACE)
            };
            let gives_up = has_lasted(&mut ending_since, own_signals::is_ending());
            if has_lasted(&mut awaited_since, own_signals::is_waiting()) && !has_warned {
                has_warned = true;
                self.warn();
            }
            if self.poll(gives_up) {
                last_event = Instant::now();
            }
            if last_roll_call.elapsed() > ROLL_CALL {
                last_roll_call = Instant::now();
                self.drop_the_dead();
                deferral.renew();
            }
            nap(last_event);
        }
    }

    /// Attends to each thread that has stopped, and returns whether any had.
    fn poll(&mut self, gives_up: bool) -> bool {
        let (process, mut has_news) = (self.process, false);
        for (tid, blocked) in std::mem::take(&mut self.asked) {
            match Halted::examine(process, tid, blocked) {
                Some(halted) => self.let_go(tid, halted),
                None if gives_up => self.has_strays = true,
                None => drop(self.asked.insert(tid, blocked)),
            }
        }
        self.calls.retain(|&tid, call| {
            if gives_up && matches!(call.phase, Phase::Inside(_)) {
                let _ = ptrace::interrupt(tid);
            }
            if let Some(stop) = ptrace::stop(tid).filter(|_| !matches!(call.phase, Phase::Over(_)))
            {
                has_news = true;
                call.attend(process, tid, stop, gives_up);
            }
            let Phase::Over(stop) = call.phase else { return true };
            // The list and `call` have one reference each.
            let mut finishing = finishing();
            if Arc::strong_count(&call.registers) > 2 {
                return true;
            }
            self.has_strays |= ptrace::detach(tid, stop).is_err();
            finishing.remove(&tid);
            false
        });
        has_news
    }

    fn let_go(&mut self, tid: u32, Halted { registers, stop, rest }: Halted) {
        let Some((registers, rest)) = registers.map(Arc::new).zip(rest) else {
            self.has_strays |= ptrace::detach(tid, stop).is_err();
            return;
        };
        finishing().insert(tid, registers.clone());
        let mut call = Call { registers, rest, phase: Phase::Over(stop) };
        if ends_call(self.process, tid, stop) || call.take_step(tid, stop).is_none() {
            call.end(tid, stop);
        }
        self.calls.insert(tid, call);
    }

    fn drop_the_dead(&mut self) {
        let process = self.process;
        let all = self.asked.keys().chain(self.calls.keys()).copied();
        for tid in all.filter(|&tid| !is_ours(process, tid)).collect::<Vec<_>>() {
            self.asked.remove(&tid);
            self.calls.remove(&tid).inspect(|_| drop(finishing().remove(&tid)));
            self.has_strays = true;
            unblock_exec(process);
        }
    }

    fn warn(&self) {
        let calls = self.calls.iter().map(|(tid, call)| (tid, call.rest.name()));
        for (tid, name) in calls.chain(self.asked.keys().map(|tid| (tid, "system call"))) {
            tracing::warn!(
                "waiting for thread {tid} to finish its {name}, which would return early \
                 without unspool; Ctrl-C lets it do so"
            );
        }
    }
}

impl Call {
    /// Moves the thread on from `stop`.
    fn attend(&mut self, process: Process, tid: u32, stop: Stop, gives_up: bool) {
        let went_on = match (stop, self.phase) {
            (Stop::SystemCall, Phase::Entering(expected)) => {
                self.phase = Phase::Inside(expected);
                ptrace::run_to_system_call(tid, stop).ok()
            }
            (Stop::SystemCall, Phase::Inside(expected)) => {
                let goes_on = self.take_result(process, tid, expected) && !gives_up;
                goes_on.then(|| self.take_step(tid, stop)).flatten()
            }
            _ if ends_call(process, tid, stop) => None,
            _ => ptrace::run_to_system_call(tid, stop).ok(),
        };
        if went_on.is_none() {
            self.end(tid, stop);
        }
    }

    /// Adds what a step has returned, and says whether the whole call would have gone on.
    fn take_result(&mut self, process: Process, tid: u32, expected: u64) -> bool {
        let Some(result) = ptrace::traced_registers(tid).and_then(|now| now.get(RESULT)) else {
            return false;
        };
        if (result as i64) < 0 {
            return calls::is_interruption(result as i64);
        }
        self.rest.advance(result);
        // A signal that the program ignores interrupts a traced thread. One that it handles ends
        // the call when it is delivered, which is before the next step begins.
        let has_signal = || process.status(tid).is_ok_and(|it| it.deliverable_signals() != 0);
        !self.rest.is_done() && (result == expected || (result > 0 && has_signal()))
    }

    fn take_step(&mut self, tid: u32, stop: Stop) -> Option<()> {
        let sp = self.registers.get(Arch::HOST.stack_pointer())?;
        let address = sp.checked_sub(RED_ZONE + 8 * Rest::SCRATCH_WORDS)? & !7;
        let Step { call, scratch, expected } = self.rest.step(address);
        let mut words = (address..).step_by(8).zip(scratch);
        words.try_for_each(|(address, word)| ptrace::write_word(tid, address, word))?;
        ptrace::set_registers(tid, &calls::about_to_make(&self.registers, &call))?;
        self.phase = Phase::Entering(expected);
        ptrace::run_to_system_call(tid, stop).ok()
    }

    fn end(&mut self, tid: u32, stop: Stop) {
        ptrace::set_registers(tid, &calls::returning(&self.registers, self.rest.result() as i64));
        self.phase = Phase::Over(stop);
    }
}

/// Whether `stop` is for something that would have ended the call without unspool.
fn ends_call(process: Process, tid: u32, stop: Stop) -> bool {
    let handled = || process.status(tid).map_or(0, |status| status.signals("SigCgt"));
    match stop {
        Stop::Signal(number) => handled() >> (number - 1) & 1 == 1,
        Stop::JobControl => true,
        Stop::Asked | Stop::SystemCall => false,
    }
}
