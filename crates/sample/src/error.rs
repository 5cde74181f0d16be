//! Why sampling cannot start, and what to do about it.

use std::io;
use std::path::PathBuf;

use crate::{Backend, Obstacle};

/// Why sampling cannot start or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This machine, or this user, cannot use a back end.
    #[error("cannot use the {0} back end: {cause}\n{fix}", cause = .1.cause, fix = .1.fix)]
    Unavailable(Backend, Obstacle),
    /// Another back end was asked to do this.
    #[error("only the bpf back end can {0}\nleave out --backend, and see `unspool doctor`")]
    NeedsBpf(&'static str),
    /// The ptrace back end was asked to count events.
    #[error(
        "the ptrace back end cannot count events\nleave out --backend, and see `unspool doctor`"
    )]
    OnlyTimer,
    /// The event with this name does not exist, or cannot be counted here.
    #[error("cannot count {0}: {1}")]
    Event(String, String),
    /// A whole machine or a cgroup cannot be sampled without the privilege.
    #[error(
        "sampling a cgroup or the whole machine takes CAP_PERFMON\nuse sudo, or name processes with -p"
    )]
    NeedsPerfmon,
    /// This is no cgroup that can be sampled, for this reason.
    #[error("cannot sample the cgroup {path}: {1}", path = .0.display())]
    Cgroup(PathBuf, String),
    /// The ID names no container, or several.
    #[error("cannot find the container {0}: {1}")]
    Container(String, String),
    /// The probe with this name could not be attached.
    #[error("cannot attach the probe {0}: {1}")]
    Probe(String, String),
    /// The rate is above this limit of the kernel's.
    #[error(
        "this kernel allows at most {0} samples a second\n\
         lower -F, or raise kernel.perf_event_max_sample_rate"
    )]
    TooFast(u32),
    /// The kernel refused an event for one thread.
    #[error("cannot open a perf event: {0}{hint}", hint = perf_hint(.0))]
    Perf(io::Error),
    /// The process does not exist, or has exited.
    #[error("there is no running process with ID {0}")]
    NoProcess(u32),
    /// The process cannot be read.
    #[error("cannot profile process {0}: {1}")]
    Process(u32, unspool_target::Error),
    /// The command did not start.
    #[error("cannot run {0}: {1}")]
    Launch(String, io::Error),
}

impl Error {
    /// Explains why reading or tracing a process failed.
    pub(crate) fn of_process(pid: u32, error: io::Error) -> Self {
        match unspool_target::Process::new(pid).explain(error) {
            unspool_target::Error::Exited => Self::NoProcess(pid),
            cause => Self::Process(pid, cause),
        }
    }

    pub(crate) fn of_launch(command: &std::process::Command) -> impl Fn(io::Error) -> Self + use<> {
        let name = command.get_program().to_string_lossy().into_owned();
        move |error| Self::Launch(name.clone(), error)
    }
}

fn perf_hint(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EMFILE) => "\nraise the limit on open files with `ulimit -n`",
        Some(libc::EACCES | libc::EPERM) => "\nuse sudo, or grant CAP_PERFMON",
        _ => "",
    }
}
