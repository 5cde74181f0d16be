//! A target made from a running process.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs;
use std::sync::Arc;

use unspool_binary::Arch;

use super::{Source, Target};
use crate::auxv::Auxv;
use crate::bytes::command_line;
use crate::{Error, FileSearch, Process, Thread};

impl Target {
    /// Looks at a running process, without stopping it. A thread's ID stands for its process.
    pub fn from_process(pid: u32, search: FileSearch) -> Result<Self, Error> {
        let status = Process::new(pid).status(pid).map_err(|_| Error::NoSuchProcess)?;
        let process = Process::new(status.number("Tgid").unwrap_or(pid));
        let memory = process.memory().map_err(|error| process.explain(error))?;
        let tid = process.live_thread().map_err(|error| process.explain(error))?;
        let file = |name| process.thread_file(tid, name);
        process.check_arch()?;
        let mut target = Self {
            arch: Arch::HOST,
            pid: process.pid,
            name: process.thread_name(process.pid).unwrap_or_default(),
            command_line: command_line(&fs::read(file("cmdline")).unwrap_or_default()),
            signal: None,
            threads: Vec::new(),
            mappings: Vec::new(),
            files: Default::default(),
            auxv: Auxv::parse(&fs::read(file("auxv")).unwrap_or_default()),
            search,
            source: Source::Live {
                process,
                memory,
                root: process.root().ok().map(Arc::new),
                saved_registers: OnceCell::new(),
            },
            disturbance: None,
        };
        target.refresh(|_| true)?;
        target.check_given_executable();
        Ok(target)
    }

    /// Looks again at the mappings, at new threads and at the `wanted` ones. Stops nothing.
    pub fn refresh(&mut self, wanted: impl Fn(u32) -> bool) -> Result<(), Error> {
        let Some(process) = self.process() else { return Ok(()) };
        let listed = process.threads().map_err(|error| process.explain(error))?;
        let mut known: HashMap<u32, Thread> =
            self.threads.drain(..).map(|thread| (thread.tid, thread)).collect();
        let thread =
            |tid| known.remove(&tid).filter(|_| !wanted(tid)).or_else(|| process.thread(tid).ok());
        self.threads = listed.into_iter().filter_map(thread).collect();
        // These come second, so that they cover whatever a resting thread has on its stack.
        self.set_mappings(process.mappings().map_err(|error| process.explain(error))?);
        Ok(())
    }
}
