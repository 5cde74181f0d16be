//! The fibers that are suspended, and the threads that the M:N scheduler has set aside.
//!
//! Nothing lists the fibers. But their stacks come from a pool, and each has its context on it:
//!
//! ```text
//! a guard page │ the machine stack, growing down │ the VM stack, with its first frame at the end
//! ```

use std::collections::BTreeSet;
use std::iter::successors;

use unspool_target::{Memory, PageCache};
use unspool_unwind::{End, Stack};

use super::File;
use super::layout::Layout;
use super::names::{Names, Top};
use super::objects::Objects;
use super::threads::Context;
use crate::{Parked, Process, Scheduler};

const MAX_FIBERS: usize = 1 << 20;
/// In each of the pool's blocks of stacks, where it points at the pool and at the next block.
const BLOCK_POOL: u64 = 32;
const BLOCK_NEXT: u64 = 40;
/// The size of a VM stack is a multiple of this.
const STACK_UNIT: u64 = 4096;
/// How many words from the start of its machine stack a fiber's first functions keep its context.
const CONTEXT_REACH: u64 = 128;
/// How many words into a thread its first fiber can be.
const ROOT_REACH: u64 = 60;
/// Where a fiber and a thread point at their Ruby objects.
const SELF: u64 = 16;

pub struct Fibers {
    file: File,
    layout: Layout,
    names: Names,
}

impl Fibers {
    pub fn new(file: File, layout: Layout) -> Self {
        Self { names: Names::new(file.clone()), file, layout }
    }

    /// The end of each stack in the pool. That is a hidden variable, at which its blocks point back.
    fn stacks(&self, objects: Objects<'_>) -> Vec<u64> {
        let variables =
            self.file.zeroed_data().flat_map(|it| objects.pointers(it, self.file.span()));
        let blocks = variables.flat_map(|(pool, first)| {
            let blocks = successors(Some(first), move |&block| objects.pointer(block, BLOCK_NEXT));
            blocks.take_while(move |&block| objects.word(block, BLOCK_POOL) == Some(pool))
        });
        let blocks = blocks.take(MAX_FIBERS).filter_map(|block| objects.words(block));
        let ends = blocks.flat_map(|[base, size, stride, count]: [u64; 4]| {
            let is_sound = size < stride && stride.is_multiple_of(STACK_UNIT);
            let numbers = 1..=if is_sound { count } else { 0 };
            numbers.map(move |number| base.wrapping_add(stride.wrapping_mul(number)))
        });
        ends.take(MAX_FIBERS).collect()
    }
}

/// The fiber whose stack ends at `end`, if one uses it.
fn on_stack(objects: Objects<'_>, end: u64) -> Option<Context> {
    // The first frame has only a few values, at the start of the VM stack.
    let values = objects.pointer(end.wrapping_sub(objects.layout.frame_bytes), 8)?;
    let start = values - values % STACK_UNIT;
    let words = (1..=CONTEXT_REACH).filter_map(|it| objects.pointer(start.wrapping_sub(8 * it), 0));
    words.filter_map(|word| objects.context(word)).find(|context| context.stack == (start..end))
}

/// The fiber that a thread runs, and the one that it started with, which uses the thread's stack.
fn of_thread(objects: Objects<'_>, thread: u64) -> Option<Vec<Context>> {
    let current = objects.current_context(thread)?;
    // A fiber holds its context.
    let offset = current.address.wrapping_sub(current.fiber);
    let fields = (0..ROOT_REACH).filter_map(|index| objects.pointer(thread, 8 * index));
    let context = |fiber: u64| {
        let context = objects.context(fiber.wrapping_add(offset));
        context.filter(|context| (context.fiber, context.thread) == (fiber, thread))
    };
    Some(fields.filter_map(context).chain([current]).collect())
}

impl Scheduler for Fibers {
    fn list(&mut self, memory: &dyn Memory) -> Vec<u64> {
        let objects = Objects { layout: &self.layout, memory: &PageCache::new(memory) };
        let first = objects.threads().into_iter().filter_map(|it| of_thread(objects, it)).flatten();
        let pooled = self.stacks(objects).into_iter().filter_map(|end| on_stack(objects, end));
        Vec::from_iter(first.chain(pooled).map(|it| it.address).collect::<BTreeSet<_>>())
    }

    fn read(
        &mut self,
        handle: u64,
        _: &mut Process,
        memory: &dyn Memory,
        _: u64,
    ) -> Option<(Parked, Stack)> {
        let objects = Objects { layout: &self.layout, memory };
        let context = objects.context(handle)?;
        let thread = context.thread;
        let (kind, object, name) = match objects.word(thread, self.layout.thread_context) {
            Some(current) if current != handle => ("fiber", context.fiber, None),
            _ if objects.has_native_thread(thread) => return None,
            _ => ("coroutine", thread, objects.thread_name(thread)),
        };
        let id = objects.pointer(object, SELF).unwrap_or(object);
        let (frames, mut result) = objects.frames(&context);
        let calls = self.names.calls(&frames, Top::After, objects, &mut result);
        let end = result.map_or_else(End::Incomplete, |()| End::Complete);
        let stack = Stack::of_scripts(calls.into_iter().map(|call| call.script), end);
        Some((Parked { kind, id, name, state: Some("suspended".into()) }, stack))
    }
}
