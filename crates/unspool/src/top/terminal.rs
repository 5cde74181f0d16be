//! Taking over the terminal, and giving it back however unspool ends.

use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::rc::Rc;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetwinsize, tcsetattr,
};
use signal_hook::consts::signal::{SIGCONT, SIGSTOP, SIGTSTP, SIGWINCH};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use unspool_sample::Janitor;

use super::keys::{self, Key};
use super::relay::Relay;

/// The other screen, without a cursor and without wrapping, and the way back.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";

/// Columns and rows.
pub type Size = (usize, usize);

pub struct Terminal {
    /// It is the controlling terminal, so keys come from it even if standard input is a pipe.
    device: File,
    original: Termios,
    janitor: Option<Janitor>,
    signals: Option<SignalDelivery<UnixStream, SignalOnly>>,
    /// Takes what the command and unspool's warnings would have written over the table.
    backlog: PipeWriter,
    relay: Rc<Relay>,
    /// Standard error, while that goes to the backlog.
    errors: Option<OwnedFd>,
}

impl Terminal {
    /// There is none unless standard output is a terminal that can draw, and has a keyboard.
    pub fn open() -> io::Result<Option<Self>> {
        let can_draw = io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        let Some(device) =
            File::options().read(true).write(true).open("/dev/tty").ok().filter(|_| can_draw)
        else {
            return Ok(None);
        };
        let original = tcgetattr(&device)?;
        let mut janitor = Janitor::start(device.as_fd(), Some(&original))?;
        janitor.remember(LEAVE)?;
        let (relay, backlog) = Relay::start(device.as_fd())?;
        let errors = io::stderr()
            .is_terminal()
            .then(|| io::stderr().as_fd().try_clone_to_owned())
            .transpose()?;
        let (janitor, relay) = (Some(janitor), Rc::new(relay));
        let mut terminal =
            Self { device, original, janitor, signals: None, backlog, relay, errors };
        if terminal.errors.is_some() {
            redirect_errors(terminal.backlog.as_fd())?;
        }
        terminal.enter().map(|()| Some(terminal))
    }

    /// Keeps `command` off the screen and the keyboard.
    pub fn keep_out(&self, command: &mut Command) -> io::Result<()> {
        if io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        command.stdout(self.backlog.try_clone()?);
        Ok(())
    }

    /// Hold this until the command has ended, so that its last words come before the shell's prompt.
    pub fn relay(&self) -> Rc<Relay> {
        self.relay.clone()
    }

    /// Call this after starting a command, which then inherits the dispositions that unspool had.
    pub fn catch_signals(&mut self) -> io::Result<()> {
        let (read, write) = UnixStream::pair()?;
        self.signals =
            Some(SignalDelivery::with_pipe(read, write, SignalOnly, [SIGWINCH, SIGTSTP, SIGCONT])?);
        Ok(())
    }

    /// These become readable when [`Self::keys`] has something.
    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.signals.iter().map(|signals| signals.get_read().as_fd()).chain([self.device.as_fd()])
    }

    /// What has been pressed. Ctrl-Z is dealt with here.
    pub fn keys(&mut self) -> io::Result<Vec<Key>> {
        let mut keys = Vec::new();
        for signal in self.signals.iter_mut().flat_map(SignalDelivery::pending).collect::<Vec<_>>()
        {
            if signal == SIGTSTP {
                self.device.write_all(LEAVE.as_bytes())?;
                tcsetattr(&self.device, OptionalActions::Now, &self.original)?;
                signal_hook::low_level::raise(SIGSTOP)?;
            } else if signal == SIGCONT {
                self.enter()?;
            }
            keys.extend((signal != SIGTSTP).then_some(Key::Redraw));
        }
        let mut bytes = [0; 256];
        if rustix::event::poll(
            &mut [PollFd::new(&self.device, PollFlags::IN)],
            Some(&Timespec::default()),
        ) == Ok(1)
        {
            match self.device.read(&mut bytes) {
                Ok(count @ 1..) => keys.extend(keys::decode(&bytes[..count])),
                _ => keys.push(Key::Hangup),
            }
        }
        Ok(keys)
    }

    /// Replaces the screen with the lines that `lines` gives for its size.
    pub fn draw(&mut self, lines: impl FnOnce(Size) -> Vec<String>) {
        let size =
            tcgetwinsize(&self.device).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
        let (columns, rows) =
            size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()));
        let mut lines = lines((columns, rows));
        lines.resize(rows, String::new());
        // A terminal that has gone also sends SIGHUP, which ends unspool in good order.
        let _ =
            self.device.write_all(format!("\x1b[H\x1b[K{}", lines.join("\r\n\x1b[K")).as_bytes());
    }

    fn enter(&mut self) -> io::Result<()> {
        let mut settings = self.original.clone();
        settings.local_modes.remove(LocalModes::ICANON | LocalModes::ECHO);
        settings.special_codes[SpecialCodeIndex::VMIN] = 1;
        settings.special_codes[SpecialCodeIndex::VTIME] = 0;
        tcsetattr(&self.device, OptionalActions::Now, &settings)?;
        self.device.write_all(ENTER.as_bytes())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.janitor = None;
        let _ = self.errors.take().map(|errors| redirect_errors(errors.as_fd()));
        self.relay.flush();
    }
}

#[expect(unsafe_code, reason = "the standard library cannot replace standard error")]
fn redirect_errors(to: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: standard error stays open, and nothing owns it.
    match unsafe { libc::dup2(to.as_raw_fd(), libc::STDERR_FILENO) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
