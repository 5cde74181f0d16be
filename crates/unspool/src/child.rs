//! The command that `record`, `top` or `count` runs: its signals and its exit status.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};
use signal_hook::consts::signal::*;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

/// The command that `words` spell, if there are any.
pub fn command(words: &[OsString]) -> Option<Command> {
    let (program, arguments) = words.split_first()?;
    let mut command = Command::new(program);
    command.args(arguments);
    Some(command)
}

/// A command's status as a shell reports it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

/// A running command.
pub struct Supervised {
    child: Child,
    /// Readable once it has exited.
    pidfd: Option<OwnedFd>,
}

impl Supervised {
    pub fn new(child: Child) -> Self {
        let pidfd = rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).ok();
        Self { child, pidfd }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }

    /// Asks it to end.
    pub fn terminate(&self) {
        let _ = rustix::process::kill_process(Pid::from_child(&self.child), Signal::TERM);
    }

    pub fn has_exited(&mut self) -> bool {
        // The ptrace back end can have it stopped, which a plain `wait` would take for its status.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = rustix::process::waitid(WaitId::Pid(Pid::from_child(&self.child)), options);
        status.map_or(true, |status| status.is_some_and(|status| !status.trapped()))
    }

    /// How it ended, if it has. Its threads are gone a moment before its status can be had.
    pub fn status(&mut self) -> Option<ExitStatus> {
        unspool_sample::poll(self.fd(), Duration::from_secs(5));
        self.child.try_wait().ok()?
    }

    /// Waits for it to exit, and passes signals on meanwhile.
    pub fn wait(mut self, signals: &mut Signals) -> Result<ExitCode> {
        while !self.has_exited() {
            unspool_sample::poll(
                self.fd().into_iter().chain([signals.fd()]),
                Duration::from_millis(100),
            );
            signals.pass_on(Some(&self));
        }
        Ok(exit_code(self.child.wait()?))
    }
}

/// The signals that ask a program to stop. A shell ignores the first two in a background job, but
/// whoever sends them to that job means it.
const STOP: [i32; 3] = [SIGINT, SIGQUIT, SIGTERM];
/// Others that would end unspool and lose its results, unless it was told to ignore them.
const ALSO_FATAL: [i32; 5] = [SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];

/// The signals that ask unspool to stop.
pub struct Signals(SignalDelivery<UnixStream, WithRawSiginfo>);

impl Signals {
    /// Call this after starting a command, which then inherits the dispositions that unspool had.
    pub fn catch() -> Result<Self> {
        let ignored = procfs::process::Process::myself()
            .and_then(|own| own.status())
            .map_or(0, |status| status.sigign);
        let others = ALSO_FATAL.into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0);
        let signals = STOP.into_iter().chain(others);
        let (read, write) = UnixStream::pair()?;
        Ok(Self(SignalDelivery::with_pipe(read, write, WithRawSiginfo, signals)?))
    }

    /// From now on, Ctrl-C, Ctrl-\ and SIGTERM also set `flag`.
    pub fn also_set(&self, flag: &Arc<AtomicBool>) -> Result<()> {
        for signal in STOP {
            signal_hook::flag::register(signal, flag.clone())?;
        }
        Ok(())
    }

    /// Readable once one has arrived.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.get_read().as_fd()
    }

    /// Sends those that have arrived on to `child`, and returns whether there were any.
    pub fn pass_on(&mut self, child: Option<&Supervised>) -> bool {
        self.send_to(child.map(|child| Pid::from_child(&child.child)))
    }

    /// From now on, sends each on to process `pid`, for a caller that waits in its own way.
    pub fn forward(mut self, pid: u32) {
        std::thread::spawn(move || {
            loop {
                let _ = rustix::event::poll(&mut [PollFd::new(&self.fd(), PollFlags::IN)], None);
                self.send_to(Pid::from_raw(pid.cast_signed()));
            }
        });
    }

    fn send_to(&mut self, child: Option<Pid>) -> bool {
        let arrived: Vec<_> = self.0.pending().collect();
        for info in &arrived {
            // A terminal sends its keys to the command as well, and a limit on CPU time is ours.
            let is_ours_alone = matches!(info.si_signo, SIGINT | SIGQUIT | SIGXCPU)
                && info.si_code == libc::SI_KERNEL;
            if let (Some(child), Some(signal)) = (child, Signal::from_named_raw(info.si_signo))
                && !is_ours_alone
            {
                let _ = rustix::process::kill_process(child, signal);
            }
        }
        !arrived.is_empty()
    }
}
