//! Going from chunk to chunk through an arena's memory, and adding up what is there.

use unspool_target::Target;

use super::ArenaUsage;
use super::arena::Arena;
use super::bins::Links;
use super::fastbins::Notes;
use super::lists::Cached;
use super::step::{Chunk, Step, Stepper};
use super::{FLAGS, HEADER, Heap, MIN_CHUNK, NON_MAIN_ARENA, PREV_INUSE, Visit};
use crate::ranges::Span;
use crate::reader::Reader;
use crate::usage::{Hex, ProblemKind};
use crate::window::Head;

/// Walks the stretches of one arena.
pub struct Walker<'a> {
    pub arena: &'a Arena,
    pub heap: &'a mut Heap,
    pub usage: ArenaUsage,
    pub stepper: Stepper<'a>,
    page: u64,
    /// The tcaches' chunks, and the fastbins'.
    cached: [&'a Cached; 2],
    /// The chunks that may be in fastbins, if those have not been followed yet.
    notes: Notes<'a>,
    links: Links,
}

impl<'a> Walker<'a> {
    pub fn new(
        target: &'a Target,
        arena: &'a Arena,
        cached: [&'a Cached; 2],
        notes: Notes<'a>,
        heap: &'a mut Heap,
    ) -> Self {
        let (address, system) = (Hex(arena.address), arena.system_mem);
        let usage = ArenaUsage { address, system, ..ArenaUsage::default() };
        let (stepper, page) = (Stepper::new(target, arena), target.page_size());
        Self { arena, heap, usage, stepper, page, cached, notes, links: Links::default() }
    }

    /// Walks from the start of `bounds` to the top or a fence. Returns where that ends, or the
    /// chunk that stopped it.
    pub fn walk(&mut self, bounds: Span, visit: &mut impl Visit) -> Result<u64, u64> {
        let mut cached = self.cached.map(|cached| cached.from(bounds.start));
        // The chunk before `at`, and whether that may be free.
        let (mut at, mut previous, mut follows_free) = (bounds.start, None, false);
        loop {
            let chunk = match self.stepper.step(at, bounds.end) {
                Step::Chunk(chunk) => chunk,
                Step::Top => return Ok(self.top(bounds.end)),
                Step::Fence(size) => return Ok(at + size),
                Step::Corrupt => return Err(self.stop(at, previous)),
                Step::Unreadable(missing) => {
                    (at, previous, follows_free) =
                        (self.skip(at, missing..bounds.end)?, None, true);
                    continue;
                }
            };
            let [tcache, fastbin] = [take(&mut cached[0], at), take(&mut cached[1], at)];
            // An overflow by one byte leaves a size that is possible, but at odds with the rest.
            let disowns_previous = chunk.flags & PREV_INUSE == 0 && !follows_free;
            let is_at_odds = disowns_previous
                || !(self.arena.is_main || chunk.is_free || chunk.flags & NON_MAIN_ARENA != 0)
                || cached.iter().any(|rest| rest.first().is_some_and(|&c| c < at + chunk.size));
            if is_at_odds {
                let suspect = previous.filter(|_| disowns_previous);
                if !self.stepper.is_chunk(at..bounds.end) {
                    return Err(self.stop(at, suspect));
                }
                self.corrupt(at, suspect, "some blocks may be hidden");
            }
            self.count(at, &chunk, tcache, fastbin, visit);
            (at, previous, follows_free) = (at + chunk.size, Some(at), chunk.is_free);
        }
    }

    /// Counts the noted chunks, unless the fastbins turn out to be damaged.
    pub fn finish(mut self, reader: &Reader, visit: &mut impl Visit) -> Option<ArenaUsage> {
        let mut used = Vec::new();
        for (at, size, is_freed) in self.notes.resolve()? {
            if is_freed { self.count_fastbin(size) } else { used.push((at, size)) }
        }
        used.sort_unstable();
        for (at, size) in used {
            let head = self.stepper.window.head(at + HEADER);
            self.count_used(at, size, &head, visit);
        }
        self.links.check(reader, self.arena, self.heap);
        Some(self.usage)
    }

    #[inline]
    fn count_fastbin(&mut self, size: u64) {
        self.heap.sizes.of(size - 8).cached.count(size);
        self.usage.fastbins.count(size);
    }

    /// A block in use also has the first word of the next chunk.
    #[inline]
    fn count_used(&mut self, at: u64, size: u64, head: &Head, visit: &mut impl Visit) {
        let usable = size - 8;
        self.heap.sizes.of(usable).in_use.count(usable);
        self.usage.in_use.count(usable);
        visit(at + HEADER, usable, head);
    }

    #[inline]
    fn count(
        &mut self,
        at: u64,
        chunk: &Chunk,
        tcache: bool,
        fastbin: bool,
        visit: &mut impl Visit,
    ) {
        let size = chunk.size;
        if chunk.is_free {
            self.heap.sizes.of(size - 8).free.count(size);
            self.usage.free.count(size);
            // The header and four links stay.
            let pages = (at + 48 + self.page - 1) & !(self.page - 1);
            self.usage.trimmable += (at + size).saturating_sub(pages) & !(self.page - 1);
            self.links.add(at, [chunk.head[0], chunk.head[1]]);
        } else if fastbin {
            self.count_fastbin(size);
        } else if tcache {
            self.heap.sizes.of(size - 8).cached.count(size);
            self.usage.tcache.count(size);
        } else if !self.notes.take(at, size, chunk.head[0]) {
            self.count_used(at, size, &chunk.head, visit);
        }
    }

    /// The top ends with a page, and a free chunk before it would have been merged with it.
    fn top(&mut self, end: u64) -> u64 {
        let top = self.arena.top;
        let room = end.saturating_sub(top);
        let field = self.stepper.window.word(top + 8);
        let size = field.unwrap_or(0) & !FLAGS;
        let is_sound = (MIN_CHUNK..=room).contains(&size)
            && (top + size).is_multiple_of(4096)
            && field.is_some_and(|field| field & PREV_INUSE != 0);
        self.usage.top = if is_sound { size } else { room.min(self.arena.system_mem) };
        if let Some(field) = field.filter(|_| !is_sound) {
            let message = format!("the top chunk at {top:#x} is corrupt: its size is {field:#x}");
            self.heap.problems.push(ProblemKind::CorruptChunk.at(top + HEADER, message));
        }
        top + self.usage.top
    }

    /// Passes over memory that cannot be read, to the first chunk in `rest`.
    #[cold]
    fn skip(&mut self, at: u64, rest: Span) -> Result<u64, u64> {
        let next = self.stepper.search(rest);
        let message = match next {
            Some(next) => format!(
                "the heap cannot be read from {at:#x} to {next:#x}; the blocks there are left \
                 out, and the first after them may be wrong"
            ),
            None => format!("the heap cannot be read past the chunk at {at:#x}"),
        };
        self.heap.problems.push(ProblemKind::Unreadable.at(at, message));
        self.usage.unwalked += next.map_or(0, |next| next - at);
        next.ok_or(at)
    }

    fn stop(&mut self, at: u64, previous: Option<u64>) -> u64 {
        self.corrupt(at, previous, "the rest of its heap is left out");
        at
    }

    /// A wrong size that is possible shows only where it leads, so `previous` is suspect too.
    #[cold]
    fn corrupt(&mut self, at: u64, previous: Option<u64>, consequence: &str) {
        let other = previous.map(|at| format!(", or else the one at {:#x} has", at + HEADER));
        let (block, field) = (at + HEADER, self.stepper.window.word(at + 8).unwrap_or(0));
        let message = format!(
            "the block at {block:#x} has a corrupt size, {field:#x}, as after an overflow{}; \
             {consequence}",
            other.unwrap_or_default()
        );
        self.heap.problems.push(ProblemKind::CorruptChunk.at(block, message));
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
