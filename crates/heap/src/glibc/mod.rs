//! glibc's malloc. Its layout is recognized from memory, since vendors backport changes to it.
//!
//! The names of structures and fields are those of `malloc/malloc.c` and `malloc/arena.c`.

mod arena;
mod bins;
mod chunks;
mod heaps;
mod holes;
mod inside;
mod lists;
mod locate;
mod mmapped;
mod parameters;
mod step;
mod tcache;
#[cfg(test)]
mod tests;

use unspool_target::{Backing, Target};

use self::arena::Arena;
use self::chunks::Walker;
pub use self::inside::threads_inside;
use self::lists::{Cached, List};
pub use self::locate::Malloc;
use crate::ranges::{Ranges, Span, span};
use crate::reader::Reader;
use crate::usage::{ArenaUsage, Problem, ProblemKind, Sizes, Tally};

/// A chunk starts with the size of the one before it, and its own. The block follows.
pub const HEADER: u64 = 16;
const MIN_CHUNK: u64 = 32;
const PREV_INUSE: u64 = 1;
const IS_MMAPPED: u64 = 2;
const NON_MAIN_ARENA: u64 = 4;
const FLAGS: u64 = PREV_INUSE | IS_MMAPPED | NON_MAIN_ARENA;

/// Whether `word` can be the size and flags of a chunk that is free, or was.
pub fn is_size_field(word: u64) -> bool {
    word & (8 | IS_MMAPPED) == 0 && (MIN_CHUNK..1 << 32).contains(&word)
}

/// Is given each block in use: its address, its usable size and its first two words.
pub trait Visit: FnMut(u64, u64, [u64; 2]) {}
impl<F: FnMut(u64, u64, [u64; 2])> Visit for F {}

/// All that a walk finds, but for the blocks themselves.
#[derive(Debug, Default)]
pub struct Heap {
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
    /// The tcaches of threads that no longer run. They are malloc's own, so they are no leaks.
    pub lost_tcaches: Vec<u64>,
}

impl Heap {
    pub fn in_use(&self) -> Tally {
        self.arenas.iter().map(|arena| arena.in_use).chain([self.mmapped]).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.mmapped_spans.is_empty() && self.arenas.iter().all(|arena| arena.system == 0)
    }

    fn spans(&self) -> Ranges {
        self.arena_spans.iter().chain(&self.mmapped_spans).cloned().collect()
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
    pub fn walk<T: Default>(
        &self,
        target: &Target,
        mut visit: impl FnMut(&mut T, u64, u64, [u64; 2]),
    ) -> (Heap, T) {
        let reader = Reader::new(target);
        let mut problems = Vec::new();
        let (known, mut lists) = tcache::of_threads(&reader, self, &mut problems);
        let (mut gathered, mut lost, page) = (T::default(), Vec::new(), target.page_size());
        let mut heap = self.walk_with(&reader, lists.clone(), &mut |address, size, head| {
            if tcache::has_size(size, page) && !known.contains(&address) {
                lost.extend(tcache::without_thread(&reader, address).map(|own| (address, own)));
            }
            visit(&mut gathered, address, size, head);
        });
        // Nothing need point to the cache of a thread that is gone, so only a walk finds it.
        if !lost.is_empty() {
            lists.extend(lost.iter().flat_map(|(_, own)| own));
            gathered = T::default();
            heap = self.walk_with(&reader, lists, &mut |address, size, head| {
                visit(&mut gathered, address, size, head);
            });
            heap.lost_tcaches = lost.into_iter().map(|(address, _)| address).collect();
        }
        heap.problems.extend(problems);
        (heap, gathered)
    }

    fn walk_with(&self, reader: &Reader, tcaches: Vec<List>, visit: &mut impl Visit) -> Heap {
        let target = reader.target;
        let main_arena = self.main_arena..self.main_arena + self.layout.size();
        let mut heap = Heap { main_arena, holes: holes::find(target), ..Heap::default() };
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
            let fastbins =
                Cached::follow(target, arena.fastbins(reader), &heap.holes, &mut heap.problems);
            let mut walker = Walker::new(target, arena, [&tcaches, &fastbins], &mut heap);
            match arena.is_main {
                true => heaps::walk_main(reader, &mut walker, parameters.as_ref(), visit),
                false => heaps::walk_thread(reader, &mut walker, visit),
            }
            heap.arenas[index] = walker.finish(reader);
        }
        mmapped::walk(reader, self, parameters.as_ref(), &tcaches, &mut heap, visit);
        heap
    }
}
