//! What to sample, and how.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// What to measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Time on a CPU.
    Cpu,
    /// Time off a CPU.
    OffCpu,
    /// Both.
    Wall,
}

/// Which of the running processes to sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Those with these IDs, and their descendants if [`Options::children`] is set.
    Processes(Vec<u32>),
    /// Whatever is in this cgroup or below it.
    Cgroup(PathBuf),
    /// All of them, and the kernel's threads.
    Machine,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Processes(pids) => {
                let each: Vec<_> = pids.iter().map(|pid| format!("process {pid}")).collect();
                f.write_str(&each.join(" "))
            }
            Self::Cgroup(path) => write!(f, "cgroup {}", path.display()),
            Self::Machine => f.write_str("the whole machine"),
        }
    }
}

/// How to sample.
#[derive(Clone, Debug)]
pub struct Options {
    /// What to measure.
    pub mode: Mode,
    /// The CPU time from one sample of a thread to the next.
    pub period: Duration,
    /// Whether the descendants of a command or of a chosen process are sampled too.
    pub children: bool,
    /// Shorter waits are only added up.
    pub min_wait: Duration,
    /// The kernel memory for rule tables: a multiple of the page size.
    pub table_bytes: usize,
    /// Whether to find out each process's [`crate::Identity`].
    pub labels: bool,
    /// Whether samples are so few that nothing is worth doing before one needs it.
    pub frugal: bool,
    /// Whether [`crate::Sampler::add_probe`] will be called.
    pub probes: bool,
}

impl Options {
    /// The defaults for `hertz` samples in each second of CPU time.
    pub fn at(hertz: u32) -> Self {
        Self {
            mode: Mode::Cpu,
            period: Duration::from_secs(1) / hertz,
            children: true,
            min_wait: Duration::ZERO,
            table_bytes: 20 << 20,
            labels: false,
            frugal: false,
            probes: false,
        }
    }

    /// The same for a sampler that is left on: little memory, and few wake-ups.
    pub fn continuous(hertz: u32) -> Self {
        Self { table_bytes: 12 << 20, labels: true, frugal: true, ..Self::at(hertz) }
    }
}
