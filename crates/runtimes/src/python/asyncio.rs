//! The suspended tasks of `asyncio`, from 3.11. uvloop's are the same objects.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_profile::Kind;
use unspool_target::{Memory, PageCache};
use unspool_unwind::{AddressSpace, FunctionCache, Script, Stack};
use zerocopy::FromBytes;

use super::code::Code;
use super::frames::Progress;
use super::layout::Layout;
use super::objects::Objects;
use crate::{Locals, Parked, Process, Scheduler};

const MAX_TASKS: u64 = 1 << 22;
/// Set in a handle that is a weak reference to a task.
const IS_WEAK: u64 = 1;

/// The functions of `asyncio` that wait for the tasks in one of their variables.
const GATHERERS: [&str; 4] = ["wait_for", "_wait", "TaskGroup.__aexit__", "TaskGroup._aexit"];

pub struct Tasks {
    layout: Layout,
    lists: Option<Lists>,
    /// The `WeakSet` of `asyncio.tasks`, once that has been imported.
    registry: Option<u64>,
    /// For each type of task, where it has its context. None for one that is written in Python.
    contexts: FxHashMap<u64, Option<u64>>,
    codes: FunctionCache<Code>,
    /// For each task that has been read since they were listed: the future that it waits for, and
    /// its innermost frame if that is one of [`GATHERERS`].
    waits: FxHashMap<u64, (u64, Option<u64>)>,
}

/// From 3.14, the tasks that are written in C are on linked lists. These are the offsets of a
/// task's node, and of the heads in an interpreter's state and in a thread's.
#[derive(Clone, Copy)]
struct Lists {
    node: u64,
    of_interpreter: u64,
    of_thread: u64,
}

struct Task {
    address: u64,
    /// The future that it waits for.
    waiter: Option<u64>,
    coroutine: u64,
    name: u64,
}

impl Tasks {
    pub fn new(layout: Layout, space: &AddressSpace) -> Self {
        let mut files = space.regions().iter().filter_map(|it| it.in_module(it.range.start));
        let lists = files.find_map(|(module, _)| {
            // `_Py_AsyncioModuleDebugOffsets`: seven words for a task, two for an interpreter, four for a thread.
            let (words, _) =
                <[u64; 13]>::read_from_prefix(&module.elf().section(".AsyncioDebug")?.data).ok()?;
            Some(Lists { node: words[6], of_interpreter: words[8], of_thread: words[12] })
        });
        let (contexts, codes, waits) = Default::default();
        Self { layout, lists, registry: None, contexts, codes, waits }
    }

    fn task(&mut self, handle: u64, memory: &dyn Memory) -> Option<Task> {
        let objects = Objects { layout: &self.layout, memory };
        let address =
            if handle & IS_WEAK == 0 { handle } else { objects.pointer(handle & !IS_WEAK, 0)? };
        let class = objects.class(address)?;
        if let Entry::Vacant(entry) = self.contexts.entry(class) {
            let context = match objects.base_called(class, "_asyncio.Task") {
                // Releases move these fields, but the context is always the last of the four.
                Some(base) => {
                    Some((0..objects.size(base)?.min(512) / 8).rev().map(|index| 8 * index).find(
                        |&offset| {
                            let name =
                                objects.word(address, offset).and_then(|it| objects.type_name(it));
                            name.is_some_and(|name| name == "_contextvars.Context")
                        },
                    )?)
                }
                None => None,
            };
            entry.insert(context);
        }
        let [waiter, coroutine, name] = match self.contexts[&class] {
            Some(context) => {
                [24, 16, 8].map(|before| objects.word(address, context.wrapping_sub(before)))
            }
            None => ["_fut_waiter", "_coro", "_name"].map(|name| objects.attribute(address, name)),
        };
        let waiter =
            waiter.filter(|&it| objects.type_name(it).is_some_and(|name| name != "NoneType"));
        Some(Task { address, waiter, coroutine: coroutine?, name: name? })
    }
}

/// The nodes of a ring that may be changing. After one that has left it, this goes back a step.
fn nodes(objects: Objects<'_>, head: u64) -> Vec<u64> {
    let (mut found, mut seen, mut trail) = (Vec::new(), FxHashSet::default(), vec![head]);
    for _ in 0..MAX_TASKS {
        let Some(&last) = trail.last() else { break };
        match objects.word(last, 0).filter(|&next| objects.word(next, 8) == Some(last)) {
            Some(next) if next == head => break,
            Some(next) if seen.insert(next) => {
                found.push(next);
                trail.push(next);
            }
            // It has been here before, by way of a node that was just leaving.
            Some(next) if seen.insert(!next) => trail.push(next),
            _ => drop(trail.pop()),
        }
    }
    found
}

impl Scheduler for Tasks {
    fn has_tasks(&self) -> bool {
        true
    }

