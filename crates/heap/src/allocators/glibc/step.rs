//! Reading the chunk at an address, and finding one where none is known.

use unspool_target::Target;

use super::arena::Arena;
use super::{FLAGS, HEADER, IS_MMAPPED, MIN_CHUNK, NON_MAIN_ARENA, PREV_INUSE};
use crate::ranges::{Span, touched};
use crate::window::{Head, Window};

/// Data does not pass for this many chunks in a row.
const CONVINCING: usize = 32;

pub struct Chunk {
    pub size: u64,
    pub flags: u64,
    pub is_free: bool,
    /// The first words of its block.
    pub head: Head,
}

/// What is at an address where a chunk should be.
pub enum Step {
    Chunk(Chunk),
    Top,
    /// The markers that end a stretch which the arena has moved on from, and their size.
    Fence(u64),
    Corrupt,
    /// The word that is missing.
    Unreadable(u64),
}

pub struct Stepper<'a> {
    pub window: Window<'a>,
    target: &'a Target,
    arena: &'a Arena,
}

impl<'a> Stepper<'a> {
    pub fn new(target: &'a Target, arena: &'a Arena) -> Self {
        Self { window: Window::new(target), target, arena }
    }

    #[inline(always)]
    pub fn step(&mut self, chunk: u64, end: u64) -> Step {
        if chunk == self.arena.top {
            return Step::Top;
        }
        self.try_step(chunk, end).unwrap_or_else(Step::Unreadable)
    }

    /// Whether a stretch of the main arena starts at the start of `bounds`.
    pub fn starts_stretch(&mut self, bounds: Span) -> bool {
        self.window.word(bounds.start) == Some(0)
            && self.window.word(bounds.start + 8).is_some_and(|size| size & FLAGS == PREV_INUSE)
            && self.leads_on(bounds, usize::MAX)
    }

    /// Whether a chunk is at the start of `bounds`, to judge by those that follow.
    pub fn is_chunk(&mut self, bounds: Span) -> bool {
        self.leads_on(bounds, CONVINCING)
    }

    /// The first chunk within `bounds`.
    #[cold]
    pub fn search(&mut self, bounds: Span) -> Option<u64> {
        let parts = touched(self.target, &bounds);
        let mut places =
            parts.flat_map(|part| (part.start.next_multiple_of(16)..part.end).step_by(16));
        places.find(|&at| self.is_chunk(at..bounds.end))
    }

    /// Whether the chunks from the start of `bounds` are sound, up to `limit` of them.
    fn leads_on(&mut self, bounds: Span, limit: usize) -> bool {
        let mut chunk = bounds.start;
        for count in 0..limit {
            match self.step(chunk, bounds.end) {
                Step::Chunk(Chunk { size, .. }) => chunk += size,
                Step::Top => return true,
                Step::Fence(_) => return count > 0,
                Step::Corrupt => return false,
                Step::Unreadable(_) => return count >= CONVINCING / 8,
            }
        }
        true
    }

    #[inline(always)]
    fn try_step(&mut self, chunk: u64, end: u64) -> Result<Step, u64> {
        let field = self.word(chunk + 8)?;
        let (size, room) = (field & !FLAGS, end.saturating_sub(chunk));
        let forbidden = 8 | IS_MMAPPED | if self.arena.is_main { NON_MAIN_ARENA } else { 0 };
        let is_past_top = chunk < self.arena.top && self.arena.top - chunk < size;
        if field & forbidden != 0 || size > room.saturating_sub(HEADER) || is_past_top {
            return Ok(Step::Corrupt);
        }
        if size < MIN_CHUNK || (!self.arena.is_main && size + HEADER == room) {
            return Ok(self.fence(chunk, size, room).map_or(Step::Corrupt, Step::Fence));
        }
        // A block can be left out of a core while its header is there.
        let head = self.window.head(chunk + HEADER);
        let is_free = self.word(chunk + size + 8)? & PREV_INUSE == 0;
        // A free chunk's size is repeated after it. If it is not, the next header is the bad one.
        let is_free = is_free && self.word(chunk + size)? == size;
        Ok(Step::Chunk(Chunk { size, flags: field & FLAGS, is_free, head }))
    }

    #[inline]
    fn word(&mut self, at: u64) -> Result<u64, u64> {
        self.window.word(at).ok_or(at)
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
}
