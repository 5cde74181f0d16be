//! The names of Java's threads. The kernel has only their first 15 bytes, and a core has none.

use std::collections::BTreeMap;

use unspool_binary::{Arch, ProcessAddress};
use unspool_target::Memory;

use super::objects::{Class, Objects};
use super::tables::{Field, Tables};

/// A limit for lists that are damaged, and for what is remembered.
const MAX_THREADS: usize = 1 << 15;

/// Where the JVM keeps its `JavaThread`s.
enum List {
    Linked { newest: Field, next: Field },
    Array { list: Field, length: Field, threads: Field },
}

pub struct Threads {
    list: List,
    stack_end: Field,
    stack_size: Field,
    /// It leads to the `java.lang.Thread`, through a handle from JDK 16.
    object: Field,
    has_handle: bool,
    name: u64,
    objects: Objects,
    /// Threads that have been seen, by the ends of their stacks. They may have gone since.
    seen: BTreeMap<u64, u64>,
}

impl Threads {
    pub fn new(tables: &Tables<'_>, release: u32, arch: Arch, memory: &dyn Memory) -> Option<Self> {
        let list = match tables.field("ThreadsSMRSupport::_java_thread_list") {
            Some(list) => List::Array {
                list,
                length: tables.field("ThreadsList::_length")?,
                threads: tables.field("ThreadsList::_threads")?,
            },
            None => List::Linked {
                newest: tables.field("Threads::_thread_list")?,
                next: tables.field("JavaThread::_next")?,
            },
        };
        Some(Self {
            list,
            stack_end: tables.field("JavaThread::_stack_base")?,
            stack_size: tables.field("JavaThread::_stack_size")?,
            object: tables.field("JavaThread::_threadObj")?,
            has_handle: release >= 16,
            name: Class::known("Thread", tables, release, memory)?.offset("name")?,
            objects: Objects::new(tables, release, arch, memory)?,
            seen: BTreeMap::new(),
        })
    }

    /// The name of the thread whose stack holds `sp`. IDs would differ inside a container.
    pub fn name(&mut self, sp: u64, memory: &dyn Memory) -> Option<String> {
        let thread = self.find(sp, memory)?;
        let root = match self.has_handle {
            true => self.object.read(memory, thread)?,
            false => thread.wrapping_add(self.object.at),
        };
        let read = || {
            let name = self.objects.field(memory, self.objects.root(memory, root)?, self.name)?;
            self.objects.text(memory, name)
        };
        // The collector may have moved its parts meanwhile.
        read().filter(|name| !name.is_empty() && Some(name) == read().as_ref())
    }

    fn find(&mut self, sp: u64, memory: &dyn Memory) -> Option<u64> {
        let (all, Self { stack_end, stack_size, seen, .. }) = (self.newest_first(memory)?, self);
        if seen.len() > 2 * all.len() {
            seen.clear();
        }
        // A thread that has gone can leave its old fields behind.
        let likely =
            seen.range(sp..).next().map(|(_, thread)| *thread).filter(|it| all.contains(it));
        likely.into_iter().chain(all).find(|&thread| {
            let end = stack_end.read(memory, thread).unwrap_or(0);
            seen.insert(end, thread);
            end > sp && stack_size.read(memory, thread).is_some_and(|size| end - sp <= size)
        })
    }

    fn newest_first(&self, memory: &dyn Memory) -> Option<Vec<u64>> {
        match &self.list {
            List::Linked { newest, next } => {
                let all = std::iter::successors(newest.value(memory), |&it| next.read(memory, it));
                Some(all.take_while(|&thread| thread != 0).take(MAX_THREADS).collect())
            }
            List::Array { list, length, threads } => {
                let list = list.value(memory)?;
                let mut bytes = vec![0; 8 * MAX_THREADS.min(length.read(memory, list)? as usize)];
                memory.read(ProcessAddress(threads.read(memory, list)?), &mut bytes)?;
                Some(bytes.as_chunks().0.iter().rev().map(|&it| u64::from_le_bytes(it)).collect())
            }
        }
    }
}
