//! The log that Valgrind would write: a heading and the totals for each process, and any warnings.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use unspool_count_protocol::{Costs, Event};
use unspool_profile::text::{grouped, printable};
use unspool_profile::{Destination, FileName, OutputError};

use crate::launch::detach::duplicate;

/// Lines that start with `==PID==`, in one place or in a file for each process.
pub struct Log {
    /// Whether headings and totals are left out.
    pub is_quiet: bool,
    /// Whether they are left out for a child of `fork` that has executed no program.
    pub is_silent_after_fork: bool,
    sink: Sink,
    state: Mutex<State>,
}

enum Sink {
    Stream(File),
    Files(FileName),
}

#[derive(Default)]
struct State {
    /// The command's process, which gets the lines that are about no other.
    main: Option<u32>,
    processes: FxHashMap<u32, Logged>,
    /// The files that this run has emptied.
    begun: HashSet<PathBuf>,
}

struct Logged {
    file: Option<PathBuf>,
    /// It waits for the first line, since most children of `fork` become another program at once.
    heading: Option<String>,
    is_silent: bool,
}

impl Log {
    /// A log on a descriptor that unspool has inherited.
    pub fn on_descriptor(fd: RawFd) -> io::Result<Self> {
        duplicate(fd).map(|file| Self::new(Sink::Stream(file)))
    }

    /// A log in the files that `name` gives, with its `%` forms. It checks that they can be made.
    pub fn in_files(name: &Path) -> Result<Self, OutputError> {
        let pattern = FileName::parse(name)?;
        let path = pattern.expand(std::process::id());
        let destination = Destination::of(&path)?;
        destination.check()?;
        // A stream is opened once, and now. A named pipe's reader leaves at the first close, and a
        // detached launcher has no `/dev/tty`.
        if path == name && destination.is_stream() {
            let stream = File::options().create(true).append(true).open(&path);
            let stream = stream.map_err(|error| OutputError::Io(path, error))?;
            return Ok(Self::new(Sink::Stream(stream)));
        }
        Ok(Self::new(Sink::Files(pattern)))
    }

    fn new(sink: Sink) -> Self {
        Self { is_quiet: false, is_silent_after_fork: false, sink, state: Mutex::default() }
    }

    /// Writes a message about the whole run.
    pub fn say(&self, text: &str) {
        let main = self.state().main.unwrap_or_else(std::process::id);
        self.write(main, "==", text);
    }

    /// The file of process `pid`, if the log is in files.
    pub(crate) fn file(&self, pid: u32, environment: &[u8]) -> Option<PathBuf> {
        let Sink::Files(name) = &self.sink else { return None };
        Some(name.in_environment(environment).expand(pid))
    }

    pub(crate) fn set_main(&self, pid: u32) {
        self.state().main = Some(pid);
    }

    /// Process `pid` has come under the tool, by `fork` or with a new program.
    pub(crate) fn begin(&self, pid: u32, command: &str, environment: &[u8], is_forked: bool) {
        let file = self.file(pid, environment);
        let mut heading = format!(
            "unspool {}, counting in place of Callgrind\nCommand: {}\n",
            env!("CARGO_PKG_VERSION"),
            printable(command)
        );
        if let Some(parent) = file.as_ref().and_then(|_| crate::launch::parent_of(pid)) {
            heading += &format!("Parent PID: {parent}\n");
        }
        let is_silent = self.is_quiet || is_forked && self.is_silent_after_fork;
        let heading = (!is_silent).then(|| heading + "\n");
        self.state().processes.insert(pid, Logged { file, heading, is_silent });
        if !is_forked {
            self.write(pid, "==", "");
        }
    }

    /// Writes what the program has printed with `VALGRIND_PRINTF`.
    pub(crate) fn print(&self, pid: u32, text: &str) {
        self.write(pid, "**", &format!("{text}\n"));
    }

