//! The ptrace back end: each running thread is stopped for a moment, and walked where it stands.
//!
//! The ticks follow the wall clock, so each sample counts for the CPU time that its thread has
//! used since its last one.

mod family;

use std::os::fd::BorrowedFd;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use unspool_binary::DebugSearch;
use unspool_target::{PageCache, Process, Registers, Stopped};
use unspool_unwind::Stack;

use self::family::{Due, Family};
use crate::perf::{Change, Event};
use crate::processes::Processes;
use crate::scripts::Scripts;
use crate::{
    Activity, Backend, Error, Losses, Machine, Options, Report, Sample, Sampler, Scope, clock, host,
};

pub struct Poller {
    period: Duration,
    family: Family,
    processes: Processes,
    scripts: Scripts,
    /// When sampling began, and when the next tick is, while it goes on.
    ticking: Option<(u64, Instant)>,
    lost: u64,
}

impl Poller {
    pub fn new(options: &Options, search: &DebugSearch) -> Result<Self, Error> {
        Machine::read()
            .try_ptrace(true)
            .map_err(|obstacle| Error::Unavailable(Backend::Ptrace, obstacle))?;
        let (family, processes) = (Family::new(options.period), Processes::new(options, search));
        Ok(Self {
            period: options.period,
            family,
            processes,
            scripts: Scripts::default(),
            ticking: None,
            lost: 0,
        })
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

    /// Samples the threads of one process. Returns how many periods they stand for.
    fn sample(
        &mut self,
        pid: u32,
        due: &[Due],
        sink: &mut dyn FnMut(Report<'_>),
    ) -> Result<u64, Error> {
        let tids: Vec<_> = due.iter().map(|thread| thread.tid).collect();
        let live = Process::new(pid);
        let stopped = Stopped::new(live, move |tid| tids.contains(&tid));
        let stopped = stopped.map_err(|cause| Error::Process(pid, cause))?;
        let time = clock::now();
        if let Some(name) = self.family.new_program(pid) {
            self.processes.apply(Event { time, pid, tid: pid, change: Change::Exec(name) });
        }
        let memory = self.processes.survey(pid, 0).and_then(|()| live.memory());
        let memory = memory.map_err(|error| Error::of_process(pid, error))?;
        let memory = PageCache::new(&memory);
        self.processes.identify(pid, None);
        let process = self.processes.get(pid).ok_or(Error::NoProcess(pid))?;
        let mut walk = |thread: &Due| -> Option<Stack> {
            let registers: &Registers = stopped.threads().get(&thread.tid)?.as_ref()?;
            Some(self.scripts.walk(process, registers, &memory))
        };
        let stacks: Vec<_> =
            due.iter().filter_map(|thread| Some((thread, walk(thread)?))).collect();
        stopped.resume();

        for (Due { tid, periods }, user) in &stacks {
            sink(Report::Sample(Sample {
                time,
                thread: process.thread(*tid),
                activity: Activity::Running(periods * self.period.as_nanos() as u64),
                space: &process.space,
                kernel: &[],
                user,
                finished_in_kernel: false,
            }));
        }
        Ok(stacks.iter().map(|(thread, _)| thread.periods).sum())
    }
}

impl Sampler for Poller {
    fn launch(&mut self, mut command: Command, at_once: bool) -> Result<Child, Error> {
        // A daemon's parent exits before it is seen, so orphans are made to come to unspool.
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        let child = command.spawn().map_err(Error::of_launch(&command))?;
        host::make_room();
        self.family.add_command(child.id());
        self.ticking = at_once.then(|| (clock::now(), Instant::now()));
        Ok(child)
    }

    fn attach(&mut self, scope: &Scope) -> Result<(), Error> {
        let Scope::Processes(pids) = scope else { return Err(Error::NeedsPerfmon) };
        host::make_room();
        for &pid in pids {
            let (pid, process) = (host::process_of(pid)?, Process::new(pid));
            process.memory().map_err(|error| Error::of_process(pid, error))?;
            process.check_untraced().map_err(|cause| Error::Process(pid, cause))?;
            self.family.add(pid);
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
        self.ticking = None;
    }

    fn wait(&mut self, limit: Duration, others: &[BorrowedFd<'_>]) {
        host::poll(others.iter().copied(), self.until_tick().unwrap_or(limit).min(limit));
    }

    fn collect(&mut self, sink: &mut dyn FnMut(Report<'_>)) -> bool {
        let (began, cpu_before) = (Instant::now(), clock::own_cpu_time());
        for pid in self.family.update() {
            self.processes.remove(pid);
            self.scripts.forget(pid);
        }
        let Some((start, _)) = self.ticking.filter(|(_, tick)| *tick <= began) else {
            return false;
        };
        for (pid, due) in self.family.take_due() {
            let sampled = self.sample(pid, &due, sink).unwrap_or_else(|error| {
                if matches!(&error, Error::Process(_, cause) if !matches!(cause, unspool_target::Error::Exited))
                    && self.family.should_warn(pid)
                {
                    tracing::warn!("{error}");
                }
                0
            });
            self.lost += due.iter().map(|thread| thread.periods).sum::<u64>() - sampled;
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

    fn losses(&self) -> Losses {
        Losses { samples: self.lost + self.family.missed(), ..Losses::default() }
    }

    fn limits(&self) -> Option<&'static str> {
        Some("each sample stops its thread for a moment, and there are no kernel frames")
    }
}
