//! Which counts go into which file.
//!
//! A name with `%p` gets a file for each process, written when that ends. Any other gets the sum of
//! all. A dump goes at once to a numbered file in the Callgrind format; other formats add dumps up.

mod callgrind;
mod files;
mod paths;
mod tally;
#[cfg(test)]
mod tests;

use std::mem::{replace, take};
use std::path::PathBuf;

use indexmap::IndexMap;
use unspool_count_protocol::{Costs, Event};
use unspool_profile::{Ending, Format, Output, Profile};

use self::callgrind::Header;
pub use self::callgrind::Style;
use self::files::Files;
pub use self::paths::metrics;
use self::tally::Threads;
use crate::code::Catalog;
use crate::{Error, Options};

/// What a run counted, and where it went.
#[derive(Debug, Default)]
pub struct Summary {
    /// The instructions in all the profiles.
    pub instructions: u64,
    /// Whether more ran than that, for a reason that the profiles give.
    pub is_partial: bool,
    /// The processes that ran under the tool.
    pub processes: u64,
    /// The files that were written, in order.
    pub files: Vec<PathBuf>,
}

/// What is known of a process and has not been written.
pub struct Process {
    pub command: String,
    pub environment: Vec<u8>,
    /// The counts since its last dump.
    pub threads: Threads,
    pid: u32,
    dumps: u32,
    dumped: Costs,
    profile: Profile,
}

impl Process {
    /// Its program's file name.
    pub fn name(&self) -> &str {
        let program = self.command.split(' ').next().unwrap_or_default();
        program.rsplit('/').next().unwrap_or_default()
    }

    /// All that it has counted, with its dumps.
    pub fn total(&self) -> Costs {
        let mut total = self.dumped;
        self.threads.values().for_each(|tally| tally::add_all(&mut total, tally.total));
        total
    }

    pub fn has_dumped(&self) -> bool {
        self.dumps > 0
    }
}

/// A Callgrind file whose name has no `%p`.
struct Sum {
    output: Output,
    /// The process that it is named for.
    pid: u32,
    command: String,
    dumps: u32,
    threads: Threads,
}

pub struct Results {
    /// The outputs of call paths, and those of the call graph.
    profiles: Vec<Output>,
    graphs: Vec<Output>,
    callgrind_file: Option<Output>,
    files: Files,
    /// A profile with the metrics and nothing else.
    blank: Profile,
    /// The call paths of all processes, under the command's ID and title.
    all: Process,
    sums: IndexMap<PathBuf, Sum>,
    /// The command's own process, whose files wait until it is known how it ended.
    first: Option<Process>,
    /// Whether any process has had a file of its own.
    has_own_files: bool,
    summary: Summary,
}

impl Results {
    pub fn new(options: &Options, pid: u32, command: String) -> Self {
        let is_graph = |output: &Output| output.format() == Format::Callgrind;
        let (graphs, profiles) = options.outputs.iter().cloned().partition(is_graph);
        let mut blank = Profile::new(metrics(&options.settings));
        blank.default_metric = options.metric;
        let mut results = Self {
            profiles,
            graphs,
            callgrind_file: options.callgrind_file.clone(),
            files: Files::new(options.style, options.settings),
            all: Process { command, ..blank_process(pid, &blank) },
            blank,
            sums: IndexMap::new(),
            first: None,
            has_own_files: false,
            summary: Summary::default(),
        };
        let whole = Process { command: results.all.command.clone(), ..results.process(pid) };
        for output in results.graphs_of(&whole).iter().filter(|it| !it.is_per_process()) {
            results.sum(output, &whole);
        }
        results
    }

    pub fn process(&self, pid: u32) -> Process {
        blank_process(pid, &self.blank)
    }

    pub fn needs_paths(&self) -> bool {
        !self.profiles.is_empty()
    }

    /// Takes what `thread` of `process` has counted as one dump.
    pub fn add_dump(
        &mut self,
        process: &mut Process,
        thread: u32,
        label: &str,
        catalog: &mut Catalog,
    ) {
        let tally = take(process.threads.entry(thread).or_default());
        tally::add_all(&mut process.dumped, tally.total);
        let threads = Threads::from([(thread, tally)]);
        self.add_paths(process, &threads, catalog);
        process.dumps += 1;
        for output in self.graphs_of(process) {
            let mut part = process.dumps;
            if !output.is_per_process() {
                let sum = self.sum(&output, process);
                sum.dumps += 1;
                part = sum.dumps;
            }
            let (pid, command) = (process.pid, &process.command);
            let header = Header { pid, command, part, dump: Some(label), ending: None };
            self.files.write_graph(&output, &header, &threads, catalog);
        }
    }

