//! Stacks that are not on a thread: goroutines, fibers, coroutines and tasks.

use unspool_target::{Memory, PageCache};
use unspool_unwind::Stack;

use crate::{Locals, Process};

/// A scheduler if there is one, or why it cannot be read.
pub type Found = Result<Option<Box<dyn Scheduler>>, String>;

/// A runtime in one process that switches between stacks of its own.
pub trait Scheduler: Send {
    /// Whether its stacks are tasks, whose time `record --tasks` counts. Then they must be quick to list.
    fn has_tasks(&self) -> bool {
        false
    }

    /// A handle for each stack that may be parked. The process may be running.
    fn list(&mut self, memory: &dyn Memory) -> Vec<u64>;

    /// Walks one of them, if it is parked. `mask` has the bits of a return address that hold its
    /// signature.
    fn read(
        &mut self,
        handle: u64,
        process: &mut Process,
        memory: &dyn Memory,
        mask: u64,
    ) -> Option<(Parked, Stack)>;

    /// The IDs of those whose end it waits for.
    fn awaited(&mut self, _handle: u64, _memory: &dyn Memory) -> Vec<u64> {
        Vec::new()
    }

    /// The variables of its script frames.
    fn locals(&mut self, _handle: u64, _memory: &dyn Memory) -> Locals {
        Locals::new()
    }
}

/// Something with a stack of its own that no thread is running.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parked {
    /// What its runtime calls such a thing, as a lower-case ASCII noun.
    pub kind: &'static str,
    /// Its runtime's number for it, or else its address.
    pub id: u64,
    /// Its name.
    pub name: Option<String>,
    /// What it waits for, in its runtime's words.
    pub state: Option<String>,
}

/// A parked stack of a process that runs on.
pub struct Glimpse {
    /// What its scheduler knows it by.
    pub handle: u64,
    /// Whose it is.
    pub parked: Parked,
    /// Its frames, unless they changed while they were read.
    pub stack: Option<Stack>,
}

/// How many stacks are read at a time. Fewer are less likely to change, and share fewer pages.
const BATCH: usize = 16;

/// Reads each of `handles` twice in the `live` process, and believes what comes out the same.
pub fn glimpse(
    scheduler: &mut dyn Scheduler,
    handles: &[u64],
    process: &mut Process,
    (live, mask): (&dyn Memory, u64),
) -> Vec<Glimpse> {
    let mut glimpses = Vec::new();
    for batch in handles.chunks(BATCH) {
        let mut read_all = || {
            let memory = PageCache::new(live);
            batch.iter().map(|&it| scheduler.read(it, process, &memory, mask)).collect::<Vec<_>>()
        };
        for ((first, second), &handle) in read_all().into_iter().zip(read_all()).zip(batch) {
            let is_still = first == second;
            glimpses.extend(second.map(|(parked, stack)| Glimpse {
                handle,
                parked,
                stack: is_still.then_some(stack),
            }));
        }
    }
    glimpses
}
