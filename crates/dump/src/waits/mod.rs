//! What each thread waits for, who holds that, and the cycles that this makes.

mod futex;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use unspool_binary::ProcessAddress;
use unspool_runtimes::GlobalLock;
use unspool_target::Target;

pub(crate) use self::futex::Futex;
use crate::ThreadStack;

/// How many of a thread's innermost frames can be the C library's own.
const LIBRARY_FRAMES: usize = 8;
/// How the names of those start.
const LIBRARY_NAMES: [&str; 9] =
    ["_", "pthread_", "futex", "lll_", "sem_", "do_futex", "mtx_", "cnd_", "thrd_"];

/// What a thread waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wait {
    /// What sort of thing that is.
    pub kind: WaitKind,
    /// Where it is.
    pub address: ProcessAddress,
    /// The variable that it is, or is part of.
    pub name: Option<String>,
    /// Who holds it.
    pub holder: Holder,
    /// Whether the wait ends by itself.
    pub has_timeout: bool,
}

/// What a thread can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum WaitKind {
    Mutex,
    ReadWriteLock,
    /// The end of another thread.
    Join,
    /// Python's global interpreter lock.
    Gil,
    Condition,
    Semaphore,
    Barrier,
    /// Anything else that is made of a futex.
    Futex,
}

impl WaitKind {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::ReadWriteLock => "rwlock",
            Self::Join => "join",
            Self::Gil => "gil",
            Self::Condition => "condition",
            Self::Semaphore => "semaphore",
            Self::Barrier => "barrier",
            Self::Futex => "futex",
        }
    }
}

/// Who holds a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// The thread with this ID.
    Thread(u32),
    /// A thread that has ended, or one of another process. The ID is as the process knows it.
    Absent(u32),
    /// The kernel has refused the thread a priority-inheriting mutex, since that would be a deadlock.
    Refused,
    /// The lock does not say.
    NotRecorded,
}

impl Wait {
    /// The ID of the thread that holds it, if that is one of the process's.
    pub fn held_by(&self) -> Option<u32> {
        if let Holder::Thread(tid) = self.holder { Some(tid) } else { None }
    }
}

/// The threads of one process, as far as their waits need them.
pub(crate) struct Parties<'a> {
    target: &'a Target,
    /// The addresses of each GIL, and its holder.
    locks: HashMap<Range<u64>, Option<u32>>,
}

impl<'a> Parties<'a> {
    /// `locks` has each thread's ID, and the GIL of its interpreter.
    pub fn new<'l>(target: &'a Target, locks: impl Iterator<Item = (u32, &'l GlobalLock)>) -> Self {
        let mut parties = Self { target, locks: HashMap::new() };
        for (tid, GlobalLock { addresses, is_held, holder }) in locks {
            let by_id = || {
                target.threads().iter().find(|it| Some(it.inner_tid) == *holder).map(|it| it.tid)
            };
            let known = parties.locks.entry(addresses.clone()).or_insert_with(by_id);
            *known = is_held.then_some(tid).or(*known);
        }
        parties
    }

    pub fn holds_gil(&self, tid: u32) -> bool {
        self.locks.values().any(|holder| *holder == Some(tid))
    }

    /// What the thread with this `stack` waits for.
    pub fn wait(&self, stack: &ThreadStack, futex: &Futex) -> Option<Wait> {
        let wait = |(kind, address, holder), has_timeout| Wait {
            kind,
            address: ProcessAddress(address),
            name: None,
            holder,
            has_timeout,
        };
        if let Some((addresses, holder)) =
            self.locks.iter().find(|it| it.0.contains(&futex.address))
        {
            let holder = holder
                .filter(|&tid| tid != stack.thread.tid)
                .map_or(Holder::NotRecorded, Holder::Thread);
            // Each time that its timeout passes, the thread waits again.
            return Some(wait((WaitKind::Gil, addresses.start, holder), false));
        }
        let names =
            stack.frames.iter().take(LIBRARY_FRAMES).map(|frame| frame.source.function.as_deref());
        let is_library = |name: &&str| LIBRARY_NAMES.iter().any(|start| name.starts_with(start));
        // Any other code gives the words around its futex meanings of its own.
        let object = match names.clone().next().flatten() {
            Some(innermost) if !is_library(&innermost) => {
                (WaitKind::Futex, futex.address, Holder::NotRecorded)
            }
            _ => futex.object(
                &stack.thread,
                &Vec::from_iter(names.flatten().take_while(is_library)),
                self.target,
            )?,
        };
        Some(wait(object, futex.has_timeout))
    }
}

/// The cycles of threads that wait for each other with no timeout. Each waits for the next.
pub(crate) fn deadlocks(stacks: &[ThreadStack]) -> Vec<Vec<u32>> {
    let edge = |stack: &ThreadStack| {
        Some((stack.thread.tid, stack.waits_for.as_ref().filter(|it| !it.has_timeout)?.held_by()?))
    };
    let holders: HashMap<_, _> = stacks.iter().filter_map(edge).collect();
    let (mut cycles, mut seen) = (Vec::new(), HashSet::new());
    for stack in stacks {
        let chain = std::iter::successors(Some(stack.thread.tid), |tid| holders.get(tid).copied());
        let path: Vec<_> = chain.take_while(|&tid| seen.insert(tid)).collect();
        let next = path.last().and_then(|last| holders.get(last));
        cycles.extend(
            path.iter().position(|tid| Some(tid) == next).map(|start| path[start..].to_vec()),
        );
    }
    cycles
}
