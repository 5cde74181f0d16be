//! Finding out why the kernel keeps a process from us.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

use rustix::thread::CapabilitySet;

use super::{Process, ptrace};
use crate::{Error, State};

/// `PF_KTHREAD` in the kernel's `linux/sched.h`.
const KERNEL_THREAD: u64 = 0x0020_0000;

impl Process {
    /// Fails if a debugger is attached, whose work a stop of ours would disturb.
    pub fn check_untraced(self) -> Result<(), Error> {
        self.live_thread().ok().and_then(|tid| self.tracer_of(tid)).map_or(Ok(()), Err)
    }

    /// Fails for a 32-bit program, whose registers and system calls unspool does not know.
    pub(crate) fn check_arch(self) -> Result<(), Error> {
        let mut start = [0; 5];
        let program = self.through_live_thread(|tid| File::open(self.thread_file(tid, "exe")));
        match program.and_then(|mut file| file.read_exact(&mut start)) {
            Ok(()) if start == *b"\x7fELF\x01" => {
                Err(Error::UnsupportedArch("a 32-bit processor".into()))
            }
            _ => Ok(()),
        }
    }

    /// Finds out whether unspool may trace it, by trying. It is not stopped.
    pub fn check_traceable(self) -> Result<(), Error> {
        let seized = std::thread::scope(|scope| scope.spawn(|| ptrace::seize(self.pid)).join());
        seized.expect("seizing does not panic").map_err(|error| self.explain(error))
    }

    /// The cause behind an error from reading or tracing this process.
    pub fn explain(self, error: io::Error) -> Error {
        if self.stat_field(9).is_some_and(|flags| flags & KERNEL_THREAD != 0) {
            Error::KernelThread
        } else if self.live_thread().is_err() {
            Error::Exited
        } else if error.kind() == io::ErrorKind::PermissionDenied {
            Error::Denied(self.why_denied())
        } else {
            error.into()
        }
    }

    pub(super) fn tracer_of(self, tid: u32) -> Option<Error> {
        let pid = self.status(tid).ok()?.number("TracerPid").filter(|&pid| pid != 0)?;
        let name = Process::new(pid).thread_name(pid).unwrap_or_else(|_| "a debugger".into());
        Some(Error::AlreadyTraced { pid, name })
    }

    pub(super) fn state_of(self, tid: u32) -> State {
        self.status(tid).map_or(State::Exited, |status| status.state())
    }

    /// Follows the order of the kernel's `__ptrace_may_access`, and then Yama's.
    fn why_denied(self) -> String {
        let is_capable = rustix::thread::capabilities(None)
            .is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_PTRACE));
        let user = rustix::process::getuid().as_raw();
        let owner = self.status(self.pid).ok().and_then(|status| status.number::<u32>("Uid"));
        // The kernel gives the files of a process that is not dumpable to root.
        let is_dumpable = fs::metadata(self.thread_file(self.pid, "mem"))
            .is_ok_and(|file| Some(file.uid()) == owner);
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        let cause = match (owner, scope.trim()) {
            _ if self.pid == std::process::id() => return "it is unspool itself".into(),
            (_, "3") => return "kernel.yama.ptrace_scope is 3, until the next boot".into(),
            _ if is_capable => {
                return "a seccomp filter or a security module forbids ptrace".into();
            }
            (Some(owner), _) if owner != user => format!("it belongs to user {owner}"),
            _ if !is_dumpable => "it is set-user-ID, or has made itself non-dumpable".into(),
            (_, scope @ ("1" | "2")) => format!("kernel.yama.ptrace_scope is {scope}"),
            _ => "it has privileges that unspool lacks, or a security policy forbids ptrace".into(),
        };
        let remedy = if user == 0 { "grant" } else { "use sudo, or grant" };
        format!("{cause}; {remedy} CAP_SYS_PTRACE")
    }
}
