//! What a thread that sleeps in `futex` waits for, by the memory around the futex and by its frames.
//!
//! The layouts are those of glibc 2.25 and later. musl records the owner only of a mutex that is
//! recursive, robust or error-checking, and then in the form that the kernel prescribes.

use unspool_binary::{Arch, ProcessAddress};
use unspool_target::{Memory, SystemCall, Target, Thread};

use super::{Holder, WaitKind};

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
/// How far below the end of its stack's mapping a thread keeps the word on which it is joined.
const JOIN_REACH: u64 = 8 << 10;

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

/// What the futex is part of: its kind, its address, and its holder.
pub type Object = (WaitKind, u64, Holder);

impl Futex {
    /// The one that `thread` sleeps on, if any.
    pub fn of(thread: &Thread, arch: Arch, memory: &dyn Memory) -> Option<Self> {
        let call = thread.system_call.or_else(|| interrupted_call(thread, arch, memory))?;
        let [address, flags, expected, timeout, ..] = call.arguments;
        let word = |index: usize| {
            let offset = (4 * index as u64).wrapping_sub(4 * BEFORE as u64);
            memory.read_u32(ProcessAddress(address).plus(offset))
        };
        // A timed wait goes on under this name after a stop, with its arguments still in place.
        let in_futex = thread.kernel_stack.is_empty()
            || thread.kernel_stack.iter().any(|it| it.contains("futex"));
        let is_resumed = || timeout != 0 && in_futex && word(BEFORE) == Some(expected as u32);
        call.name(arch)
            .filter(|&name| name == "futex" || name == "restart_syscall" && is_resumed())?;
        let operation = flags & 127;
        let waits =
            [FUTEX_WAIT, FUTEX_LOCK_PI, FUTEX_WAIT_BITSET, FUTEX_WAIT_REQUEUE_PI, FUTEX_LOCK_PI2];
        waits.contains(&operation).then(|| Self {
            address,
            has_timeout: timeout != 0,
            operation,
            is_private: flags & FUTEX_PRIVATE != 0,
            expected: expected as u32,
            words: std::array::from_fn(|index| word(index).unwrap_or(0)),
        })
    }

