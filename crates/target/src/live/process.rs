//! What `/proc` says about a process. Nothing here stops it.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use rustix::time::ClockId;
use unspool_binary::{ProcessAddress, Root};

use super::{LiveMemory, maps};
use crate::{Mapping, State};

/// A process, by its ID. Each call reads its present state, and fails once it is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    /// Its ID in unspool's own namespace.
    pub pid: u32,
}

impl Process {
    /// The process with this ID, which need not exist.
    pub fn new(pid: u32) -> Self {
        Self { pid }
    }

    /// The IDs of its threads, the main one first, even if that one has exited.
    pub fn threads(self) -> io::Result<Vec<u32>> {
        let entries = fs::read_dir(format!("/proc/{}/task", self.pid))?;
        Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
    }

    /// The name of one of its threads.
    pub fn thread_name(self, tid: u32) -> io::Result<String> {
        let name = fs::read(self.thread_file(tid, "comm"))?;
        Ok(String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into_owned())
    }

    /// A thread that still has the address space: the main one, unless it has exited.
    pub fn live_thread(self) -> io::Result<u32> {
        self.through_live_thread(|tid| {
            // Anyone may read `statm`. It starts with the address space's size.
            let sizes = fs::read(self.thread_file(tid, "statm"))?;
            if sizes.starts_with(b"0 ") { Err(gone()) } else { Ok(tid) }
        })
    }

    /// Its mappings, in order of address. A kernel thread or a zombie gives an error.
    pub fn mappings(self) -> io::Result<Vec<Mapping>> {
        self.through_live_thread(|tid| {
            let mappings = maps::parse(&fs::read(self.thread_file(tid, "maps"))?);
            if mappings.is_empty() { Err(gone()) } else { Ok(mappings) }
        })
    }

    /// The start of each of its mappings, and how many bytes of that one are resident.
    pub fn resident_sizes(self) -> io::Result<Vec<(ProcessAddress, u64)>> {
        let text = fs::read(self.thread_file(self.live_thread()?, "smaps"))?;
        let (mut sizes, mut start) = (Vec::new(), 0);
        for line in String::from_utf8_lossy(&text).lines() {
            if let Some(size) = line.strip_prefix("Rss:") {
                let kilobytes: u64 = size.trim_end_matches("kB").trim().parse().unwrap_or(0);
                sizes.push((ProcessAddress(start), kilobytes << 10));
            } else if let Some((address, _)) = line.split_once('-') {
                start = u64::from_str_radix(address, 16).unwrap_or(start);
            }
        }
        Ok(sizes)
    }

    /// The ID by which it knows itself, which differs from ours if it is in a container.
    pub fn namespace_pid(self) -> io::Result<u32> {
        Ok(self.status(self.pid)?.innermost("NStgid").unwrap_or(self.pid))
    }

    /// Its effective user ID, which owns the files that it makes.
    pub fn user(self) -> io::Result<u32> {
        let status = self.status(self.pid)?;
        status.field("Uid").and_then(|ids| ids.split('\t').nth(1)?.parse().ok()).ok_or_else(gone)
    }

    /// The ID of its parent.
    pub fn parent(self) -> Option<u32> {
        self.stat_field(4)?.try_into().ok()
    }

    /// When it started, to the nearest clock tick.
    pub fn start_time(self) -> io::Result<SystemTime> {
        let ticks = self.stat_field(22).ok_or_else(gone)?;
        let after_boot =
            Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
        let now = rustix::time::clock_gettime(ClockId::Boottime);
        let uptime = Duration::new(now.tv_sec as u64, now.tv_nsec as u32);
        Ok(SystemTime::now() - uptime.saturating_sub(after_boot))
    }

    /// The top of its file system.
    pub fn root(self) -> io::Result<Root> {
        self.through_live_thread(|tid| Root::new(self.thread_file(tid, "root")))
    }

    /// Its memory. Fails if unspool may not read that.
    pub fn memory(self) -> io::Result<LiveMemory> {
        LiveMemory::new(self)
    }

    pub(crate) fn status(self, tid: u32) -> io::Result<Status> {
        let text = fs::read(self.thread_file(tid, "status"))?;
        Ok(Status(String::from_utf8_lossy(&text).into_owned()))
    }

    /// A field of its `stat` file, numbered as in proc(5). The second is a name of any bytes.
    pub(crate) fn stat_field(self, number: usize) -> Option<u64> {
        let stat = fs::read(self.thread_file(self.pid, "stat")).ok()?;
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        after_name.split(' ').nth(number - 2)?.parse().ok()
    }

    pub(crate) fn thread_file(self, tid: u32, name: &str) -> PathBuf {
        format!("/proc/{}/task/{tid}/{name}", self.pid).into()
    }

    /// A main thread that has exited stays listed, without an address space or a root.
    pub(crate) fn through_live_thread<T>(
        self,
        read: impl Fn(u32) -> io::Result<T>,
    ) -> io::Result<T> {
        read(self.pid).or_else(|error| {
            let others = self.threads()?.into_iter().filter(|&tid| tid != self.pid);
            others.map(&read).find(Result::is_ok).unwrap_or(Err(error))
        })
    }
}

/// A thread's `status` file. The kernel escapes newlines in the name, so no line can be forged.
pub(crate) struct Status(String);

impl Status {
    fn field(&self, label: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(label)?.strip_prefix(':')?.trim()))
    }

    /// The last ID on the line with this label, which is that in the thread's own namespace.
    pub fn innermost(&self, label: &str) -> Option<u32> {
        self.field(label)?.rsplit('\t').next()?.parse().ok()
    }

    /// The first number on the line with this label.
    pub fn number<T: FromStr>(&self, label: &str) -> Option<T> {
        self.field(label)?.split_whitespace().next()?.parse().ok()
    }

    /// The set of signals with this label, in which signal 1 is the lowest bit.
    pub fn signals(&self, label: &str) -> u64 {
        self.field(label).and_then(|set| u64::from_str_radix(set, 16).ok()).unwrap_or(0)
    }

    /// The signals that wait for the thread, and that it does not block.
    pub fn deliverable_signals(&self) -> u64 {
        (self.signals("SigPnd") | self.signals("ShdPnd")) & !self.signals("SigBlk")
    }

    /// How often the thread has left the processor to sleep, and how often against its will.
    pub fn switches(&self) -> [u64; 2] {
        let labels = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
        labels.map(|label| self.number(label).unwrap_or(0))
    }

    pub fn state(&self) -> State {
        match self.field("State").and_then(|state| state.chars().next()) {
            Some('R') => State::Running,
            Some('D' | 'I' | 'P') => State::Uninterruptible,
            Some('T') => State::Stopped,
            Some('t') => State::Traced,
            Some('Z' | 'X') => State::Exited,
            _ => State::Sleeping,
        }
    }
}

fn gone() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "it has exited, or is a kernel thread")
}
