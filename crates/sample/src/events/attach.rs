//! Giving the sampler its targets: a command to start, or a process that is running.

use std::io;
use std::process::{Child, Command};
use std::sync::mpsc;

use rustc_hash::FxHashSet;
use unspool_target::Process;

use super::{EventSampler, Raw, Target};
use crate::perf::{Change, Event, Start, Subject};
use crate::{Error, clock, descendants, host};

/// A process can start threads and children as fast as they are listed.
const MAX_LISTINGS: usize = 16;

impl EventSampler {
    /// The command inherits its events from a thread that does nothing else, so it is never held or traced.
    pub(super) fn launch_from_thread(
        &mut self,
        mut command: Command,
        at_once: bool,
    ) -> Result<Child, Error> {
        let failed = Error::of_launch(&command);
        let (send_tid, tid) = mpsc::channel();
        let (go, wait_for_go) = mpsc::channel();
        let (send_child, child) = mpsc::channel();
        let launcher = move || {
            let _ = send_tid.send(rustix::thread::gettid().as_raw_pid() as u32);
            if wait_for_go.recv().is_ok() && send_child.send(command.spawn()).is_ok() {
                drop(command);
                // If this thread ended, a child that asked for PR_SET_PDEATHSIG would be killed.
                loop {
                    std::thread::park();
                }
            }
        };
        std::thread::Builder::new().spawn(launcher).map_err(&failed)?;

        let tid = tid.recv().expect("the launcher is running");
        let start = if at_once { Start::AtExec } else { Start::WhenEnabled };
        self.follow(Subject::Thread(tid), start).map_err(Error::Perf)?;
        // Rules that are loaded now need not race the command's first samples.
        self.source.publish(std::process::id(), self.processes.add_launcher(), 0);
        while self.source.work_ahead() {}
        self.source.follow(Target::Tasks(&[tid]))?;
        if at_once {
            self.started = Some(clock::now());
            self.source.start(false)?;
        }
        go.send(()).expect("the launcher is waiting");
        let child = child.recv().expect("the launcher answers").map_err(failed)?;
        self.chosen.iter_mut().for_each(|chosen| chosen.add(child.id()));
        host::make_room();
        Ok(child)
    }

    /// Follows running processes and, if children are followed, the descendants that they have.
    pub(super) fn follow_family(&mut self, pids: &[u32]) -> Result<(), Error> {
        host::make_room();
        self.source.follow(Target::Tasks(pids))?;
        pids.iter().try_for_each(|&pid| self.follow_process(pid))?;
        if let Some(chosen) = &mut self.chosen {
            pids.iter().for_each(|&pid| chosen.add(pid));
            return Ok(());
        }
        let (mut listed, mut refusals) = (FxHashSet::default(), Vec::new());
        for _ in 0..MAX_LISTINGS {
            let mut new = descendants::of(pids);
            listed.extend(self.heirs());
            new.retain(|&pid| self.processes.get(pid).is_none() && listed.insert(pid));
            if new.is_empty() {
                break;
            }
            self.source.follow(Target::Tasks(&new))?;
            for pid in new {
                match self.follow_process(pid) {
                    Ok(()) | Err(Error::NoProcess(_)) => {}
                    Err(error @ Error::Process(..)) => refusals.push(error),
                    Err(error) => return Err(error),
                }
            }
        }
        descendants::warn_of(&refusals);
        Ok(())
    }

    fn follow_process(&mut self, pid: u32) -> Result<(), Error> {
        let failed = |error| Error::of_process(pid, error);
        Process::new(pid).mappings().map_err(failed)?;
        if self.processes.get(pid).is_some() {
            return Ok(());
        }
        self.follow_threads(pid)?;
        self.processes.survey(pid, 0).map_err(failed)
    }

    fn follow_threads(&mut self, pid: u32) -> Result<(), Error> {
        let mut followed = FxHashSet::default();
        for _ in 0..MAX_LISTINGS {
            let mut new =
                Process::new(pid).threads().map_err(|error| Error::of_process(pid, error))?;
            followed.extend(self.heirs());
            new.retain(|&tid| followed.insert(tid));
            if new.is_empty() {
                break;
            }
            for tid in new {
                match self.follow(Subject::Thread(tid), self.timers_start()) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    result => result.map_err(Error::Perf)?,
                }
            }
        }
        Ok(())
    }

    /// The threads that followed ones have just started. They have inherited events, and must not
    /// get them twice.
    fn heirs(&mut self) -> impl Iterator<Item = u32> {
        self.sideband.drain(&mut self.events);
        let is_fork = |event: &&Event| matches!(event.change, Change::Fork { .. });
        self.events.iter().filter(is_fork).map(|event| event.tid)
    }

    /// Follows again the processes that perf has dropped for running a set-user-ID program.
    pub(super) fn recapture(&mut self) {
        for pid in std::mem::take(&mut self.processes.escaped) {
            if self.has_stopped || self.processes.is_running(pid) {
                continue;
            }
            self.processes.remove(pid);
            match self.follow_family(&[pid]) {
                Ok(()) | Err(Error::NoProcess(_)) => {}
                Err(error) => {
                    tracing::warn!("a program has gained privileges, and has no stacks: {error}")
                }
            }
        }
    }

    /// Learns of the processes that have samples and no history: they have moved into the cgroup,
    /// or there is no record of their start.
    pub(super) fn discover(&mut self) {
        let pids = self.records.iter().map(Raw::pid);
        let mut unknown: FxHashSet<_> =
            pids.filter(|&pid| self.processes.get(pid).is_none()).collect();
        if unknown.is_empty() {
            return;
        }
        for event in &self.events {
            if let Change::Fork { parent_pid, .. } = event.change
                && parent_pid != event.pid
                && !unknown.contains(&parent_pid)
            {
                unknown.remove(&event.pid);
            }
        }
        for pid in unknown {
            // Its parent may have had no events to pass on, and then its exit would go unseen.
            if self.source.samples_by_cpu() && self.wide.is_none() && !self.has_stopped {
                let _ = self.follow_threads(pid);
            }
            self.processes.discover(pid, |mappings| {
                // What has been mapped since the samples were taken must not be used for them.
                self.sideband.drain(&mut self.events);
                for event in self.events.iter().filter(|event| event.pid == pid) {
                    match &event.change {
                        Change::Map(new) => mappings.retain(|old| {
                            old.range.end <= new.range.start || new.range.end <= old.range.start
                        }),
                        Change::Exec(_) => mappings.clear(),
                        _ => {}
                    }
                }
            });
        }
    }

    /// When a timer that is opened now should start.
    pub(super) fn timers_start(&self) -> Start {
        if self.started.is_some() { Start::Now } else { Start::WhenEnabled }
    }

    pub(super) fn follow(&mut self, subject: Subject<'_>, start: Start) -> io::Result<()> {
        self.source.add_timer(subject, start)?;
        self.sideband.follow(subject)
    }
}
