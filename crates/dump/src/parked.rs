//! Stacks that are not on a thread: goroutines, fibers, coroutines and tasks that wait for their turn.

use std::collections::HashMap;
use std::sync::Arc;

use unspool_profile::text::Variable;
use unspool_runtimes::{Glimpse, Locals, Parked, Process, Scheduler, glimpse};
use unspool_target::{Memory, PageCache, Target};
use unspool_unwind::Stack;

use crate::{Frame, Incomplete};

/// A parked stack, and its frames.
#[derive(Debug)]
pub struct ParkedStack {
    /// Whose stack it is.
    pub parked: Parked,
    /// The ID and the name of each task that waits for its end.
    pub awaited_by: Vec<(u64, Option<String>)>,
    /// Its frames, leaf first, with inlined calls expanded.
    pub frames: Vec<Arc<Frame>>,
    /// Why they do not reach its root.
    pub incomplete: Option<Incomplete>,
    /// See [`crate::ThreadStack::variables`].
    pub variables: Vec<Vec<Variable>>,
}

/// A parked stack without names.
pub(crate) struct Walked {
    pub parked: Parked,
    pub awaited_by: Vec<(u64, Option<String>)>,
    /// There is none if it would not hold still.
    pub stack: Option<Stack>,
    pub locals: Locals,
}

/// All the schedulers of a process.
pub(crate) struct Schedulers {
    all: Vec<Box<dyn Scheduler>>,
    wants_values: bool,
}

impl Schedulers {
    /// Finds them, while the process runs.
    pub fn of(target: &Target, process: &mut Process, wants_values: bool) -> Self {
        let found = process.schedulers(target).into_iter();
        let all = found.filter_map(|it| it.inspect_err(|problem| tracing::warn!("{problem}")).ok());
        Self { all: all.collect(), wants_values }
    }

    /// Walks the parked stacks of a process that holds still.
    pub fn walk(&mut self, target: &Target, process: &mut Process) -> Vec<Walked> {
        let (memory, mask) = (PageCache::new(target), mask(target));
        self.each(&memory, |scheduler| {
            let handles = scheduler.list(&memory).into_iter();
            let read = |handle| {
                let (parked, stack) = scheduler.read(handle, process, &memory, mask)?;
                Some(Glimpse { handle, parked, stack: Some(stack) })
            };
            handles.filter_map(read).collect()
        })
    }

    /// Walks those of a process that runs on, and keeps the frames that come out the same twice.
    pub fn glimpse(&mut self, target: &Target, process: &mut Process) -> Vec<Walked> {
        self.each(&PageCache::new(target), |scheduler| {
            let handles = scheduler.list(target);
            glimpse(scheduler, &handles, process, (target, mask(target)))
        })
    }

    fn each(
        &mut self,
        memory: &dyn Memory,
        mut read: impl FnMut(&mut dyn Scheduler) -> Vec<Glimpse>,
    ) -> Vec<Walked> {
        let mut walked = Vec::new();
        for scheduler in &mut self.all {
            let mut glimpses = read(&mut **scheduler);
            glimpses.sort_by_key(|it| it.parked.id);
            let mut waiters = HashMap::<_, Vec<_>>::new();
            for Glimpse { handle, parked, .. } in glimpses.iter().filter(|it| it.stack.is_some()) {
                for id in
                    scheduler.awaited(*handle, memory).into_iter().filter(|&id| id != parked.id)
                {
                    waiters.entry(id).or_default().push((parked.id, parked.name.clone()));
                }
            }
            walked.extend(glimpses.into_iter().map(|Glimpse { handle, parked, stack }| Walked {
                awaited_by: waiters.remove(&parked.id).unwrap_or_default(),
                locals: if self.wants_values {
                    scheduler.locals(handle, memory)
                } else {
                    Locals::new()
                },
                parked,
                stack,
            }));
        }
        walked
    }
}

/// The bits of a return address that hold its signature.
fn mask(target: &Target) -> u64 {
    let registers = target.threads().iter().flat_map(|thread| &thread.registers);
    registers.map(|registers| registers.pointer_auth_mask).max().unwrap_or(0)
}
