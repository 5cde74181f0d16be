//! What each thread waits for, who holds that, and the cycles that this makes.

mod futex;

use std::collections::{HashMap, HashSet};

use unspool_binary::ProcessAddress;
use unspool_runtimes::GlobalLock;
use unspool_target::Thread;

pub(crate) use self::futex::Futex;
use crate::ThreadStack;

/// How many of a thread's innermost frames can be the C library's own.
const LIBRARY_FRAMES: usize = 8;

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

    /// Whether it can be one of the program's variables.
    pub(crate) fn has_name(self) -> bool {
        !matches!(self, Self::Join | Self::Gil)
    }
}

/// Who holds a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// The thread with this ID.
    Thread(u32),
    /// A thread that has ended, or one of another process. The ID is as the process knows it.
    Absent(u32),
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
    pub threads: &'a [Thread],
    /// Each GIL that a thread holds, with that thread's ID.
    pub locks: Vec<(u32, GlobalLock)>,
}

impl Parties<'_> {
    /// What the thread with this `stack` waits for. `own_lock` is the GIL of its interpreter.
    pub fn wait(&self, stack: &ThreadStack, futex: &Futex, own_lock: Option<&GlobalLock>) -> Wait {
        let mut locks = own_lock.into_iter().chain(self.locks.iter().map(|(_, lock)| lock));
        if let Some(GlobalLock { addresses, .. }) =
            locks.find(|it| it.addresses.contains(&futex.address))
        {
            let holder = self.locks.iter().find(|(_, lock)| lock.addresses == *addresses);
            let holder = holder.map(|(tid, _)| *tid).filter(|&tid| tid != stack.thread.tid);
            let holder = holder.map_or(Holder::NotRecorded, Holder::Thread);
            // Each time that its timeout passes, the thread waits again.
            let address = ProcessAddress(addresses.start);
            return Wait { kind: WaitKind::Gil, address, name: None, holder, has_timeout: false };
        }
        // Its callers are left out, since their names can be anything.
        let native =
            stack.frames.iter().take(LIBRARY_FRAMES).map(|frame| frame.source.function.as_deref());
        let is_library = |name: &&str| {
            [
                "_", "pthread_", "futex", "lll_", "sem_", "do_futex", "mtx_", "cnd_", "thrd_",
                "syscall",
            ]
            .iter()
            .any(|it| name.starts_with(it))
        };
        let functions: Vec<_> = native.flatten().take_while(is_library).collect();
        let (kind, address, inner) = futex.object(&functions, self.threads);
        let holder = inner.map_or(Holder::NotRecorded, |inner| {
            let thread = self.threads.iter().find(|thread| thread.inner_tid == inner);
            thread.map_or(Holder::Absent(inner), |thread| Holder::Thread(thread.tid))
        });
        Wait {
            kind,
            address: ProcessAddress(address),
            name: None,
            holder,
            has_timeout: futex.has_timeout,
        }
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
