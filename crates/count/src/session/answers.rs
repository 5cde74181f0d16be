//! What the launcher does with each message from a process.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use unspool_count_protocol::{Location, Reply, Request, Settings, VERSION};

use super::{Live, Session};
use crate::launch::server::Event;
use crate::{diagnose, launch};

impl Session {
    pub(super) fn handle(&mut self, event: Event) {
        match event {
            Event::Request { pid, request, reply } => drop(reply.send(self.answer(pid, request))),
            Event::Closed { pid } => {
                let Some(live) = self.live.get_mut(&pid) else { return };
                live.connections = live.connections.saturating_sub(1);
                // Callgrind has no profile of a process that went on without it.
                if self.stands_in && !live.may_report() && live.exec.is_some() {
                    self.live.remove(&pid);
                }
            }
            Event::Uncounted(why) => self.catalog.note_missing(why),
            Event::Ended(_) => {}
        }
    }

    fn answer(&mut self, pid: u32, request: Request) -> Reply {
        self.has_news |= matches!(request, Request::Exit { .. } | Request::Dump { .. });
        match request {
            _ if self.is_wrong_tool => return Reply::Done,
            Request::Hello { version: VERSION } => return self.greet(pid, false),
            Request::Hello { .. } => return self.refuse_tool(pid),
            Request::HelloFromChild => return self.greet(pid, true),
            _ => {}
        }
        let Some(live) = self.live.get_mut(&pid) else { return Reply::Done };
        match request {
            Request::Hello { .. } | Request::HelloFromChild => {}
            Request::Object { path, inode } => {
                let object = self.catalog.open(pid, &path_from(path), inode);
                return Reply::Layout(self.catalog.object(object).layout.clone());
            }
            Request::Counts { thread, counts } => {
                if counts.unexplained_switches > 0 {
                    self.catalog.note(format!(
                        "{} switched goroutines in a way that unspool does not know: own costs \
                         hold, but some calls and inclusive costs may not",
                        live.process.name()
                    ));
                }
                live.process.threads.entry(thread).or_default().add(counts);
            }
            Request::Zero { thread } => {
                drop(live.process.threads.insert(thread, Default::default()))
            }
            Request::Dump { thread, label } => {
                let label = String::from_utf8_lossy(&label);
                self.results.add_dump(&mut live.process, thread, &label, &mut self.catalog);
            }
            Request::Forked => self.expected += 1,
            Request::Exec { path, arguments } => {
                return Reply::Follow(self.exec(pid, path, &arguments));
            }
            Request::ExecFailed => live.exec = None,
            Request::UnknownInstruction { at, bytes } => self.unknown_instruction(at, &bytes),
            Request::Crashed => self.catalog.note_missing(format!(
                "{} crashed: up to 100 instructions before the fault are not counted",
                live.process.name()
            )),
            Request::Exit { status } => return self.exit(pid, ExitStatus::from_raw(status)),
        }
        Reply::Done
    }

    /// After an `exec`, the process is known already.
    fn greet(&mut self, pid: u32, is_forked: bool) -> Reply {
        let command = launch::command_of(pid);
        (self.has_started, self.expected) = (true, self.expected - i64::from(is_forked));
        let new = || Live { process: self.results.process(pid), connections: 0, exec: None };
        let live = self.live.entry(pid).or_insert_with(new);
        (live.process.command, live.process.environment) = (command, launch::environment_of(pid));
        (live.connections, live.exec) = (live.connections + 1, None);
        // Callgrind starts afresh with each program, so a wrapper such as `env` adds nothing.
        if self.stands_in {
            live.process.threads.clear();
        }
        if let Some(log) = &self.log {
            log.begin(pid, &live.process.command, &live.process.environment, is_forked);
        }
        let status_if_unheard = (self.stands_in && pid == self.pid).then_some(crate::FAILURE);
        Reply::Settings(Settings { status_if_unheard, ..self.settings })
    }

    /// Whether the tool is to follow the process into the program at `path`.
    fn exec(&mut self, pid: u32, path: Vec<u8>, arguments: &[Vec<u8>]) -> bool {
        let mut follow = !self.is_selective && self.children.follows(&path, arguments);
        let (path, socket) = (path_from(path), self.setup.server.socket());
        if follow && let Some(why) = launch::obstacle_to_following(pid, &path, &socket) {
            self.catalog.note_missing(format!("{} is not counted: {why}", path.display()));
            follow = false;
        }
        self.live.entry(pid).and_modify(|live| live.exec = Some(follow));
        if pid == self.pid && !follow && !self.is_selective && launch::is_program(pid, &path) {
            if !self.children.follow {
                self.catalog.note_missing(format!(
                    "the command went on as {}, which only --trace-children=yes counts",
                    path.display()
                ));
            }
            if self.stands_in {
                self.conclude_before_exec();
            }
        }
        follow
    }

    fn exit(&mut self, pid: u32, status: ExitStatus) -> Reply {
        let Some(Live { process, .. }) = self.live.remove(&pid) else { return Reply::Done };
        let total = process.total();
        self.read_core_messages();
        self.results.add_process(process, self.stands_in, &mut self.catalog);
        if self.stands_in && pid == self.pid && !self.conclude_in_log(Some(status.into())) {
            return Reply::ExitWith(crate::FAILURE);
        }
        self.log.iter().for_each(|log| log.end(pid, &self.settings.events(), total));
        if self.stands_in && pid == self.pid && !self.awaits_more() {
            self.setup.server.close();
        }
        Reply::Done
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
