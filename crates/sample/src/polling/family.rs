//! Processes and their descendants, found and timed through `/proc` alone.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use procfs::FromRead;
use procfs::process::Stat;
use rustc_hash::FxHashSet;
use rustix::process::{Pid, WaitOptions};
use unspool_target::Process;

/// A running thread that is owed samples.
pub struct Due {
    pub tid: u32,
    pub periods: u64,
}

pub struct Family {
    period: u64,
    members: BTreeMap<u32, Member>,
    /// The ID that the kernel gave out last. While it stays, nothing new has started.
    last_id: Option<String>,
    /// Every process that has been looked at for its parent.
    seen: FxHashSet<u32>,
    /// The command that unspool started, whose orphans it adopts.
    command: Option<u32>,
    missed: u64,
}

#[derive(Default)]
struct Member {
    threads: BTreeMap<u32, Clock>,
    /// Where its code and stack start, which an `exec` changes.
    layout: Option<(u64, u64)>,
    has_warned: bool,
    /// Its CPU time in ticks' worth, with that of threads that were never seen.
    used: u64,
    /// The part of `used` that samples stand for.
    sampled: u64,
}

/// A thread's state and CPU time.
struct Clock {
    stat: File,
    /// Has nanoseconds, where `stat` has ticks. Not every kernel has it.
    schedstat: Option<File>,
    used: u64,
    /// The part of `used` that samples stand for.
    sampled: u64,
    is_running: bool,
}

impl Family {
    pub fn new(period: Duration) -> Self {
        let (members, seen) = (BTreeMap::new(), all_processes().collect());
        Self {
            period: period.as_nanos() as u64,
            members,
            last_id: None,
            seen,
            command: None,
            missed: 0,
        }
    }

    pub fn add(&mut self, pid: u32) {
        self.members.entry(pid).or_default();
        self.last_id = None;
    }

