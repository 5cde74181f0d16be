//! The records of a segment's slices. That of a page's first slice is the page's own.
//!
//! ```text
//!     up to 2.1.2                          later
//!  0  slice_count, slice_offset            the same
//!  8  capacity at 10, reserved, flags      the same
//! 16  free                                 the same
//! 24  used, xblock_size                    local_free
//! 32  local_free                           used
//! 40  [keys] xthread_free, xheap, ...      block_size, page_start, [keys] xthread_free, xheap, ...
//! ```

use super::SLICE;
use super::page::{Keys, Page};
use super::segments::Segment;
use crate::reader::ADDRESS_BITS;

const HAS_ALIGNED: u64 = 2 << 48;
/// An old record has this size for a block that is at least as large.
const HUGE: u64 = 2 << 30;

/// How far into its first slice a page's blocks start.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    /// By this much, if they have at most 1 KiB: 128 in 2.0.7, and 384 in 2.0.9.
    Fixed(u64),
    /// By a few of them, in 2.1.0 to 2.1.2.
    Blocks,
    /// The record says.
    Recorded,
}

#[derive(Clone, Copy)]
pub struct Layout {
    start: Start,
    has_keys: bool,
    /// Free-threaded CPython adds fields at the end.
    extra: u64,
}

/// What the records of one segment say.
#[derive(Default)]
pub struct Pages {
    pub sound: Vec<Page>,
    /// The addresses of the records that make no sense.
    pub faulty: Vec<u64>,
    /// The heaps that the pages belong to.
    pub heaps: Vec<u64>,
    pub is_encoded: bool,
}

impl Layout {
    /// The size of the largest record.
    pub const LARGEST: u64 = 112;

    pub fn all() -> impl Iterator<Item = Self> {
        let starts = [Start::Fixed(128), Start::Fixed(384), Start::Blocks, Start::Recorded];
        let with = |start| [false, true].map(|has_keys| Self { start, has_keys, extra: 0 });
        let python = with(Start::Blocks).map(|layout| Self { extra: 16, ..layout });
        starts.into_iter().flat_map(with).chain(python)
    }

    fn size(self) -> u64 {
        80 + 16 * (u64::from(self.start == Start::Recorded) + u64::from(self.has_keys)) + self.extra
    }

    /// Reads `table`, which has the bytes of the records of `segment`.
    pub fn pages(self, segment: &Segment, table: &[u8]) -> Pages {
        let (mut pages, mut index) = (Pages { is_encoded: self.has_keys, ..Pages::default() }, 0);
        while index < segment.entries {
            let offset = index * self.size();
            let rest = table.get(offset as usize..).unwrap_or_default().as_chunks().0;
            let words: [u64; 11] =
                std::array::from_fn(|at| rest.get(at).map_or(0, |&it| u64::from_le_bytes(it)));
            // The first record of a run of slices has their number, and no offset to another.
            let (record, [count, counts, ..]) = (segment.records + offset, words);
            if !(1..=segment.slices - index).contains(&count) {
                pages.faulty.push(record);
                break;
            }
            // Free slices, and the header's, have no room for blocks.
            if (counts >> 16) as u32 != 0 {
                match self.page(record, words, segment.address + index * SLICE) {
                    Some((page, heap)) => {
                        pages.heaps.extend(Some(heap).filter(|it| pages.heaps.last() != Some(it)));
                        pages.sound.push(page);
                    }
                    None => pages.faulty.push(record),
                }
            }
            index += count;
        }
        pages
    }

    /// The page whose first slice is at `slice`, and its heap.
    fn page(self, record: u64, words: [u64; 11], slice: u64) -> Option<(Page, u64)> {
        let (room, counts) = (words[0] * SLICE, words[1]);
        let (used, block_size, local_free, rest) = match self.start {
            Start::Recorded => (words[4] % (1 << 16), words[5], words[3], &words[7..]),
            _ if words[3] >> 32 >= HUGE => (words[3] % (1 << 32), room, words[4], &words[5..]),
            _ => (words[3] % (1 << 32), words[3] >> 32, words[4], &words[5..]),
        };
        let offset = match (self.start, block_size) {
            (Start::Recorded, _) => words[6].wrapping_sub(slice),
            (Start::Fixed(offset), ..=1024) => offset,
            (Start::Blocks, ..=64) => 3 * block_size,
            (Start::Blocks, ..=512) => block_size,
            _ => 0,
        };
        let (keys, rest) = rest.split_at(if self.has_keys { 2 } else { 0 });
        let page = Page {
            record,
            start: slice.wrapping_add(offset),
            block_size,
            reserved: (counts >> 32) % (1 << 16),
            capacity: (counts >> 16) % (1 << 16),
            used,
            free: [words[2], local_free],
            thread_free: rest[0] & !3,
            keys: Keys::among(keys.try_into().unwrap_or_default()),
            has_aligned: counts & HAS_ALIGNED != 0,
        };
        let is_sound = page.is_sound()
            && page.keys.0.is_some() == self.has_keys
            && room.checked_sub(offset)? / block_size == page.reserved;
        is_sound.then_some((page, rest[1] & ADDRESS_BITS))
    }
}
