//! Writes the files, and keeps account of them.

use std::path::PathBuf;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use unspool_count_protocol::{ALL_THREADS, Settings};
use unspool_profile::{Output, OutputError, Profile};

use super::callgrind::{Header, Style, Writer};
use super::tally::{Tally, Threads};
use crate::code::Catalog;

pub struct Files {
    pub style: Style,
    pub settings: Settings,
    pub written: IndexSet<PathBuf>,
    /// A file that cannot be written keeps no other from it.
    pub failures: Vec<OutputError>,
    /// With `--combine-dumps`, the files that may get another part.
    combined: FxHashMap<PathBuf, Writer>,
}

impl Files {
    pub fn new(style: Style, settings: Settings) -> Self {
        let (written, failures, combined) = Default::default();
        Self { style, settings, written, failures, combined }
    }

    pub fn write_profile(&mut self, output: &Output, profile: &Profile, pid: u32) {
        self.record(output.path(pid), output.write(profile, profile.default_metric, pid));
    }

    /// Writes a part for each thread. Unless they are combined, the names are Callgrind's:
    /// `NAME.3-02` is the third dump, of the second thread.
    pub fn write_graph(
        &mut self,
        output: &Output,
        header: &Header<'_>,
        threads: &Threads,
        catalog: &mut Catalog,
    ) {
        let (pid, is_combined) = (header.pid, self.style.combines_parts);
        let (empty, first) = (Tally::default(), u32::from(self.settings.separate_threads));
        let all = threads.iter().map(|(&thread, tally)| (thread, tally));
        for (thread, tally) in all.chain(threads.is_empty().then_some((first, &empty))) {
            let mut ending = String::new();
            if !is_combined && header.dump.is_some() {
                ending += &format!(".{}", header.part);
            }
            if !is_combined && thread != ALL_THREADS {
                ending += &format!("-{thread:02}");
            }
            let output = output.part(&ending, pid);
            let path = output.path(pid);
            let begun = self.combined.remove(&path);
            let mut writer = begun.unwrap_or_else(|| Writer::new(self.style, self.settings));
            let output = if writer.has_begun { output.appending() } else { output };
            let written = (writer.part(header, (thread, tally), catalog))
                .map_err(|error| OutputError::Io(path.clone(), error))
                .and_then(|text| output.write_with(pid, |out| out.write_all(&text)));
            if is_combined && written.is_ok() {
                self.combined.insert(path.clone(), writer);
            }
            self.record(path, written);
        }
        if header.dump.is_none() && output.is_per_process() {
            self.combined.remove(&output.path(pid));
        }
    }

    fn record(&mut self, path: PathBuf, written: Result<(), OutputError>) {
        match written {
            Ok(()) => drop(self.written.insert(path)),
            Err(error) => self.failures.push(error),
        }
    }
}
