//! One run: answers the processes under the tool until the command has ended.

mod answers;
mod stand_in;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use unspool_count_protocol::Settings;
use unspool_profile::Ending;

pub use self::stand_in::stand_in;
use crate::code::Catalog;
use crate::diagnose::{self, CoreLog};
use crate::launch::Tool;
use crate::launch::server::{Event, Server};
use crate::results::{Process, Results};
use crate::{Children, Error, Log, Options, Summary};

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

impl Live {
    fn may_report(&self) -> bool {
        self.connections > 0 || self.exec == Some(true)
    }
}

/// What a run needs before its command starts.
struct Setup {
    server: Server,
    tool: Tool,
    core_log: File,
}

impl Setup {
    fn new(options: &Options) -> Result<Self, Error> {
        let failed = |error| Error::Io("make a socket in the temporary folder", error);
        let server = Server::bind().map_err(failed)?;
        let core_log = File::open(server.log()).map_err(failed)?;
        Ok(Self { tool: Tool::find(&server, &options.core)?, server, core_log })
    }
}

/// A command that is being counted.
pub struct Session {
    pid: u32,
    title: String,
    setup: Setup,
    events: Receiver<Event>,
    settings: Settings,
    children: Children,
    is_selective: bool,
    /// Whether unspool was started as `valgrind`.
    stands_in: bool,
    log: Option<Arc<Log>>,
    /// What Valgrind's core has said so far, and how much of it has been searched for the log.
    core_messages: (Vec<u8>, usize),
    catalog: Catalog,
    results: Results,
    live: BTreeMap<u32, Live>,
    /// The children that parents have announced, less those that have connected.
    expected: i64,
    has_started: bool,
    is_wrong_tool: bool,
    /// How the command ended, once that has been written.
    concluded: Option<Option<Ending>>,
    /// Whether a process has ended or dumped since. Another run may have taken the files by then.
    has_news: bool,
}

impl Session {
    /// Starts `command`, which has at least one word.
    pub fn start(options: Options, command: &[OsString]) -> Result<Self, Error> {
        let (setup, (sender, events)) = (Setup::new(&options)?, mpsc::channel());
        setup.server.serve(sender.clone()).map_err(|error| Error::Io("serve the socket", error))?;
        let pid = setup.tool.start(command, options.only.clone(), sender)?;
        Ok(Self::new(options, command, pid, setup, events))
    }

    fn new(
        options: Options,
        command: &[OsString],
        pid: u32,
        setup: Setup,
        events: Receiver<Event>,
    ) -> Self {
        // Each file of code stays open. The command has started, so it keeps its own limit.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let title = command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let results = Results::new(&options, pid, title.clone());
        let max_paths = if results.needs_paths() { MAX_PATHS } else { 0 };
        options.log.iter().for_each(|log| log.set_main(pid));
        Self {
            pid,
            title,
            setup,
            events,
            settings: Settings { max_paths, ..options.settings },
            children: options.children,
            is_selective: !options.only.is_empty(),
            stands_in: false,
            log: options.log,
            core_messages: Default::default(),
            catalog: Catalog::new(options.search, options.toggles),
            results,
            live: BTreeMap::new(),
            expected: 0,
            has_started: false,
            is_wrong_tool: false,
            concluded: None,
            has_news: false,
        }
    }

    /// The command's process ID.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Waits for the command, and writes the profiles. `was_stopped` tells whether a signal to unspool
    /// was passed on to the command, which may then exit as if all were well.
    pub fn finish(mut self, was_stopped: &AtomicBool) -> Result<(ExitStatus, Summary), Error> {
        let status = self.await_end().map_err(|error| Error::Io("wait for the command", error))?;
        let ending = if was_stopped.load(Ordering::Relaxed) { Ending::Cut } else { status.into() };
        let deadline = Instant::now() + GRACE;
        while self.awaits_more()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok(event) = self.events.recv_timeout(left)
        {
            self.handle(event);
        }
        self.conclude(Some(ending), |_| true).map(|summary| (status, summary))
    }

    fn await_end(&mut self) -> std::io::Result<ExitStatus> {
        loop {
            match self.events.recv().expect("the command's thread reports before it ends") {
                Event::Ended(status) => return status,
                event => self.handle(event),
            }
        }
    }

    fn awaits_more(&self) -> bool {
        self.expected > 0 || self.live.values().any(Live::may_report)
    }

    /// Writes the profiles, with what is known of the silent processes that `is_given_up` picks.
    fn conclude(
        &mut self,
        ending: Option<Ending>,
        is_given_up: fn(&Live) -> bool,
    ) -> Result<Summary, Error> {
        let is_first = self.concluded.replace(ending).is_none();
        self.has_news = false;
        if self.is_wrong_tool {
            return Err(Error::WrongTool(self.setup.tool.path.clone()));
        }
        self.read_core_messages();
        let messages = String::from_utf8_lossy(&self.core_messages.0).into_owned();
        let core = CoreLog::parse(&messages);
        match (self.has_started, self.is_selective) {
            (false, _) if !self.is_selective || core.failure.is_some() => {
                return Err(Error::NotStarted(self.title.clone()));
            }
            (false, _) => tracing::warn!("no program matched --only"),
            (true, _) => {
                self.catalog.unmatched_toggles().filter(|_| is_first).for_each(|pattern| {
                    tracing::warn!("no function matched {pattern}; one that is inlined cannot");
                })
            }
        }
        if !core.unhandled_system_calls.is_empty() {
            let names = core.unhandled_system_calls.join(", ");
            self.catalog.note(format!(
                "Valgrind lacks these system calls, so they failed with ENOSYS: {names}"
            ));
        }
        if core.has_strays {
            let note = "some processes are not counted: they could not reach unspool";
            self.catalog.note_missing(note.to_owned());
        }
        // The error says this, so it needs no warning.
        let gave_up = core.failure.iter().map(|cause| format!("Valgrind gave up: {cause}"));
        self.catalog.notes.extend(gave_up.filter(|_| is_first));
        let silent = Vec::from_iter(self.live.extract_if(.., |_, live| is_given_up(live)));
        for (pid, Live { process, connections, exec }) in silent {
            let fate = match connections {
                0 if core.failure.is_some() => "has ended early",
                0 => "was killed",
                _ => "is still running",
            };
            if exec.is_none() {
                let name = process.name();
                let note = format!("process {pid} ({name}) {fate}: its last counts are missing");
                self.catalog.note_missing(note);
            }
            self.results.add_process(process, self.stands_in, &mut self.catalog);
        }
        let summary = self.results.finish(ending, &mut self.catalog)?;
        core.failure.map_or(Ok(summary), |cause| Err(Error::Valgrind(cause.to_owned())))
    }

    /// Reads on in the core's messages, and passes those that a program has printed to the log.
    fn read_core_messages(&mut self) {
        let (messages, searched) = &mut self.core_messages;
        let _ = self.setup.core_log.read_to_end(messages);
        let Some(log) = &self.log else { return };
        let new = String::from_utf8_lossy(&messages[*searched..]);
        new.lines().filter_map(diagnose::printed).for_each(|(pid, text)| log.print(pid, text));
        *searched = messages.len();
    }
}
