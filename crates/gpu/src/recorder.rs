//! The GPU's side of a recording: a session with each process's shim.

use std::io::ErrorKind;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_profile::{Metric, Profile, Unit, text};
use unspool_sample::{Message, Probe, ProbeKind, Sampler, Scope, Thread, now};
use unspool_target::Process;
use zerocopy::FromBytes;

use crate::account::Account;
use crate::cubin::Cubins;
use crate::ledger::Ledger;
use crate::link::{Link, Listener, Packet, Received};
use crate::protocol::{self, PROTOCOL, Totals};
use crate::shim::{self, PrivateCopy};
use crate::{Error, IndexSet, Launcher, notes, profile};

/// How long a first launch is kept waiting for rule tables. The shim gives up after five seconds.
const MAX_PRELOAD: Duration = Duration::from_secs(3);
/// What one round takes from one socket, so that none can hold up sampling.
const PER_ROUND: usize = 256;
const MAX_PROBLEMS: usize = 16;

/// What to ask of the shim.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether to sample the GPU's program counters.
    pub pc_sampling: bool,
    /// Whether to wait for `cudaProfilerStart`.
    pub start_paused: bool,
}

/// Where a session stands. A time is one that the sampler has to catch up with, since the socket
/// runs ahead of the probes.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Open,
    /// The first launch is waiting.
    Asked(u64),
    /// Its tables are loading, until this time at the latest.
    Loading(u64),
    Ready,
    Closed(u64),
}

struct Session {
    link: Link,
    stage: Stage,
    account: Account,
    has_cupti: bool,
    last_totals: Option<Totals>,
    /// The last that were sent.
    orders: Option<u8>,
}

/// Records the GPU work of the processes that a sampler follows.
#[derive(Default)]
pub struct Gpu {
    options: Options,
    listeners: Vec<Listener>,
    /// Those that have called and are yet to be checked, and when.
    callers: Vec<(Link, u64)>,
    sessions: FxHashMap<u32, Session>,
    has_started: bool,
    ledger: Ledger,
    cubins: Cubins,
    problems: IndexSet<String>,
}

impl Gpu {
    /// Records nothing until it is given a command or processes.
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    /// What it measures.
    pub fn metrics(&self) -> Vec<Metric> {
        let time = Metric::new("gpu", Unit::Microseconds);
        let pcs = self.options.pc_sampling.then(|| Metric::new("gpu-pc-samples", Unit::Samples));
        [time, Metric::new("gpu-executions", Unit::Count)].into_iter().chain(pcs).collect()
    }

    /// Has `command` and its descendants load a shim, whose probes are attached from now on.
    pub fn inject(
        &mut self,
        command: &mut Command,
        to: &mut dyn Sampler,
    ) -> Result<PrivateCopy, Error> {
        let (copy, listener) = PrivateCopy::new().map_err(Error::Shim)?;
        add_probes(to, &copy.path)?;
        copy.inject(command);
        self.listeners.push(listener);
        Ok(copy)
    }

    /// Listens to those of the sampler's processes that have the shim.
    pub fn attach(&mut self, sampler: &mut dyn Sampler, scope: &Scope) -> Result<(), Error> {
        const ADVICE: &str = "start it with the variables that `unspool gpu-shim` prints";
        // Among all those in a cgroup, it is no news that one lacks it, or has exited.
        let is_named = matches!(scope, Scope::Processes(_));
        let mut probed = FxHashSet::default();
        for pid in sampler.programs().iter().map(|program| program.pid) {
            let process = Process::new(pid);
            let listen = |file| Ok((file, Listener::for_process(process)?));
            match shim::find(process).and_then(|file| file.map(listen).transpose()) {
                Ok(Some((file, listener))) => {
                    self.listeners.push(listener);
                    if probed.insert(file.metadata().map(|file| (file.dev(), file.ino())).ok()) {
                        add_probes(
                            sampler,
                            format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref(),
                        )?;
                    }
                }
                Ok(None) if is_named => {
                    self.complain(format!("process {pid} was started without the shim; {ADVICE}"));
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    self.complain(format!("another unspool is recording process {pid}"));
                }
                Err(error) if is_named || error.kind() == ErrorKind::InvalidData => {
                    self.complain(format!("cannot use the shim of process {pid}: {error}"));
                }
                _ => {}
            }
        }
        if self.listeners.is_empty() && self.problems.is_empty() {
            self.complain(format!("no program in {scope} has the shim; {ADVICE}"));
        }
        Ok(())
    }

