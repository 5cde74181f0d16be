//! Why sampling cannot start, and what to do about it.

use std::io;

/// Why sampling cannot start or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kernel does not let this user load BPF programs.
    #[error(
        "not permitted to load BPF programs\n\
         run unspool as root, or give it CAP_BPF and CAP_PERFMON"
    )]
    BpfNotPermitted,
    /// The kernel lacks something that the BPF walker needs.
    #[error(
        "this kernel cannot run the BPF walker: {0}\n\
         it takes Linux 5.17 or later, with BTF"
    )]
    BpfUnsupported(String),
    /// The kernel refused a perf event.
    #[error("cannot open a perf event: {0}\n{hint}", hint = perf_hint(.0))]
    Perf(io::Error),
    /// The rate is above this limit of the kernel's.
    #[error(
        "this kernel allows at most {0} samples a second\nlower -F, or raise kernel.perf_event_max_sample_rate"
    )]
    TooFast(u32),
    /// The process does not exist, or has exited.
    #[error("there is no running process with ID {0}")]
    NoProcess(u32),
    /// The process belongs to someone else.
    #[error("cannot profile process {0}: {1}\nrun unspool as root, or give it CAP_SYS_PTRACE")]
    Process(u32, io::Error),
    /// The command did not start.
    #[error("cannot run {0}: {1}")]
    Launch(String, io::Error),
}

fn perf_hint(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EMFILE) => "raise the limit on open files with `ulimit -n`",
        Some(libc::EACCES | libc::EPERM) => "run unspool as root, or give it CAP_PERFMON",
        _ => "the kernel needs CONFIG_PERF_EVENTS, and a container must allow perf_event_open",
    }
}
