//! What Python knows of its threads: their names, their exceptions, and which holds the GIL.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_unwind::Frame;

use super::layout::Layout;
use super::objects::Objects;
use crate::{Exception, GlobalLock};

/// The most threads that are remembered at a time.
const MAX_THREADS: usize = 1 << 16;
/// How many words into the runtime's state, or an interpreter's, the GIL or the pointer to it can be.
const GIL_REACH: u64 = 64;
/// `_gil_runtime_state` from its `interval` on: four words, and two conditions with their mutexes.
const GIL_BYTES: u64 = 32 + 4 * 48;

/// The threads of one process.
#[derive(Default)]
pub struct Threads {
    /// The state of each thread that has been walked, by the SP of its outermost frame.
    states: FxHashMap<u64, u64>,
    /// `sys.modules`, once that has been found.
    modules: Option<u64>,
    /// `threading._active`, once that has been imported.
    active: Option<u64>,
    /// What that held when it was last read: each `Thread`, by its `pthread_t`.
    objects: FxHashMap<u64, u64>,
    /// Each interpreter's GIL.
    locks: FxHashMap<u64, u64>,
}

impl Threads {
    /// Notes that the thread with these `native` frames has this `state`.
    pub fn note(&mut self, native: &[Frame], state: u64) {
        if self.states.len() >= MAX_THREADS {
            self.states.clear();
        }
        let root = native.iter().rev().find_map(|frame| frame.sp());
        self.states.extend(root.map(|sp| (sp.0, state)));
    }

    pub fn state(&self, sp: u64) -> Option<u64> {
        self.states.get(&sp).copied().filter(|&state| state != 0)
    }

    /// `threading.current_thread().name`.
    pub fn name(&mut self, state: u64, objects: Objects<'_>) -> Option<String> {
        let id = objects.word(state, objects.layout.thread_id)?;
        self.modules = self.modules.or_else(|| objects.main_modules());
        self.active = self.active.or_else(|| objects.global(self.modules?, "threading", "_active"));
        // A new thread can take the ID of one that has ended, so the table is always asked.
        let items = objects.items(self.active?, MAX_THREADS as u64)?;
        let known = self.objects.get(&id).filter(|known| items.iter().any(|(_, it)| it == *known));
        let has_id = |&&thread: &&u64| {
            objects.attribute(thread, "_ident").and_then(|it| objects.integer(it))
                == Some(id.into())
        };
        if known.filter(has_id).is_none() {
            let keyed = |&(key, thread)| Some((objects.integer(key)?.try_into().ok()?, thread));
            self.objects = items.iter().filter_map(keyed).collect();
        }
        let name = objects.text(objects.attribute(*self.objects.get(&id)?, "_name")?);
        // That is what it calls a thread which C code has started, and may have named better.
        name.filter(|name| !name.starts_with("Dummy-"))
    }

    /// The GIL of the thread's interpreter. A free-threaded build has none, unless it has turned it on.
    pub fn lock(&mut self, state: u64, objects: Objects<'_>) -> Option<GlobalLock> {
        let interpreter = objects.interpreter_of(state)?;
        if let Entry::Vacant(entry) = self.locks.entry(interpreter) {
            entry.insert(find_lock(interpreter, objects)?);
        }
        let gil = self.locks[&interpreter];
        let owner =
            objects.word(gil, 8).filter(|_| objects.word(gil, 16).is_some_and(|it| it as u32 == 1));
        // From 3.11, `native_thread_id` follows `thread_id`.
        let id = |owner| objects.word(owner, objects.layout.thread_id + 8)?.try_into().ok();
        let holder = owner.filter(|_| objects.layout.minor_version >= 11).and_then(id);
        Some(GlobalLock { addresses: gil..gil + GIL_BYTES, is_held: owner == Some(state), holder })
    }
}

/// Its place changes between releases and builds, so it is known by its first three fields: the
/// interval in microseconds, the thread that last held it, and whether it is locked.
fn find_lock(interpreter: u64, objects: Objects<'_>) -> Option<u64> {
    let threads: FxHashSet<_> = objects.threads().collect();
    let is_lock = |&at: &u64| match objects.words(at, 3).as_deref() {
        Some(&[1..=0xffff_ffff, holder, locked]) => locked as u32 <= 1 && threads.contains(&holder),
        _ => false,
    };
    let from = |start: u64| (0..GIL_REACH).map(move |index| start.wrapping_add(8 * index));
    if objects.layout.minor_version <= 11 {
        return from(objects.layout.interpreters).find(is_lock);
    }
    // A free-threaded build starts the structure with one more field.
    let skipped = if objects.layout.is_free_threaded() { 8 } else { 0 };
    from(interpreter)
        .filter_map(|at| Some(objects.word(at, 0)?.wrapping_add(skipped)))
        .find(is_lock)
}

/// The exception that a thread is raising or handling, or else the one that ended the program.
pub fn exception(state: u64, objects: Objects<'_>) -> Option<Exception> {
    let Layout { thread_id, thread_frame, minor_version, .. } = *objects.layout;
    // `exc_info` is this far before the thread's ID, after the exception that is being raised.
    let handled = thread_id - 32;
    let raised =
        (thread_frame..handled).step_by(8).filter_map(|offset| objects.word(state, offset));
    let value = if minor_version <= 10 { 8 } else { 0 };
    let handled = objects.word(state, handled).and_then(|it| objects.word(it, value));
    raised.chain(handled).find_map(|it| objects.exception(it)).or_else(|| {
        objects.exception(objects.global(objects.main_modules()?, "sys", "last_value")?)
    })
}