    /// What `waiter` waits for, unless the kernel has just given it that. `functions` are its
    /// innermost ones, as far as they may be the C library's. A stripped program has no names, so
    /// memory alone is believed too, but only if it names one of the process's threads.
    pub fn object(&self, waiter: &Thread, functions: &[&str], target: &Target) -> Option<Object> {
        let is_in =
            |parts: &[&str]| functions.iter().any(|name| parts.iter().any(|it| name.contains(it)));
        let holder = |id: u32| match target.threads().iter().find(|thread| thread.inner_tid == id) {
            Some(thread) => Holder::Thread(thread.tid),
            None if id == 0 => Holder::NotRecorded,
            None => Holder::Absent(id),
        };
        let is_thread = |id| matches!(holder(id), Holder::Thread(_));
        let (address, word) = (self.address, self.word(0));
        if [FUTEX_LOCK_PI, FUTEX_LOCK_PI2].contains(&self.operation) {
            let owner = word & FUTEX_TID_MASK;
            return (owner != waiter.inner_tid)
                .then(|| (WaitKind::Mutex, address & !7, holder(owner)));
        }
        let in_mutex = is_in(&[
            "mutex_lock",
            "mutex_timedlock",
            "mutex_clocklock",
            "mutex_cond_lock",
            "mtx_lock",
        ]);
        let in_rwlock = is_in(&["pthread_rwlock_"]);
        if in_mutex && self.expected & FUTEX_WAITERS != 0 {
            // In musl the word follows the mutex's type, and a plain mutex holds EBUSY.
            let is_plain = address % 8 == 4 && self.word(-1) & 15 == 0;
            return Some((
                WaitKind::Mutex,
                address & !7,
                holder(if is_plain { 0 } else { word & FUTEX_TID_MASK }),
            ));
        } else if in_mutex && self.expected == 0 {
            // glibc sleeps on a word of its own, for ever, when the kernel has refused it the mutex.
            return Some((WaitKind::Futex, address, Holder::Refused));
        }
        // `__lock`, `__count`, `__owner`, `__nusers` and `__kind`. Rust's mutex has the same first
        // word, and always waits with a bit set.
        let is_mutex = self.expected == 2 && address.is_multiple_of(8) && self.word(4) < 1024;
        let looks_so = (self.operation == FUTEX_WAIT || self.has_timeout)
            && self.word(3) > 0
            && is_thread(self.word(2));
        if is_mutex && (in_mutex || looks_so && !in_rwlock) {
            return Some((WaitKind::Mutex, address, holder(self.word(2))));
        }
        if let Some(joined) = self.joined(is_in(&["_join", "join_"]), target) {
            return Some((WaitKind::Join, address, Holder::Thread(joined)));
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
        let writer = if self.word(start) & 3 == 3 { self.word(start + 6) } else { 0 };
        let looks_so = self.word(start + 4) == 0 && self.word(start + 5) == 0 && is_thread(writer);
        if in_rwlock && self.expected & FUTEX_WAITERS != 0 {
            return Some((WaitKind::ReadWriteLock, address, Holder::NotRecorded));
        } else if in_rwlock || looks_so {
            return Some((
                WaitKind::ReadWriteLock,
                address.wrapping_add_signed(4 * start as i64),
                holder(writer),
            ));
        }
        let kinds = [
            (WaitKind::Condition, &["pthread_cond_", "cnd_wait", "cnd_timedwait"][..]),
            (WaitKind::Semaphore, &["sem_wait", "sem_timedwait", "sem_clockwait"]),
            (WaitKind::Barrier, &["pthread_barrier_"]),
        ];
        let kind =
            kinds.into_iter().find(|(_, parts)| is_in(parts)).map_or(WaitKind::Futex, |it| it.0);
        // A condition's waiters are spread over two neighbouring words.
        Some((
            kind,
            if kind == WaitKind::Condition { address & !7 } else { address },
            Holder::NotRecorded,
        ))
    }

    /// A thread is joined on a word of its own structure, which lies at the top of its stack. In
    /// glibc up to 2.42 that word holds its ID. It takes two of these three signs.
    fn joined(&self, is_in_join: bool, target: &Target) -> Option<u32> {
        let mapping = target.mapping_at(ProcessAddress(self.address));
        let stack = mapping.map(|it| &it.range).filter(|it| it.end.0 - self.address < JOIN_REACH);
        let is_joined = |thread: &&Thread| {
            let sp = thread.registers.as_ref().and_then(|it| it.get(target.arch.stack_pointer()));
            let is_on_top =
                stack.zip(sp).is_some_and(|(stack, sp)| stack.contains(&ProcessAddress(sp)));
            let has_id = !self.is_private && [self.expected, self.word(0)] == [thread.inner_tid; 2];
            has_id && (is_on_top || is_in_join) || is_on_top && is_in_join
        };
        target.threads().iter().find(is_joined).map(|thread| thread.tid)
    }

    fn word(&self, index: isize) -> u32 {
        self.words[BEFORE.wrapping_add_signed(index)]
    }
}

/// An arm64 core does not say which call a thread was in. But the kernel has put the thread back
/// on its `svc`, with its arguments, so as to repeat the call.
fn interrupted_call(thread: &Thread, arch: Arch, memory: &dyn Memory) -> Option<SystemCall> {
    const SVC: u32 = 0xd400_0001;
    let registers =
        thread.registers.as_ref().filter(|_| arch == Arch::Arm64 && thread.state.is_none())?;
    let (number, arguments) = (registers.get(8)? as u32, *registers.general.first_chunk()?);
    (memory.read_u32(registers.pc)? == SVC).then_some(SystemCall { number, arguments })
}
