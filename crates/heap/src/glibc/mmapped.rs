//! Chunks with mappings of their own. No list holds them, and the kernel merges their mappings.

use unspool_binary::ProcessAddress;
use unspool_target::Memory;

use super::heaps::{other_memory, other_pages};
use super::parameters::Parameters;
use super::{FLAGS, HEADER, Heap, IS_MMAPPED, Visit};
use crate::ranges::{Ranges, Span, touched};
use crate::reader::{ADDRESS_BITS, Reader};
use crate::usage::ProblemKind;

/// From 2.43, this bit of a chunk's offset marks huge pages.
const MMAP_HP: u64 = 1;

struct Chunk {
    mapping: Span,
    block: u64,
    usable: u64,
}

pub fn walk(
    reader: &Reader,
    expected: Option<&Parameters>,
    heap: &mut Heap,
    visit: &mut impl Visit,
) {
    let (known, anonymous) = (heap.spans(), heap.anonymous(reader.target));
    let totals = |chunks: &[Chunk]| {
        (chunks.len() as u64, chunks.iter().map(|c| c.mapping.end - c.mapping.start).sum::<u64>())
    };
    let overcounts = expected.is_some_and(|parameters| parameters.overcounts);
    let expected = expected.map(|parameters| (parameters.n_mmaps, parameters.mmapped_mem));
    // Most start a mapping or follow another. Only if some are missing is every page tried.
    let mut chunks = Vec::new();
    if expected != Some((0, 0)) {
        let starts = other_memory(reader, &known).map(|span| span.start);
        chunks = scan(starts, |base| chunk_at(reader, &anonymous, base, false));
    }
    if expected != Some(totals(&chunks)) {
        chunks = scan(other_pages(reader, &known), |base| chunk_at(reader, &anonymous, base, true));
    }
    let (count, bytes) = totals(&chunks);
    let agrees =
        |own: (u64, u64)| own.0 == count && (own.1 == bytes || (overcounts && own.1 > bytes));
    if !expected.is_some_and(agrees) {
        let own = match expected {
            Some((count, bytes)) => format!("glibc counts {count} of {bytes} bytes"),
            None => "glibc's own totals were not found, to check them by".to_owned(),
        };
        let message = format!("found {count} mmapped chunks of {bytes} bytes, but {own}");
        heap.problems.push(ProblemKind::MmappedMismatch.anywhere(message));
    }
    for Chunk { mapping, block, usable } in chunks {
        heap.mmapped.add(usable);
        heap.sizes.of(usable).in_use.add(usable);
        heap.mmapped_spans.push(mapping);
        visit(block, usable, [block, block + 8].map(|at| reader.word(at).unwrap_or(0)));
    }
}

/// The chunks at `starts`, which ascend, and those that directly follow them.
fn scan(starts: impl Iterator<Item = u64>, chunk_at: impl Fn(u64) -> Option<Chunk>) -> Vec<Chunk> {
    let (mut chunks, mut next) = (Vec::new(), 0);
    for start in starts {
        if start >= next {
            next = start;
            while let Some(chunk) = chunk_at(next) {
                next = chunk.mapping.end;
                chunks.push(chunk);
            }
        }
    }
    chunks
}

fn chunk_at(reader: &Reader, anonymous: &Ranges, base: u64, is_thorough: bool) -> Option<Chunk> {
    let outer = header(reader, base, 0)?;
    let limit = anonymous.around(base)?.end;
    // `memalign` leaves the first header in place, and writes another before the aligned block.
    // After `realloc`, only that one has the right size.
    let alignments = (5..48).map(|power| 1 << power).take_while(|&a| a <= outer.usable);
    let offset = |alignment| (base + HEADER).next_multiple_of(alignment) - HEADER - base;
    let mut offsets: Vec<u64> = alignments.map(offset).collect();
    if is_thorough {
        // If `realloc` moved the mapping, the block is only known to start a page.
        let parts = touched(reader.target, &(base..outer.mapping.end.min(limit)));
        let pages = parts.flat_map(|part| (part.start.max(base)..part.end).step_by(4096));
        offsets.extend(pages.map(|page| page - base + 4096 - HEADER));
    }
    offsets.sort_unstable();
    offsets.dedup();
    let inner = offsets.into_iter().find_map(|offset| header(reader, base, offset));
    Some(inner.unwrap_or(outer)).filter(|chunk| chunk.mapping.end <= limit)
}

/// The chunk that lies `offset` into a mapping at `base`, and says so.
fn header(reader: &Reader, base: u64, offset: u64) -> Option<Chunk> {
    let mut words = [[0; 8]; 2];
    reader.target.read(ProcessAddress(base + offset), words.as_flattened_mut())?;
    let [before, field] = words.map(u64::from_le_bytes);
    let size = field & !FLAGS;
    if before & !MMAP_HP != offset || field & FLAGS != IS_MMAPPED {
        return None;
    }
    if !(2 * HEADER..ADDRESS_BITS).contains(&size) {
        return None;
    }
    // From 2.43 a chunk stops one header short of its mapping, so that it is like any other.
    let end = (base + offset + size).next_multiple_of(reader.target.page_size());
    let usable = match end - (base + offset + size) {
        0 => size - HEADER,
        HEADER => size - 8,
        _ => return None,
    };
    Some(Chunk { mapping: base..end, block: base + offset + HEADER, usable })
}
