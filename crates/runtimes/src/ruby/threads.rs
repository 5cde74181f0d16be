//! The VM's threads, found as `threads.h` finds them, and the fibers that they run.

use std::iter::successors;
use std::ops::Range;

use super::objects::Objects;
use crate::types::ruby::{RUBY_MAX_LINKS, RUBY_VM_MAIN_THREAD, RUBY_VM_RACTORS};

/// Where a thread points at the VM.
const THREAD_VM: u64 = 32;
/// In the first word of an object.
const FROZEN: u64 = 1 << 11;

/// A fiber's `rb_execution_context_t`. Each thread starts with a fiber of its own.
pub struct Context {
    pub address: u64,
    /// Its VM stack, and the innermost control frame on that.
    pub stack: Range<u64>,
    pub top: u64,
    /// Its innermost `rb_vm_tag`, which lies on its machine stack.
    pub tag: u64,
    pub fiber: u64,
    pub thread: u64,
}

impl Objects<'_> {
    /// The threads of every Ractor.
    pub fn threads(&self) -> Vec<u64> {
        let ring = |head| {
            let next = move |&link: &u64| self.pointer(link, 0).filter(|&next| next != head);
            successors(next(&head), next)
        };
        let all = || {
            let vm = self.pointer(self.layout.vm, 0)?;
            let ractors = vm.wrapping_add(RUBY_VM_RACTORS.into());
            let head = self.word(self.word(vm, RUBY_VM_MAIN_THREAD.into())?, 8)?;
            let to_threads = head.wrapping_sub(self.word(ractors, 0)?);
            let ractors = ring(ractors).take(RUBY_MAX_LINKS as usize);
            let threads = ractors.flat_map(|ractor| ring(ractor.wrapping_add(to_threads)));
            Some(threads.take(RUBY_MAX_LINKS as usize).collect())
        };
        all().unwrap_or_default()
    }

    /// What is at `address`, if that is the context of a fiber that has started and not ended.
    pub fn context(&self, address: u64) -> Option<Context> {
        let [stack, size, top, tag, _, fiber, thread] = self.words(address)?;
        let stack = stack..stack.checked_add(size.checked_mul(8)?)?;
        (stack.contains(&top)
            && self.word(thread, THREAD_VM)? == self.pointer(self.layout.vm, 0)?)
        .then_some(Context { address, stack, top, tag, fiber, thread })
    }

    /// The context of the fiber that `thread` runs.
    pub fn current_context(&self, thread: u64) -> Option<Context> {
        self.context(self.word(thread, self.layout.thread_context)?)
    }

    /// Whether a thread of the kernel's runs `thread`. Under the M:N scheduler, most have none.
    pub fn has_native_thread(&self, thread: u64) -> bool {
        let offset = self.layout.thread_native;
        offset == 0 || self.pointer(thread, offset).is_some()
    }

    /// `Thread#name`. It follows a mutex, and a patch release has moved it by a word. Nothing else
    /// near it is a frozen string.
    pub fn thread_name(&self, thread: u64) -> Option<String> {
        let lowest = match self.layout.version {
            301 => 352,
            302 => 304,
            303 => 432,
            _ => 448,
        };
        (lowest..=lowest + 16).step_by(8).find_map(|offset| {
            let name = self.pointer(thread, offset)?;
            self.string(name).filter(|_| self.word(name, 0).is_some_and(|it| it & FROZEN != 0))
        })
    }
}
