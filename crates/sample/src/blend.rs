//! The automatic choice where BPF is missing: perf for each process whose stacks it can give, and
//! ptrace for the others.
//!
//! perf never stops a thread, but it delivers only a copy of the top of the stack, some time after
//! the sample. That cannot show an interpreter's frames, which lie on the heap, or a deep stack.

use std::os::fd::BorrowedFd;
use std::process::{Child, Command};
use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_unwind::{End, Reason};

use crate::events::EventSampler;
use crate::polling::Poller;
use crate::{Error, Losses, Report, Sample, Sampler, Scope, clock};

pub struct Blend {
    /// Follows every process, and so keeps the account of their CPU time.
    perf: EventSampler,
    /// Samples the processes that have been handed to it, and not their children.
    ptrace: Poller,
    choices: FxHashMap<u32, Choice>,
    /// Whether the targets are a command or chosen processes. A whole cgroup or machine is never stopped.
    may_stop: bool,
}

/// Which back end samples one process.
enum Choice {
    /// perf, so far.
    Open { samples: u32, cut: u32 },
    /// ptrace, from this time on.
    Ptrace { since: u64 },
    /// perf, because ptrace has been refused.
    Perf,
}

impl Choice {
    const UNTRIED: Self = Self::Open { samples: 0, cut: 0 };

    /// Counts one of perf's samples, and returns whether the process needs ptrace.
    fn weigh(&mut self, end: End) -> bool {
        let Self::Open { samples, cut } = self else { return false };
        *samples += 1;
        *cut += u32::from(end == End::Incomplete(Reason::ShortCopy));
        let is_deep = *cut >= 8 && *cut * 4 >= *samples;
        // The past fades, so that a program which turns deep after an hour is noticed as quickly.
        if *samples >= 64 {
            (*samples, *cut) = (*samples / 2, *cut / 2);
        }
        is_deep || end == End::Incomplete(Reason::ScriptNotRead)
    }
}

impl Blend {
    pub fn new(perf: EventSampler, ptrace: Poller) -> Self {
        Self { perf, ptrace, choices: FxHashMap::default(), may_stop: true }
    }

    fn hand_over(&mut self, pid: u32) {
        let choice = self.choices.entry(pid).or_insert(Choice::UNTRIED);
        if self.may_stop && matches!(choice, Choice::Open { .. }) {
            *choice = match self.ptrace.take_over(pid) {
                Ok(()) => Choice::Ptrace { since: clock::now() },
                Err(_) => Choice::Perf,
            };
        }
    }
}

impl Sampler for Blend {
    fn launch(&mut self, command: Command, at_once: bool) -> Result<Child, Error> {
        self.perf.launch(command, at_once)
    }

    fn attach(&mut self, scope: &Scope) -> Result<(), Error> {
        self.may_stop = matches!(scope, Scope::Processes(_));
        self.perf.attach(scope)
    }

    fn start(&mut self) -> Result<u64, Error> {
        self.ptrace.start()?;
        self.perf.start()
    }

    fn stop(&mut self) {
        self.may_stop = false;
        self.ptrace.stop();
        self.perf.stop();
    }

    fn wait(&mut self, limit: Duration, others: &[BorrowedFd<'_>]) {
        let until_tick = self.ptrace.until_tick().filter(|_| self.ptrace.any_running());
        self.perf.wait(until_tick.unwrap_or(limit).min(limit), others);
    }

    fn collect(&mut self, sink: &mut dyn FnMut(Report<'_>)) -> bool {
        let mut needy = Vec::new();
        let has_more = self.perf.collect(&mut |report| {
            if let Report::Sample(Sample { thread, time, user, .. }) = &report {
                let choice = self.choices.entry(thread.program.pid).or_insert(Choice::UNTRIED);
                if matches!(choice, Choice::Ptrace { since } if time >= since) {
                    return;
                }
                needy.extend(choice.weigh(user.end).then_some(thread.program.pid));
            }
            sink(report);
        });
        needy.extend(self.perf.interpreted());
        needy.into_iter().for_each(|pid| self.hand_over(pid));
        self.choices.retain(|&pid, _| self.perf.knows(pid));
        if self.ptrace.any_running() {
            self.ptrace.collect(sink);
        }
        has_more
    }

    fn any_running(&self) -> bool {
        self.perf.any_running()
    }

    fn trim(&mut self) {
        self.perf.trim();
        self.ptrace.trim();
    }

    fn cpu_time(&self) -> Option<Duration> {
        self.perf.cpu_time()
    }

    fn losses(&self) -> Losses {
        self.perf.losses()
    }

    fn limits(&self) -> Option<&'static str> {
        Some(
            "a process that runs scripts or has deep stacks is sampled with ptrace, which stops \
             it for a moment, and short-lived threads have no stacks",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_cut_stacks_do_not_stop_a_process_and_a_deep_phase_does() {
        let (mut choice, cut) = (Choice::UNTRIED, End::Incomplete(Reason::ShortCopy));
        for sample in 1..100_000 {
            assert!(!choice.weigh(if sample % 20 == 0 { cut } else { End::Complete }));
        }
        assert!((0..20).any(|_| choice.weigh(cut)));
    }
}
