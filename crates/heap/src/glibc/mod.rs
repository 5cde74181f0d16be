//! glibc's malloc. Its layout is recognized from memory, since vendors backport changes to it.
//!
//! The names of structures and fields are those of `malloc/malloc.c` and `malloc/arena.c`.

mod arena;
mod bins;
mod chunks;
mod heaps;
mod inside;
mod lists;
mod locate;
mod mmapped;
mod parameters;
mod tcache;

use unspool_target::Target;

use self::arena::Arena;
use self::chunks::Walker;
pub use self::inside::threads_inside;
use self::lists::Cached;
pub use self::locate::Malloc;
use crate::ranges::{Ranges, Span};
use crate::reader::Reader;
use crate::usage::{ArenaUsage, Problem, ProblemKind, Sizes, Tally};

/// A chunk starts with the size of the one before it, and its own. The block follows.
const HEADER: u64 = 16;
const MIN_CHUNK: u64 = 32;
const PREV_INUSE: u64 = 1;
const IS_MMAPPED: u64 = 2;
const NON_MAIN_ARENA: u64 = 4;
const FLAGS: u64 = PREV_INUSE | IS_MMAPPED | NON_MAIN_ARENA;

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
    pub sizes: Sizes,
    pub problems: Vec<Problem>,
    /// The memory of the arenas, as far as it was understood.
    pub arena_spans: Vec<Span>,
    pub mmapped_spans: Vec<Span>,
    /// Where the main arena's own record lies.
    pub main_arena: Span,
}

impl Heap {
    pub fn in_use(&self) -> Tally {
        self.arenas.iter().map(|arena| arena.in_use).chain([self.mmapped]).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.mmapped.blocks == 0 && self.arenas.iter().all(|arena| arena.system == 0)
    }

    fn spans(&self) -> Ranges {
        self.arena_spans.iter().chain(&self.mmapped_spans).cloned().collect()
    }
}

impl Malloc {
    /// Walks the whole heap of `target`, which must be still.
    pub fn walk(&self, target: &Target, mut visit: impl Visit) -> Heap {
        let reader = Reader::new(target);
        let main_arena = self.main_arena..self.main_arena + self.layout.size();
        let mut heap = Heap { main_arena, ..Heap::default() };
        let arenas = Arena::all(&reader, self, &mut heap.problems);
        let parameters = parameters::find(&reader, self, arenas.first());
        let tcaches = tcache::lists(&reader, self, &mut heap.problems);
        let tcaches = Cached::follow(target, tcaches, &mut heap.problems);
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
            let fastbins = Cached::follow(target, arena.fastbins(&reader), &mut heap.problems);
            let mut walker = Walker::new(target, arena, [&tcaches, &fastbins], &mut heap);
            match arena.is_main {
                true => heaps::walk_main(&reader, &mut walker, parameters.as_ref(), &mut visit),
                false => heaps::walk_thread(&reader, &mut walker, &mut visit),
            }
            heap.arenas[index] = walker.finish(&reader);
        }
        mmapped::walk(&reader, parameters.as_ref(), &mut heap, &mut visit);
        heap
    }
}
