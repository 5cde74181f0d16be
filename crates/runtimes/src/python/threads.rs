//! The list of thread states, for what user space needs to know before a walk.

use std::iter::successors;

use rustc_hash::FxHashSet;

use super::objects::Objects;
use crate::types::python::PYTHON_OWNED_BY_C;

/// The most that is followed of any list, since a damaged one can be a ring.
const MAX_LINKS: usize = 1 << 14;
/// `PyThreadState.cframe` in 3.10.
const CFRAME_3_10: u64 = 48;

impl Objects<'_> {
    /// Whether an interpreter has a thread that refers back to it. A second mapping of the file
    /// has other bytes where the list would start.
    pub fn has_threads(&self) -> bool {
        let owner = self.threads().next().and_then(|it| self.interpreter_of(it));
        owner.is_some_and(|owner| self.interpreters().any(|interpreter| interpreter == owner))
    }

    /// The `pthread_t` of the thread whose innermost call of the evaluation loop `holds` an address.
    pub fn thread_id(&self, holds: impl Fn(u64) -> bool) -> Option<u64> {
        let thread = self.threads().find(|&thread| self.on_stack(thread).is_some_and(&holds))?;
        self.word(thread, self.layout.thread_id)
    }

    /// `sys.modules` of the main interpreter, which is the oldest.
    pub fn main_modules(&self) -> Option<u64> {
        self.modules(self.interpreters().last()?)
    }

    /// The innermost frame of the thread with this state.
    pub fn top_frame(&self, thread: u64) -> Option<u64> {
        let frame = self.link(thread, self.layout.thread_frame)?;
        if self.layout.cframe_previous == 0 {
            Some(frame)
        } else {
            self.link(frame, self.layout.cframe_frame)
        }
    }

    /// The interpreter that a thread's state belongs to.
    pub fn interpreter_of(&self, thread: u64) -> Option<u64> {
        // `interp` follows `next` in every version.
        self.link(thread, self.layout.thread_next + 8)
    }

    /// Something that a thread's innermost call of the loop keeps on the C stack.
    fn on_stack(&self, thread: u64) -> Option<u64> {
        let layout = self.layout;
        match layout.minor_version {
            9 => None,
            10 => self.link(thread, CFRAME_3_10),
            11 | 12 => self.link(thread, layout.thread_frame),
            _ => self.list(self.link(thread, layout.thread_frame), layout.frame_previous).find(
                |&frame| {
                    self.word(frame, layout.frame_owner)
                        .is_some_and(|owner| owner as u8 >= PYTHON_OWNED_BY_C)
                },
            ),
        }
    }

    pub fn interpreters(&self) -> impl Iterator<Item = u64> {
        self.list(self.link(self.layout.interpreters, 0), self.layout.interpreter_next)
    }

    pub fn threads(&self) -> impl Iterator<Item = u64> {
        let first = |interpreter| self.link(interpreter, self.layout.interpreter_threads);
        let of = move |interpreter| self.list(first(interpreter), self.layout.thread_next);
        self.interpreters().flat_map(of).take(MAX_LINKS)
    }

    fn list(&self, first: Option<u64>, next: u64) -> impl Iterator<Item = u64> {
        let mut seen = FxHashSet::default();
        successors(first, move |&item| self.link(item, next))
            .take(MAX_LINKS)
            .take_while(move |&it| seen.insert(it))
    }

    fn link(&self, object: u64, offset: u64) -> Option<u64> {
        self.word(object, offset).filter(|&address| address != 0)
    }
}
