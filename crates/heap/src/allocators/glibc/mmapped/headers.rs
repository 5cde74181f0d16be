//! What looks like the header of an mmapped chunk.
//!
//! ```text
//! a page starts here                    only after memalign
//! | 0 | size + IS_MMAPPED | ........... | offset | size - offset + IS_MMAPPED | the block ...
//! ```
//!
//! `memalign` leaves the first header in place, and writes another before the aligned block. After
//! `realloc`, only that one has the right size.

use std::collections::BTreeMap;

use unspool_binary::ProcessAddress;
use unspool_target::Memory;

use crate::allocators::glibc::{FLAGS, HEADER, Heap, IS_MMAPPED, Malloc};
use crate::ranges::{Ranges, Span, touched};
use crate::reader::{ADDRESS_BITS, Reader};

/// From 2.43, this bit of a chunk's offset marks huge pages.
const MMAP_HP: u64 = 1;
const SMALLEST_HUGE_PAGE: u64 = 64 << 10;

#[derive(Clone)]
pub struct Chunk {
    pub mapping: Span,
    pub block: u64,
    pub usable: u64,
}

impl Chunk {
    pub fn mapped(&self) -> u64 {
        self.mapping.end - self.mapping.start
    }
}

pub struct Headers<'a> {
    reader: &'a Reader<'a>,
    anonymous: Ranges,
    arenas: Ranges,
    /// Whether it is 2.43 or later, where a chunk stops one header short of its mapping's end.
    is_new: bool,
}

impl<'a> Headers<'a> {
    pub fn new(reader: &'a Reader, malloc: &Malloc, heap: &Heap) -> Self {
        let (anonymous, arenas) = (heap.anonymous(reader.target), heap.known());
        Self { reader, anonymous, arenas, is_new: !malloc.layout.has_fastbins() }
    }

    /// The chunks at `starts`, which ascend, and those that directly follow them.
    pub fn in_rows(&self, starts: impl Iterator<Item = u64>) -> Vec<Chunk> {
        let (mut chunks, mut next) = (Vec::new(), 0);
        for start in starts {
            if start >= next {
                next = start;
                while let Some(chunk) = self.starting(next).filter(|chunk| self.fits(chunk)) {
                    next = chunk.mapping.end;
                    chunks.push(chunk);
                }
            }
        }
        chunks
    }

    /// Every chunk that `pages` may have, in order of address. Some may overlap.
    pub fn all(&self, pages: impl Iterator<Item = u64>) -> Vec<Chunk> {
        let (mut chunks, size) = (BTreeMap::new(), self.reader.target.page_size());
        for page in pages {
            chunks.extend(self.starting(page).map(|chunk| (page, chunk)));
            // If `realloc` moved an aligned block's mapping, the block is only known to start a page.
            for inner in
                (page..page + size).step_by(4096).filter_map(|at| self.at(at + 4096 - HEADER))
            {
                if let Some(outer) = chunks.get_mut(&inner.mapping.start) {
                    *outer = inner;
                }
            }
        }
        chunks.into_values().filter(|chunk| self.fits(chunk)).collect()
    }

    /// `chunk`, or the aligned one in the same mapping that `realloc` has moved off its alignment.
    pub fn innermost(&self, chunk: Chunk) -> Chunk {
        let pages = touched(self.reader.target, &chunk.mapping).flat_map(|part| part.step_by(4096));
        let mut inner = pages.filter_map(|page| self.at(page + 4096 - HEADER));
        inner.find(|inner| inner.mapping == chunk.mapping).unwrap_or(chunk)
    }

    /// The chunk whose mapping starts at `base`.
    fn starting(&self, base: u64) -> Option<Chunk> {
        let own = |at| self.at(at).filter(|chunk| chunk.mapping.start == base);
        let outer = own(base)?;
        let alignments = (5..48).map(|power| 1 << power).take_while(|&it| it <= outer.usable);
        let mut places: Vec<u64> =
            alignments.map(|it| (base + HEADER).next_multiple_of(it) - HEADER).collect();
        places.dedup();
        Some(places.into_iter().find_map(own).unwrap_or(outer))
    }

    /// The chunk with its header at `address`.
    fn at(&self, address: u64) -> Option<Chunk> {
        let mut words = [[0; 8]; 2];
        self.reader.target.read(ProcessAddress(address), words.as_flattened_mut())?;
        let [before, field] = words.map(u64::from_le_bytes);
        let size = field & !FLAGS;
        if field & FLAGS != IS_MMAPPED || !(2 * HEADER..ADDRESS_BITS).contains(&size) {
            return None;
        }
        let (offset, page) = match self.is_new && before & MMAP_HP != 0 {
            true => (before & !MMAP_HP, SMALLEST_HUGE_PAGE),
            false => (before, self.reader.target.page_size()),
        };
        let (spare, usable) = if self.is_new { (HEADER, size - 8) } else { (0, size - HEADER) };
        let mapping = address.checked_sub(offset)?..address + size + spare;
        let is_whole = (mapping.start | mapping.end).is_multiple_of(page);
        is_whole.then_some(Chunk { mapping, block: address + HEADER, usable })
    }

    fn fits(&self, Chunk { mapping, .. }: &Chunk) -> bool {
        self.anonymous.around(mapping.start).is_some_and(|around| mapping.end <= around.end)
            && self.arenas.inside(mapping).next().is_none()
    }
}