    pub fn add_command(&mut self, pid: u32) {
        self.command = Some(pid);
        self.add(pid);
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// The periods of CPU time in which no thread was caught running.
    pub fn missed(&self) -> u64 {
        self.missed
            + self.members.values().map(|member| member.unsampled() / self.period).sum::<u64>()
    }

    /// Writes off the CPU time used so far.
    pub fn restart_clocks(&mut self) {
        self.update();
        let clocks = self.members.values_mut().flat_map(|member| member.threads.values_mut());
        clocks.for_each(|clock| clock.sampled = clock.used);
        self.members.values_mut().for_each(|member| member.sampled = member.used);
        self.missed = 0;
    }

    /// Has no sample stand for the time that one member has used so far.
    pub fn restart_clocks_of(&mut self, pid: u32) {
        if let Some(member) = self.members.get_mut(&pid) {
            member.find_threads(pid);
            member.threads.values_mut().for_each(|clock| clock.sampled = clock.used);
        }
    }

    /// Finds new threads and children, and reads every clock. Returns the processes that have ended.
    pub fn update(&mut self) -> Vec<u32> {
        let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let last_id = load.rsplit(' ').next().map(str::to_owned);
        if std::mem::replace(&mut self.last_id, last_id) != self.last_id {
            self.find_children();
            self.members.iter_mut().for_each(|(&pid, member)| member.find_threads(pid));
        }
        let has_ended = |&pid: &u32, member: &mut Member| {
            member.threads.retain(|_, clock| clock.read().is_some());
            member.used = process_stat(pid).map_or(0, |stat| cpu_time(&stat)).max(member.used);
            // In `exec`, a thread takes over the main one's ID.
            if member.threads.is_empty() {
                member.find_threads(pid);
            }
            member.threads.is_empty()
        };
        let ended: Vec<_> = self.members.extract_if(.., has_ended).collect();
        for (pid, member) in &ended {
            self.missed += member.unsampled() / self.period;
            if self.command.is_some_and(|command| command != *pid) {
                let _ = rustix::process::waitpid(Pid::from_raw(*pid as i32), WaitOptions::NOHANG);
            }
        }
        ended.into_iter().map(|(pid, _)| pid).collect()
    }

    /// For each process, its threads that are running and have used a period or more.
    pub fn take_due(&mut self) -> Vec<(u32, Vec<Due>)> {
        let take = |(&tid, clock): (&u32, &mut Clock)| {
            let periods = Some((clock.used - clock.sampled) / self.period);
            let periods = periods.filter(|&periods| periods > 0 && clock.is_running)?;
            clock.sampled += periods * self.period;
            Some(Due { tid, periods })
        };
        let due = self.members.iter_mut().map(|(&pid, member)| {
            let due: Vec<_> = member.threads.iter_mut().filter_map(take).collect();
            member.sampled += due.iter().map(|thread| thread.periods * self.period).sum::<u64>();
            (pid, due)
        });
        due.filter(|(_, due)| !due.is_empty()).collect()
    }

    /// The name of a process that has called `exec` since this was last asked.
    pub fn new_program(&mut self, pid: u32) -> Option<Arc<str>> {
        let member = self.members.get_mut(&pid)?;
        let stat = member.threads.values().find_map(|clock| read_stat(&clock.stat))?;
        let layout = (stat.startcode, stat.startstack);
        member.layout.replace(layout).filter(|old| *old != layout).map(|_| stat.comm.into())
    }

    pub fn should_warn(&mut self, pid: u32) -> bool {
        self.members
            .get_mut(&pid)
            .is_some_and(|member| !std::mem::replace(&mut member.has_warned, true))
    }

    fn find_children(&mut self) {
        // In order of ID, so that a parent nearly always comes before its child.
        let all: Vec<_> = all_processes().collect();
        for &pid in all.iter().filter(|pid| !self.seen.contains(pid)) {
            let stat = process_stat(pid);
            let has_adopted = |parent| self.command.is_some() && parent == std::process::id();
            let parent = stat.map(|stat| stat.ppid as u32);
            if parent
                .is_some_and(|parent| self.members.contains_key(&parent) || has_adopted(parent))
            {
                self.members.entry(pid).or_default();
            }
        }
        self.seen = all.into_iter().collect();
    }
}

impl Member {
    fn unsampled(&self) -> u64 {
        self.used.saturating_sub(self.sampled)
    }

    fn find_threads(&mut self, pid: u32) {
        for tid in Process::new(pid).threads().unwrap_or_default() {
            if !self.threads.contains_key(&tid)
                && let Some(clock) = Clock::open(pid, tid)
            {
                self.threads.insert(tid, clock);
            }
        }
    }
}

impl Clock {
    fn open(pid: u32, tid: u32) -> Option<Self> {
        let open = |name| File::open(format!("/proc/{pid}/task/{tid}/{name}")).ok();
        let mut clock = Self {
            stat: open("stat")?,
            schedstat: open("schedstat"),
            used: 0,
            sampled: 0,
            is_running: false,
        };
        clock.read().map(|()| clock)
    }

    /// `None` once the thread has exited.
    fn read(&mut self) -> Option<()> {
        let stat = read_stat(&self.stat).filter(|stat| !matches!(stat.state, 'Z' | 'X'))?;
        let exact =
            self.schedstat.as_ref().and_then(|file| text(file)?.split(' ').next()?.parse().ok());
        self.used = exact.unwrap_or_else(|| cpu_time(&stat)).max(self.used);
        self.is_running = stat.state == 'R';
        Some(())
    }
}

fn cpu_time(stat: &Stat) -> u64 {
    (stat.utime + stat.stime) * (1_000_000_000 / procfs::ticks_per_second())
}

fn process_stat(pid: u32) -> Option<Stat> {
    read_stat(&File::open(format!("/proc/{pid}/stat")).ok()?)
}

fn text(file: &File) -> Option<String> {
    let mut buffer = [0; 1024];
    let length = file.read_at(&mut buffer, 0).ok()?;
    Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

fn read_stat(file: &File) -> Option<Stat> {
    Stat::from_read(text(file)?.as_bytes()).ok()
}

fn all_processes() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}
