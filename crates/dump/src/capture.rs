//! Walking every thread, with as few of them stopped as possible, for as short a time.
//!
//! A thread that sleeps is still already, and the kernel shows its PC and SP. Where its stack needs
//! more, that comes from BPF or else from its code. The first walk also loads the files and rules
//! that the stopped threads are likely to need. While those are held, each sleeper is checked not
//! to have run, so all stacks are of one moment.

use std::collections::{HashMap, HashSet};

use unspool_runtimes::{self as runtimes, TargetFiles};
use unspool_target::{Error, PageCache, Process, State, Target, Thread};
use unspool_unwind::{AddressSpace, End, Stack};

use crate::Hold;
use crate::examine::{Details, Examiner};
use crate::parked::{Schedulers, Walked};

/// How often a thread that may not be stopped is looked at, in the hope of finding it at rest.
const GLANCES: usize = 4;

/// Whether a live process's threads may be stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stopping {
    /// Those whose stacks cannot be read otherwise are.
    AsNeeded,
    /// None is.
    Never,
}

/// Stacks without names.
pub struct Captured {
    /// By thread ID.
    pub stacks: HashMap<u32, Stack>,
    /// Each thread, as it was when it was last walked.
    walked: HashMap<u32, Thread>,
    pub details: HashMap<u32, Details>,
    pub parked: Vec<Walked>,
    pub code: runtimes::Process,
    pub hold: Hold,
    files: TargetFiles,
    examiner: Examiner,
}

pub fn capture(
    target: &mut Target,
    stopping: Stopping,
    wants_values: bool,
) -> Result<Captured, Error> {
    let (stacks, walked, details, parked, hold, files) = Default::default();
    let (code, examiner) =
        (runtimes::Process::new(AddressSpace::new(target.arch)), Examiner::new(wants_values));
    let mut captured = Captured { stacks, walked, details, parked, code, hold, files, examiner };
    captured.walk(target);
    captured.examine_sleepers(target);
    match (target.process(), stopping) {
        (None, _) => {
            captured.examine(target);
            let mut schedulers = Schedulers::of(target, &mut captured.code, wants_values);
            captured.parked = schedulers.walk(target, &mut captured.code);
        }
        (Some(_), Stopping::AsNeeded) => captured.stop_the_rest(target)?,
        (Some(process), Stopping::Never) => {
            captured.drop_the_rest(target, process)?;
            let mut schedulers = Schedulers::of(target, &mut captured.code, wants_values);
            captured.parked = schedulers.glimpse(target, &mut captured.code);
        }
    }
    Ok(captured)
}

impl Captured {
    /// Whether a walk has found all that a stop would.
    fn is_whole(&self, thread: &Thread) -> bool {
        thread.state == Some(State::Exited)
            || thread.registers.as_ref().is_some_and(|known| known.is_whole(self.code.space.arch()))
            // A variable can be in any register.
            || !self.examiner.wants_values
                && self.stacks.get(&thread.tid).is_some_and(|stack| stack.end == End::Complete)
    }

    /// Looks for more registers of the sleepers whose stacks lack some.
    fn examine_sleepers(&mut self, target: &mut Target) {
        target.examine_sleepers(|thread| !self.is_whole(thread));
        self.walk(target);
    }

    fn stop_the_rest(&mut self, target: &mut Target) -> Result<(), Error> {
        let wants_values = self.examiner.wants_values;
        let mut schedulers = Schedulers::of(target, &mut self.code, wants_values);
        // This reads most of the debug information that will be needed while threads are held.
        if wants_values {
            self.examine(target);
        }
        let whole = target.threads().iter().filter(|thread| self.is_whole(thread));
        let spared = whole.map(|thread| thread.tid).collect();
        let (parked, hold) = target.while_still_sparing(spared, |target| {
            self.walk(target);
            self.examine(target);
            schedulers.walk(target, &mut self.code)
        })?;
        let unspool_target::Hold { threads, time, restless } = hold.unwrap_or_default();
        self.stacks.retain(|tid, _| !restless.contains(tid));
        (self.parked, self.hold) = (parked, Hold { threads, time });
        Ok(())
    }

    /// Keeps only the stacks that held still by themselves while they were read.
    fn drop_the_rest(&mut self, target: &mut Target, process: Process) -> Result<(), Error> {
        let all = target.threads().iter().map(|thread| thread.tid).collect();
        let mut restless = moved(target, process, &all);
        for _ in 1..GLANCES {
            if !restless.is_empty() {
                target.refresh(|tid| restless.contains(&tid))?;
                self.walk(target);
                self.examine_sleepers(target);
                restless = moved(target, process, &restless);
            }
        }
        self.stacks.retain(|tid, _| !restless.contains(tid));
        // The threads were seen at different times. Their locks and values must be of one moment.
        self.examine(target);
        for tid in moved(target, process, &all) {
            self.details
                .entry(tid)
                .and_modify(|it| *it = Details { name: it.name.take(), ..Details::default() });
        }
        Ok(())
    }

    /// Reads what lies beyond the stacks, which can change without them.
    fn examine(&mut self, target: &Target) {
        let memory = PageCache::new(target);
        let examine = |thread: &Thread| {
            let walked = (thread, self.stacks.get(&thread.tid)?);
            Some((thread.tid, self.examiner.examine(target, walked, &mut self.code, &memory)))
        };
        self.details = target.threads().iter().filter_map(examine).collect();
    }

    /// Walks each thread that has changed since it was last walked.
    fn walk(&mut self, target: &Target) {
        self.code.space = self.files.space_of(target);
        let memory = PageCache::new(target);
        for thread in target.threads() {
            if self.walked.insert(thread.tid, thread.clone()).as_ref() == Some(thread) {
                continue;
            }
            let Some(known) = &thread.registers else {
                self.stacks.remove(&thread.tid);
                continue;
            };
            self.stacks.insert(thread.tid, self.code.walk(known, &memory));
        }
    }
}

/// Which of the threads `among` have run since they were seen.
fn moved(target: &Target, process: Process, among: &HashSet<u32>) -> HashSet<u32> {
    let alive = target.threads().iter().filter(|thread| thread.state != Some(State::Exited));
    let moved = alive.filter(|thread| among.contains(&thread.tid) && !process.has_stayed(thread));
    moved.map(|thread| thread.tid).collect()
}