    fn list(&mut self, memory: &dyn Memory) -> Vec<u64> {
        let objects = Objects { layout: &self.layout, memory };
        let cached = Objects { memory: &PageCache::new(memory), ..objects };
        self.registry = self.registry.or_else(|| {
            let name =
                if self.layout.minor_version == 11 { "_all_tasks" } else { "_scheduled_tasks" };
            cached.global(cached.main_modules()?, "asyncio.tasks", name)
        });
        let weak =
            self.registry.and_then(|it| cached.members(cached.attribute(it, "data")?, MAX_TASKS));
        let mut handles: Vec<_> = weak.into_iter().flatten().map(|it| it | IS_WEAK).collect();
        if let Some(Lists { node, of_interpreter, of_thread }) = self.lists {
            let heads = objects.interpreters().map(|it| it.wrapping_add(of_interpreter));
            let heads = heads.chain(objects.threads().map(|it| it.wrapping_add(of_thread)));
            handles.extend(
                heads.flat_map(|head| nodes(objects, head)).map(|it| it.wrapping_sub(node)),
            );
        }
        // Neighbours in memory share the pages that have to be read.
        handles.sort_unstable();
        self.waits.clear();
        handles
    }

    fn read(
        &mut self,
        handle: u64,
        _: &mut Process,
        memory: &dyn Memory,
        _: u64,
    ) -> Option<(Parked, Stack)> {
        let Task { address, waiter, coroutine, name } = self.task(handle, memory)?;
        let objects = Objects { layout: &self.layout, memory };
        let generator = objects.generator(coroutine);
        let state = match (generator.map(|it| objects.progress(it)), waiter) {
            (Some(Some(Progress::NotStarted)), _) => "not started",
            (Some(Some(Progress::Suspended)), None) => "ready",
            (Some(Some(Progress::Suspended)) | None, Some(_)) => "suspended",
            _ => return None,
        };
        // Cython's coroutines have no frames.
        let (frames, opaque) = generator
            .map_or_else(|| (Vec::new(), objects.type_name(coroutine)), |it| objects.awaits(it));
        let mut stack = objects.stack(&frames, &mut self.codes);
        let gathers = stack.scripts.first().is_some_and(|(_, it)| {
            GATHERERS.contains(&&*it.function)
                && it.file.as_ref().is_some_and(|file| file.contains("/asyncio/"))
        });
        self.waits
            .extend(waiter.map(|it| (handle, (it, frames.first().copied().filter(|_| gathers)))));
        if let Some(class) = opaque {
            let function = format!("[inside {class}]").into();
            stack.scripts.insert(0, (0, Script { function, ..Script::unknown(Kind::Python) }));
        }
        // From 3.12, a task keeps only its number until its name is asked for.
        let name = objects.text(name).or_else(|| Some(format!("Task-{}", objects.integer(name)?)));
        Some((Parked { kind: "task", id: address, name, state: Some(state.into()) }, stack))
    }

    /// A task waits for one future. That can be a task, or stand for the tasks that `gather`,
    /// `shield`, `wait`, `wait_for` or a `TaskGroup` was given.
    fn awaited(&mut self, handle: u64, memory: &dyn Memory) -> Vec<u64> {
        let Some(&(waiter, gatherer)) = self.waits.get(&handle) else { return Vec::new() };
        let objects = Objects { layout: &self.layout, memory };
        let in_frame = gatherer.and_then(|frame| {
            let in_group = || objects.attribute(objects.local(frame, "self")?, "_tasks");
            let several = objects.local(frame, "fs").or_else(in_group);
            several
                .and_then(|it| objects.members(it, MAX_TASKS))
                .or_else(|| Some(vec![objects.local(frame, "fut")?]))
        });
        let (mut futures, mut seen) =
            (in_frame.unwrap_or_else(|| vec![waiter]), FxHashSet::default());
        while let Some(future) = futures.pop() {
            if seen.insert(future) {
                futures.extend(behind(objects, future).unwrap_or_default());
            }
        }
        seen.into_iter().collect()
    }

    fn locals(&mut self, handle: u64, memory: &dyn Memory) -> Locals {
        let coroutine = self.task(handle, memory).map(|task| task.coroutine);
        let objects = Objects { layout: &self.layout, memory };
        let frames = coroutine.and_then(|it| objects.generator(it)).map(|it| objects.awaits(it).0);
        objects.locals(&frames.unwrap_or_default(), &mut self.codes)
    }
}

/// The futures that `gather` or `shield` has made `future` stand for.
fn behind(objects: Objects<'_>, future: u64) -> Option<Vec<u64>> {
    /// In a future, and in a function.
    const FIRST_CALLBACK: u64 = 8;
    const NAME: u64 = 16;
    const CLOSURE: u64 = 56;
    match &*objects.type_name(future)? {
        "_GatheringFuture" => objects.members(objects.attribute(future, "_children")?, MAX_TASKS),
        "_asyncio.Future" => {
            let callback = objects
                .pointer(future, FIRST_CALLBACK)
                .filter(|&it| objects.type_name(it).is_some_and(|it| it == "function"))?;
            objects
                .text(objects.pointer(callback, NAME)?)
                .filter(|name| name == "_outer_done_callback")?;
            let cells = objects.members(objects.pointer(callback, CLOSURE)?, 8)?;
            Some(cells.into_iter().filter_map(|cell| objects.pointer(cell, 0)).collect())
        }
        _ => None,
    }
}
