//! Reaching the shims: their probes, and the sockets at which they call.

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;

use unspool_record::{Error, Newcomers, PrivateCopy};
use unspool_sample::{self as sample, EventId, Marker, Probe, Sampler, Scope, Site};
use unspool_target::Process;

use crate::link::Listener;
use crate::shim;

#[derive(Default)]
pub struct Reach {
    pub event: EventId,
    pub listeners: Vec<Listener>,
    /// Processes that the command starts after the recording has ended still look for it.
    copy: Option<PrivateCopy>,
    newcomers: Newcomers,
}

impl Reach {
    /// Has `command` and its descendants load a shim, whose probes are attached from now on.
    pub fn inject(
        &mut self,
        command: &mut Command,
        sampler: &mut dyn Sampler,
    ) -> Result<(), Error> {
        let (copy, listener) = shim::inject(command).map_err(|error| Error::Shim("GPU", error))?;
        self.add_probes(sampler, &copy.path, None)?;
        self.listeners.push(listener);
        self.copy = Some(copy);
        Ok(())
    }

    /// Listens to those of the sampler's processes that have the shim. Returns what is wrong with the others.
    pub fn attach(
        &mut self,
        scope: &Scope,
        sampler: &mut dyn Sampler,
    ) -> Result<Vec<String>, Error> {
        const ADVICE: &str = "start it with the variables that `unspool gpu-shim` prints";
        // Among all those in a cgroup, it is no news that one lacks it, or has exited.
        let is_named = matches!(scope, Scope::Processes(_));
        let mut problems = Vec::new();
        for pid in self.newcomers.all(sampler).iter().map(|program| program.pid) {
            let process = Process::new(pid);
            let listen = |file| Ok((file, Listener::for_process(process)?));
            match shim::find(process).and_then(|file| file.map(listen).transpose()) {
                Ok(Some((file, listener))) => {
                    self.listeners.push(listener);
                    match self.probe(sampler, &file, pid) {
                        Err(error) if process.live_thread().is_ok() => return Err(error.into()),
                        _ => {}
                    }
                }
                Ok(None) if is_named => {
                    problems.push(format!("process {pid} was started without the shim; {ADVICE}"));
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    problems.push(format!("another unspool is recording process {pid}"));
                }
                Err(error) if is_named || error.kind() == ErrorKind::InvalidData => {
                    problems.push(format!("cannot use the shim of process {pid}: {error}"));
                }
                _ => {}
            }
        }
        if self.listeners.is_empty() && problems.is_empty() {
            problems.push(format!("no program in {scope} has the shim; {ADVICE}"));
        }
        Ok(problems)
    }

    /// Attaches probes to the processes that the attached ones have started since.
    pub fn keep_up(&mut self, sampler: &mut dyn Sampler) {
        if self.copy.is_some() || self.listeners.is_empty() {
            return;
        }
        for pid in self.newcomers.settled(sampler).iter().map(|program| program.pid) {
            self.cover(pid, sampler);
        }
    }

    /// Attaches probes to one such process, unless it has them.
    pub fn cover(&self, pid: u32, sampler: &mut dyn Sampler) {
        if self.copy.is_none()
            && let Ok(Some(file)) = shim::find(Process::new(pid))
        {
            // It can have exited by now.
            let _ = self.probe(sampler, &file, pid);
        }
    }

    fn probe(&self, sampler: &mut dyn Sampler, file: &File, pid: u32) -> Result<(), sample::Error> {
        self.add_probes(sampler, format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref(), Some(pid))
    }

    fn add_probes(
        &self,
        sampler: &mut dyn Sampler,
        file: &Path,
        process: Option<u32>,
    ) -> Result<(), sample::Error> {
        // The shim calls once `message` has a listener, so that comes last.
        let sites =
            [Site::Marker("launch", Marker::Stack), Site::Marker("message", Marker::Message)];
        let probe = |site| Probe { event: self.event, process, file, site };
        sites.into_iter().try_for_each(|site| sampler.add_probe(probe(site)))
    }
}
