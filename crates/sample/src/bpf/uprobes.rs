//! Probes in code that is not unspool's, which only the recorded processes run into.
//!
//! The kernel puts a probe's breakpoint into each process that has a perf event for it. Threads and
//! children inherit such an event, so nothing that they do is missed. That works only for a probe
//! that is defined in tracefs.
//!
//! When the scheduler switches between two tasks with the same inherited events, it swaps those
//! instead of switching them. If one task then exits, the other's events name a dead task, and its
//! breakpoints are taken out. From Linux 6.12 an event can forbid the swap. Before that, each process
//! is given an *anchor* as soon as it is known: an event that is not inherited, which does the same.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use libbpf_rs::Link;
use perf_event_open_sys::bindings::{PERF_SAMPLE_READ, PERF_SAMPLE_TID};
use rustc_hash::FxHashMap;
use unspool_target::Process;

use super::Programs;
use super::probes::attach;
use crate::perf::{self, Start, Subject};
use crate::tracefs::{Definitions, Spot};

/// What happens when a probe fires.
#[derive(Clone, Copy, PartialEq)]
pub struct Hook {
    pub program: &'static str,
    pub cookie: u64,
    pub at_return: bool,
}

struct Defined {
    hook: Hook,
    /// The file's device and inode.
    file: (u64, u64),
    id: u64,
    /// Whether it is for all that is followed, and not for chosen processes.
    is_standing: bool,
    /// The program is attached to one event, and runs for all of them.
    link: Option<Link>,
}

#[derive(Default)]
pub struct Uprobes {
    /// By the process that they were opened for.
    events: FxHashMap<Option<u32>, Vec<OwnedFd>>,
    defined: Vec<Defined>,
    needs_anchors: bool,
    /// Dropped last, since a definition cannot be removed while it has events.
    definitions: Option<Definitions>,
}

impl Uprobes {
    /// Probes `spots` in one `process`, or else in whatever is followed from now on.
    pub fn add(
        &mut self,
        programs: &Programs,
        hook: Hook,
        path: &Path,
        spots: &[Spot],
        process: Option<u32>,
    ) -> io::Result<()> {
        if spots.is_empty() {
            return Ok(());
        }
        let file = path.metadata().map(|file| (file.dev(), file.ino()))?;
        let known = self.defined.iter().position(|it| (it.hook, it.file) == (hook, file));
        if known.is_none() {
            let definitions = match &mut self.definitions {
                Some(definitions) => definitions,
                none => none.insert(Definitions::new()?),
            };
            let id = definitions.add(path, spots, hook.at_return)?;
            self.defined.push(Defined {
                hook,
                file,
                id,
                is_standing: process.is_none(),
                link: None,
            });
        }
        let index = known.unwrap_or(self.defined.len() - 1);
        process.map_or(Ok(()), |pid| self.open_for_threads(programs, index, pid))
    }

    /// Gives the standing probes to a thread and whatever it starts, or to the whole machine.
    pub fn follow(&mut self, programs: &Programs, subject: Subject<'_>) -> io::Result<()> {
        match subject {
            // The kernel would put them into every process. See [`Self::cover`].
            Subject::Cpu(_, Some(_cgroup)) => Ok(()),
            _ => self
                .standing()
                .into_iter()
                .try_for_each(|it| self.open(programs, it, subject, None)),
        }
    }

    /// Makes sure that a followed process has the standing probes. One `is_in_cgroup` need not have
    /// inherited them.
    pub fn cover(&mut self, programs: &Programs, pid: u32, is_in_cgroup: bool) {
        let is_new = !self.events.contains_key(&Some(pid)) && pid != std::process::id();
        for index in self.standing().into_iter().filter(|_| is_new) {
            self.events.entry(Some(pid)).or_default();
            // It can have exited by now.
            let _ = if is_in_cgroup {
                self.open_for_threads(programs, index, pid)
            } else {
                self.anchor(index, pid)
            };
        }
    }

    pub fn forget(&mut self, pid: u32) {
        self.events.remove(&Some(pid));
    }

    fn standing(&self) -> Vec<usize> {
        (0..self.defined.len()).filter(|&index| self.defined[index].is_standing).collect()
    }

    fn open_for_threads(&mut self, programs: &Programs, index: usize, pid: u32) -> io::Result<()> {
        for tid in Process::new(pid).threads()? {
            match self.open(programs, index, Subject::Thread(tid), Some(pid)) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                result => result?,
            }
        }
        // Its first thread can have exited.
        let _ = self.anchor(index, pid);
        Ok(())
    }

    fn anchor(&mut self, index: usize, pid: u32) -> io::Result<()> {
        if self.needs_anchors {
            let mut attributes = perf::tracepoint_attributes(self.defined[index].id, Start::Now);
            attributes.set_inherit(0);
            let event = perf::open(attributes, Subject::Thread(pid), None)?;
            self.events.entry(Some(pid)).or_default().push(event);
        }
        Ok(())
    }

    fn open(
        &mut self,
        programs: &Programs,
        index: usize,
        subject: Subject<'_>,
        process: Option<u32>,
    ) -> io::Result<()> {
        // A command is started by a thread of unspool's own, whose code must get no breakpoints.
        let is_own = |tid| Path::new(&format!("/proc/self/task/{tid}")).exists();
        let start = if matches!(subject, Subject::Thread(tid) if is_own(tid)) {
            Start::AtExec
        } else {
            Start::Now
        };
        let Defined { hook, id, link, .. } = &mut self.defined[index];
        let plain = perf::tracepoint_attributes(*id, start);
        let mut unswapped = plain;
        unswapped.sample_type = (PERF_SAMPLE_READ | PERF_SAMPLE_TID).into();
        let event = match perf::open(unswapped, subject, None) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                self.needs_anchors = true;
                perf::open(plain, subject, None)?
            }
            result => result?,
        };
        if link.is_none() {
            // The kernel would detach the program as soon as a child's copy of its event was closed.
            let mut holder = plain;
            holder.set_inherit(0);
            *link = Some(attach(
                programs,
                hook.program,
                perf::open(holder, subject, None)?,
                hook.cookie,
            )?);
        }
        self.events.entry(process).or_default().push(event);
        Ok(())
    }
}
