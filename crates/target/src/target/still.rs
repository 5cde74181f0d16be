//! Reading a live process at one moment.
//!
//! Its running threads are stopped, and its sleepers are checked afterwards not to have run. If one
//! has, the process is read again. Each thread that keeps waking gets stopped, so this comes to an end.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use unspool_binary::Arch;

use super::Target;
use crate::live::Need;
use crate::{Error, Process, Registers, State, Stopped, Thread};

/// A process is read at least this often, and for at least this long, before unspool settles for a
/// reading during which some sleeper ran.
const ATTEMPTS: u32 = 4;
const PATIENCE: Duration = Duration::from_secs(2);

/// What it took to keep a process still.
#[derive(Clone, Debug, Default)]
pub struct Hold {
    /// How many threads were stopped. The others slept throughout.
    pub threads: usize,
    /// From the first one's stop to the last one's release.
    pub time: Duration,
    /// The threads that ran all the same, since they could not be stopped without harm.
    pub restless: Vec<u32>,
}

impl Target {
    /// Calls `read` while no thread runs, with all the registers that can be had. A core has no
    /// [`Hold`].
    ///
    /// If a sleeper wakes, the result is thrown away and `read` is called again. So that it ends
    /// soon, reads of memory fail from that moment.
    pub fn while_still<T>(
        &mut self,
        read: impl FnMut(&Self) -> T,
    ) -> Result<(T, Option<Hold>), Error> {
        self.hold(HashSet::new(), true, read)
    }

    /// Like [`Self::while_still`], for a brief `read` whose reads of memory never fail. No more is
    /// needed of the `spared` threads than that they sleep on.
    pub fn while_still_sparing<T>(
        &mut self,
        spared: HashSet<u32>,
        read: impl FnMut(&Self) -> T,
    ) -> Result<(T, Option<Hold>), Error> {
        self.hold(spared, false, read)
    }

    fn hold<T>(
        &mut self,
        spared: HashSet<u32>,
        is_long: bool,
        mut read: impl FnMut(&Self) -> T,
    ) -> Result<(T, Option<Hold>), Error> {
        let Some(process) = self.process() else { return Ok((read(self), None)) };
        process.check_untraced()?;
        let stays_asleep = |thread: &Thread| {
            let call = thread.system_call.filter(|_| !spared.contains(&thread.tid));
            call.is_some_and(|call| !process.can_be_woken(thread.tid, &call))
        };
        if self.threads.iter().any(stays_asleep) {
            // No thread is kept waiting while this loads.
            self.saved_registers();
        }
        let need = move |tid| if spared.contains(&tid) { Need::Stillness } else { Need::Registers };
        let need = Arc::new(need);
        let needs = Arc::new({
            let need = need.clone();
            move |tid| Some(need(tid))
        });

        let mut earlier = Duration::ZERO;
        loop {
            let (mut stopped, start) = (Stopped::with(process, needs.clone())?, Instant::now());
            for attempt in 1.. {
                let moved = self.catch_up(process, &stopped)?;
                let has_bpf = self.has_saved_registers();
                self.examine_sleepers(|thread| {
                    need(thread.tid) == Need::Registers || (has_bpf && moved.contains(&thread.tid))
                });
                let is_last = attempt >= ATTEMPTS && start.elapsed() > PATIENCE;
                self.disturbance = (is_long && !is_last).then(|| stopped.disturbance());
                let result = read(self);
                let has_given_up = self.is_disturbed();
                self.disturbance = None;
                let restless = self.restless(process, &stopped);
                if stopped.is_intact() && !has_given_up && (restless.is_empty() || is_last) {
                    // A process that was killed meanwhile has left memory that could not be read.
                    process.live_thread().map_err(|error| process.explain(error))?;
                    let threads = stopped.threads().len();
                    let time = earlier + stopped.resume();
                    return Ok((result, Some(Hold { threads, time, restless })));
                }
                // In a process this busy, reading again and again would take longer than a stop.
                if !stopped.tighten(attempt > 1)? {
                    break;
                }
            }
            // unspool has been suspended, and the process has run on.
            earlier += stopped.resume();
            self.refresh(|_| true)?;
            self.examine_sleepers(|_| true);
        }
    }

    /// Brings the threads and the mappings up to date. Returns the sleepers that had moved.
    fn catch_up(&mut self, process: Process, stopped: &Stopped) -> Result<HashSet<u32>, Error> {
        let has_moved = |thread: &&Thread| match stopped.threads().get(&thread.tid) {
            Some(registers) => registers.is_none(),
            None if thread.registers.is_none() => true,
            None => {
                stopped.switches_of(thread.tid) != Some(thread.switches)
                    && !process.has_stayed(thread)
            }
        };
        let moved: HashSet<u32> = self.threads.iter().filter(has_moved).map(|it| it.tid).collect();
        let seen: HashMap<u32, _> =
            self.threads.iter().map(|thread| (thread.tid, thread.registers.clone())).collect();
        self.refresh(|tid| moved.contains(&tid))?;
        for thread in &mut self.threads {
            let Some(Some(registers)) = stopped.threads().get(&thread.tid) else { continue };
            let before = seen.get(&thread.tid).and_then(Option::as_ref);
            if !before.is_some_and(|before| is_same_place(before, registers)) {
                // What `/proc` said is of another moment, or describes our own stop.
                (thread.system_call, thread.kernel_stack) = (None, Vec::new());
                thread.state = Some(State::Running);
            }
            thread.registers = Some(registers.clone());
        }
        Ok(moved)
    }

    /// The threads that were left asleep, and have run since they were seen.
    fn restless(&self, process: Process, stopped: &Stopped) -> Vec<u32> {
        let left = self.threads.iter().filter(|thread| {
            thread.state != Some(State::Exited) && !stopped.threads().contains_key(&thread.tid)
        });
        left.filter(|thread| !process.has_stayed(thread)).map(|thread| thread.tid).collect()
    }
}

/// On arm64, a stop moves the PC back by one instruction so that the system call repeats.
fn is_same_place(before: &Registers, now: &Registers) -> bool {
    let sp = Arch::HOST.stack_pointer();
    before.get(sp) == now.get(sp) && before.pc.0.abs_diff(now.pc.0) <= 4
}
