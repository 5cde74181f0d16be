//! A target made from a running process.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::sync::Arc;

use unspool_binary::Arch;

use super::{Source, Target};
use crate::auxv::Auxv;
use crate::bytes::command_line;
use crate::{Error, FileSearch, Process, Registers, Stopped, Thread};

impl Target {
    /// Looks at a running process, without stopping it. A thread's ID stands for its process.
    pub fn from_process(pid: u32, search: FileSearch) -> Result<Self, Error> {
        let status = Process::new(pid).status(pid).map_err(|_| Error::NoSuchProcess)?;
        let process = Process::new(status.number("Tgid").unwrap_or(pid));
        let memory = process.memory().map_err(|error| process.explain(error))?;
        let tid = process.live_thread().map_err(|error| process.explain(error))?;
        let file = |name| process.thread_file(tid, name);
        let mut start = [0; 5];
        if File::open(file("exe")).and_then(|mut exe| exe.read_exact(&mut start)).is_ok()
            && start == *b"\x7fELF\x01"
        {
            return Err(Error::UnsupportedArch("a 32-bit processor".into()));
        }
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
            source: Source::Live { process, memory, root: process.root().ok().map(Arc::new) },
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

    /// Holds the `wanted` threads still while the result lives, and brings their registers and
    /// the mappings up to date. A core is still already.
    pub fn stop(
        &mut self,
        wanted: impl Fn(u32) -> bool + Send + 'static,
    ) -> Result<Stopped, Error> {
        let Some(process) = self.process() else { return Ok(Stopped::default()) };
        let stopped = Stopped::new(process, wanted)?;
        let seen: HashMap<u32, _> =
            self.threads.iter().map(|thread| (thread.tid, thread.registers.clone())).collect();
        self.refresh(|tid| matches!(stopped.threads().get(&tid), Some(None)))?;
        for thread in &mut self.threads {
            let Some(Some(registers)) = stopped.threads().get(&thread.tid) else { continue };
            let before = seen.get(&thread.tid).and_then(Option::as_ref);
            if !before.is_some_and(|before| is_same_place(before, registers)) {
                // What `/proc` said is of another moment, or describes our own stop.
                (thread.system_call, thread.kernel_stack) = (None, Vec::new());
                thread.state = Some(crate::State::Running);
            }
            thread.registers = Some(registers.clone());
        }
        Ok(stopped)
    }
}

/// On arm64, a stop moves the PC back by one instruction so that the system call repeats.
fn is_same_place(before: &Registers, now: &Registers) -> bool {
    let sp = Arch::HOST.stack_pointer();
    before.get(sp) == now.get(sp) && before.pc.0.abs_diff(now.pc.0) <= 4
}
