//! What `/proc` says about a process. Nothing here stops it.

use std::path::PathBuf;
use std::{fs, io};

use unspool_binary::Root;

use super::{LiveMemory, maps};
use crate::Mapping;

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

    /// The ID by which it knows itself, which differs from ours if it is in a container.
    pub fn namespace_pid(self) -> io::Result<u32> {
        let ids = self.status_field(self.pid, "NStgid")?;
        let innermost = ids.and_then(|ids| ids.split_whitespace().last()?.parse().ok());
        Ok(innermost.unwrap_or(self.pid))
    }

    /// The top of its file system.
    pub fn root(self) -> io::Result<Root> {
        self.through_live_thread(|tid| Root::new(self.thread_file(tid, "root")))
    }

    /// Its memory. Fails if unspool may not read that.
    pub fn memory(self) -> io::Result<LiveMemory> {
        LiveMemory::new(self)
    }

    /// One line of a thread's `status` file, without its label.
    pub(crate) fn status_field(self, tid: u32, label: &str) -> io::Result<Option<String>> {
        let status = fs::read(self.thread_file(tid, "status"))?;
        let status = String::from_utf8_lossy(&status);
        let value = status.lines().find_map(|line| line.strip_prefix(label)?.strip_prefix(':'));
        Ok(value.map(|value| value.trim().to_owned()))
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

fn gone() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "it has exited, or is a kernel thread")
}
