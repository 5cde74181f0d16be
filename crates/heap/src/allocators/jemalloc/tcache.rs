//! The caches of freed blocks: one in each thread's own variables, and those that a program has
//! made with `tcache.create`, which are large blocks of the first arena.
//!
//! A cache has a bin for each size, of three words. Each bin has a stack of addresses, and the
//! stacks follow each other in one piece of memory. That row of bins is what is searched for.

use super::Jemalloc;
use super::extent::{Contents, Extent, Layout};
use crate::allocators::Walk;
use crate::ranges::{Ranges, Span, touched};
use crate::reader::ADDRESS_BITS;
use crate::tls::{self, Variables};

/// From 5.3, this word precedes a cache's stacks.
const JUNK: u64 = 0x7a7a_7a7a_7a7a_7a7a;
const LARGEST_STACK: u64 = 64 << 10;
const LARGEST_CACHE: u64 = 1 << 20;
/// A thread's variables end within this many bytes of the top of its stack.
const ABOVE_VARIABLES: u64 = 64 << 10;

/// An address in each block that a cache holds or consists of, in order.
pub fn blocks(
    walk: &mut Walk,
    own: &Jemalloc,
    layout: &Layout,
    extents: &[Extent],
    records: &Ranges,
) -> Vec<u64> {
    let (reader, mut places) = (walk.reader, Vec::new());
    let variables = own.carrier.file(walk.target).and_then(|file| Variables::of(reader, file));
    for (_, pointer) in tls::thread_pointers(walk.target, &mut walk.problems) {
        match &variables {
            Some(variables) => places.extend(variables.of_thread(reader, pointer)),
            None => places.push(own.static_area.around(reader, pointer)),
        }
    }
    for extent in extents.iter().filter(|it| it.is_in_first_arena() && it.size <= LARGEST_CACHE) {
        if let Some(Contents::Large { size }) = layout.contents(reader, extent) {
            let (block, head) =
                (extent.address..extent.address + size, walk.window.head(extent.address));
            // Before 5.3, the bins come first and point to the stacks behind them.
            let is_cache = if layout.is_new { head[0] == JUNK } else { block.contains(&head[4]) };
            places.extend(is_cache.then_some(block));
        }
    }
    let mut caches = Vec::new();
    for place in &places {
        let mut words = Vec::new();
        walk.window.scan(place, |_, word| words.push(word));
        caches.push(stacks(&words, layout.is_new));
    }
    let extents: Ranges = extents.iter().map(|it| it.address..it.address + it.size).collect();
    let known = places.into_iter().chain(extents.spans()).chain(records.spans()).collect();
    let lost = without_threads(walk, own, layout, &known).into_iter();
    caches.extend(lost.filter(|stacks| {
        // A thread that has ended in order has emptied its cache, and freed the stacks.
        stacks.iter().any(|stack| !stack.is_empty())
            && stacks.iter().all(|stack| extents.around(stack.end - 8).is_some())
    }));
    let mut blocks = Vec::new();
    for stacks in caches {
        blocks.extend(stacks.first().map(|stack| stack.end - 8));
        stacks.iter().for_each(|stack| walk.window.scan(stack, |_, block| blocks.push(block)));
    }
    blocks.sort_unstable();
    blocks
}

/// What look like the caches of threads that are gone, as after `fork`. Nothing points to those, but
/// each is still near the end of its thread's stack, or of what the loader mapped for the first thread.
fn without_threads(
    walk: &mut Walk,
    own: &Jemalloc,
    layout: &Layout,
    known: &Ranges,
) -> Vec<Vec<Span>> {
    let mut caches = Vec::new();
    for part in walk.anonymous().iter().flat_map(|span| known.outside(span)) {
        let reach = own.static_area.size() + ABOVE_VARIABLES;
        let top = part.end.saturating_sub(reach).max(part.start)..part.end;
        let mut words = Vec::new();
        for part in touched(walk.target, &top) {
            walk.window.scan(&part, |_, word| words.push(word));
        }
        caches.push(stacks(&words, layout.is_new));
    }
    caches
}

/// The filled part of the stack of each bin in `words`.
fn stacks(words: &[u64], is_new: bool) -> Vec<Span> {
    let bin = |index: usize| stack(*words.get(index..)?.first_chunk()?, is_new);
    let follows = |next: &Span, last: &Span| {
        next.start >= last.end && (last.end + 1..=last.end + LARGEST_STACK).contains(&next.end)
    };
    // The older shape says less, but such a cache always has all its small bins.
    let convincing = if is_new { 3 } else { 30 };
    let starts_row = |&first: &usize| {
        let row: Vec<_> = (0..convincing).map_while(|count| bin(first + 3 * count)).collect();
        row.len() == convincing && row.is_sorted_by(|last, next| follows(next, last))
    };
    let Some(mut index) = (0..words.len()).find(starts_row) else { return Vec::new() };
    // Bins can be turned off, and 5.2 has other fields between the small ones and the large ones.
    let mut found: Vec<Span> = Vec::new();
    while index < words.len() {
        let next = bin(index).filter(|next| found.last().is_none_or(|last| follows(next, last)));
        index += if next.is_some() { 3 } else { 1 };
        found.extend(next);
    }
    found
}

/// The filled part of the stack of `cache_bin_t`, which grows downwards.
fn stack([first, _, third]: [u64; 3], is_new: bool) -> Option<Span> {
    let (start, length) = if is_new {
        // `stack_head`, and the low 16 bits of the addresses at which it is full and empty.
        let (full, empty) = ((third >> 16) as u16, (third >> 32) as u16);
        let (length, room) = (empty.wrapping_sub(first as u16), empty.wrapping_sub(full));
        let is_sound = length <= room && room > 0 && (length | room).is_multiple_of(8);
        is_sound.then_some((first, u64::from(length)))?
    } else {
        // `low_water` and `ncached`, and `avail`, which is the stack's end.
        let (low_water, count) = (first as i32, (first >> 32) as i32);
        let is_sound = (-1..8192).contains(&low_water) && (-1..8192).contains(&count);
        let length = is_sound.then_some(8 * count.max(0) as u64)?;
        (third.checked_sub(length)?, length)
    };
    let is_address = (4096..=ADDRESS_BITS).contains(&start) && start.is_multiple_of(8);
    is_address.then(|| start..start + length)
}
