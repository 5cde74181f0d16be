//! Which counts go into which file.
//!
//! A name with `%p` gets a file for each process, written when that ends. Any other gets the sum of
//! all. A dump goes at once to a numbered file in the Callgrind format; other formats add dumps up.

mod callgrind;
mod paths;
mod tally;

use std::mem::take;
use std::path::PathBuf;

use unspool_profile::{Ending, Format, Output, OutputError, Profile};

use self::callgrind::Header;
pub use self::paths::metric;
use self::tally::Tally;
use crate::Error;
use crate::code::Catalog;

const TERMINATION: &str = "Program termination";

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
    /// The counts since its last dump.
    pub tally: Tally,
    pid: u32,
    dumps: u32,
    profile: Profile,
}

impl Process {
    pub fn new(pid: u32) -> Self {
        let (command, tally, dumps) = Default::default();
        Self { command, tally, pid, dumps, profile: Profile::new([metric()]) }
    }

    /// Its program's file name.
    pub fn name(&self) -> &str {
        let program = self.command.split(' ').next().unwrap_or_default();
        program.rsplit('/').next().unwrap_or_default()
    }
}

pub struct Results {
    outputs: Vec<Output>,
    /// The sum of all processes, under the command's ID.
    all: Process,
    /// The command's own process, whose files wait until it is known how it ended.
    first: Option<Process>,
    /// Whether any process has had a file of its own.
    has_own_files: bool,
    summary: Summary,
    /// A file that cannot be written keeps no other from it.
    failures: Vec<OutputError>,
}

impl Results {
    pub fn new(outputs: Vec<Output>, pid: u32, command: String) -> Self {
        let all = Process { command, ..Process::new(pid) };
        Self {
            outputs,
            all,
            first: None,
            has_own_files: false,
            summary: Summary::default(),
            failures: vec![],
        }
    }

    pub fn needs_paths(&self) -> bool {
        self.outputs.iter().any(|output| !is_graph(output))
    }

    /// Takes the counts of `process` as one dump.
    pub fn add_dump(&mut self, process: &mut Process, label: &str, catalog: &mut Catalog) {
        self.add_paths(process, catalog);
        (process.dumps, self.all.dumps) = (process.dumps + 1, self.all.dumps + 1);
        let trigger = format!("Client Request{}{label}", if label.is_empty() { "" } else { ": " });
        let tally = take(&mut process.tally);
        for output in self.outputs.clone().into_iter().filter(is_graph) {
            let part = if output.is_per_process() { process.dumps } else { self.all.dumps };
            let header = Header {
                pid: process.pid,
                command: &process.command,
                part,
                trigger: &trigger,
                ending: None,
            };
            let (output, pid) = (output.part(part, process.pid), process.pid);
            let written =
                output.write_with(pid, |out| callgrind::write(&header, &tally, catalog, out));
            self.record(output.path(pid), written);
        }
    }

    /// Takes the last counts of a process. One that counted nothing gets no file.
    pub fn add_process(&mut self, mut process: Process, catalog: &mut Catalog) {
        self.summary.processes += 1;
        self.add_paths(&mut process, catalog);
        if self.outputs.iter().any(|output| is_graph(output) && !output.is_per_process()) {
            self.all.tally.add_graph(&process.tally);
        }
        if process.tally.total() > 0 || process.dumps > 0 {
            self.has_own_files = true;
            if process.pid == self.all.pid && self.first.is_none() {
                self.first = Some(process);
            } else {
                self.write(process, None, catalog, Output::is_per_process);
            }
        }
    }

    pub fn finish(mut self, ending: Ending, catalog: &mut Catalog) -> Result<Summary, Error> {
        if let Some(first) = self.first.take() {
            self.write(first, Some(ending), catalog, Output::is_per_process);
        }
        let (all, has_own_files) =
            (std::mem::replace(&mut self.all, Process::new(0)), self.has_own_files);
        self.write(all, Some(ending), catalog, |output| {
            !(output.is_per_process() && has_own_files)
        });
        self.summary.is_partial = catalog.is_partial;
        if self.failures.is_empty() { Ok(self.summary) } else { Err(Error::Output(self.failures)) }
    }

    fn add_paths(&mut self, process: &mut Process, catalog: &mut Catalog) {
        tally::add(&mut self.summary.instructions, process.tally.total());
        let wanted =
            |own| self.outputs.iter().any(|it| !is_graph(it) && it.is_per_process() == own);
        if wanted(false) {
            paths::add(&mut self.all.profile, process, catalog);
        }
        if wanted(true) {
            let mut profile = std::mem::replace(&mut process.profile, Profile::new([metric()]));
            paths::add(&mut profile, process, catalog);
            process.profile = profile;
        }
    }

    fn write(
        &mut self,
        process: Process,
        ending: Option<Ending>,
        catalog: &mut Catalog,
        chosen: impl Fn(&Output) -> bool,
    ) {
        let Process { command, tally, pid, dumps, mut profile } = process;
        (profile.title, profile.notes) = (command.clone(), catalog.notes.clone());
        profile.ending = ending;
        let header =
            Header { pid, command: &command, part: dumps + 1, trigger: TERMINATION, ending };
        for output in self.outputs.clone().into_iter().filter(chosen) {
            let written = match output.format() {
                Format::Callgrind => {
                    output.write_with(pid, |out| callgrind::write(&header, &tally, catalog, out))
                }
                _ => output.write(&profile, 0, pid),
            };
            self.record(output.path(pid), written);
        }
    }

    fn record(&mut self, path: PathBuf, written: Result<(), OutputError>) {
        match written {
            Ok(()) => self.summary.files.push(path),
            Err(error) => self.failures.push(error),
        }
    }
}

/// Whether the output is of the call graph, and not of call paths.
fn is_graph(output: &Output) -> bool {
    output.format() == Format::Callgrind
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::io::Read;

    use unspool_count_protocol::{Call, Counts, FunctionId, Location, ObjectId, Path, Request};
    use unspool_count_protocol::{decode, encode};

    use super::*;

    #[test]
    fn damaged_messages_are_refused_or_give_a_profile() {
        let (site, function, most) = (Location::new(ObjectId(3), 9), FunctionId(1), u64::MAX);
        let sound = encode(&Request::Counts(Counts {
            instructions: vec![(site, most); 20],
            calls: vec![Call { site, callee: function, count: most, inclusive: most }; 9],
            paths: (0..20)
                .map(|n: u32| Path { parent: n.checked_sub(1), function, own: most })
                .collect(),
            unexplained_switches: 0,
        }));
        let accepted = Cell::new(0);
        unspool_testkit::damaged(&sound, 2000, |bytes| {
            let mut rest = &bytes[..];
            let Some(Request::Counts(counts)) = decode(|it| rest.read_exact(it).ok()) else {
                return;
            };
            let (mut process, mut catalog) =
                (Process::new(1), Catalog::new(Default::default(), vec![]));
            process.tally.add(counts);
            paths::add(&mut Profile::new([metric()]), &process, &mut catalog);
            let (header, mut text) =
                (Header { pid: 1, command: "a", part: 1, trigger: "b", ending: None }, vec![]);
            callgrind::write(&header, &process.tally, &mut catalog, &mut text).unwrap();
            assert!(text.ends_with(format!("totals: {}\n", process.tally.total()).as_bytes()));
            accepted.set(accepted.get() + 1);
        });
        assert!(accepted.get() > 20, "only {} were accepted", accepted.get());
    }
}
