//! The GPU's side of a recording: a session with each process's shim.

use std::os::fd::BorrowedFd;
use std::process::Command;
use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_profile::{Metric, Unit, text};
use unspool_record::{Collector, Error, Sheet, Stacks};
use unspool_sample::{self as sample, Message, Report, Sampler, Scope, Trigger, now};
use zerocopy::FromBytes;

use crate::account::Account;
use crate::cubin::Cubins;
use crate::ledger::Ledger;
use crate::link::{Link, Listener, Packet, Received};
use crate::protocol::{self, PROTOCOL, Totals};
use crate::reach::Reach;
use crate::{IndexSet, notes, profile};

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

/// Records the GPU work of the processes that a sampler follows. Such a recording is not cut
/// into intervals.
#[derive(Default)]
pub struct Gpu {
    options: Options,
    reach: Reach,
    /// Those that have called and are yet to be checked, and when.
    callers: Vec<(Link, u64)>,
    sessions: FxHashMap<u32, Session>,
    has_started: bool,
    ledger: Ledger,
    cubins: Cubins,
    problems: IndexSet<String>,
}

impl Collector for Gpu {
    fn subscribe(&mut self, options: &mut sample::Options) {
        self.reach.event =
            options.add(Trigger::Probes { purpose: "take the stacks of GPU launches" });
    }

    fn metrics(&self) -> Vec<Metric> {
        let time = Metric::new("gpu", Unit::Microseconds);
        let pcs = self.options.pc_sampling.then(|| Metric::new("gpu-pc-samples", Unit::Samples));
        [time, Metric::new("gpu-executions", Unit::Count)].into_iter().chain(pcs).collect()
    }

    fn prepare(&mut self, command: &mut Command, sampler: &mut dyn Sampler) -> Result<(), Error> {
        self.reach.inject(command, sampler)
    }

    fn attach(&mut self, scope: &Scope, sampler: &mut dyn Sampler) -> Result<(), Error> {
        self.reach.attach(scope, sampler)?.into_iter().for_each(|problem| self.complain(problem));
        Ok(())
    }

    /// Until then, launches cost the program nothing.
    fn start(&mut self, time: u64) {
        (self.has_started, self.ledger.start) = (true, time);
    }

    fn wakers(&self) -> Vec<BorrowedFd<'_>> {
        let open = self.sessions.values().filter(|it| !matches!(it.stage, Stage::Closed(_)));
        let listeners = self.reach.listeners.iter().map(Listener::fd);
        listeners.chain(open.map(|session| session.link.fd())).collect()
    }

    /// A shim can be waiting for the sampler to catch up.
    fn is_waiting(&self) -> bool {
        let waits = |session: &Session| !matches!(session.stage, Stage::Open | Stage::Ready);
        !self.callers.is_empty() || self.sessions.values().any(waits)
    }

    fn add(&mut self, report: Report<'_>, stacks: &mut Stacks) {
        match report {
            Report::Sample(launch) => {
                let (thread, stack) = (launch.thread, stacks.add(&launch) as u32);
                if let Some(session) = self.sessions.get_mut(&thread.program.pid) {
                    session.account.add_launch(
                        &mut self.ledger,
                        thread.tid,
                        launch.key.into(),
                        stack,
                    );
                }
            }
            Report::Message(Message { time, thread, bytes, .. }) => {
                if let Some(session) = self.sessions.get_mut(&thread.program.pid) {
                    session.account.add_message(&mut self.ledger, thread.tid, time, bytes);
                }
            }
            _ => {}
        }
    }

    /// Answers the shims.
    fn serve(&mut self, sampler: &mut dyn Sampler) {
        self.reach.keep_up(sampler);
        for listener in &self.reach.listeners {
            let links = std::iter::from_fn(|| listener.accept()).take(PER_ROUND);
            self.callers.extend(links.map(|link| (link, now())));
        }
        self.ledger.counts.probes_lost = sampler.losses().of(self.reach.event).records;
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

    /// Asks every shim for what it still has, while the probes that carry it are attached.
    fn flush(&mut self) -> bool {
        self.reach.listeners.clear();
        self.callers.clear();
        self.sessions.values().for_each(|session| session.link.hang_up());
        !self.sessions.is_empty()
    }

    fn write(&mut self, sheet: &mut Sheet<'_>) {
        for (_, session) in std::mem::take(&mut self.sessions) {
            self.close(session);
        }
        let pcs = self
            .options
            .pc_sampling
            .then(|| self.ledger.pcs.name(&self.ledger.names, &self.cubins));
        profile::add_samples(&self.ledger, pcs.as_ref(), sheet);
        let profile = &mut *sheet.profile;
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
}

impl Gpu {
    /// Records nothing until it is given a command or processes.
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    /// A caller must be one of the processes that are being profiled.
    fn admit(&mut self, link: Link, sampler: &mut dyn Sampler) {
        let peer = link.peer();
        let Some(program) = sampler.programs().into_iter().find(|it| Some(it.pid) == peer) else {
            self.ledger.counts.peers_refused += 1;
            return;
        };
        // A child can call before it has been noticed.
        self.reach.cover(program.pid, sampler);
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
        match u32::try_from(kind).unwrap_or(0) {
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
        let orders = orders.iter().filter(|order| order.0).map(|order| order.1 as u8).sum();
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
