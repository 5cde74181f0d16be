//! Putting off the signals that would suspend or end unspool, until it has let go of its threads.
//!
//! The threads that a suspended tracer holds stay frozen. So during a hold, a handler takes note of
//! Ctrl-Z and its relatives. The tracer then lets go, and the signal is raised again.
//!
//! `SIGSTOP` has no handler. A timer sends `SIGCONT` if the tracer does not renew it in time, and
//! the stop is then treated like any other.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, ptr, thread};

use libc::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU};

const SUSPENDING: [c_int; 4] = [SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU];
const ENDING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// How long after its last renewal the timer fires.
const LEASE: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(1);

/// A bit for each signal that has been put off.
static DEFERRED: AtomicU32 = AtomicU32::new(0);
/// How many [`Deferral`]s there are. It changes only while [`SHARED`] is locked.
static HOLDS: AtomicUsize = AtomicUsize::new(0);
static ERRANDS: AtomicUsize = AtomicUsize::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);
static SHARED: Mutex<Shared> =
    Mutex::new(Shared { timer: None, deadline: None, fired: None, replaced: Vec::new() });

struct Shared {
    /// A `timer_t`.
    timer: Option<usize>,
    /// When the timer will fire, and when it was last found to have just done so.
    deadline: Option<Instant>,
    fired: Option<Instant>,
    /// The actions that [`on_signal`] stands in for.
    replaced: Vec<(c_int, libc::sigaction)>,
}

/// While one of these lives, unspool is neither suspended for long nor ended by a signal that can
/// be caught. Its owner must call [`Self::renew`] often, and drop it once [`is_deferred`] holds.
pub struct Deferral(());

impl Deferral {
    /// Waits until any signal that has been put off has had its effect.
    pub fn new() -> io::Result<Self> {
        while is_deferred() {
            thread::sleep(POLL);
        }
        let mut shared = shared();
        if shared.timer.is_none() {
            shared.timer = Some(start_timer()?);
        }
        if HOLDS.fetch_add(1, SeqCst) == 0 {
            let signals = SUSPENDING[1..].iter().chain(&ENDING).chain(&[SIGCONT]);
            signals.for_each(|&signal| shared.catch(signal, |old| old == libc::SIG_DFL));
        }
        shared.set_timer(LEASE);
        Ok(Self(()))
    }

    /// Shows that unspool is still running.
    pub fn renew(&self) {
        shared().set_timer(LEASE);
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        let mut shared = shared();
        if HOLDS.load(SeqCst) == 1 {
            shared.set_timer(Duration::ZERO);
            for (signal, old) in mem::take(&mut shared.replaced) {
                // Another part of unspool may have set a handler meanwhile.
                if swap_action(signal, None).sa_sigaction == handler() {
                    swap_action(signal, Some(&old));
                }
            }
        }
        if HOLDS.fetch_sub(1, SeqCst) == 1 {
            raise_deferred();
        }
    }
}

/// Work that unspool finishes before it exits, unless a signal tells it to end.
pub struct Errand(());

impl Errand {
    pub fn new() -> Self {
        static REGISTERED: Once = Once::new();
        // SAFETY: the function takes no arguments, and does not unwind.
        REGISTERED.call_once(|| _ = unsafe { libc::atexit(await_errands) });
        ERRANDS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        ERRANDS.fetch_sub(1, SeqCst);
    }
}

/// Whether a signal has been put off.
pub fn is_deferred() -> bool {
    DEFERRED.load(SeqCst) != 0
}

/// Whether a signal that ends unspool has been put off.
pub fn is_ending() -> bool {
    DEFERRED.load(SeqCst) & bits(&ENDING) != 0
}

/// Whether unspool would have been suspended, or have exited, if it held nothing.
pub fn is_waiting() -> bool {
    !is_ending() && (is_deferred() || IS_EXITING.load(SeqCst))
}

impl Shared {
    /// Installs [`on_signal`], if the present handler `is_replaceable`.
    fn catch(&mut self, signal: c_int, is_replaceable: impl Fn(libc::sighandler_t) -> bool) {
        let mut action = swap_action(signal, None);
        if is_replaceable(action.sa_sigaction) {
            self.replaced.push((signal, action));
            (action.sa_sigaction, action.sa_flags) =
                (handler(), libc::SA_SIGINFO | libc::SA_RESTART);
            swap_action(signal, Some(&action));
        }
    }

