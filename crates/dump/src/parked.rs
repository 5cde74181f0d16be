//! Stacks that are not on a thread: goroutines and fibers that wait for their turn.

use std::collections::HashMap;
use std::sync::Arc;

use unspool_target::{Memory, PageCache, Target};
use unspool_unwind::runtimes::go::Goroutines;
use unspool_unwind::runtimes::tarantool::Fibers;
use unspool_unwind::{AddressSpace, Stack};

use crate::{Frame, Incomplete};

/// Something with a stack of its own that no thread is running.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parked {
    /// What its runtime calls such a thing, as a lower-case ASCII noun.
    pub kind: &'static str,
    /// Its runtime's number for it.
    pub id: u64,
    /// Its name.
    pub name: Option<String>,
    /// What it waits for, in its runtime's words.
    pub state: Option<String>,
}

/// A parked goroutine or fiber, and its frames.
#[derive(Debug)]
pub struct ParkedStack {
    /// Whose stack it is.
    pub parked: Parked,
    /// Its frames, leaf first, with inlined calls expanded.
    pub frames: Vec<Arc<Frame>>,
    /// Why they do not reach its root.
    pub incomplete: Option<Incomplete>,
}

/// A parked stack without names. There is none if it would not hold still.
pub(crate) type Walked = (Parked, Option<Stack>);

/// A runtime in one process that switches between stacks of its own.
trait Scheduler {
    /// Walks each stack that is parked now. Threads are held meanwhile, so searches come earlier.
    /// `mask` has the bits of a return address that hold its signature.
    fn walk(&self, space: &AddressSpace, memory: &dyn Memory, mask: u64) -> Vec<(Parked, Stack)>;
}

impl Scheduler for Goroutines {
    fn walk(&self, space: &AddressSpace, memory: &dyn Memory, _: u64) -> Vec<(Parked, Stack)> {
        let goroutines = self.parked(space, memory).into_iter();
        let parked = |id, state| Parked { kind: "goroutine", id, name: None, state: Some(state) };
        goroutines.map(|it| (parked(it.id, it.state), it.stack)).collect()
    }
}

impl Scheduler for Fibers {
    fn walk(&self, space: &AddressSpace, memory: &dyn Memory, mask: u64) -> Vec<(Parked, Stack)> {
        let fibers = self.parked(space, memory, mask).into_iter();
        let parked =
            |id, name, state: &str| Parked { kind: "fiber", id, name, state: Some(state.into()) };
        fibers.map(|it| (parked(it.id, it.name, it.state), it.stack)).collect()
    }
}

/// All the schedulers of a process.
pub(crate) struct Schedulers(Vec<Box<dyn Scheduler>>);

impl Schedulers {
    /// Finds them, while the process runs.
    pub fn of(target: &Target, space: &AddressSpace) -> Self {
        let mut found: Vec<Box<dyn Scheduler>> = Vec::new();
        found.extend(Goroutines::find(space, target).into_iter().map(|it| Box::new(it) as _));
        found.extend(Fibers::find(space, target).map(|it| Box::new(it) as _));
        Self(found)
    }

    /// Walks the parked stacks of a process that holds still.
    pub fn walk(&self, target: &Target, space: &AddressSpace) -> Vec<Walked> {
        let memory = PageCache::new(target);
        let registers = target.threads().iter().flat_map(|thread| &thread.registers);
        let mask = registers.map(|registers| registers.pointer_auth_mask).max().unwrap_or(0);
        let all = self.0.iter().flat_map(|scheduler| scheduler.walk(space, &memory, mask));
        all.map(|(parked, stack)| (parked, Some(stack))).collect()
    }

    /// Walks those of a process that runs on, and keeps the frames that come out the same twice.
    pub fn walk_twice(&self, target: &Target, space: &AddressSpace) -> Vec<Walked> {
        let key = |parked: &Parked| (parked.kind, parked.id);
        let first = self.walk(target, space).into_iter();
        let first: HashMap<_, _> = first.map(|(parked, stack)| (key(&parked), stack)).collect();
        let mut second = self.walk(target, space);
        for (parked, stack) in &mut second {
            if first.get(&key(parked)) != Some(stack) {
                *stack = None;
            }
        }
        second
    }
}
