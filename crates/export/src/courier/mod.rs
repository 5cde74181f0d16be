//! The thread that takes one server its profiles, until each is settled.

mod backoff;
mod log;
mod sender;
mod turns;

use std::io::ErrorKind;
use std::ops::RangeFrom;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use unspool_profile::Format;

use self::backoff::Backoff;
use self::sender::{Outcome, Sender};
use self::turns::{Fate, Turns};
use crate::lock;
use crate::metrics::{Loss, Tally};
use crate::protocol::{Interval, Verdict};
use crate::server::Server;
use crate::store::Queue;

/// What a profile may unpack to. More can only be damage.
const MAX_PROFILE_BYTES: u64 = 256 << 20;
/// While a profile goes in several requests, its file is brought up to date this often.
const SAVE_EVERY: Duration = Duration::from_secs(1);

/// A wait before the next request.
#[derive(Default)]
struct Pause {
    own: Duration,
    asked: Duration,
}

pub struct Courier {
    sender: Sender,
    queue: Arc<Mutex<Queue>>,
    tally: Arc<Tally>,
    backoff: Backoff,
    turns: Turns,
}

impl Courier {
    pub fn new(server: Server, queue: Arc<Mutex<Queue>>, tally: Arc<Tally>) -> Self {
        let (backoff, turns) = Default::default();
        Self { sender: Sender::new(server, tally.clone()), queue, tally, backoff, turns }
    }

    /// `bell` rings for each new profile. Once its sender is gone, this makes one last round.
    pub fn run(mut self, bell: &Receiver<()>) {
        let mut insists = false;
        loop {
            let pause = self.send_all(insists);
            insists = pause.is_none() && self.may_insist();
            let since = Instant::now();
            let goes_on = match pause {
                Some(Pause { own, asked }) => {
                    let goes_on = sleep(bell, since + own.max(asked));
                    // The agent's end cuts our own wait short, but not the server's.
                    std::thread::sleep(asked.saturating_sub(since.elapsed()));
                    goes_on
                }
                None if insists => {
                    bell.recv_timeout(self.backoff.fail()) != Err(RecvTimeoutError::Disconnected)
                }
                None => bell.recv().is_ok(),
            };
            if !goes_on {
                self.send_all(insists);
                return;
            }
        }
    }

    /// Whether to try a profile that was set aside, if no new one comes. OTLP forbids that.
    fn may_insist(&self) -> bool {
        self.turns.is_in_doubt() && !self.sender.server.protocol.is_otlp()
    }

    /// Sends until nothing is due, or until it has to wait. If it `insists`, it begins with the
    /// newest profile even if that was set aside.
    fn send_all(&mut self, mut insists: bool) -> Option<Pause> {
        loop {
            let mut queue = lock(&self.queue);
            let newest = queue.serials().next_back().filter(|_| std::mem::take(&mut insists));
            let serial = self.turns.next(queue.serials()).or(newest)?;
            let (name, later) = (queue.lend(serial), queue.later_serials());
            drop(queue);
            let pause = match self.open(serial, &name) {
                Ok(interval) => self.send(serial, interval, later),
                Err(pause) => pause,
            };
            lock(&self.queue).keep();
            if pause.is_some() {
                return pause;
            }
        }
    }

    /// Reads the profile that is lent. If it cannot, it drops it, or says how long to wait.
    fn open(&mut self, serial: u64, name: &str) -> Result<Interval, Option<Pause>> {
        let contents = lock(&self.queue).read();
        let profile = match contents {
            Ok(contents) => unspool_profile::read(&*contents, MAX_PROFILE_BYTES),
            Err(error) if is_shortage(&error) => {
                return Err(Some(Pause { own: self.backoff.fail(), ..Pause::default() }));
            }
            Err(error) => Err(unspool_profile::ReadError::Io(error)),
        };
        let why = match profile.map(|profile| self.sender.server.protocol.interval(profile)) {
            Ok(Some(interval)) => return Ok(interval),
            Ok(None) => "no agent wrote it".to_owned(),
            Err(error) => error.to_string(),
        };
        let mut queue = lock(&self.queue);
        tracing::warn!("dropping {}: {why}", queue.folder.path.join(name).display());
        queue.lose(Loss::Damaged);
        queue.finish();
        self.turns.settle(serial, false);
        Err(None)
    }

    /// Sends the profile that is lent, until it is finished, set aside, or has to wait. The
    /// `later` ones had not arrived when it was chosen, so its failure does not hold them back.
    fn send(
        &mut self,
        serial: u64,
        mut interval: Interval,
        later: RangeFrom<u64>,
    ) -> Option<Pause> {
        let (mut saved_at, mut is_saved) = (Instant::now(), true);
        let mut was_taken = false;
        // One server of several may be failing, so a single failure is not held against a profile.
        let mut has_second_try = self.turns.is_suspect(serial);
        while !interval.is_finished() {
            let Outcome { verdict, has_progress, retry_after } =
                self.sender.send_part(&mut interval);
            let is_stuck =
                matches!(verdict, Verdict::Unavailable | Verdict::Failed | Verdict::Misdirected);
            if has_progress {
                (self.backoff, is_saved) = (Backoff::default(), false);
            }
            // What the server has kept must not be sent again, not even by the next agent.
            if !is_saved && !interval.is_finished() && (is_stuck || saved_at.elapsed() > SAVE_EVERY)
            {
                self.save(&interval);
                (saved_at, is_saved) = (Instant::now(), true);
            }
            let asked = retry_after.map(|asked| Pause { asked, ..Pause::default() });
            match verdict {
                Verdict::Accepted => was_taken = true,
                Verdict::PartlyAccepted | Verdict::TooLarge | Verdict::Refused => {
                    was_taken |= verdict == Verdict::PartlyAccepted;
                    lock(&self.queue).lose(Loss::Refused);
                }
                Verdict::Unavailable => {
                    return Some(Pause { own: self.backoff.fail(), ..asked.unwrap_or_default() });
                }
                _ if asked.is_none() && std::mem::take(&mut has_second_try) => {}
                Verdict::Failed | Verdict::Misdirected => {
                    if self.turns.fail(serial, later) == Fate::SetAside {
                        return asked;
                    }
                    let server = self.sender.server.origin();
                    tracing::warn!("dropping a profile that {server} fails on, and takes others");
                    lock(&self.queue).lose(Loss::Refused);
                    break;
                }
            }
        }
        if lock(&self.queue).finish() {
            self.tally.deliver();
        }
        self.turns.settle(serial, was_taken);
        None
    }

    fn save(&self, interval: &Interval) {
        let mut contents = Vec::new();
        Format::Pprof
            .write(&interval.remainder(), 0, &mut contents)
            .expect("memory takes any write");
        lock(&self.queue).replace(contents.into());
    }
}

/// Whether the machine lacks memory or descriptors, which says nothing about the file.
fn is_shortage(error: &std::io::Error) -> bool {
    use rustix::io::Errno;
    error.kind() == ErrorKind::OutOfMemory
        || matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// Waits until `until`, and returns false as soon as the bell's sender is gone.
fn sleep(bell: &Receiver<()>, until: Instant) -> bool {
    loop {
        match bell.recv_timeout(until.saturating_duration_since(Instant::now())) {
            Ok(()) => {}
            Err(reason) => return reason == RecvTimeoutError::Timeout,
        }
    }
}
