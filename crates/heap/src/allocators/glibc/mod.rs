//! glibc's malloc. Its layout is recognized from memory, since vendors backport changes to it.
//!
//! The names of structures and fields are those of `malloc/malloc.c` and `malloc/arena.c`.

mod arena;
mod bins;
mod chunks;
mod fastbins;
mod heaps;
mod inside;
mod links;
mod lists;
mod locate;
mod mmapped;
mod parameters;
mod report;
mod step;
mod tcache;
#[cfg(test)]
mod tests;

use unspool_target::{Backing, Target};

use self::arena::Arena;
use self::chunks::Walker;
use self::fastbins::Notes;
use self::lists::{Cached, List};
use self::locate::Malloc;
use self::report::ArenaUsage;
pub use self::report::empty_fields;
use super::carrier::threads_inside;
use super::{Allocator, Unknown, Walk};
use crate::holes;
use crate::ranges::{Ranges, Span, span};
use crate::reader::Reader;
use crate::usage::{Problem, ProblemKind, Sizes, Tally};
use crate::window::Head;

/// A chunk starts with the size of the one before it, and its own. The block follows.
const HEADER: u64 = 16;
const MIN_CHUNK: u64 = 32;
const PREV_INUSE: u64 = 1;
const IS_MMAPPED: u64 = 2;
const NON_MAIN_ARENA: u64 = 4;
const FLAGS: u64 = PREV_INUSE | IS_MMAPPED | NON_MAIN_ARENA;

pub(super) fn find(target: &Target) -> Vec<Box<dyn Allocator>> {
    let Some(malloc) = Malloc::locate(target) else { return Vec::new() };
    let copy = malloc.has_copy(target).then(|| Box::new(SecondCopy) as Box<dyn Allocator>);
    [Box::new(malloc) as _].into_iter().chain(copy).collect()
}

impl Allocator for Malloc {
    fn name(&self) -> &'static str {
        "glibc"
    }

    fn walk(&self, walk: &mut Walk) -> Result<(), Unknown> {
        let add =
            |found: &mut _, address, size, head: &Head| walk.census.add(found, address, size, head);
        let (mut heap, found) = self.read(walk.target, &walk.taken, add);
        walk.problems.append(&mut heap.problems);
        (walk.usage, walk.found) = (heap.into_usage(self.name()), found);
        if let Some(file) = walk.reader.file(self.main_arena) {
            threads_inside(walk, file, |name| name.is_some_and(inside::is_part_of_malloc));
        }
        Ok(())
    }
}

/// The malloc of a C library that `dlmopen` has loaded once more.
struct SecondCopy;

impl Allocator for SecondCopy {
    fn name(&self) -> &'static str {
        "glibc"
    }

    fn walk(&self, _: &mut Walk) -> Result<(), Unknown> {
        Err(Unknown("a second copy of glibc".to_owned()))
    }
}

/// Is given each block in use: its address, its usable size and its first words.
trait Visit: FnMut(u64, u64, &Head) {}
impl<F: FnMut(u64, u64, &Head)> Visit for F {}

/// All that a walk finds, but for the blocks themselves.
#[derive(Debug, Default)]
struct Heap {
    /// The main arena comes first.
    pub arenas: Vec<ArenaUsage>,
    /// The blocks that have mappings of their own.
    pub mmapped: Tally,
    /// Freed ones that are kept in a tcache.
    pub mmapped_cached: Tally,
    pub sizes: Sizes,
    pub problems: Vec<Problem>,
    /// The memory of the arenas, as far as it was understood.
    pub arena_spans: Vec<Span>,
    pub mmapped_spans: Vec<Span>,
    /// Where the main arena's own record lies.
    pub main_arena: Span,
    /// What a core leaves out.
    holes: Ranges,
    /// The memory of other allocators.
    taken: Ranges,
    /// The tcaches of threads that no longer run. They are malloc's own, so they are no leaks.
    pub lost_tcaches: Vec<u64>,
}

impl Heap {
    pub fn in_use(&self) -> Tally {
        self.arenas.iter().map(|arena| arena.in_use).chain([self.mmapped]).sum()
    }

    fn spans(&self) -> Ranges {
        self.arena_spans.iter().chain(&self.mmapped_spans).cloned().collect()
    }

