//! What an allocator is given to walk its heap with, and tells what it finds.

use unspool_target::{Backing, Target};

use super::Usage;
use crate::census::{Census, Found};
use crate::ranges::{Ranges, Span, span};
use crate::reader::Reader;
use crate::usage::{Problem, ProblemKind};
use crate::window::Window;

/// A heap that has been overwritten at large has a problem on every page.
const MOST_PROBLEMS: usize = 1000;

pub struct Walk<'a, 'w> {
    pub target: &'a Target,
    /// For the allocator's records.
    pub reader: &'a Reader<'a>,
    /// For its blocks, which are best visited in order of address.
    pub window: Window<'a>,
    pub census: &'w mut Census<'a>,
    /// The memory of the allocators that were walked before.
    pub taken: Ranges,
    pub found: Found,
    pub usage: Usage,
    pub problems: Vec<Problem>,
}

impl<'a, 'w> Walk<'a, 'w> {
    pub fn new(
        reader: &'a Reader<'a>,
        census: &'w mut Census<'a>,
        taken: Ranges,
        name: &'static str,
    ) -> Self {
        let (target, usage) = (reader.target, Usage { name, ..Usage::default() });
        let (window, found, problems) = (Window::new(target), Found::default(), Vec::new());
        Self { target, reader, window, census, taken, found, usage, problems }
    }

    /// Counts a block that the program holds.
    #[inline]
    pub fn in_use(&mut self, address: u64, size: u64) {
        self.usage.in_use.count(size);
        self.usage.sizes.of(size).in_use.count(size);
        self.census.add(&mut self.found, address, size, &self.window.head(address));
    }

    /// Counts `blocks` of `size` bytes that wait in a cache.
    pub fn cached(&mut self, blocks: u64, size: u64) {
        self.usage.cached.count_many(blocks, size);
        self.usage.sizes.of(size).cached.count_many(blocks, size);
    }

    /// Counts `blocks` of `size` bytes that are free.
    pub fn free(&mut self, blocks: u64, size: u64) {
        self.usage.free.count_many(blocks, size);
        self.usage.sizes.of(size).free.count_many(blocks, size);
    }

    /// Names `span` as the allocator's.
    pub fn own(&mut self, span: Span) {
        match self.usage.memory.last_mut() {
            Some(last) if (last.start..=last.end).contains(&span.start) => {
                last.end = last.end.max(span.end);
            }
            _ => self.usage.memory.push(span),
        }
    }

    #[cold]
    pub fn report(&mut self, kind: ProblemKind, address: u64, message: String) {
        if self.problems.len() < MOST_PROBLEMS {
            self.problems.push(kind.at(address, format!("{}: {message}", self.usage.name)));
        }
    }

    /// The writable memory that no file backs, and that no other allocator has taken.
    pub fn anonymous(&self) -> Vec<Span> {
        let mappings = self.target.mappings().iter();
        let own = mappings.filter(|it| it.writable && it.backing == Backing::Anonymous);
        own.flat_map(|mapping| self.taken.outside(&span(mapping))).collect()
    }

    /// Each multiple of `alignment` in [`Self::anonymous`].
    pub fn aligned(&self, alignment: u64) -> impl Iterator<Item = u64> + use<> {
        let places = move |span: Span| {
            (span.start.next_multiple_of(alignment)..span.end).step_by(alignment as usize)
        };
        self.anonymous().into_iter().flat_map(places)
    }

    /// Whether `span` can be real: it starts in a mapping, and its size is not absurd.
    pub fn is_mapped(&self, span: &Span) -> bool {
        !span.is_empty()
            && span.end - span.start < 1 << 40
            && self.reader.mapping(span.start).is_some()
    }
}
