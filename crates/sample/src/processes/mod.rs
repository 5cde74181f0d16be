//! The processes being sampled: their threads and their code, kept up to date from perf's records.

mod files;
mod memory;
mod process;
mod roots;
mod survey;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_binary::{Arch, DebugSearch};
use unspool_target::Mapping;
use unspool_unwind::AddressSpace;

use self::files::Files;
pub use self::memory::LazyMemory;
pub use self::process::{Process, sampled};
use self::roots::Roots;
use crate::perf::{Change, Event};
use crate::{Options, Program, clock};

/// How long a process is remembered after its exit, for samples that are still on their way.
const GRACE_NANOSECONDS: u64 = 500_000_000;

pub struct Processes {
    by_pid: FxHashMap<u32, Process>,
    files: Files,
    roots: Roots,
    /// Those whose mappings have changed since [`Self::take_changed`].
    changed: FxHashSet<u32>,
    /// The time of each exit, and whose it was.
    exits: VecDeque<(u64, u32)>,
    /// Those that perf reports as gone, and that live. It drops a process that gains privileges.
    pub escaped: Vec<u32>,
    needs_identities: bool,
    /// Whether the records come from CPUs, which no process escapes.
    sees_everything: bool,
    /// How many hung calls had returned when files were last opened again.
    recoveries: u64,
}

impl Processes {
    pub fn new(options: &Options, search: &DebugSearch) -> Self {
        Self {
            by_pid: FxHashMap::default(),
            files: Files::new(search),
            roots: Roots::default(),
            changed: FxHashSet::default(),
            exits: VecDeque::new(),
            escaped: Vec::new(),
            needs_identities: options.labels,
            sees_everything: false,
            recoveries: 0,
        }
    }

    /// Says that records come of whatever runs, and not only of chosen processes.
    pub fn see_everything(&mut self) {
        self.sees_everything = true;
        self.files.stay_quiet();
    }

    pub fn get(&self, pid: u32) -> Option<&Process> {
        self.by_pid.get(&pid)
    }

    /// The process, with the runtimes found that its mappings hold by now.
    pub fn up_to_date(&mut self, pid: u32) -> Option<&mut Process> {
        let process = self.by_pid.get_mut(&pid)?;
        process.code.follow_mappings(&process.memory);
        Some(process)
    }

    pub fn programs(&self) -> Vec<Arc<Program>> {
        let others = self.by_pid.values().filter(|process| !process.is_unspool);
        others.map(|process| process.program.clone()).collect()
    }

    pub fn is_running(&self, pid: u32) -> bool {
        self.get(pid).is_some_and(Process::is_running)
    }

    pub fn any_running(&self) -> bool {
        self.by_pid.values().any(Process::is_running)
    }

    pub fn remove(&mut self, pid: u32) {
        self.by_pid.remove(&pid);
    }

    pub fn mark_changed(&mut self, pid: u32) {
        self.changed.insert(pid);
    }

    pub fn take_changed(&mut self) -> FxHashSet<u32> {
        std::mem::take(&mut self.changed)
    }

    /// Gives a process its identity, if those are wanted. `cgroup` is where a sample found it.
    pub fn identify(&mut self, pid: u32, cgroup: Option<&Arc<str>>) {
        if self.needs_identities
            && let Some(process) = self.by_pid.get_mut(&pid)
        {
            process.identify(cgroup);
        }
    }

    pub fn apply(&mut self, Event { time, pid, tid, change }: Event) {
        match change {
            Change::Map(mapping) => self.map(pid, tid, &mapping, time),
            Change::Fork { parent_pid, parent_tid } => {
                let Some(parent) = self.get(parent_pid) else { return };
                let name = parent.thread(parent_tid).name.clone();
                if pid != parent_pid {
                    let program = Program::new(pid, name.clone(), wall_time(time));
                    self.insert(self.by_pid[&parent_pid].fork(program));
                }
                self.name(pid, tid, name);
            }
            // One outside unspool's PID namespace has no ID.
            Change::Exec(_) if pid == 0 => {}
            Change::Exec(name) => {
                let old = self.by_pid.remove(&pid);
                let started =
                    old.as_ref().map_or_else(|| wall_time(time), |old| old.program.started);
                let (root, parent) = old.map_or((None, None), |old| (old.root, old.parent));
                let program = Program::new(pid, name.clone(), started);
                self.insert(Process { root, parent, ..Process::new(program) });
                self.name(pid, tid, name);
            }
            Change::Rename(name) => self.name(pid, tid, name),
            Change::Exit => {
                let Some(process) = self.by_pid.get_mut(&pid) else { return };
                if process.end_thread(tid) && !process.is_running() {
                    self.exits.push_back((time, pid));
                    if !self.sees_everything && survey::is_alive(pid) {
                        self.escaped.push(pid);
                    }
                }
            }
            Change::Lost => self.doubt_all(time),
        }
    }

