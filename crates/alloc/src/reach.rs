//! Reaching each program's allocator: through the shim, or else by probes on its functions.

use std::collections::BTreeSet;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use unspool_binary::Elf;
use unspool_profile::text::printable;
use unspool_record::{Error, Newcomers, PrivateCopy};
use unspool_sample::{self as sample, EventId, Marker, Probe, Program, Sampler, Site};
use unspool_target::Process;

use crate::program::{Allocator, Findings, Likeness, was_behind_shim};
use crate::shim;

const MAX_REMARKS: usize = 16;
const MAX_MISSED: usize = 8;
/// A program that has no allocator after this many rounds will never have one.
const MAX_TRIES: u32 = 100;
const COST: &str =
    "is probed at every call of its allocator, which adds a microsecond or more to each";

#[derive(Default)]
pub struct Reach {
    pub event: EventId,
    /// What the reader should know, each a sentence.
    pub remarks: Vec<String>,
    copy: Option<PrivateCopy>,
    newcomers: Newcomers,
    /// The programs that were still loading, and how often they have been looked at.
    loading: Vec<(Arc<Program>, u32)>,
    /// Those that were running when the recording ended.
    survivors: Vec<u32>,
    /// The serial numbers of the programs that were running when the recording began.
    attached: BTreeSet<u64>,
    /// The command's own allocator, which has probes in every process from its start.
    probed_everywhere: Option<Likeness>,
    /// The names of the programs that have run with neither the shim nor probes.
    missed: BTreeSet<Arc<str>>,
}

impl Drop for Reach {
    /// The loader of each program that a survivor starts would complain of a missing file.
    fn drop(&mut self) {
        let is_needed = self.survivors.iter().any(|&pid| Process::new(pid).live_thread().is_ok());
        self.copy.take().filter(|_| is_needed).into_iter().for_each(PrivateCopy::keep);
    }
}

impl Reach {
    pub fn prepare(
        &mut self,
        command: &mut Command,
        interval: u32,
        sampler: &mut dyn Sampler,
    ) -> Result<(), Error> {
        let copy =
            shim::inject(command, interval).map_err(|error| Error::Shim("allocation", error))?;
        let site = Site::Marker("news", Marker::Allocation);
        sampler.add_probe(Probe { event: self.event, process: None, file: &copy.path, site })?;
        self.copy = Some(copy);
        let name =
            Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy();
        // The kernel cuts a process's name, and a remark must not come twice.
        let name = &name[..name.floor_char_boundary(15)];
        let findings = Findings::of_command(command);
        self.probed_everywhere = findings.allocators.first().map(|it| it.likeness.clone());
        Ok(self.probe(name, None, findings, sampler)?)
    }

    pub fn attach(&mut self, sampler: &mut dyn Sampler) -> Result<(), Error> {
        for program in self.newcomers.all(sampler) {
            self.attached.insert(program.serial);
            self.examine(program, 0, sampler)?;
        }
        Ok(())
    }

    /// Looks at the programs that have started since.
    pub fn keep_up(&mut self, sampler: &mut dyn Sampler) {
        let new = self.newcomers.settled(sampler).into_iter().map(|program| (program, 0));
        for (program, tries) in std::mem::take(&mut self.loading).into_iter().chain(new) {
            if let Err(error) = self.examine(program.clone(), tries, sampler) {
                let cause = error.to_string().replace('\n', "; ");
                self.remark(&program.name, &format!("has its allocations missing: {cause}"));
            }
        }
    }

    /// Judges a program that has ended by the `files` that it had mapped. It may never have been examined.
    pub fn look_back(&mut self, program: &Program, files: &[&Elf]) {
        let was_probed = files.iter().any(|elf| Some(Likeness::of(elf)) == self.probed_everywhere);
        if !files.is_empty() && !was_probed && !was_behind_shim(files) {
            self.miss(program);
        }
    }

    /// A sentence on the programs whose allocations were not all seen, if there are any.
    pub fn missed(&self) -> Option<String> {
        let names = Vec::from_iter(self.missed.iter().take(MAX_MISSED).map(|it| printable(it)));
        let others = if self.missed.len() > MAX_MISSED { " and others" } else { "" };
        (!names.is_empty()).then(|| {
            format!(
                "allocations are missing from {}{others}: a program that the shim does not reach \
                 is probed only some time after its start; record it as the command itself",
                names.join(", ")
            )
        })
    }

    fn miss(&mut self, program: &Program) {
        if self.missed.len() <= MAX_MISSED && !self.attached.contains(&program.serial) {
            self.missed.insert(program.name.clone());
        }
    }

    pub fn note_survivors(&mut self, sampler: &dyn Sampler) {
        self.survivors = sampler.programs().iter().map(|program| program.pid).collect();
    }

    /// Warns at once, since a long recording may not be worth finishing. The profile says it too.
    pub fn remark(&mut self, name: &str, rest: &str) {
        let remark = format!("{} {rest}", printable(name));
        if self.remarks.len() < MAX_REMARKS && !self.remarks.contains(&remark) {
            tracing::warn!("{remark}");
            self.remarks.push(remark);
        }
    }

    fn examine(
        &mut self,
        program: Arc<Program>,
        tries: u32,
        sampler: &mut dyn Sampler,
    ) -> Result<(), sample::Error> {
        let Some(findings) = Findings::of_process(program.pid, self.copy.is_some()) else {
            self.loading.extend((tries < MAX_TRIES).then_some((program, tries + 1)));
            return Ok(());
        };
        if findings
            .allocators
            .iter()
            .any(|it| Some(&it.likeness) != self.probed_everywhere.as_ref())
        {
            self.miss(&program);
        }
        match self.probe(&program.name, Some(program.pid), findings, sampler) {
            Err(_) if Process::new(program.pid).live_thread().is_err() => Ok(()),
            result => result,
        }
    }

    fn probe(
        &mut self,
        name: &str,
        process: Option<u32>,
        findings: Findings,
        sampler: &mut dyn Sampler,
    ) -> Result<(), sample::Error> {
        for Allocator { file, functions, .. } in &findings.allocators {
            let (file, site) =
                (format!("/proc/self/fd/{}", file.as_raw_fd()), Site::Allocator(functions));
            sampler.add_probe(Probe { event: self.event, process, file: file.as_ref(), site })?;
            self.remark(name, COST);
        }
        findings.remarks.iter().for_each(|rest| self.remark(name, rest));
        Ok(())
    }
}