    /// The memory in which no further chunks can lie.
    fn known(&self) -> Ranges {
        self.spans().spans().chain(self.taken.spans()).collect()
    }

    /// The first part of what has been walked that a core lacks.
    pub fn first_hole(&self) -> Option<Span> {
        self.spans().spans().find_map(|span| self.holes.inside(&span).next())
    }

    /// The memory that no file backs, whether or not a core has it.
    fn anonymous(&self, target: &Target) -> Ranges {
        let mappings = target.mappings().iter().filter(|m| m.backing == Backing::Anonymous);
        mappings.map(span).chain(self.holes.spans()).collect()
    }
}

impl Malloc {
    /// Walks the whole heap of `target`, which must be still. `visit` gathers what it wants of the
    /// blocks in use into a `T`.
    fn read<T: Default>(
        &self,
        target: &Target,
        taken: &Ranges,
        mut visit: impl FnMut(&mut T, u64, u64, &Head),
    ) -> (Heap, T) {
        let reader = Reader::new(target);
        let mut problems = Vec::new();
        let (mut known, mut lists) = tcache::of_threads(&reader, self, &mut problems);
        let (mut is_careful, mut lost_tcaches, page) = (false, Vec::new(), target.page_size());
        loop {
            let (mut gathered, mut lost) = (T::default(), Vec::new());
            let mut visit = |address, size, head: &Head| {
                if tcache::has_size(size, page) && !known.contains(&address) {
                    lost.extend(tcache::without_thread(&reader, address).map(|own| (address, own)));
                }
                visit(&mut gathered, address, size, head);
            };
            match self.walk_with(&reader, taken, lists.clone(), is_careful, &mut visit) {
                None => is_careful = true,
                Some(mut heap) if lost.is_empty() => {
                    heap.problems.extend(problems);
                    return (Heap { lost_tcaches, ..heap }, gathered);
                }
                // Nothing need point to the cache of a thread that is gone, so only a walk finds it.
                Some(_) => {
                    for (address, own) in lost {
                        known.insert(address);
                        lost_tcaches.push(address);
                        lists.extend(own);
                    }
                }
            }
        }
    }

    /// A walk that `is_careful` follows the fastbins first, and reports what is wrong with them. Any
    /// other gives up if they are damaged.
    fn walk_with(
        &self,
        reader: &Reader,
        taken: &Ranges,
        tcaches: Vec<List>,
        is_careful: bool,
        visit: &mut impl Visit,
    ) -> Option<Heap> {
        let target = reader.target;
        let main_arena = self.main_arena..self.main_arena + self.layout.size();
        let (holes, taken) = (holes::find(target), taken.clone());
        let mut heap = Heap { main_arena, holes, taken, ..Heap::default() };
        let arenas = Arena::all(reader, self, &mut heap.problems);
        let parameters = parameters::find(reader, self, arenas.first());
        let tcaches = Cached::follow(target, tcaches, &heap.holes, &mut heap.problems);
        heap.arenas.resize(arenas.len(), ArenaUsage::default());
        // The main arena comes last: it may have to be searched for in what the others leave.
        for (index, arena) in arenas.iter().enumerate().rev() {
            if arena.is_locked {
                let message = format!(
                    "a thread was inside malloc, changing the arena at {:#x}; a few of its blocks \
                     may be wrong",
                    arena.address
                );
                heap.problems.push(ProblemKind::InsideMalloc.at(arena.address, message));
            }
            let lists = arena.fastbins(reader);
            let (fastbins, notes) = match is_careful {
                true => (
                    Cached::follow(target, lists, &heap.holes, &mut heap.problems),
                    Notes::new(target, &[]),
                ),
                false => (Cached::default(), Notes::new(target, &lists)),
            };
            let mut walker = Walker::new(target, arena, [&tcaches, &fastbins], notes, &mut heap);
            match arena.is_main {
                true => heaps::walk_main(reader, &mut walker, parameters.as_ref(), visit),
                false => heaps::walk_thread(reader, &mut walker, visit),
            }
            heap.arenas[index] = walker.finish(reader, visit)?;
        }
        mmapped::walk(reader, self, parameters.as_ref(), &tcaches, &mut heap, visit);
        Some(heap)
    }
}
