//! A target made from a core file.

use std::fs::File;

use unspool_binary::Segment;

use super::{Source, Target};
use crate::core_file::{Core, mappings_from_loader};
use crate::{Error, FileSearch, Mapping};

impl Target {
    /// Reads a core, plain or compressed, from a file or a pipe. Damage that leaves something to
    /// read gives one warning.
    pub fn from_core(input: File, search: FileSearch) -> Result<Self, Error> {
        let (core, mut notes) = Core::open(input)?;
        if notes.files.is_empty() {
            notes.files = mappings_from_loader(&core, &notes.auxv, &search);
            if notes.files.is_empty() {
                tracing::warn!("the core does not say which files were mapped; try --exe");
            }
        }
        let mappings = core.mappings(notes.files, notes.auxv.address(libc::AT_SYSINFO_EHDR));
        let mut target = Self {
            arch: core.arch,
            pid: notes.pid.unwrap_or(notes.threads[0].tid),
            name: notes.name,
            command_line: notes.command_line,
            // A debugger that dumps a healthy process records the signal that it stopped it with.
            signal: notes.signal.filter(|signal| signal.name().is_some()),
            threads: notes.threads,
            mappings: Vec::new(),
            files: Default::default(),
            auxv: notes.auxv,
            search,
            disturbance: None,
            source: Source::Core(core),
        };
        target.set_mappings(mappings);
        for place in target.code_without_segments() {
            target.mappings[place].executable = true;
        }
        target.check_given_executable();
        Ok(target)
    }

    /// Where the core gives no permissions, the file's own headers say which mappings hold code.
    fn code_without_segments(&self) -> Vec<usize> {
        let Source::Core(core) = &self.source else { return Vec::new() };
        let mut code = Vec::new();
        for file in self.files() {
            let is_unlisted = |&&at: &&usize| !core.has_segment_at(self.mappings[at].range.start);
            let mut unlisted = file.mappings.iter().filter(is_unlisted).peekable();
            if unlisted.peek().is_none() {
                continue;
            }
            let in_core = self.header(file).map(|header| header.segments().to_vec());
            let on_disk = || Some(self.search.open(&file.path).ok()?.elf.segments().to_vec());
            let segments = in_core.or_else(on_disk).unwrap_or_default();
            let holds_code =
                |&&at: &&usize| segments.iter().any(|s| is_code(&self.mappings[at], s));
            code.extend(unlisted.filter(holds_code));
        }
        code
    }
}

/// Whether `mapping` covers some of `segment`, and that holds code.
pub(super) fn is_code(mapping: &Mapping, segment: &Segment) -> bool {
    mapping.file_offset().is_some_and(|offset| {
        segment.executable
            && offset.0 < segment.offset.0.saturating_add(segment.file_size)
            && segment.offset.0 < offset.0.saturating_add(mapping.size())
    })
}