    /// Takes the last counts of a process. If it counted nothing, it gets a file only if `must_write`.
    pub fn add_process(&mut self, mut process: Process, must_write: bool, catalog: &mut Catalog) {
        self.summary.processes += 1;
        let threads = take(&mut process.threads);
        self.add_paths(&mut process, &threads, catalog);
        for output in self.graphs_of(&process).iter().filter(|it| !it.is_per_process()) {
            let sum = self.sum(output, &process);
            for (&thread, tally) in &threads {
                sum.threads.entry(thread).or_default().add_graph(tally);
            }
        }
        process.threads = threads;
        if must_write || process.total() != Costs::ZERO || process.has_dumped() {
            self.has_own_files = true;
            if process.pid == self.all.pid && self.first.is_none() {
                self.first = Some(process);
            } else {
                self.write_own(process, None, catalog);
            }
        }
    }

    /// Writes what is left. If more processes are added afterwards, it can be called again.
    pub fn finish(
        &mut self,
        ending: Option<Ending>,
        catalog: &mut Catalog,
    ) -> Result<Summary, Error> {
        if !replace(&mut self.has_own_files, true) {
            let command = self.all.command.clone();
            self.first = Some(Process { command, ..self.process(self.all.pid) });
        }
        if let Some(first) = self.first.take() {
            self.write_own(first, ending, catalog);
        }
        for Sum { output, pid, command, dumps, threads } in self.sums.values_mut() {
            let header = Header { pid: *pid, command, part: *dumps + 1, dump: None, ending };
            self.files.write_graph(output, &header, threads, catalog);
            // A combined file keeps this part, where another is replaced by the next sum.
            if self.files.style.combines_parts {
                (*dumps, *threads) = (*dumps + 1, Threads::new());
            }
        }
        describe(&mut self.all, ending, catalog);
        for output in self.profiles.iter().filter(|it| !it.is_per_process()) {
            self.files.write_profile(output, &self.all.profile, self.all.pid);
        }
        let (files, failures) = (take(&mut self.files.written), take(&mut self.files.failures));
        let (files, is_partial) = (Vec::from_iter(files), catalog.is_partial);
        let summary = Summary { files, is_partial, ..take(&mut self.summary) };
        if failures.is_empty() { Ok(summary) } else { Err(Error::Output(failures)) }
    }

    fn graphs_of(&self, process: &Process) -> Vec<Output> {
        let own = self.callgrind_file.as_ref().map(|it| it.in_environment(&process.environment));
        self.graphs.iter().cloned().chain(own).collect()
    }

    fn sum(&mut self, output: &Output, process: &Process) -> &mut Sum {
        self.sums.entry(output.path(process.pid)).or_insert_with(|| Sum {
            output: output.clone(),
            pid: process.pid,
            command: process.command.clone(),
            dumps: 0,
            threads: Threads::new(),
        })
    }

    fn add_paths(&mut self, process: &mut Process, threads: &Threads, catalog: &mut Catalog) {
        let wanted = |own| self.profiles.iter().any(|it| it.is_per_process() == own);
        let events = self.files.settings.events();
        for (&thread, tally) in threads {
            tally::add(&mut self.summary.instructions, tally.total[Event::Ir]);
            if wanted(false) {
                paths::add(&mut self.all.profile, process, (thread, tally), &events, catalog);
            }
            if wanted(true) {
                let mut profile = replace(&mut process.profile, self.blank.clone());
                paths::add(&mut profile, process, (thread, tally), &events, catalog);
                process.profile = profile;
            }
        }
    }

    fn write_own(&mut self, mut process: Process, ending: Option<Ending>, catalog: &mut Catalog) {
        describe(&mut process, ending, catalog);
        let Process { pid, ref command, dumps, .. } = process;
        let header = Header { pid, command, part: dumps + 1, dump: None, ending };
        for output in self.graphs_of(&process).iter().filter(|it| it.is_per_process()) {
            self.files.write_graph(output, &header, &process.threads, catalog);
        }
        for output in self.profiles.iter().filter(|it| it.is_per_process()) {
            self.files.write_profile(output, &process.profile, pid);
        }
    }
}

fn blank_process(pid: u32, blank: &Profile) -> Process {
    let (command, environment, threads, dumps, dumped) = Default::default();
    Process { command, environment, threads, pid, dumps, dumped, profile: blank.clone() }
}

fn describe(process: &mut Process, ending: Option<Ending>, catalog: &Catalog) {
    let profile = &mut process.profile;
    (profile.title, profile.notes) = (process.command.clone(), catalog.notes.clone());
    profile.ending = ending;
}
