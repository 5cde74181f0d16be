//! One process's threads and CPU time.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use procfs::FromRead;
use procfs::process::Stat;
use unspool_target::Process;

use crate::clock;

/// After this many ticks in a row at which a thread went to sleep before it could be stopped, its
/// time is no longer saved up for its next stack.
const MOST_ESCAPES: u32 = 4;

/// A running thread that is owed samples.
pub struct Due {
    pub tid: u32,
    pub periods: u64,
}

/// A process in the family. Times are nanoseconds on a CPU.
#[derive(Default)]
pub struct Member {
    pub parent: u32,
    pub has_warned: bool,
    threads: BTreeMap<u32, Clock>,
    /// Where its code and stack start, which an `exec` changes.
    layout: Option<(u64, u64)>,
    /// All its threads' time, with that of threads which were never seen.
    own: u64,
    /// The time of the children that it has waited for, as the kernel counts it.
    reaped: u64,
    /// The time of the children that were seen to end. The kernel's count lacks a child until it
    /// is waited for, and for good if its parent ignores `SIGCHLD`.
    ended: u64,
}

/// A thread's state and CPU time.
struct Clock {
    stat: File,
    /// Has nanoseconds, where `stat` has ticks. Not every kernel has it.
    schedstat: Option<File>,
    used: u64,
    /// The part of `used` that the next sample will not stand for.
    settled: u64,
    is_running: bool,
    escapes: u32,
}

impl Member {
    /// Its time and that of its descendants that have ended.
    pub fn cpu_time(&self) -> u64 {
        self.own + self.reaped.max(self.ended)
    }

    /// Takes over the time of a child that has ended.
    pub fn inherit(&mut self, child: &Self) {
        self.ended += child.cpu_time();
    }

    pub fn find_threads(&mut self, pid: u32) {
        for tid in Process::new(pid).threads().unwrap_or_default() {
            if !self.threads.contains_key(&tid)
                && let Some(clock) = Clock::open(pid, tid)
            {
                self.threads.insert(tid, clock);
            }
        }
    }

    /// Reads who its parent is, and the time of the children that it has waited for.
    pub fn read_family(&mut self, pid: u32) {
        if let Some(stat) = process_stat(pid) {
            self.parent = stat.ppid as u32;
            self.reaped = nanoseconds((stat.cutime + stat.cstime) as u64);
        }
    }

    /// Reads its own clocks, and returns whether it still runs.
    pub fn read_clocks(&mut self, pid: u32) -> bool {
        self.threads.retain(|_, clock| clock.read().is_some());
        // In `exec`, a thread takes over the main one's ID.
        if self.threads.is_empty() {
            self.find_threads(pid);
            self.restart_clocks();
        }
        self.own = clock::cpu_time_of(pid).map_or(0, |time| time.as_nanos() as u64).max(self.own);
        !self.threads.is_empty()
    }

    /// Has no sample stand for the time that its threads have used so far.
    pub fn restart_clocks(&mut self) {
        self.threads.values_mut().for_each(|clock| clock.settled = clock.used);
    }

    /// Its threads that are running and have used a `period` or more since their last samples.
    pub fn due(&self, period: u64) -> Vec<Due> {
        let running = self.threads.iter().filter(|(_, clock)| clock.is_running);
        let due = running.map(|(&tid, it)| Due { tid, periods: (it.used - it.settled) / period });
        due.filter(|due| due.periods > 0).collect()
    }

    /// Takes note that `tid` was due, and of the time that its sample stands for, if it gave one.
    pub fn settle(&mut self, tid: u32, sampled: Option<u64>) {
        let Some(clock) = self.threads.get_mut(&tid) else { return };
        (clock.settled, clock.escapes) = match sampled {
            Some(time) => (clock.settled + time, 0),
            None if clock.escapes + 1 < MOST_ESCAPES => (clock.settled, clock.escapes + 1),
            None => (clock.used, 0),
        };
    }

    /// Its name, if it has called `exec` since this was last asked.
    pub fn new_program(&mut self) -> Option<Arc<str>> {
        let stat = self.threads.values().find_map(|clock| read_stat(&clock.stat))?;
        let layout = (stat.startcode, stat.startstack);
        self.layout.replace(layout).filter(|old| *old != layout).map(|_| stat.comm.into())
    }
}

impl Clock {
    fn open(pid: u32, tid: u32) -> Option<Self> {
        let open = |name| File::open(format!("/proc/{pid}/task/{tid}/{name}")).ok();
        let (stat, schedstat) = (open("stat")?, open("schedstat"));
        let mut clock =
            Self { stat, schedstat, used: 0, settled: 0, is_running: false, escapes: 0 };
        clock.read().map(|()| clock)
    }

    /// `None` once the thread has exited.
    fn read(&mut self) -> Option<()> {
        let stat = read_stat(&self.stat).filter(|stat| !matches!(stat.state, 'Z' | 'X'))?;
        let exact =
            self.schedstat.as_ref().and_then(|file| text(file)?.split(' ').next()?.parse().ok());
        let used = exact.unwrap_or_else(|| nanoseconds(stat.utime + stat.stime));
        self.used = used.max(self.used);
        self.is_running = stat.state == 'R';
        Some(())
    }
}

fn nanoseconds(ticks: u64) -> u64 {
    ticks * (1_000_000_000 / procfs::ticks_per_second())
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
