//! What a thread that sleeps in `futex` waits for, by the memory around the futex and by its frames.
//!
//! The layouts are those of glibc 2.25 and later. musl records the owner only of a mutex that is
//! recursive, robust or error-checking, and then in the form that the kernel prescribes.

use unspool_binary::{Arch, ProcessAddress};
use unspool_target::{Memory, Thread};

use super::WaitKind;

const FUTEX_WAIT: u64 = 0;
const FUTEX_LOCK_PI: u64 = 6;
const FUTEX_WAIT_BITSET: u64 = 9;
const FUTEX_WAIT_REQUEUE_PI: u64 = 11;
const FUTEX_LOCK_PI2: u64 = 13;
const FUTEX_PRIVATE: u64 = 128;
const FUTEX_WAITERS: u32 = 1 << 31;
const FUTEX_TID_MASK: u32 = (1 << 30) - 1;

/// How many 32-bit words before and after the futex are kept.
const BEFORE: usize = 3;
const WORDS: usize = BEFORE + 8;
/// How far from its thread pointer a thread keeps the word on which it is joined.
const JOIN_REACH: u64 = 3072;

/// A call of `futex` that is under way, with a copy of the memory around its word.
#[derive(Clone, Debug)]
pub struct Futex {
    pub address: u64,
    pub has_timeout: bool,
    operation: u64,
    is_private: bool,
    expected: u32,
    words: [u32; WORDS],
}

/// What it is part of: its kind, its address, and its holder's ID in the process's own namespace.
pub type Object = (WaitKind, u64, Option<u32>);

impl Futex {
    /// The one that `thread` sleeps on, if any.
    pub fn of(thread: &Thread, arch: Arch, memory: &dyn Memory) -> Option<Self> {
        let call = thread.system_call.filter(|call| call.name(arch) == Some("futex"))?;
        let [address, flags, expected, timeout, ..] = call.arguments;
        let operation = flags & 127;
        let waits =
            [FUTEX_WAIT, FUTEX_LOCK_PI, FUTEX_WAIT_BITSET, FUTEX_WAIT_REQUEUE_PI, FUTEX_LOCK_PI2];
        let word = |index: usize| {
            let offset = (4 * index as u64).wrapping_sub(4 * BEFORE as u64);
            memory.read_u32(ProcessAddress(address).plus(offset)).unwrap_or(0)
        };
        waits.contains(&operation).then(|| Self {
            address,
            has_timeout: timeout != 0,
            operation,
            is_private: flags & FUTEX_PRIVATE != 0,
            expected: expected as u32,
            words: std::array::from_fn(word),
        })
    }

    /// `functions` are the waiting thread's innermost ones. A stripped program has no names, so
    /// memory alone is believed too, but only if it names one of the process's `threads`.
    pub fn object(&self, functions: &[&str], threads: &[Thread]) -> Object {
        let is_in =
            |parts: &[&str]| functions.iter().any(|name| parts.iter().any(|it| name.contains(it)));
        let is_thread = |id: u32| threads.iter().any(|thread| thread.inner_tid == id);
        let recorded = |id: u32| (id != 0).then_some(id);
        let (address, word) = (self.address, self.word(0));
        let in_mutex = is_in(&[
            "pthread_mutex_lock",
            "pthread_mutex_timedlock",
            "pthread_mutex_clocklock",
            "mtx_lock",
        ]);

        let has_owner = word & FUTEX_WAITERS != 0 && in_mutex;
        if has_owner || [FUTEX_LOCK_PI, FUTEX_LOCK_PI2].contains(&self.operation) {
            // In musl the word follows the mutex's type, and a plain mutex holds EBUSY.
            let is_musl = address % 8 == 4;
            let owner =
                recorded(word & FUTEX_TID_MASK).filter(|_| !is_musl || self.word(-1) & 15 != 0);
            return (WaitKind::Mutex, address & !7, owner);
        }
        // `__lock`, `__count`, `__owner`, `__nusers` and `__kind`.
        let is_mutex = self.expected == 2 && address.is_multiple_of(8) && self.word(4) < 1024;
        if is_mutex
            && (in_mutex
                || word == 2
                    && self.word(3) > 0
                    && is_thread(self.word(2))
                    && !is_in(&["pthread_rwlock_"]))
        {
            return (WaitKind::Mutex, address, recorded(self.word(2)));
        }
        if let Some(joined) = self.joined(is_in(&["_join", "join_"]), threads) {
            return (WaitKind::Join, address, Some(joined));
        }
        // `__readers`, `__writers`, the futexes of the phase and of the writers, two spare words,
        // and `__cur_writer`. The two low bits of `__readers` say that a writer has it.
        let start = if address % 8 == 4 {
            -3
        } else if self.expected <= 3 {
            -2
        } else {
            0
        };
        let writer = recorded(self.word(start + 6)).filter(|_| self.word(start) & 3 == 3);
        let has_shape = self.word(start + 4) == 0 && self.word(start + 5) == 0;
        let in_rwlock = is_in(&["pthread_rwlock_"]);
        if in_rwlock && word & FUTEX_WAITERS != 0 {
            return (WaitKind::ReadWriteLock, address, None);
        } else if in_rwlock || has_shape && writer.is_some_and(is_thread) {
            return (
                WaitKind::ReadWriteLock,
                address.wrapping_add_signed(4 * start as i64),
                writer,
            );
        }
        let kinds = [
            (WaitKind::Condition, &["pthread_cond_", "cnd_wait", "cnd_timedwait"][..]),
            (WaitKind::Semaphore, &["sem_wait", "sem_timedwait", "sem_clockwait"]),
            (WaitKind::Barrier, &["pthread_barrier_"]),
        ];
        match kinds.into_iter().find(|(_, parts)| is_in(parts)) {
            // A condition's waiters are spread over two neighbouring words.
            Some((kind @ WaitKind::Condition, _)) => (kind, address & !7, None),
            Some((kind, _)) => (kind, address, None),
            None => (if in_mutex { WaitKind::Mutex } else { WaitKind::Futex }, address, None),
        }
    }

    /// The kernel clears a word when a thread ends. In glibc up to 2.42 that holds the thread's ID.
    fn joined(&self, is_in_join: bool, threads: &[Thread]) -> Option<u32> {
        let by_id = |thread: &&Thread| {
            !self.is_private && [self.expected, self.word(0)] == [thread.inner_tid; 2]
        };
        let is_near = |thread: &&Thread| {
            let pointer = thread.registers.as_ref().map(|registers| registers.thread_pointer.0);
            is_in_join && pointer.is_some_and(|pointer| pointer.abs_diff(self.address) < JOIN_REACH)
        };
        threads.iter().find(by_id).or_else(|| threads.iter().find(is_near)).map(|it| it.inner_tid)
    }

    fn word(&self, index: isize) -> u32 {
        self.words[BEFORE.wrapping_add_signed(index)]
    }
}
