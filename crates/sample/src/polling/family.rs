//! Processes and their descendants, found and timed through `/proc` alone.
//!
//! Polling misses the shortest lives, but not their CPU time: the kernel adds that of a thread to
//! its process, and that of a child to the parent that waits for it.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use rustc_hash::FxHashSet;
use rustix::process::{Pid, WaitOptions};
use unspool_target::Process;

use super::member::{Due, Member};
use crate::descendants;

pub struct Family {
    period: u64,
    pub follows_children: bool,
    members: BTreeMap<u32, Member>,
    /// The ID that the kernel gave out last. While it stays, nothing new has started.
    last_id: Option<String>,
    /// Every process that has been looked at for its parent.
    seen: FxHashSet<u32>,
    /// The command that unspool started, whose orphans it adopts.
    command: Option<u32>,
    /// The nanoseconds used by processes that ended without a parent in the family.
    departed: u64,
    /// The family's nanoseconds when the clocks were restarted.
    earlier: u64,
}

impl Family {
    pub fn new(period: Duration, follows_children: bool) -> Self {
        Self {
            period: period.as_nanos() as u64,
            follows_children,
            members: BTreeMap::new(),
            last_id: None,
            seen: descendants::all_processes().into_iter().collect(),
            command: None,
            departed: 0,
            earlier: 0,
        }
    }

    pub fn add(&mut self, pid: u32) -> &mut Member {
        self.last_id = None;
        self.members.entry(pid).or_default()
    }

    pub fn add_command(&mut self, pid: u32) {
        self.command = Some(pid);
        self.add(pid);
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn member(&mut self, pid: u32) -> Option<&mut Member> {
        self.members.get_mut(&pid)
    }

    /// All the CPU time that the family has used since its clocks were restarted.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_nanos(self.total().saturating_sub(self.earlier))
    }

    /// Writes off the CPU time used so far.
    pub fn restart_clocks(&mut self) {
        self.update();
        self.members.values_mut().for_each(Member::restart_clocks);
        self.earlier = self.total();
    }

    /// Has no sample stand for the time that one member has used so far.
    pub fn restart_clocks_of(&mut self, pid: u32) {
        if let Some(member) = self.members.get_mut(&pid) {
            member.find_threads(pid);
            member.restart_clocks();
        }
    }

    /// Finds new threads and children, and reads every clock. Returns the processes that have ended.
    pub fn update(&mut self) -> Vec<u32> {
        let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let last_id = load.rsplit(' ').next().map(str::to_owned);
        if std::mem::replace(&mut self.last_id, last_id) != self.last_id {
            if self.follows_children {
                self.find_children();
            }
            self.members.iter_mut().for_each(|(&pid, member)| member.find_threads(pid));
        }
        // Parents' totals come first. A child that is in one is then seen to have ended, and its
        // time is not counted twice.
        if self.follows_children {
            self.members.iter_mut().for_each(|(&pid, member)| member.read_family(pid));
        }
        let mut ended: BTreeMap<_, _> =
            self.members.extract_if(.., |&pid, member| !member.read_clocks(pid)).collect();
        let pids = ended.keys().copied().collect();
        while let Some((pid, member)) = youngest(&ended).and_then(|pid| ended.remove_entry(&pid)) {
            match self.members.get_mut(&member.parent).or(ended.get_mut(&member.parent)) {
                Some(parent) => parent.inherit(&member),
                None => self.departed += member.cpu_time(),
            }
            if self.command.is_some_and(|command| command != pid) {
                let _ = rustix::process::waitpid(Pid::from_raw(pid as i32), WaitOptions::NOHANG);
            }
        }
        pids
    }

    /// For each process, its threads that are running and have used a period or more.
    pub fn due(&self) -> Vec<(u32, Vec<Due>)> {
        let due = self.members.iter().map(|(&pid, member)| (pid, member.due(self.period)));
        due.filter(|(_, due)| !due.is_empty()).collect()
    }

    fn total(&self) -> u64 {
        self.departed + self.members.values().map(Member::cpu_time).sum::<u64>()
    }

    fn find_children(&mut self) {
        let all: FxHashSet<_> = descendants::all_processes().into_iter().collect();
        let (own, new) = (std::process::id(), all.difference(&self.seen));
        let mut new: Vec<_> =
            new.filter_map(|&pid| Some((pid, Process::new(pid).parent()?))).collect();
        // IDs wrap around, so a child can come before its parent.
        while let Some(at) = new.iter().position(|(_, parent)| {
            self.members.contains_key(parent) || (self.command.is_some() && *parent == own)
        }) {
            let (pid, parent) = new.swap_remove(at);
            self.members.entry(pid).or_default().parent = parent;
        }
        self.seen = all;
    }
}

/// One of the `ended` that is the parent of none of the others.
fn youngest(ended: &BTreeMap<u32, Member>) -> Option<u32> {
    let is_parent = |pid: &u32| ended.values().any(|member| member.parent == *pid);
    ended.keys().rev().find(|pid| !is_parent(pid)).or(ended.keys().next()).copied()
}
