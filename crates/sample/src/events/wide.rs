//! Sampling whatever runs on each CPU: the whole machine, or one cgroup.

use std::io;
use std::path::Path;

use rustc_hash::FxHashSet;

use super::{EventSampler, Target};
use crate::cgroup::Cgroup;
use crate::perf::{self, Subject};
use crate::{Error, clock, descendants, host};

const SECOND: u64 = 1_000_000_000;
/// How often processes are listed. No record tells of one that moves to another cgroup.
const BETWEEN_LISTINGS: u64 = 10 * SECOND;

pub struct Wide {
    cgroup: Option<Cgroup>,
    /// The CPUs that have events, as of `checked`.
    cpus: Vec<u32>,
    checked: u64,
    listed: u64,
    exists: bool,
}

impl Wide {
    /// Whether there is still something to sample.
    pub fn exists(&self) -> bool {
        self.exists
    }

    fn processes(&self) -> Vec<u32> {
        self.cgroup.as_ref().map_or_else(descendants::all_processes, Cgroup::processes)
    }

    fn explain(&self, cause: io::Error) -> Error {
        match (cause.raw_os_error(), &self.cgroup) {
            (Some(libc::EACCES | libc::EPERM), _) => Error::NeedsPerfmon,
            (Some(libc::ENOENT | libc::EINVAL), Some(cgroup)) => Error::Cgroup(
                cgroup.path.clone(),
                "its perf_event controller is missing, or is mounted as version 1\nuse -p".into(),
            ),
            _ => Error::Perf(cause),
        }
    }
}

impl EventSampler {
    pub(super) fn watch(&mut self, cgroup: Option<&Path>) -> Result<(), Error> {
        host::make_room();
        let (cgroup, now) = (cgroup.map(Cgroup::open).transpose()?, clock::now());
        let mut wide = Wide { cgroup, cpus: Vec::new(), checked: now, listed: now, exists: true };
        self.cover_cpus(&mut wide).map_err(|error| wide.explain(error))?;
        if wide.cgroup.is_none() && host::inner_pid_namespace().is_some() {
            tracing::warn!(
                "only the processes in unspool's PID namespace are sampled; for the whole machine, \
                 start its container with --pid=host, or hostPID"
            );
        }
        self.processes.see_everything();
        wide.processes().into_iter().for_each(|pid| self.processes.discover(pid, |_| {}));
        self.source.follow(Target::Others { cgroup: wide.cgroup.as_ref().map(|it| it.id) })?;
        self.wide = Some(wide);
        Ok(())
    }

    /// Notices the changes that leave no record. All records before `horizon` have been applied.
    pub(super) fn keep_up(&mut self, horizon: u64) {
        let is_due = |wide: &mut Wide| !self.has_stopped && wide.checked + SECOND < horizon;
        let Some(mut wide) = self.wide.take_if(is_due) else { return };
        wide.checked = horizon;
        wide.exists = wide.cgroup.as_ref().is_none_or(Cgroup::exists);
        if let Err(error) = self.cover_cpus(&mut wide) {
            tracing::warn!("a CPU that has come online is not sampled: {error}");
        }
        if wide.listed + BETWEEN_LISTINGS < horizon {
            wide.listed = horizon;
            self.processes.keep_only(&FxHashSet::from_iter(wide.processes()), horizon);
            if wide.cgroup.is_some() && self.started.is_some() {
                self.source.follow_again();
            }
        }
        self.wide = Some(wide);
    }

    /// Opens events on the CPUs that have come online.
    fn cover_cpus(&mut self, wide: &mut Wide) -> io::Result<()> {
        let cgroup = wide.cgroup.as_ref().map(Cgroup::fd);
        perf::for_new_cpus(&mut wide.cpus, |cpu| {
            self.follow(Subject::Cpu(cpu, cgroup), self.timers_start())
        })
    }
}