    /// Takes those that are not `listed` to have exited at `time`.
    pub fn keep_only(&mut self, listed: &FxHashSet<u32>, time: u64) {
        for (&pid, process) in &mut self.by_pid {
            if process.is_running() && !listed.contains(&pid) {
                process.threads.clear();
                self.exits.push_back((time, pid));
            }
        }
    }

    /// Frees one process that exited well before `now`, and returns its ID.
    pub fn pop_dead(&mut self, now: u64) -> Option<u32> {
        loop {
            let (_, pid) = self.exits.pop_front_if(|(time, _)| *time + GRACE_NANOSECONDS < now)?;
            if !self.is_running(pid) {
                self.by_pid.remove(&pid);
                return Some(pid);
            }
        }
    }

    /// Frees what has not been used lately.
    pub fn trim(&mut self) {
        self.files.trim();
    }

    /// Records are missing, so any process may have changed or gone.
    fn doubt_all(&mut self, time: u64) {
        let running: Vec<_> =
            self.by_pid.keys().copied().filter(|&pid| self.is_running(pid)).collect();
        self.changed.extend(&running);
        for pid in running {
            // Reading a whole machine again would lose more. Those that matter are discovered.
            if self.sees_everything {
                self.remove(pid);
                // Its exit will go unnoticed now, so what others keep for it is freed this way.
                self.exits.push_back((time, pid));
                continue;
            }
            self.by_pid
                .entry(pid)
                .and_modify(|known| known.code.space = AddressSpace::new(Arch::HOST));
            if self.survey(pid, clock::now()).is_err() {
                self.by_pid.entry(pid).and_modify(|gone| gone.threads.clear());
                self.exits.push_back((time, pid));
            }
        }
    }

    fn name(&mut self, pid: u32, tid: u32, name: Arc<str>) {
        if let Some(process) = self.by_pid.get_mut(&pid) {
            // A runtime's name can change beyond the 15 bytes that the kernel keeps.
            process.given_names.remove(&tid);
            process.threads.insert(tid, name);
        }
    }

    fn insert(&mut self, process: Process) {
        self.changed.insert(process.program.pid);
        self.by_pid.insert(process.program.pid, process);
    }

    fn map(&mut self, pid: u32, tid: u32, mapping: &Mapping, since: u64) {
        if let Some(process) = self.by_pid.get_mut(&pid) {
            process.map(tid, mapping, since, &mut self.files, &mut self.roots);
            self.changed.insert(pid);
        }
    }
}

fn wall_time(time: u64) -> SystemTime {
    SystemTime::now() - Duration::from_nanos(clock::now().saturating_sub(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dead_are_freed_and_a_reused_id_is_not() {
        let mut processes = Processes::new(&Options::continuous(), &DebugSearch::default());
        processes.see_everything();
        let mut apply = |time, pid, change| processes.apply(Event { time, pid, tid: pid, change });
        let fork = || Change::Fork { parent_pid: 1, parent_tid: 1 };
        apply(0, 1, Change::Exec("parent".into()));
        for pid in 2..5000 {
            apply(1, pid, fork());
            apply(2, pid, Change::Exit);
        }
        apply(3, 7, fork());
        assert_eq!(processes.pop_dead(GRACE_NANOSECONDS), None);
        while processes.pop_dead(2 * GRACE_NANOSECONDS).is_some() {}
        assert_eq!(
            processes.by_pid.keys().copied().collect::<FxHashSet<_>>(),
            [1, 7].into_iter().collect()
        );
        assert!(processes.exits.is_empty());
    }

    #[test]
    fn after_lost_records_each_forgotten_process_is_reported_dead() {
        let mut processes = Processes::new(&Options::continuous(), &DebugSearch::default());
        processes.see_everything();
        let mut apply = |time, pid, change| processes.apply(Event { time, pid, tid: pid, change });
        apply(0, 1, Change::Exec("gone".into()));
        apply(0, 2, Change::Exec("seen again".into()));
        apply(1, 0, Change::Lost);
        apply(2, 1, Change::Exit);
        apply(2, 2, Change::Exec("seen again".into()));
        let dead = std::iter::from_fn(|| processes.pop_dead(2 * GRACE_NANOSECONDS));
        assert_eq!(dead.collect::<Vec<_>>(), [1]);
    }
}
