//! The ptrace back end: each running thread is stopped for a moment, and walked where it stands.
//!
//! The ticks follow the wall clock, so each sample counts for the CPU time that its thread has
//! used since its last one. A thread that sleeps is never stopped.

mod family;
mod member;

use std::os::fd::BorrowedFd;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use unspool_binary::DebugSearch;
use unspool_target::{PageCache, Process, Registers, Stopped};
use unspool_unwind::Stack;

use self::family::Family;
use self::member::{Due, Member};
use crate::perf::{Change, Event};
use crate::processes::{Processes, sampled};
use crate::{
    Backend, Error, EventId, Losses, Machine, Options, Report, Sample, Sampler, Scope, clock,
    descendants, host,
};

pub struct Poller {
    event: EventId,
    period: Duration,
    family: Family,
    processes: Processes,
    /// When sampling began, and when the next tick is, while it goes on.
    ticking: Option<(u64, Instant)>,
    /// The family's CPU time when sampling ended.
    final_cpu_time: Option<Duration>,
}

impl Poller {
    pub fn new(options: &Options, search: &DebugSearch) -> Result<Self, Error> {
        let (event, period) = options.only_timer()?;
        Machine::read()
            .try_ptrace(true)
            .map_err(|obstacle| Error::Unavailable(Backend::Ptrace, obstacle))?;
        let (family, processes) =
            (Family::new(period, options.children), Processes::new(options, search));
        Ok(Self { event, period, family, processes, ticking: None, final_cpu_time: None })
    }

    /// Samples a process that another back end has sampled until now.
    pub fn take_over(&mut self, pid: u32) -> Result<(), Error> {
        self.attach(&Scope::Processes(vec![pid]))?;
        self.family.restart_clocks_of(pid);
        Ok(())
    }

    /// How long it is until the next tick, while it samples.
    pub fn until_tick(&self) -> Option<Duration> {
        self.ticking.map(|(_, tick)| tick.saturating_duration_since(Instant::now()))
    }

    /// Samples the threads of one process. Returns those that gave a stack.
    fn sample(
        &mut self,
        pid: u32,
        due: &[Due],
        sink: &mut dyn FnMut(Report<'_>),
    ) -> Result<Vec<u32>, Error> {
        let tids: Vec<_> = due.iter().map(|thread| thread.tid).collect();
        let live = Process::new(pid);
        let stopped = Stopped::running(live, tids).map_err(|cause| Error::Process(pid, cause))?;
        if stopped.threads().is_empty() {
            return Ok(Vec::new());
        }
        let time = clock::now();
        if let Some(name) = self.family.member(pid).and_then(Member::new_program) {
            self.processes.apply(Event { time, pid, tid: pid, change: Change::Exec(name) });
        }
        let memory = self.processes.survey(pid, 0).and_then(|()| live.memory());
        let memory = memory.map_err(|error| Error::of_process(pid, error))?;
        let memory = PageCache::new(&memory);
        self.processes.identify(pid, None);
        let process = self.processes.up_to_date(pid).ok_or(Error::NoProcess(pid))?;
        let mut walk = |thread: &Due| -> Option<Stack> {
            let registers: &Registers = stopped.threads().get(&thread.tid)?.as_ref()?;
            Some(process.code.sample(sampled(thread.tid), registers, &memory))
        };
        let stacks: Vec<_> =
            due.iter().filter_map(|thread| Some((thread, walk(thread)?))).collect();
        if !stopped.is_intact() {
            return Ok(Vec::new());
        }
        stopped.resume();

        for (Due { tid, periods }, user) in &stacks {
            process.name_thread(*tid, user);
            sink(Report::Sample(Sample {
                time,
                thread: process.thread(*tid),
                read_at: time,
                event: self.event,
                weight: periods * self.period.as_nanos() as u64,
                key: 0,
                labels: &[],
                space: &process.code.space,
                kernel: &[],
                user,
                finished_in_kernel: false,
            }));
        }
        Ok(stacks.iter().map(|(thread, _)| thread.tid).collect())
    }
}

impl Sampler for Poller {
    fn launch(&mut self, mut command: Command, at_once: bool) -> Result<Child, Error> {
        if self.family.follows_children {
            // A daemon's parent exits before it is seen, so orphans are made to come to unspool.
            let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        }
        let child = command.spawn().map_err(Error::of_launch(&command))?;
        host::make_room();
        self.family.add_command(child.id());
        self.ticking = at_once.then(|| (clock::now(), Instant::now()));
        Ok(child)
    }

