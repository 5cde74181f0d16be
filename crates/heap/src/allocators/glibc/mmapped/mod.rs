//! Chunks with mappings of their own. No list holds them, and the kernel merges their mappings.
//!
//! All that marks one is a header of two words at the start of a page, which a program's own data
//! can happen to imitate. So the chunks that are found must add up to glibc's count and total size.

mod choice;
mod evidence;
mod headers;

use self::headers::{Chunk, Headers};
use super::heaps::{other_memory, other_pages};
use super::lists::Cached;
use super::parameters::Parameters;
use super::{HEADER, Heap, Malloc, Visit};
use crate::reader::Reader;
use crate::usage::ProblemKind;

/// How many chunks there are, and the size of their mappings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Totals {
    count: u64,
    bytes: u64,
}

impl Totals {
    fn of(chunks: &[Chunk]) -> Self {
        Self { count: chunks.len() as u64, bytes: chunks.iter().map(Chunk::mapped).sum() }
    }

    /// Whether these, which are glibc's own, are the totals of `chunks`.
    fn covers(self, chunks: &[Chunk], overcounts: bool) -> bool {
        let found = Self::of(chunks);
        self == found || (overcounts && self.count == found.count && self.bytes > found.bytes)
    }
}

pub fn walk(
    reader: &Reader,
    malloc: &Malloc,
    parameters: Option<&Parameters>,
    tcaches: &Cached,
    heap: &mut Heap,
    visit: &mut impl Visit,
) {
    let expected = parameters.map(|it| Totals { count: it.n_mmaps, bytes: it.mmapped_mem });
    let overcounts = parameters.is_some_and(|parameters| parameters.overcounts);
    let (chunks, is_tied) = find(reader, malloc, expected, overcounts, heap);
    let Totals { count, bytes } = Totals::of(&chunks);
    let doubt = match expected {
        None => Some("glibc's own totals were not found, to check them by".to_owned()),
        Some(own) if !own.covers(&chunks, overcounts) => {
            Some(format!("glibc counts {} of {} bytes", own.count, own.bytes))
        }
        Some(_) => is_tied.then(|| {
            "other memory looks just like some of them, so their addresses may be wrong".to_owned()
        }),
    };
    heap.problems.extend(doubt.map(|doubt| {
        let message = format!("found {count} mmapped chunks of {bytes} bytes, but {doubt}");
        ProblemKind::MmappedMismatch.anywhere(message)
    }));
    for Chunk { mapping, block, usable } in chunks {
        heap.mmapped_spans.push(mapping);
        // From 2.43, a tcache for large chunks takes these too.
        if tcaches.from(block - HEADER).first() == Some(&(block - HEADER)) {
            heap.mmapped_cached.count(usable + 8);
            heap.sizes.of(usable).cached.count(usable + 8);
            continue;
        }
        heap.mmapped.count(usable);
        heap.sizes.of(usable).in_use.count(usable);
        visit(block, usable, &reader.sparse_words(block).unwrap_or_default());
    }
}

/// The chunks, and whether others would do as well. Each search costs more than the one before.
fn find(
    reader: &Reader,
    malloc: &Malloc,
    expected: Option<Totals>,
    overcounts: bool,
    heap: &Heap,
) -> (Vec<Chunk>, bool) {
    if expected == Some(Totals::default()) {
        return (Vec::new(), false);
    }
    let (known, headers) = (heap.known(), Headers::new(reader, malloc, heap));
    let adds_up = |chunks: &Vec<Chunk>| expected == Some(Totals::of(chunks));
    // Most start a mapping or follow another. The rest lie behind memory that is not malloc's.
    let starts = other_memory(reader, &known).map(|span| span.start);
    if let Some(chunks) = Some(headers.in_rows(starts)).filter(adds_up) {
        return (chunks, false);
    }
    if let Some(chunks) = Some(headers.in_rows(other_pages(reader, &known))).filter(adds_up) {
        return (chunks.into_iter().map(|chunk| headers.innermost(chunk)).collect(), false);
    }
    let candidates = headers.all(other_pages(reader, &known));
    if adds_up(&candidates) && candidates.is_sorted_by(|a, b| a.mapping.end <= b.mapping.start) {
        return (candidates, false);
    }
    let scores = evidence::weigh(reader, &known, &candidates);
    let best = |expected| {
        let (chosen, is_tied) = choice::choose(&candidates, &scores, expected, overcounts);
        (chosen.into_iter().map(|index| candidates[index].clone()).collect::<Vec<_>>(), is_tied)
    };
    // If no choice adds up, glibc's totals may be what is wrong, so the likely chunks are taken.
    let agrees = |own: Totals| Some(best(expected)).filter(|(it, _)| own.covers(it, overcounts));
    expected.and_then(agrees).unwrap_or_else(|| best(None))
}
