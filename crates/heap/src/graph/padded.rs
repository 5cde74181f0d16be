//! The addresses of aligned blocks, where an allocator keeps no record of them.
//!
//! To align a block, mimalloc takes a larger one and hands out an address inside it. Only the program
//! knows that address. So a block counts as aligned if something points to the first multiple of a
//! power of two in it, and nothing points to its start.

use super::{Index, roots, stacks};
use crate::allocators::Heap;
use crate::census::Block;
use crate::ranges::{Ranges, Span, touched};
use crate::reader::Reader;
use crate::window::Window;

/// Moves the start of each such block to the address that the program has.
pub fn resolve(reader: &Reader, heap: &mut Heap) {
    let padded: Ranges = heap.usages.iter().flat_map(|usage| usage.padded.clone()).collect();
    let is_candidate = |block: &Block| padded.around(block.address).is_some();
    let candidates: Vec<Block> = heap.found.blocks.iter().copied().filter(is_candidate).collect();
    if candidates.is_empty() {
        return;
    }
    // For each candidate, the lowest address in it that something has.
    let (index, mut held) = (Index::new(&candidates), vec![u64::MAX; candidates.len()]);
    let (target, mut window) = (reader.target, Window::new(reader.target));
    let mut see = |word: u64| {
        let Some(place) = index.find(word) else { return };
        let alignment = 1 << word.trailing_zeros();
        if word - candidates[place].address < alignment && alignment >= 16 {
            held[place] = held[place].min(word);
        }
    };
    let mut scan = |part: Span| window.scan(&part, |_, word| see(word));
    roots::memory(target, heap, &stacks::all(reader)).into_iter().for_each(&mut scan);
    for block in &heap.found.blocks {
        // An unused first word still has its link from the list of free blocks.
        let span = block.address + if is_candidate(block) { 8 } else { 0 }..block.span().end;
        match block.size() > 1 << 20 {
            true => touched(target, &span).for_each(&mut scan),
            false => scan(span),
        }
    }
    let blocks = heap.found.blocks.iter_mut().filter(|block| is_candidate(block));
    for (block, address) in blocks.zip(held).filter(|&(_, address)| address != u64::MAX) {
        *block = Block::new(address, block.span().end - address, block.type_id());
    }
}