    /// Says that sampling began at `time`. Until then, launches cost the program nothing.
    pub fn start(&mut self, time: u64) {
        (self.has_started, self.ledger.start) = (true, time);
    }

    /// These become readable when [`Self::serve`] has work.
    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let open = self.sessions.values().filter(|it| !matches!(it.stage, Stage::Closed(_)));
        self.listeners.iter().map(Listener::fd).chain(open.map(|session| session.link.fd()))
    }

    /// Whether a shim is waiting for the sampler's next round.
    pub fn is_waiting(&self) -> bool {
        let waits = |session: &Session| !matches!(session.stage, Stage::Open | Stage::Ready);
        !self.callers.is_empty() || self.sessions.values().any(waits)
    }

    /// Takes a launch. `stack` is any number that [`Launcher::stack`] will understand.
    pub fn add_launch(&mut self, thread: Thread<'_>, tag: u64, stack: u32) {
        if let Some(session) = self.sessions.get_mut(&thread.program.pid) {
            session.account.add_launch(&mut self.ledger, thread.tid, tag.into(), stack);
        }
    }

    /// Takes what the shim gave to its other probe.
    pub fn add_message(&mut self, Message { time, thread, bytes }: &Message<'_>) {
        if let Some(session) = self.sessions.get_mut(&thread.program.pid) {
            session.account.add_message(&mut self.ledger, thread.tid, *time, bytes);
        }
    }

    /// Answers the shims. Call it after each of the sampler's rounds.
    pub fn serve(&mut self, sampler: &mut dyn Sampler) {
        for listener in &self.listeners {
            let links = std::iter::from_fn(|| listener.accept()).take(PER_ROUND);
            self.callers.extend(links.map(|link| (link, now())));
        }
        self.ledger.counts.probes_lost = sampler.losses().probes;
        let horizon = sampler.horizon();
        let due: Vec<_> = self.callers.extract_if(.., |caller| caller.1 < horizon).collect();
        due.into_iter().for_each(|(link, _)| self.admit(link, sampler));

        for pid in self.sessions.keys().copied().collect::<Vec<_>>() {
            let mut session = self.sessions.remove(&pid).expect("it was listed");
            self.receive(&mut session);
            match session.stage {
                Stage::Asked(time) if time < horizon => {
                    sampler.preload(pid);
                    session.stage = Stage::Loading(time + MAX_PRELOAD.as_nanos() as u64);
                }
                Stage::Loading(limit) if !sampler.is_loading() || limit < horizon => {
                    session.stage = Stage::Ready;
                }
                Stage::Closed(time) if time < horizon => {
                    self.close(session);
                    continue;
                }
                _ => {}
            }
            self.give_orders(&mut session);
            self.sessions.insert(pid, session);
        }
    }

    /// Asks every shim for what it still has. Go on serving while [`Self::has_sessions`].
    pub fn hang_up(&mut self) {
        self.listeners.clear();
        self.callers.clear();
        self.sessions.values().for_each(|session| session.link.hang_up());
    }

    /// Whether some shim has more to report.
    pub fn has_sessions(&self) -> bool {
        !self.sessions.is_empty()
    }

    /// Adds the GPU's samples and notes to `profile`, whose last metrics are [`Self::metrics`].
    pub fn finish(&mut self, profile: &mut Profile, launcher: &dyn Launcher) {
        for (_, session) in std::mem::take(&mut self.sessions) {
            self.close(session);
        }
        let pcs = self
            .options
            .pc_sampling
            .then(|| self.ledger.pcs.name(&self.ledger.names, &self.cubins));
        profile::add_samples(&self.ledger, pcs.as_ref(), profile, launcher);
        let duration = profile.duration.unwrap_or_default();
        let problems = self.problems.iter().cloned();
        let mut notes: Vec<_> = problems.chain(notes::counts(&self.ledger, pcs.as_ref())).collect();
        notes.extend(notes::pc_sampling(&self.ledger, pcs.as_ref()));
        if self.ledger.rows.is_empty() && self.problems.is_empty() {
            notes.push(notes::why_empty(&self.ledger, self.options).into());
        }
        profile.notes.extend(notes.iter().map(|note| format!("GPU: {note}")));
        profile.notes.extend(notes::devices(&self.ledger, duration));
    }

    /// A caller must be one of the processes that are being profiled.
    fn admit(&mut self, link: Link, sampler: &dyn Sampler) {
        let peer = link.peer();
        let Some(program) = sampler.programs().into_iter().find(|it| Some(it.pid) == peer) else {
            self.ledger.counts.peers_refused += 1;
            return;
        };
        // It has run another program since.
        if let Some(mut earlier) = self.sessions.remove(&program.pid) {
            self.receive(&mut earlier);
            self.close(earlier);
        }
        let process = self.ledger.processes.insert_full((program.pid, program.name.clone())).0;
        let (stage, account) = (Stage::Open, Account::new(process as u32));
        let session =
            Session { link, stage, account, has_cupti: false, last_totals: None, orders: None };
        self.sessions.insert(program.pid, session);
    }

    fn receive(&mut self, session: &mut Session) {
        for _ in 0..PER_ROUND {
            match session.link.receive() {
                _ if matches!(session.stage, Stage::Closed(_)) => return,
                Received::Packet(packet) => self.take(session, packet),
                Received::Nothing => return,
                Received::Closed => session.stage = Stage::Closed(now()),
            }
        }
    }

    fn take(&mut self, session: &mut Session, Packet { kind, number, body, file }: Packet) {
        match kind {
            protocol::PACKET_HELLO if number == u64::from(PROTOCOL) => {
                session.account.name_devices(&mut self.ledger, &body);
            }
            protocol::PACKET_CALLS => {
                session.has_cupti = true;
                session.account.name_calls(&mut self.ledger, &body);
            }
            protocol::PACKET_PROBLEM => self.complain(String::from_utf8_lossy(&body).into()),
            protocol::PACKET_PREPARE if session.stage == Stage::Open => {
                session.stage = Stage::Asked(now());
            }
            protocol::PACKET_CUBIN if self.options.pc_sampling => {
                if let Err(refusal) = self.cubins.add(number, file) {
                    self.ledger.counts.cubins_refused += 1;
                    self.complain(format!("a cubin is refused: {refusal}"));
                }
            }
            protocol::PACKET_TOTALS => session.last_totals = Totals::read_from_bytes(&body).ok(),
            _ => self.ledger.counts.damaged_messages += 1,
        }
    }

    fn give_orders(&self, session: &mut Session) {
        let orders = [
            (self.has_started, protocol::ORDER_TRACE),
            (self.options.pc_sampling, protocol::ORDER_SAMPLE_PCS),
            (self.options.start_paused, protocol::ORDER_START_PAUSED),
            (session.stage == Stage::Ready, protocol::ORDER_READY),
        ];
        let orders = orders.iter().filter(|order| order.0).map(|order| order.1).sum();
        if session.orders.replace(orders) != Some(orders) {
            session.link.send(orders);
        }
    }

    fn close(&mut self, Session { account, has_cupti, last_totals, .. }: Session) {
        self.ledger.counts.abrupt_ends += u64::from(has_cupti && last_totals.is_none());
        account.close(&mut self.ledger, last_totals, now());
    }

    /// Warns at once, since a long recording may not be worth finishing. The profile says it too.
    fn complain(&mut self, problem: String) {
        let problem = text::shortened(&text::printable(&problem), 1024).into_owned();
        if self.problems.len() < MAX_PROBLEMS && self.problems.insert(problem.clone()) {
            tracing::warn!("GPU: {problem}");
        }
    }
}

fn add_probes(sampler: &mut dyn Sampler, file: &Path) -> Result<(), unspool_sample::Error> {
    // The shim calls once `message` has a listener, so that comes last.
    [("launch", ProbeKind::Stack), ("message", ProbeKind::Message)].into_iter().try_for_each(
        |(name, kind)| sampler.add_probe(Probe { file, provider: "unspool", name, kind }),
    )
}