    fn attach(&mut self, scope: &Scope) -> Result<(), Error> {
        let Scope::Processes(pids) = scope else { return Err(Error::NeedsPerfmon) };
        host::make_room();
        let pids = pids.iter().map(|&pid| host::process_of(pid)).collect::<Result<Vec<_>, _>>()?;
        for &pid in &pids {
            check_access(pid)?;
            self.family.add(pid);
        }
        if self.family.follows_children {
            // One that cannot be stopped is still timed.
            let refusal = |pid| {
                let (member, error) = (self.family.add(pid), check_access(pid).err()?);
                member.has_warned = true;
                is_refusal(&error).then_some(error)
            };
            let refusals: Vec<_> = descendants::of(&pids).into_iter().filter_map(refusal).collect();
            descendants::warn_of(&refusals);
        }
        Ok(())
    }

    fn start(&mut self) -> Result<u64, Error> {
        let begin = || {
            self.family.restart_clocks();
            (clock::now(), Instant::now())
        };
        Ok(self.ticking.get_or_insert_with(begin).0)
    }

    fn stop(&mut self) {
        self.family.update();
        self.final_cpu_time = self.cpu_time();
        self.ticking = None;
    }

    fn wait(&mut self, limit: Duration, others: &[BorrowedFd<'_>]) {
        host::poll(others.iter().copied(), self.until_tick().unwrap_or(limit).min(limit));
    }

    fn collect(&mut self, sink: &mut dyn FnMut(Report<'_>)) -> bool {
        let (began, cpu_before) = (Instant::now(), clock::own_cpu_time());
        for pid in self.family.update() {
            self.processes.remove(pid);
        }
        let Some((start, _)) = self.ticking.filter(|(_, tick)| *tick <= began) else {
            return false;
        };
        for (pid, due) in self.family.due() {
            let sampled = self.sample(pid, &due, sink);
            let Some(member) = self.family.member(pid) else { continue };
            if let Err(error) = &sampled
                && is_refusal(error)
                && !std::mem::replace(&mut member.has_warned, true)
            {
                tracing::warn!("{error}");
            }
            for Due { tid, periods } in due {
                let has_stack = sampled.as_ref().is_ok_and(|tids| tids.contains(&tid));
                member.settle(tid, has_stack.then(|| periods * self.period.as_nanos() as u64));
            }
        }
        self.processes.take_changed();
        // With many threads a tick is slow, and then comes less often.
        let pause = self.period.max((clock::own_cpu_time() - cpu_before) * 3);
        self.ticking = Some((start, began + pause.min(Duration::from_millis(50).max(self.period))));
        false
    }

    fn any_running(&self) -> bool {
        !self.family.is_empty()
    }

    fn trim(&mut self) {
        self.processes.trim();
    }

    fn cpu_time(&self) -> Option<Duration> {
        self.final_cpu_time.or_else(|| self.ticking.map(|_| self.family.cpu_time()))
    }

    fn losses(&self) -> Losses {
        Losses::default()
    }

    fn limits(&self) -> Option<&'static str> {
        Some("each sample stops its thread for a moment, and there are no kernel frames")
    }
}

fn check_access(pid: u32) -> Result<(), Error> {
    let process = Process::new(pid);
    process.memory().map_err(|error| Error::of_process(pid, error))?;
    process.check_untraced().map_err(|cause| Error::Process(pid, cause))
}

/// Whether `error` is about a process that lives on.
fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::Process(_, cause) if !matches!(cause, unspool_target::Error::Exited))
}
