//! `malloc_state`, and the ring that joins them.

use unspool_target::Backing;

use super::Malloc;
use super::lists::{Kind, List};
use super::{HEADER, MIN_CHUNK};
use crate::ranges::span;
use crate::reader::{ADDRESS_BITS, Reader};
use crate::usage::{Problem, ProblemKind};

/// How many pairs of links `bins` has.
pub const BINS: u64 = 127;
/// From `bins` to its last pair. No size belongs in that bin, so it is always empty.
pub const LAST_BIN: u64 = (BINS - 1) * 16;
/// From `bins` to `next`, past `binmap`.
pub const NEXT: u64 = BINS * 16 + 16;
/// The size and alignment of a thread arena's heaps, without huge pages.
pub const HEAP_MAX: u64 = 64 << 20;
const FASTBINS: u64 = 10;

/// What differs between versions of `malloc_state`.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    top: u64,
    has_attached_threads: bool,
}

impl Layout {
    /// Up to 2.26, from 2.27 with `have_fastchunks`, and from 2.43 without fastbins.
    const TOPS: [u64; 3] = [88, 96, 8];

    /// The layout of the arena at `address`, if there is one.
    pub fn of(reader: &Reader, address: u64) -> Option<Self> {
        let top = Self::TOPS.into_iter().find(|top| has_bins_at(reader, address + top + 16))?;
        // In the oldest layout, this is either a count of threads or a size in bytes.
        let after_links = reader.word(address + top + 16 + NEXT + 16)?;
        Some(Self { top, has_attached_threads: top != 88 || after_links < 4096 })
    }

    pub fn has_fastbins(self) -> bool {
        self.top > FASTBINS * 8
    }

    pub fn bins(self) -> u64 {
        self.top + 16
    }

    fn system_mem(self) -> u64 {
        self.bins() + NEXT + if self.has_attached_threads { 24 } else { 16 }
    }

    pub fn size(self) -> u64 {
        self.system_mem() + 16
    }
}

/// An empty bin's links point to a pretended chunk whose links they are.
pub fn has_bins_at(reader: &Reader, bins: u64) -> bool {
    let links = |at| reader.pointer(at).zip(reader.pointer(at + 8));
    let is_empty = |at: u64| links(at) == Some((at.wrapping_sub(HEADER), at.wrapping_sub(HEADER)));
    let is_sound = |at| {
        is_empty(at) || links(at).is_some_and(|(first, last)| (first | last).is_multiple_of(16))
    };
    // A few bins may be corrupt.
    is_empty(bins + LAST_BIN)
        && !is_empty(bins + LAST_BIN + 16)
        && (0..BINS).filter(|bin| !is_sound(bins + bin * 16)).count() <= 4
}

/// The arenas that `heap_info` records at aligned addresses claim to be followed by.
pub fn in_aligned_heaps<'a>(reader: &'a Reader) -> impl Iterator<Item = u64> + 'a {
    let mappings = reader.target.mappings().iter();
    let spans = mappings.filter(|m| m.writable && m.backing == Backing::Anonymous).map(span);
    let starts =
        spans.flat_map(|s| (s.start.next_multiple_of(HEAP_MAX)..s.end).step_by(HEAP_MAX as usize));
    starts.filter_map(|heap| reader.pointer(heap).filter(|at| (heap..heap + 128).contains(at)))
}

#[derive(Debug)]
pub struct Arena {
    pub address: u64,
    pub layout: Layout,
    pub is_main: bool,
    pub is_locked: bool,
    pub top: u64,
    pub system_mem: u64,
    next: u64,
}

impl Arena {
    /// The main arena, and then the others in the order of their making.
    pub fn all(reader: &Reader, malloc: &Malloc, problems: &mut Vec<Problem>) -> Vec<Self> {
        let mut arenas: Vec<Self> = Vec::new();
        let is_new = |arenas: &[Self], at| arenas.iter().all(|arena| arena.address != at);
        let mut next = malloc.main_arena;
        while let Some(arena) = Self::read(reader, malloc, next).filter(|_| is_new(&arenas, next)) {
            next = arena.next;
            arenas.push(arena);
        }
        if let Some(last) = arenas.last().filter(|_| next != malloc.main_arena) {
            let at = last.address;
            let message = format!("the ring of arenas breaks after {at:#x}, which has {next:#x}");
            problems.push(ProblemKind::CorruptArena.at(at, message));
            for address in in_aligned_heaps(reader) {
                if is_new(&arenas, address) {
                    arenas.extend(Self::read(reader, malloc, address));
                }
            }
        }
        if let Some(others) = arenas.get_mut(1..) {
            others.reverse();
        }
        arenas
    }

    fn read(reader: &Reader, malloc: &Malloc, address: u64) -> Option<Self> {
        let layout = malloc.layout;
        if address > ADDRESS_BITS || !has_bins_at(reader, address + layout.bins()) {
            return None;
        }
        Some(Self {
            address,
            layout,
            is_main: address == malloc.main_arena,
            is_locked: reader.u32(address)? != 0,
            top: reader.word(address + layout.top)? & ADDRESS_BITS,
            // No machine has more, and sums of these must not overflow.
            system_mem: reader.word(address + layout.system_mem())?.min(1 << 48),
            next: reader.word(address + layout.bins() + NEXT)?,
        })
    }

    pub fn fastbins(&self, reader: &Reader) -> Vec<List> {
        let Some(offset) = self.layout.top.checked_sub(FASTBINS * 8) else { return Vec::new() };
        let list = |bin| {
            let head = self.address + offset + bin * 8;
            let first = reader.word(head).filter(|&first| first != 0)?;
            Some(List { kind: Kind::Fastbin, head, first, size: Some(MIN_CHUNK + bin * 16) })
        };
        (0..FASTBINS).filter_map(list).collect()
    }
}
