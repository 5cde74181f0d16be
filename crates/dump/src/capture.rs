//! Walking every thread, with as few of them stopped as possible, for as short a time.
//!
//! A thread that sleeps is still already, and the kernel shows its PC and SP. Where those lead to
//! its root it is left alone, since a stop would cut short its `epoll_wait` or its `write`. That
//! first walk also loads the files and rules that the stopped threads are likely to need. While
//! those are held, each sleeper is checked not to have run, so all stacks are of one moment.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use unspool_binary::{Binary, DebugSearch};
use unspool_target::{Error, PageCache, Process, State, Stopped, Target, Thread};
use unspool_unwind::runtimes::Interpreters;
use unspool_unwind::{AddressSpace, Contents, End, Module, Stack};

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
    pub parked: Vec<Walked>,
    pub space: AddressSpace,
    pub hold: Hold,
    /// The rules of each file, by its index in the target.
    modules: HashMap<usize, Arc<Module>>,
    interpreters: Interpreters,
}

pub fn capture(target: &mut Target, stopping: Stopping) -> Result<Captured, Error> {
    let (stacks, parked, modules, hold, interpreters) = Default::default();
    let mut captured = Captured {
        stacks,
        parked,
        space: AddressSpace::new(target.arch),
        hold,
        modules,
        interpreters,
    };
    captured.walk(target, |_| true);
    let schedulers = Schedulers::of(target, &captured.space);
    match (target.process(), stopping) {
        (None, _) => captured.parked = schedulers.walk(target, &captured.space),
        (Some(process), Stopping::AsNeeded) => {
            captured.stop_the_rest(target, process, &schedulers)?;
        }
        (Some(process), Stopping::Never) => {
            captured.drop_the_rest(target, process)?;
            captured.parked = schedulers.walk_twice(target, &captured.space);
        }
    }
    Ok(captured)
}

impl Captured {
    /// Whether a walk from the PC and SP alone has found all that a stop would.
    fn is_whole(&self, thread: &Thread) -> bool {
        thread.state == Some(State::Exited)
            || self.stacks.get(&thread.tid).is_some_and(|stack| stack.end == End::Complete)
    }

    fn stop_the_rest(
        &mut self,
        target: &mut Target,
        process: Process,
        schedulers: &Schedulers,
    ) -> Result<(), Error> {
        process.check_untraced()?;
        let whole = target.threads().iter().filter(|thread| self.is_whole(thread));
        let mut spared: HashSet<u32> = whole.map(|thread| thread.tid).collect();
        let (mut held, mut stops) = (HashSet::new(), Vec::new());
        loop {
            let passed_over = &spared | &held;
            let stopped = target.stop(move |tid| !passed_over.contains(&tid))?;
            self.walk(target, |tid| stopped.threads().contains_key(&tid));
            held.extend(stopped.threads().keys());
            stops.push(stopped);
            self.parked = schedulers.walk(target, &self.space);
            let moved = moved(target, process, &spared);
            if moved.is_empty() {
                break;
            }
            self.stacks.retain(|tid, _| !moved.contains(tid));
            // In a process this busy, checking again and again would take longer than a stop.
            spared = if stops.len() == 1 { &spared - &moved } else { HashSet::new() };
        }
        // A process that was killed meanwhile has left stacks that could not be read.
        process.live_thread().map_err(|error| process.explain(error))?;
        let time = stops.into_iter().rev().map(Stopped::resume).max().unwrap_or_default();
        self.hold = Hold { threads: held.len(), time };
        Ok(())
    }

    /// Keeps only the stacks that held still by themselves while they were read.
    fn drop_the_rest(&mut self, target: &mut Target, process: Process) -> Result<(), Error> {
        let all = target.threads().iter().map(|thread| thread.tid).collect();
        let mut restless = moved(target, process, &all);
        for _ in 1..GLANCES {
            if !restless.is_empty() {
                target.refresh(|tid| restless.contains(&tid))?;
                self.walk(target, |tid| restless.contains(&tid));
                restless = moved(target, process, &restless);
            }
        }
        self.stacks.retain(|tid, _| !restless.contains(tid));
        Ok(())
    }

    fn walk(&mut self, target: &Target, wanted: impl Fn(u32) -> bool) {
        self.map_code(target);
        let memory = PageCache::new(target);
        for thread in target.threads().iter().filter(|thread| wanted(thread.tid)) {
            match &thread.registers {
                Some(start) => self
                    .stacks
                    .insert(thread.tid, self.interpreters.walk(&self.space, start, &memory)),
                None => self.stacks.remove(&thread.tid),
            };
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
