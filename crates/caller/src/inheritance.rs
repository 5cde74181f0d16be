//! What unspool has inherited and changes for its own use. A command gets it as it was.
//!
//! Before `main`, Rust ignores SIGPIPE and opens `/dev/null` in place of a closed standard stream.
//! So this looks earlier still.

#![expect(unsafe_code, reason = "the standard library forgets how the process was started")]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

/// A bit for each signal that was ignored.
static IGNORED: AtomicU32 = AtomicU32::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = note;

extern "C" fn note() {
    IGNORED.store(ignored(), Ordering::Relaxed);
    for fd in 0..=libc::STDERR_FILENO {
        // SAFETY: the path is a string, and the new descriptor takes the lowest number that is free.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == -1 {
                // For a command, the stream is closed again.
                libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
            }
        }
    }
}

fn ignored() -> u32 {
    let is_ignored = |&signal: &i32| {
        // SAFETY: zeros are a valid action, and the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &raw mut action);
            action.sa_sigaction == libc::SIG_IGN
        }
    };
    (1..32).filter(is_ignored).fold(0, |set, signal| set | 1 << signal)
}

/// Makes `command` ignore the signals that were ignored when unspool started.
pub fn keep_signals_ignored(command: &mut Command) {
    // A handler is not inherited, and `Command` resets SIGPIPE.
    let lost = IGNORED.load(Ordering::Relaxed) & (!ignored() | 1 << libc::SIGPIPE);
    let ignore = move || {
        for signal in (1..32).filter(|signal| lost >> signal & 1 == 1) {
            // SAFETY: no handler is installed.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        Ok(())
    };
    // With a closure the command needs a whole `fork`, which is slower.
    if lost != 0 {
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(ignore) };
    }
}
