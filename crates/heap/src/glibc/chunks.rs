//! Stepping from chunk to chunk through an arena's memory.

use unspool_target::Target;

use super::arena::Arena;
use super::bins::Links;
use super::lists::Cached;
use super::{FLAGS, HEADER, Heap, IS_MMAPPED, MIN_CHUNK, NON_MAIN_ARENA, PREV_INUSE, Visit};
use crate::ranges::Span;
use crate::reader::Reader;
use crate::usage::{ArenaUsage, Hex, ProblemKind};
use crate::window::Window;

/// What is at an address where a chunk should be.
enum Step {
    Chunk {
        size: u64,
        is_free: bool,
        head: [u64; 2],
    },
    Top,
    /// The markers that end a stretch which the arena has moved on from, and their size.
    Fence(u64),
    Corrupt,
    Unreadable,
}

/// Walks the stretches of one arena, and adds up what is in them.
pub struct Walker<'a> {
    pub arena: &'a Arena,
    pub heap: &'a mut Heap,
    pub usage: ArenaUsage,
    window: Window<'a>,
    page: u64,
    /// The tcaches' chunks, and the fastbins'.
    cached: [&'a Cached; 2],
    links: Links,
}

impl<'a> Walker<'a> {
    pub fn new(
        target: &'a Target,
        arena: &'a Arena,
        cached: [&'a Cached; 2],
        heap: &'a mut Heap,
    ) -> Self {
        let (address, system) = (Hex(arena.address), arena.system_mem);
        let usage = ArenaUsage { address, system, ..ArenaUsage::default() };
        let (window, page) = (Window::new(target), target.page_size());
        Self { arena, heap, usage, window, page, cached, links: Links::default() }
    }

    /// Walks from the start of `bounds` to the top or a fence. Returns where that ends, or the
    /// chunk that stopped it.
    pub fn walk(&mut self, bounds: Span, visit: &mut impl Visit) -> Result<u64, u64> {
        let [mut tcache, mut fastbins] = self.cached.map(|cached| cached.from(bounds.start));
        let mut chunk = bounds.start;
        loop {
            let (size, is_free, head) = match self.step(chunk, bounds.end) {
                Step::Chunk { size, is_free, head } => (size, is_free, head),
                Step::Top => return Ok(self.top(bounds.end)),
                Step::Fence(size) => return Ok(chunk + size),
                Step::Corrupt => return Err(self.corrupt(chunk)),
                Step::Unreadable => {
                    let message = format!("the heap cannot be read past the chunk at {chunk:#x}");
                    self.heap.problems.push(ProblemKind::Unreadable.at(chunk, message));
                    return Err(chunk);
                }
            };
            // A block in use also has the first word of the next chunk.
            let usable = size - 8;
            let class = self.heap.sizes.of(usable);
            if is_free {
                class.free.add(size);
                self.usage.free.add(size);
                // The header and four links stay.
                let pages = (chunk + 48).next_multiple_of(self.page);
                self.usage.trimmable += (chunk + size).saturating_sub(pages) & !(self.page - 1);
                self.links.add(chunk, head);
            } else if take(&mut fastbins, chunk) {
                class.cached.add(size);
                self.usage.fastbins.add(size);
            } else if take(&mut tcache, chunk) {
                class.cached.add(size);
                self.usage.tcache.add(size);
            } else {
                class.in_use.add(usable);
                self.usage.in_use.add(usable);
                visit(chunk + HEADER, usable, head);
            }
            chunk += size;
        }
    }

    /// Whether a stretch of the main arena starts at the start of `bounds`.
    pub fn starts_stretch(&mut self, bounds: Span) -> bool {
        let mut chunk = bounds.start;
        let is_first = self.window.word(chunk) == Some(0)
            && self.window.word(chunk + 8).is_some_and(|size| size & FLAGS == PREV_INUSE);
        while is_first && chunk < bounds.end {
            match self.step(chunk, bounds.end) {
                Step::Chunk { size, .. } => chunk += size,
                Step::Top => return true,
                Step::Fence(_) => return chunk > bounds.start,
                Step::Corrupt | Step::Unreadable => break,
            }
        }
        false
    }

    pub fn finish(self, reader: &Reader) -> ArenaUsage {
        self.links.check(reader, self.arena, &mut self.heap.problems);
        self.usage
    }

    #[inline]
    fn step(&mut self, chunk: u64, end: u64) -> Step {
        if chunk == self.arena.top {
            return Step::Top;
        }
        self.try_step(chunk, end).unwrap_or(Step::Unreadable)
    }

    #[inline]
    fn try_step(&mut self, chunk: u64, end: u64) -> Option<Step> {
        let field = self.window.word(chunk + 8)?;
        let (size, room) = (field & !FLAGS, end.saturating_sub(chunk));
        let forbidden = 8 | IS_MMAPPED | if self.arena.is_main { NON_MAIN_ARENA } else { 0 };
        let is_past_top = chunk < self.arena.top && self.arena.top - chunk < size;
        if field & forbidden != 0 || size > room.saturating_sub(HEADER) || is_past_top {
            return Some(Step::Corrupt);
        }
        if size < MIN_CHUNK || (!self.arena.is_main && size + HEADER == room) {
            return Some(self.fence(chunk, size, room).map_or(Step::Corrupt, Step::Fence));
        }
        let head = [self.window.word(chunk + 16)?, self.window.word(chunk + 24)?];
        let is_free = self.window.word(chunk + size + 8)? & PREV_INUSE == 0;
        // A free chunk's size is repeated after it. If it is not, the next header is the bad one.
        let is_free = is_free && self.window.word(chunk + size)? == size;
        Some(Step::Chunk { size, is_free, head })
    }

    /// A thread's heap ends with a header of size zero, and the main arena's with two of size 16.
    /// What was left of the top can make one more.
    #[cold]
    fn fence(&mut self, chunk: u64, size: u64, room: u64) -> Option<u64> {
        if !self.arena.is_main {
            return (size <= MIN_CHUNK && size + HEADER == room).then_some(room);
        }
        let is_post = |n: &u64| self.window.word(chunk + n * 16 + 8).is_some_and(|w| w | 1 == 17);
        let posts = (0..3).take_while(is_post).count() as u64;
        (posts >= 2).then_some(posts * HEADER)
    }

    fn top(&mut self, end: u64) -> u64 {
        let top = self.arena.top;
        let room = end.saturating_sub(top);
        let field = self.window.word(top + 8).unwrap_or(0);
        self.usage.top = field & !FLAGS;
        if !(MIN_CHUNK..=room).contains(&self.usage.top) {
            let message = format!("the top chunk at {top:#x} is corrupt: its size is {field:#x}");
            self.heap.problems.push(ProblemKind::CorruptChunk.at(top + HEADER, message));
            self.usage.top = room.min(self.arena.system_mem);
        }
        top + self.usage.top
    }

    fn corrupt(&mut self, chunk: u64) -> u64 {
        let (block, field) = (chunk + HEADER, self.window.word(chunk + 8).unwrap_or(0));
        let message = format!(
            "the block at {block:#x} has a corrupt size, {field:#x}, perhaps from an overflow of \
             the one before it; the rest of its heap is left out"
        );
        self.heap.problems.push(ProblemKind::CorruptChunk.at(block, message));
        chunk
    }
}

/// Drops the addresses before `chunk`, and says whether it is the next.
#[inline]
fn take(sorted: &mut &[u64], chunk: u64) -> bool {
    while let [first, rest @ ..] = *sorted
        && *first <= chunk
    {
        *sorted = rest;
        if *first == chunk {
            return true;
        }
    }
    false
}