    /// Process `pid` has ended with these totals.
    pub(crate) fn end(&self, pid: u32, events: &[Event], costs: Costs) {
        if self.state().processes.get(&pid).is_some_and(|process| !process.is_silent) {
            self.write(pid, "==", &totals(events, costs));
        }
    }

    /// A log that takes no more is no reason to lose the profiles.
    fn write(&self, pid: u32, mark: &str, text: &str) {
        let mut state = self.state();
        let process = state.processes.get_mut(&pid);
        let (file, heading) = match process {
            Some(process) => (process.file.clone(), process.heading.take()),
            None => (self.file(pid, b""), None),
        };
        let marked = |mark: &str, text: &str| -> String {
            text.lines().map(|line| format!("{mark}{pid}{mark} {}\n", printable(line))).collect()
        };
        let lines = marked("==", &heading.unwrap_or_default()) + &marked(mark, text);
        let _ = match (&self.sink, file) {
            (Sink::Stream(stream), _) => (&*stream).write_all(lines.as_bytes()),
            (_, file) => {
                let path = file.unwrap_or_default();
                let is_file = Destination::of(&path).is_ok_and(|it| !it.is_stream());
                let is_new = is_file && state.begun.insert(path.clone());
                let mut options = File::options();
                options.create(true).write(true).truncate(is_new).append(!is_new);
                options.open(path).and_then(|mut file| file.write_all(lines.as_bytes()))
            }
        };
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Scripts look for these labels, so each is spelled as Callgrind spells it.
fn totals(events: &[Event], costs: Costs) -> String {
    use Event::*;
    let names = Vec::from_iter(events.iter().map(|event| event.name())).join(" ");
    let counts = Vec::from_iter(events.iter().map(|&event| costs[event].to_string())).join(" ");
    let sum =
        |events: &[Event]| events.iter().fold(0_u64, |sum, &it| sum.saturating_add(costs[it]));
    let count = |events: &[Event]| grouped(&sum(events).to_string());
    let rate = |misses: &[Event], of: &[Event], decimals: usize| {
        format!("{:.decimals$}%", 100.0 * sum(misses) as f64 / sum(of).max(1) as f64)
    };
    let width = count(&[Ir]).len();
    let row = |label: &str, figure: String| format!("{label:<15}{figure:>width$}");
    let counts_row = |label, reads: &[Event], write: Event| {
        let both = row(label, count(&[reads, &[write]].concat()));
        format!("{both}  ({} rd + {} wr)", count(reads), count(&[write]))
    };
    let rates_row = |label, misses: &[Event], reads: &[Event], write_miss: Event| {
        let both = rate(&[misses, &[write_miss]].concat(), &[reads, &[Dw]].concat(), 1);
        let (read, written) = (rate(misses, reads, 1), rate(&[write_miss], &[Dw], 1));
        format!("{} ({read} + {written})", row(label, both))
    };
    let mut rows = vec![format!("\nEvents    : {names}\nCollected : {counts}\n")];
    rows.push(row("I   refs:", count(&[Ir])));
    if events.contains(&Dr) {
        rows.extend([
            row("I1  misses:", count(&[I1mr])),
            row("LLi misses:", count(&[ILmr])),
            row("I1  miss rate:", rate(&[I1mr], &[Ir], 2)),
            row("LLi miss rate:", rate(&[ILmr], &[Ir], 2)) + "\n",
            counts_row("D   refs:", &[Dr], Dw),
            counts_row("D1  misses:", &[D1mr], D1mw),
            counts_row("LLd misses:", &[DLmr], DLmw),
            rates_row("D1  miss rate:", &[D1mr], &[Dr], D1mw),
            rates_row("LLd miss rate:", &[DLmr], &[Dr], DLmw) + "\n",
            counts_row("LL refs:", &[I1mr, D1mr], D1mw),
            counts_row("LL misses:", &[ILmr, DLmr], DLmw),
            rates_row("LL miss rate:", &[ILmr, DLmr], &[Ir, Dr], DLmw),
        ]);
    }
    rows.join("\n")
}
