//! One run: answers the processes under the tool until the command has ended.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use unspool_count_protocol::{Location, Reply, Request, Settings, VERSION};
use unspool_profile::Ending;

use crate::code::Catalog;
use crate::diagnose::{self, Log};
use crate::launch::server::{Event, Server};
use crate::launch::{self, Tool};
use crate::results::{Process, Results};
use crate::{Error, Options, Summary};

/// How long processes that outlive the command are waited for. After Ctrl-C, they end at once.
const GRACE: Duration = Duration::from_secs(3);

const MAX_PATHS: u32 = 1 << 20;

/// A process that has said hello, and not goodbye.
struct Live {
    process: Process,
    connections: u32,
    /// Once it has reported all and is on its way to another program, whether the tool follows.
    exec: Option<bool>,
}

/// A command that is being counted.
pub struct Session {
    pid: u32,
    title: String,
    tool: Tool,
    server: Server,
    events: Receiver<Event>,
    settings: Settings,
    is_selective: bool,
    catalog: Catalog,
    results: Results,
    live: BTreeMap<u32, Live>,
    has_started: bool,
    is_wrong_tool: bool,
}

impl Session {
    /// Starts `command`, which has at least one word.
    pub fn start(options: Options, command: &[OsString]) -> Result<Self, Error> {
        let (sender, events) = mpsc::channel();
        let server = Server::start(sender.clone())
            .map_err(|error| Error::Io("make a socket in the temporary folder", error))?;
        let tool = Tool::find(&server.socket(), &server.log())?;
        let title = command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let is_selective = !options.only.is_empty();
        let pid = tool.start(command, options.only, sender)?;
        // Each file of code stays open. The command has started, so it keeps its own limit.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let results = Results::new(options.outputs, pid, title.clone());
        let settings = Settings {
            collect_at_start: options.collect_at_start,
            instrument_at_start: options.instrument_at_start,
            max_paths: if results.needs_paths() { MAX_PATHS } else { 0 },
        };
        Ok(Self {
            pid,
            title,
            tool,
            server,
            events,
            settings,
            is_selective,
            catalog: Catalog::new(options.search, options.toggles),
            results,
            live: BTreeMap::new(),
            has_started: false,
            is_wrong_tool: false,
        })
    }

    /// The command's process ID.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Waits for the command, and writes the profiles. `was_stopped` tells whether a signal to unspool
    /// was passed on to the command, which may then exit as if all were well.
    pub fn finish(mut self, was_stopped: &AtomicBool) -> Result<(ExitStatus, Summary), Error> {
        let status = loop {
            match self.events.recv().expect("the command's thread reports before it ends") {
                Event::Ended(status) => break status,
                event => self.handle(event),
            }
        };
        let status = status.map_err(|error| Error::Io("wait for the command", error))?;
        let ending = if was_stopped.load(Ordering::Relaxed) { Ending::Cut } else { status.into() };
        let deadline = Instant::now() + GRACE;
        while self.live.values().any(|live| live.connections > 0 || live.exec == Some(true))
            && let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok(event) = self.events.recv_timeout(left)
        {
            self.handle(event);
        }
        self.conclude(ending).map(|summary| (status, summary))
    }