    /// Has the timer fire after `delay`, and at that interval. A delay of zero turns it off.
    fn set_timer(&mut self, delay: Duration) {
        self.note_firing();
        self.deadline = (!delay.is_zero()).then(|| Instant::now() + delay);
        let Some(timer) = self.timer else { return };
        // SAFETY: all zeros is a valid `itimerspec`, and the timer is never deleted.
        unsafe {
            let mut setting: libc::itimerspec = mem::zeroed();
            setting.it_value.tv_nsec = delay.subsec_nanos().into();
            setting.it_interval = setting.it_value;
            libc::timer_settime(timer as libc::timer_t, 0, &setting, ptr::null_mut());
        }
    }

    fn note_firing(&mut self) {
        // If the deadline is long past, unspool was frozen by something that the timer cannot end,
        // such as a debugger or its cgroup.
        let passed = self.deadline.take_if(|deadline| *deadline <= Instant::now());
        self.fired = passed.or(self.fired).filter(|fired| fired.elapsed() < 5 * LEASE);
    }
}

fn shared() -> MutexGuard<'static, Shared> {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn bits(signals: &[c_int]) -> u32 {
    signals.iter().map(|signal| 1 << signal).sum()
}

fn handler() -> libc::sighandler_t {
    on_signal as *const () as libc::sighandler_t
}

/// Returns the action for `signal`, and sets a `new` one.
fn swap_action(signal: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: all zeros is a valid action. A new one is the system's own, or has `on_signal`.
    unsafe {
        let mut old = mem::zeroed();
        libc::sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &mut old);
        old
    }
}

extern "C" fn on_signal(signal: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    if signal != SIGCONT {
        defer(signal);
    } else if info.si_code != libc::SI_TIMER {
        DEFERRED.fetch_and(!bits(&SUSPENDING), SeqCst);
    }
}

/// This and [`raise_deferred`] are safe in a signal handler.
fn defer(signal: c_int) {
    DEFERRED.fetch_or(1 << signal, SeqCst);
    if HOLDS.load(SeqCst) == 0 {
        raise_deferred();
    }
}

fn raise_deferred() {
    let deferred = DEFERRED.swap(0, SeqCst);
    let mut signals = ENDING.into_iter().chain(SUSPENDING);
    if let Some(signal) = signals.find(|signal| deferred >> signal & 1 == 1) {
        // SAFETY: this takes no pointer. The signal takes effect before the call returns.
        unsafe { libc::raise(signal) };
    }
}

/// Makes the timer, and the thread that notices when it has ended a stop.
fn start_timer() -> io::Result<usize> {
    // SAFETY: all zeros is a valid `sigevent` and `timer_t`, and the call writes only the latter.
    let timer = unsafe {
        let (mut event, mut timer): (libc::sigevent, libc::timer_t) = mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, SIGCONT);
        if libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) != 0 {
            return Err(io::Error::last_os_error());
        }
        timer as usize
    };
    let (is_ready, await_ready) = std::sync::mpsc::channel::<()>();
    thread::Builder::new().name("sentinel".into()).spawn(move || {
        drop(is_ready);
        loop {
            sleep_until_stopped();
            let mut shared = shared();
            shared.note_firing();
            if shared.fired.take().is_some() {
                defer(SIGSTOP);
            }
        }
    })?;
    let _ = await_ready.recv();
    Ok(timer)
}

/// With every signal blocked, only a stop of the whole process ends a wait for no signal.
fn sleep_until_stopped() {
    // SAFETY: the sets are filled in before use, and null is allowed for the rest.
    unsafe {
        let (mut all, mut none) = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigemptyset(&mut none);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
        // musl's own function would wait again.
        libc::syscall(libc::SYS_rt_sigtimedwait, &raw const none, 0usize, 0usize, 8usize);
    }
}

extern "C" fn await_errands() {
    IS_EXITING.store(true, SeqCst);
    // A command that catches these for itself has no more use for them.
    let mut shared = shared();
    for signal in ENDING.into_iter().filter(|_| HOLDS.load(SeqCst) > 0) {
        shared.catch(signal, |old| old != libc::SIG_IGN && old != handler());
    }
    drop(shared);
    while ERRANDS.load(SeqCst) > 0 {
        thread::sleep(POLL);
    }
}
