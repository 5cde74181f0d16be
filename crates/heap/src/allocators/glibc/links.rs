//! Telling malloc's leftovers from the program's pointers.
//!
//! malloc does not clear a block that it hands out again, so the links that it had as a free chunk
//! stay until the program overwrites them. They point to chunks, and a chunk starts in the last
//! word of the block before it. So each would keep a neighbour alive.

use super::{HEADER, Heap, IS_MMAPPED, MIN_CHUNK};
use crate::allocators::Leftovers;
use crate::census::Block;
use crate::ranges::Ranges;
use crate::reader::Reader;

#[derive(Debug)]
pub struct Links {
    memory: Ranges,
    /// The arenas' own records, in which lists of free chunks start and end.
    bins: Ranges,
}

impl Links {
    pub fn new(heap: &Heap) -> Self {
        let size = heap.main_arena.end - heap.main_arena.start;
        let bins = heap.arenas.iter().map(|arena| arena.address.0..arena.address.0 + size);
        Self { memory: heap.arena_spans.iter().cloned().collect(), bins: bins.collect() }
    }
}

impl Leftovers for Links {
    fn is_stale(&self, reader: &Reader, at: u64, holder: &Block, word: u64, to: &Block) -> bool {
        if self.memory.around(at).is_none() || self.memory.around(word).is_none() {
            return false;
        }
        if at == holder.address && is_mangled_link(reader, word, holder) {
            return true;
        }
        if !word.is_multiple_of(16) || !follows_header(reader, at) {
            return false;
        }
        match word + 8 == to.span().end {
            // A base class can be nothing but the address of its vtable.
            true => reader.pointer(word).is_none_or(|at| reader.file(at).is_none()),
            // The chunk has been merged since, so only the other link of the pair can tell.
            false => reader.word(at ^ 8).is_some_and(|to| self.bins.around(to).is_some()),
        }
    }
}

/// A chunk has at most four links. One that was merged leaves its header before them.
fn follows_header(reader: &Reader, at: u64) -> bool {
    let is_size = |word: u64| word & (8 | IS_MMAPPED) == 0 && (MIN_CHUNK..1 << 32).contains(&word);
    [8, 24].into_iter().any(|back| reader.word((at & !15) - back).is_some_and(is_size))
}

/// Safe-linking flips few bits of a low address, so the result can lie in the heap too. The link
/// led to a block of the same size in a tcache, or to such a chunk in a fastbin.
fn is_mangled_link(reader: &Reader, word: u64, holder: &Block) -> bool {
    let next = word ^ (holder.address >> 12);
    let has_same_size = |block: u64| {
        reader.word(block.wrapping_sub(8)).is_some_and(|field| field & !7 == holder.size() + 8)
    };
    next.is_multiple_of(16) && (has_same_size(next) || has_same_size(next.wrapping_add(HEADER)))
}