    fn conclude(mut self, ending: Ending) -> Result<Summary, Error> {
        if self.is_wrong_tool {
            return Err(Error::WrongTool(self.tool.path));
        }
        let log = std::fs::read(self.server.log()).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let log = Log::parse(&log);
        match (self.has_started, self.is_selective) {
            (false, _) if !self.is_selective || log.failure.is_some() => {
                return Err(Error::NotStarted(self.title));
            }
            (false, _) => tracing::warn!("no program matched --only"),
            (true, _) => self.catalog.unmatched_toggles().for_each(|pattern| {
                tracing::warn!("no function matched {pattern}; one that is inlined cannot");
            }),
        }
        if !log.unhandled_system_calls.is_empty() {
            let names = log.unhandled_system_calls.join(", ");
            self.catalog.note(format!(
                "Valgrind lacks these system calls, so they failed with ENOSYS: {names}"
            ));
        }
        if log.has_strays {
            let note = "some processes are not counted: they could not reach unspool";
            self.catalog.note_missing(note.to_owned());
        }
        // The error says this, so it needs no warning.
        let gave_up = log.failure.iter().map(|cause| format!("Valgrind gave up: {cause}"));
        self.catalog.notes.extend(gave_up);
        for (pid, Live { process, connections, exec }) in self.live {
            let fate = match connections {
                0 if log.failure.is_some() => "has ended early",
                0 => "was killed",
                _ => "is still running",
            };
            if exec.is_none() {
                let name = process.name();
                let note = format!("process {pid} ({name}) {fate}: its last counts are missing");
                self.catalog.note_missing(note);
            }
            self.results.add_process(process, &mut self.catalog);
        }
        let summary = self.results.finish(ending, &mut self.catalog)?;
        log.failure.map_or(Ok(summary), |cause| Err(Error::Valgrind(cause.to_owned())))
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Request { pid, request, reply } => drop(reply.send(self.answer(pid, request))),
            Event::Closed { pid } => {
                if let Some(live) = self.live.get_mut(&pid) {
                    live.connections = live.connections.saturating_sub(1);
                }
            }
            Event::Uncounted(why) => self.catalog.note_missing(why),
            Event::Ended(_) => {}
        }
    }

    fn answer(&mut self, pid: u32, request: Request) -> Reply {
        if let Request::Hello { version } = request {
            self.is_wrong_tool |= version != VERSION;
            return if self.is_wrong_tool { Reply::Done } else { self.greet(pid) };
        }
        let Some(live) = self.live.get_mut(&pid) else { return Reply::Done };
        match request {
            Request::Hello { .. } => {}
            Request::Object { path, inode } => {
                let object = self.catalog.open(pid, &path_from(path), inode);
                return Reply::Layout(self.catalog.object(object).layout.clone());
            }
            Request::Counts(counts) => {
                if counts.unexplained_switches > 0 {
                    self.catalog.note(format!(
                        "{} switched goroutines in a way that unspool does not know: own costs \
                         hold, but some calls and inclusive costs may not",
                        live.process.name()
                    ));
                }
                live.process.tally.add(counts);
            }
            Request::Zero => live.process.tally = Default::default(),
            Request::Dump(label) => {
                let label = String::from_utf8_lossy(&label);
                self.results.add_dump(&mut live.process, &label, &mut self.catalog);
            }
            Request::Exec(path) => {
                let (path, mut follow) = (path_from(path), !self.is_selective);
                let socket = self.server.socket();
                if follow && let Some(why) = launch::obstacle_to_following(pid, &path, &socket) {
                    self.catalog.note_missing(format!("{} is not counted: {why}", path.display()));
                    follow = false;
                }
                live.exec = Some(follow);
                return Reply::Follow(follow);
            }
            Request::ExecFailed => live.exec = None,
            Request::UnknownInstruction { at, bytes } => self.unknown_instruction(at, &bytes),
            Request::Crashed => self.catalog.note_missing(format!(
                "{} crashed: up to 100 instructions before the fault are not counted",
                live.process.name()
            )),
            Request::Exit => {
                if let Some(live) = self.live.remove(&pid) {
                    self.results.add_process(live.process, &mut self.catalog);
                }
            }
        }
        Reply::Done
    }

    /// After an `exec`, the process is known already.
    fn greet(&mut self, pid: u32) -> Reply {
        self.has_started = true;
        let new = || Live { process: Process::new(pid), connections: 0, exec: None };
        let live = self.live.entry(pid).or_insert_with(new);
        live.process.command = launch::command_of(pid);
        (live.connections, live.exec) = (live.connections + 1, None);
        Reply::Settings(self.settings)
    }

    fn unknown_instruction(&mut self, at: Location, bytes: &[u8]) {
        let Some(what) = diagnose::unknown_instruction(launch::HOST, bytes) else { return };
        let function = &self.catalog.function(self.catalog.function_at(at)).name;
        let object = &self.catalog.object(at.object()).path;
        self.catalog.note(format!(
            "Valgrind cannot run {what} in {function} ({object}), and raised SIGILL; \
             build for an older processor, without -march=native or target-cpu=native"
        ));
    }
}

fn path_from(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}
