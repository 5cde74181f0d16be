//! Tasks and actors, as `stdlib/public/Concurrency` lays them out.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::names::kind;
use super::runtime::{self, concurrency_variable};
use super::{Error, Names, Object};
use crate::code::Code;
use crate::reader::Reader;
use crate::tls::StaticArea;
use crate::usage::Hex;

/// Offsets in `AsyncTask`, which starts as a `Job`.
mod task {
    pub const NEXT_JOB: u64 = 16;
    pub const JOB_FLAGS: u64 = 32;
    pub const ID: u64 = 36;
    pub const RESUME: u64 = 56;
    pub const CONTEXT: u64 = 64;
    pub const STATUS: u64 = 96;
    pub const RECORDS: u64 = 104;
    pub const FIRST_SLAB: u64 = 120;
    pub const HIGH_ID: u64 = 144;
    /// A child task goes on with its parent and its next sibling.
    pub const SIZE: u64 = 192;
}

/// Offsets in `DefaultActorImpl`.
mod actor {
    pub const IS_REMOTE: u64 = 16;
    pub const STATUS: u64 = 32;
    pub const FIRST_JOB: u64 = 40;
}

const JOB_FLAGS: [(u32, &str); 4] =
    [(24, "childTask"), (25, "future"), (26, "groupChildTask"), (28, "asyncLetTask")];
const STATUS_FLAGS: [(u32, &str); 6] = [
    (8, "cancelled"),
    (9, "statusRecordLocked"),
    (10, "escalated"),
    (11, "running"),
    (12, "enqueued"),
    (13, "complete"),
];
const ACTOR_STATES: [&str; 4] = ["idle", "scheduled", "running", "zombie"];
/// The kinds of status record that lead to children: of `async let`, and of a group.
const CHILD_RECORDS: [u8; 2] = [1, 2];
const SLAB_HEADER: u64 = 32;

#[derive(Debug, Default, Serialize)]
pub struct Concurrency {
    /// In order of ID.
    pub tasks: Vec<Task>,
    pub actors: Vec<Actor>,
}

#[derive(Debug, Serialize)]
pub struct Task {
    pub address: Hex,
    pub id: u64,
    pub flags: Vec<&'static str>,
    pub enqueue_priority: u8,
    pub max_priority: u8,
    /// The thread that is running it.
    pub thread: Option<u32>,
    pub parent: Option<Hex>,
    pub children: Vec<Hex>,
    pub resume_function: Code,
    /// Innermost first. A running task has none: its latest context is in a register.
    pub async_backtrace: Vec<Code>,
    pub allocator_bytes: u64,
    pub allocator_slabs: usize,
}

#[derive(Debug, Serialize)]
pub struct Actor {
    pub address: Hex,
    pub r#type: Option<String>,
    pub state: &'static str,
    pub flags: Vec<&'static str>,
    pub max_priority: u8,
    pub jobs: Vec<Hex>,
}

struct Runtime<'a> {
    reader: &'a Reader<'a>,
    task_size: u64,
    /// Functions that only start a task, and that only end a wait for another.
    starters: [Option<u64>; 2],
    waiters: [Option<u64>; 2],
}

pub fn read(reader: &Reader, objects: &[Object]) -> Result<Concurrency, Error> {
    let variables = StaticArea::of(reader.target);
    let value = |name| reader.word(concurrency_variable(reader, name)?);
    let version = concurrency_variable(reader, "internal_layout_version");
    if let Some(version @ 2..) = version.and_then(|at| reader.u32(at)) {
        return Err(Error::UnknownRuntime(format!("its tasks have layout {version}")));
    }
    let runtime = Runtime {
        reader,
        task_size: value("asyncTaskSize").map_or(task::SIZE, |size| size.min(4096)),
        starters: ["non_future_adapter", "future_adapter"].map(value),
        waiters: ["task_wait_throwing_resume_adapter", "task_future_wait_resume_adapter"]
            .map(value),
    };

    // The task of an `async let` lies inside its parent's memory, and not in a block of its own.
    let in_heap = objects.iter().map(|object| object.address).filter(|&at| runtime.is_task(at));
    let mut pending: Vec<_> = in_heap.collect();
    let mut tasks = BTreeMap::new();
    while let Some(address) = pending.pop() {
        if let Some(task) = runtime.task(address).filter(|_| !tasks.contains_key(&address)) {
            pending.extend(task.children.iter().map(|child| child.0));
            tasks.insert(address, task);
        }
    }
    let is_sound = |task: &&Task| reader.mapping(task.resume_function.address.0).is_some();
    runtime::check_records("tasks", tasks.values().filter(is_sound).count(), tasks.len())?;

    // A thread keeps its current task in a thread-local variable.
    for thread in reader.target.threads() {
        let Some(registers) = &thread.registers else { continue };
        for slot in variables.around(reader, registers.thread_pointer.0).step_by(8) {
            let task = reader.pointer(slot).and_then(|address| tasks.get_mut(&address));
            if let Some(task) = task.filter(|task| task.flags.contains(&"running")) {
                task.thread = Some(thread.tid);
            }
        }
    }
    let mut tasks: Vec<_> = tasks.into_values().collect();
    tasks.sort_by_key(|task| task.id);
    let mut names = Names::new(reader);
    let actors = objects.iter().filter_map(|object| runtime.actor(object, &mut names)).collect();
    Ok(Concurrency { tasks, actors })
}

