//! A run in which unspool was started as `valgrind`.
//!
//! Valgrind's process is the program's. Harnesses rely on that: they name files by the ID of the
//! process that they started, kill it, and ask which signal ended it. So unspool's process executes
//! the tool, and the launcher carries on in another. It writes the files while the program's process
//! waits to exit, so they are there once a harness has seen that end.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::sync::mpsc::{self, Sender};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, getpid, kill_process, pidfd_open};
use unspool_count_protocol::Reply;
use unspool_profile::{Destination, Ending};

use super::{GRACE, Session, Setup};
use crate::launch::detach::{detach, release_descriptors};
use crate::launch::server::Event;
use crate::{Error, Options};

/// Becomes `command`, under the tool. The process must have no other thread.
pub fn stand_in(options: Options, command: &[OsString]) -> Result<Infallible, Error> {
    let (setup, pid) = (Setup::new(&options)?, std::process::id());
    let mut tool = setup.tool.command(command)?;
    unspool_caller::keep_signals_ignored(&mut tool);
    let failed = |error| Error::Io("start the launcher", error);
    let program = pidfd_open(getpid(), PidfdFlags::empty()).map_err(|it| failed(it.into()))?;
    if !detach().map_err(failed)? {
        return Err(Error::Io("start the counting tool", tool.exec()));
    }
    if !names_a_descriptor(&options, pid) {
        let _ = release_descriptors();
    }
    let (sender, events) = mpsc::channel();
    setup.server.serve(sender.clone()).map_err(failed)?;
    std::thread::spawn(move || await_exit(&program, &sender));
    Session { stands_in: true, ..Session::new(options, command, pid, setup, events) }.attend();
    std::process::exit(0)
}

/// Whether a name may be one such as `/dev/stdout`, which needs what unspool has inherited.
fn names_a_descriptor(options: &Options, pid: u32) -> bool {
    let outputs = options.outputs.iter().chain(&options.callgrind_file).map(|it| it.path(pid));
    let mut paths = outputs.chain(options.log.iter().filter_map(|log| log.file(pid, b"")));
    paths.any(|path| Destination::of(&path).is_ok_and(|it| it.is_stream()))
}

fn await_exit(program: &OwnedFd, events: &Sender<Event>) {
    let _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(program, PollFlags::IN)], None));
    let _ = events.send(Event::Ended(Err(io::Error::other("it is not unspool's child"))));
}

impl Session {
    /// Serves the program, and then each process that outlives it, for as long as that runs.
    fn attend(mut self) {
        let _ = self.await_end();
        loop {
            // The program was killed, or Valgrind gave up, if it has ended without a word.
            if self.concluded.is_none()
                && self.live.get(&self.pid).is_none_or(|it| it.connections == 0)
            {
                self.conclude_in_log(Some(Ending::Cut));
            }
            let event = match self.live.values().any(|live| live.connections > 0) {
                true => self.events.recv().ok(),
                false => self.awaits_more().then(|| self.events.recv_timeout(GRACE).ok()).flatten(),
            };
            let Some(event) = event else { break };
            self.handle(event);
        }
        if self.has_news || !self.live.is_empty() {
            let concluded = self.conclude(self.concluded.flatten(), |_| true);
            concluded.err().inspect(|error| self.complain(error));
        }
    }

    /// Writes the profiles of the processes that have ended, and says whether all went well.
    pub(super) fn conclude_in_log(&mut self, ending: Option<Ending>) -> bool {
        let concluded = self.conclude(ending, |live| !live.may_report());
        concluded.inspect_err(|error| self.complain(error)).is_ok()
    }

    /// The program's process is about to go on natively, and will not wait for its files again.
    pub(super) fn conclude_before_exec(&mut self) {
        let Some(live) = self.live.get_mut(&self.pid) else { return };
        let process = std::mem::replace(&mut live.process, self.results.process(self.pid));
        self.results.add_process(process, true, &mut self.catalog);
        self.conclude_in_log(Some(Ending::Cut));
    }

    /// A tool of another version cannot be told to fail, and a harness must not see success.
    pub(super) fn refuse_tool(&mut self, pid: u32) -> Reply {
        self.is_wrong_tool = true;
        if self.stands_in && pid == self.pid {
            self.conclude_in_log(None);
            let _ = Pid::from_raw(pid.cast_signed()).map(|pid| kill_process(pid, Signal::KILL));
        }
        Reply::Done
    }

    fn complain(&self, error: &Error) {
        self.log.iter().for_each(|log| log.say(&format!("unspool: {error}")));
    }
}
