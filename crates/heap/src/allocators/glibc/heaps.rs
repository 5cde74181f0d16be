//! Finding the stretches of memory that make up an arena.

use super::Visit;
use super::arena::HEAP_MAX;
use super::chunks::Walker;
use super::parameters::{Parameters, contiguous_base};
use crate::ranges::{Ranges, Span, span, touched};
use crate::reader::Reader;
use crate::usage::ProblemKind;

/// A thread arena's heaps start with `heap_info`: `ar_ptr`, `prev` and `size`. The arena itself
/// follows the first one's, and its top is in the last.
pub fn walk_thread(reader: &Reader, walker: &mut Walker, visit: &mut impl Visit) {
    let arena = walker.arena;
    let is_own = |heap: &u64| reader.word(*heap) == Some(arena.address);
    let first = arena.address & !4095;
    // With huge pages, a heap is four of them.
    let alignments = [HEAP_MAX].into_iter().chain((20..=36).rev().map(|power| 1 << power));
    let last = alignments.map(|size| arena.top & !(size - 1)).find(|heap| {
        is_own(heap) && reader.word(heap + 16).is_some_and(|size| arena.top - heap < size)
    });
    let mut heaps = Vec::new();
    let mut next = last;
    while let Some(heap) = next.filter(|heap| is_own(heap) && !heaps.contains(heap)) {
        heaps.push(heap);
        next = reader.pointer(heap + 8);
    }
    if !heaps.contains(&first) {
        heaps.push(first);
    }
    let (mut found, anonymous) = (0, walker.heap.anonymous(reader.target));
    for &heap in heaps.iter().rev() {
        let mapped = anonymous.around(heap).map_or(0, |around| around.end - heap);
        let end = heap + reader.word(heap + 16).unwrap_or(0).min(mapped);
        let start = match heap == first {
            true => (arena.address + arena.layout.size()).next_multiple_of(16),
            false => heap + (arena.address - first),
        };
        let walked = walker.walk(start..end, visit).err().unwrap_or(end);
        walker.usage.unwalked += end.saturating_sub(walked);
        walker.heap.arena_spans.push(heap..walked);
        found += end - heap;
    }
    account_for_rest(walker, found);
}

/// The main arena is one stretch, unless something else called `sbrk`, or `sbrk` failed.
pub fn walk_main(
    reader: &Reader,
    walker: &mut Walker,
    parameters: Option<&Parameters>,
    visit: &mut impl Visit,
) {
    let arena = walker.arena;
    if arena.system_mem == 0 {
        return;
    }
    // The first heap pages of a static program can share a mapping with its data.
    let mappings = reader.target.mappings().iter().map(span);
    let mapped: Ranges = mappings.chain(walker.heap.holes.spans()).collect();
    let bounds = |start: u64| start..mapped.around(start).map_or(start, |around| around.end);
    let base = parameters.map(|p| p.sbrk_base).or_else(|| contiguous_base(reader, arena));
    let Some(base) = base.filter(|&base| mapped.around(base).is_some()) else {
        return account_for_rest(walker, 0);
    };
    let (mut found, mut from) = (0, base);
    let mut next = Some(base.next_multiple_of(16));
    while let Some(start) = next {
        let result = walker.walk(bounds(start), visit);
        let (Ok(end) | Err(end)) = result;
        walker.heap.arena_spans.push(start..end);
        found += end - from;
        if result.is_err() {
            return walker.usage.unwalked += arena.system_mem.saturating_sub(found);
        }
        if found + 32 > arena.system_mem {
            return;
        }
        // What others took with `sbrk` lies in between, and glibc counts it as its own.
        let is_in_line = (base..base + arena.system_mem).contains(&end);
        let line = end..bounds(end).end.min(base + arena.system_mem);
        let known = walker.heap.known();
        let gap = known.outside(&line).into_iter().next().filter(|g| is_in_line && g.start == end);
        let mut starts = |at: &u64| walker.stepper.starts_stretch(bounds(*at));
        next = gap.and_then(|gap| gap.step_by(16).find(&mut starts));
        from = end;
        if next.is_none() {
            next = other_pages(reader, &known).find(starts);
            from = next.unwrap_or(end);
        }
    }
    account_for_rest(walker, found);
}

/// The start of each page of anonymous memory that holds something, outside `known`.
pub fn other_pages<'a>(reader: &'a Reader, known: &'a Ranges) -> impl Iterator<Item = u64> + 'a {
    let page = reader.target.page_size();
    let parts = other_memory(reader, known).flat_map(|span| touched(reader.target, &span));
    parts.flat_map(move |part| (part.start & !(page - 1)..part.end).step_by(page as usize))
}

/// The anonymous memory outside `known`, in whole pages.
pub fn other_memory<'a>(reader: &'a Reader, known: &'a Ranges) -> impl Iterator<Item = Span> + 'a {
    let (page, mappings) = (reader.target.page_size(), reader.target.mappings().iter());
    let anonymous = mappings.filter(|m| m.readable && m.file_offset().is_none());
    let parts = anonymous.flat_map(|mapping| known.outside(&span(mapping)));
    parts.map(move |part| part.start.next_multiple_of(page)..part.end).filter(|p| !p.is_empty())
}

fn account_for_rest(walker: &mut Walker, found: u64) {
    let (at, missing) = (walker.arena.address, walker.arena.system_mem.saturating_sub(found));
    if missing > 0 {
        let message = format!("{missing} bytes of the arena at {at:#x} cannot be found");
        walker.heap.problems.push(ProblemKind::CorruptArena.at(at, message));
        walker.usage.unwalked += missing;
    }
}