fn flags(word: u32, names: &[(u32, &'static str)]) -> impl Iterator<Item = &'static str> {
    names.iter().filter(move |(bit, _)| word >> bit & 1 == 1).map(|(_, name)| *name)
}

impl Runtime<'_> {
    fn is_task(&self, address: u64) -> bool {
        self.reader.pointer(address).and_then(|at| self.reader.word(at)) == Some(kind::TASK)
    }

    /// The list that starts at the pointer at `head`, up to any loop. Links may have flags.
    fn list(&self, head: u64, link: u64) -> impl Iterator<Item = u64> {
        let follow = |at| self.reader.pointer(at).map(|next| next & !3);
        let mut seen = FxHashSet::default();
        let all = std::iter::successors(follow(head), move |item| follow(item + link));
        all.take_while(move |&item| seen.insert(item))
    }

    fn task(&self, at: u64) -> Option<Task> {
        let reader = self.reader;
        let (job, status) = (reader.u32(at + task::JOB_FLAGS)?, reader.u32(at + task::STATUS)?);
        let flags: Vec<_> = flags(job, &JOB_FLAGS).chain(flags(status, &STATUS_FLAGS)).collect();
        let parent = reader.pointer(at + self.task_size).filter(|_| flags.contains(&"childTask"));
        // A finished task has given back its contexts, its records and its allocator.
        let is_complete = flags.contains(&"complete");
        let list = |offset, link| self.list(at + offset, link).take_while(move |_| !is_complete);
        let has_children = |record: &u64| {
            reader.bytes(*record).is_some_and(|[kind]| CHILD_RECORDS.contains(&kind))
        };
        let children = list(task::RECORDS, 8).filter(has_children).flat_map(|record| {
            self.list(record + 16, self.task_size + 8).take_while(|&child| self.is_task(child))
        });
        let contexts = list(task::CONTEXT, 0).take_while(|_| !flags.contains(&"running"));
        let slabs: Vec<_> = list(task::FIRST_SLAB, 8).map_while(|at| reader.u32(at + 16)).collect();
        let [low, high] = [task::ID, task::HIGH_ID].map(|id| reader.u32(at + id).map(u64::from));
        Some(Task {
            address: Hex(at),
            id: high? << 32 | low?,
            enqueue_priority: (job >> 8) as u8,
            max_priority: status as u8,
            thread: None,
            parent: parent.filter(|&parent| self.is_task(parent)).map(Hex),
            children: children.map(Hex).collect(),
            resume_function: Code::at(self.resume_function(at, is_complete)?),
            async_backtrace: contexts.map_while(|c| reader.word(c + 8)).map(Code::at).collect(),
            allocator_bytes: slabs.iter().map(|&size| u64::from(size) + SLAB_HEADER).sum(),
            allocator_slabs: slabs.len(),
            flags,
        })
    }

    /// Where the task goes on, past the runtime's adapters.
    fn resume_function(&self, task: u64, is_complete: bool) -> Option<u64> {
        let resume = self.reader.word(task + task::RESUME)?;
        match self.reader.pointer(task + task::CONTEXT).filter(|_| !is_complete) {
            // The entry point is in a prefix of the first context.
            Some(context) if self.starters.contains(&Some(resume)) => {
                self.reader.word(context - 24)
            }
            Some(context) if self.waiters.contains(&Some(resume)) => self.reader.word(context + 8),
            _ => Some(resume),
        }
    }

    fn actor(&self, object: &Object, names: &mut Names) -> Option<Actor> {
        let class = names.class(object.metadata).filter(|class| class.is_actor())?;
        let at = object.address;
        let mut actor = Actor {
            address: Hex(at),
            r#type: names.of_type(object.metadata),
            state: "custom-executor",
            flags: Vec::new(),
            max_priority: 0,
            jobs: Vec::new(),
        };
        if class.is_default_actor() {
            let status = self.reader.u32(at + actor::STATUS)?;
            let [is_remote] = self.reader.bytes(at + actor::IS_REMOTE)?;
            actor.state = ACTOR_STATES.get(status as usize & 7).unwrap_or(&"unknown");
            actor.flags.extend(flags(status, &[(4, "priorityEscalated")]));
            actor.flags.extend((is_remote == 1).then_some("distributedRemote"));
            actor.max_priority = (status >> 8) as u8;
            if actor.state != "idle" {
                actor.jobs = self.list(at + actor::FIRST_JOB, task::NEXT_JOB).map(Hex).collect();
            }
        }
        Some(actor)
    }
}
