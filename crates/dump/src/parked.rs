//! Stacks that are not on a thread: goroutines and fibers that wait for their turn.

use std::collections::HashMap;
use std::sync::Arc;

use unspool_runtimes::{Parked, Process, Scheduler};
use unspool_target::{PageCache, Target};
use unspool_unwind::Stack;

use crate::{Frame, Incomplete};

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

/// All the schedulers of a process.
pub(crate) struct Schedulers(Vec<Box<dyn Scheduler>>);

impl Schedulers {
    /// Finds them, while the process runs.
    pub fn of(target: &Target, process: &Process) -> Self {
        Self(process.schedulers(target))
    }

    /// Walks the parked stacks of a process that holds still.
    pub fn walk(&self, target: &Target, process: &mut Process) -> Vec<Walked> {
        let memory = PageCache::new(target);
        let registers = target.threads().iter().flat_map(|thread| &thread.registers);
        let mask = registers.map(|registers| registers.pointer_auth_mask).max().unwrap_or(0);
        let all = self.0.iter().flat_map(|scheduler| scheduler.parked(process, &memory, mask));
        all.map(|(parked, stack)| (parked, Some(stack))).collect()
    }

    /// Walks those of a process that runs on, and keeps the frames that come out the same twice.
    pub fn walk_twice(&self, target: &Target, process: &mut Process) -> Vec<Walked> {
        let key = |parked: &Parked| (parked.kind, parked.id);
        let first = self.walk(target, process).into_iter();
        let first: HashMap<_, _> = first.map(|(parked, stack)| (key(&parked), stack)).collect();
        let mut second = self.walk(target, process);
        for (parked, stack) in &mut second {
            if first.get(&key(parked)) != Some(stack) {
                *stack = None;
            }
        }
        second
    }
}
