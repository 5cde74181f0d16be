//! Walking every thread, with as few of them stopped as possible, for as short a time.
//!
//! A thread that sleeps is still already, and the kernel shows its PC and SP. Where its stack needs
//! more, that comes from BPF or else from its code. The first walk also loads the files and rules
//! that the stopped threads are likely to need. While those are held, each sleeper is checked not
//! to have run, so all stacks are of one moment.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use unspool_binary::{Binary, DebugSearch};
use unspool_target::{Error, PageCache, Process, State, Target, Thread};
use unspool_unwind::runtimes::Interpreters;
use unspool_unwind::{AddressSpace, Contents, End, Module, Sleepers, Stack};

use crate::Hold;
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
    pub parked: Vec<Walked>,
    pub space: AddressSpace,
    pub hold: Hold,
    /// The rules of each file, by its index in the target.
    modules: HashMap<usize, Arc<Module>>,
    interpreters: Interpreters,
    sleepers: Sleepers,
}

pub fn capture(target: &mut Target, stopping: Stopping) -> Result<Captured, Error> {
    let (stacks, walked, parked, modules, hold, interpreters, sleepers) = Default::default();
    let mut captured = Captured {
        stacks,
        walked,
        parked,
        space: AddressSpace::new(target.arch),
        hold,
        modules,
        interpreters,
        sleepers,
    };
    captured.walk(target);
    captured.examine_sleepers(target);
    let schedulers = Schedulers::of(target, &captured.space);
    match (target.process(), stopping) {
        (None, _) => captured.parked = schedulers.walk(target, &captured.space),
        (Some(_), Stopping::AsNeeded) => captured.stop_the_rest(target, &schedulers)?,
        (Some(process), Stopping::Never) => {
            captured.drop_the_rest(target, process)?;
            captured.parked = schedulers.walk_twice(target, &captured.space);
        }
    }
    Ok(captured)
}

impl Captured {
    /// Whether a walk has found all that a stop would.
    fn is_whole(&self, thread: &Thread) -> bool {
        thread.state == Some(State::Exited)
            || thread.registers.as_ref().is_some_and(|known| known.is_whole(self.space.arch()))
            || self.stacks.get(&thread.tid).is_some_and(|stack| stack.end == End::Complete)
    }

    /// Looks for more registers of the sleepers whose stacks lack some.
    fn examine_sleepers(&mut self, target: &mut Target) {
        target.examine_sleepers(|thread| !self.is_whole(thread));
        self.walk(target);
    }

    fn stop_the_rest(&mut self, target: &mut Target, schedulers: &Schedulers) -> Result<(), Error> {
        let whole = target.threads().iter().filter(|thread| self.is_whole(thread));
        let spared = whole.map(|thread| thread.tid).collect();
        let (parked, hold) = target.while_still_sparing(spared, |target| {
            self.walk(target);
            schedulers.walk(target, &self.space)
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
        Ok(())
    }

    /// Walks each thread that has changed since it was last walked.
    fn walk(&mut self, target: &Target) {
        self.map_code(target);
        let memory = PageCache::new(target);
        for thread in target.threads() {
            if self.walked.insert(thread.tid, thread.clone()).as_ref() == Some(thread) {
                continue;
            }
            let Some(known) = &thread.registers else {
                self.stacks.remove(&thread.tid);
                continue;
            };
            let mut stack = self.interpreters.walk(&self.space, known, &memory);
            if stack.end != End::Complete
                && !known.is_whole(target.arch)
                && let Some(more) = self.sleepers.complete(&self.space, known, &memory)
            {
                stack = self.interpreters.walk(&self.space, &more, &memory);
            }
            self.stacks.insert(thread.tid, stack);
        }
    }

    fn map_code(&mut self, target: &Target) {
        self.space = AddressSpace::new(target.arch);
        for mapping in target.mappings().iter().filter(|mapping| mapping.executable) {
            let file = target.file_at(mapping.range.start);
            let contents = match file.map(|file| (file, target.binary(file))) {
                Some((file, Ok(binary))) => {
                    let module = self.modules.entry(file.index);
                    Contents::Module(module.or_insert_with(|| rules_of(target, binary)).clone())
                }
                Some((file, Err(_))) if !file.is_memfd() => Contents::Missing,
                _ => Contents::Generated,
            };
            self.space.map(mapping, contents, 0);
        }
    }
}

/// Which of the threads `among` have run since they were seen.
fn moved(target: &Target, process: Process, among: &HashSet<u32>) -> HashSet<u32> {
    let alive = target.threads().iter().filter(|thread| thread.state != Some(State::Exited));
    let moved = alive.filter(|thread| among.contains(&thread.tid) && !process.has_stayed(thread));
    moved.map(|thread| thread.tid).collect()
}

fn rules_of(target: &Target, binary: &Binary) -> Arc<Module> {
    let mut search = target.debug_search().clone();
    if target.process().is_some() {
        // No thread is kept waiting for a server.
        let (debug_dirs, sysroot) = (search.debug_dirs.clone(), search.sysroot.clone());
        search = Arc::new(DebugSearch { debug_dirs, sysroot, ..DebugSearch::default() });
    }
    Arc::new(Module::new(binary.clone(), Some(search)))
}
