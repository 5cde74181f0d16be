//! Following an arena's fastbins without reading its memory a second time.
//!
//! Fastbins can hold millions of chunks, in any order, and those look used to their neighbours. So the
//! walk notes each chunk whose first word can be a link, and the lists are then followed in the notes.

use unspool_binary::ProcessAddress;
use unspool_target::Target;

use super::lists::{List, is_mangled};
use super::{HEADER, MIN_CHUNK};
use crate::ranges::{Span, span};
use crate::reader::ADDRESS_BITS;

/// A note's link once a list has led to it. No chunk has this address.
const FOLLOWED: u64 = 1;

#[derive(Default)]
struct Bin {
    /// Its first chunk, or zero.
    first: u64,
    /// Each chunk that may be in it, and the chunk that that one links to.
    notes: Vec<(u64, u64)>,
}

pub struct Notes<'a> {
    target: &'a Target,
    /// By size, up to the largest that is not empty.
    bins: Vec<Bin>,
    is_mangled: bool,
    /// The mapping that the latest link led to.
    mapped: Span,
}

fn index(size: u64) -> usize {
    ((size - MIN_CHUNK) / 16) as usize
}

impl<'a> Notes<'a> {
    pub fn new(target: &'a Target, lists: &[List]) -> Self {
        let mut bins = Vec::new();
        for (size, first) in lists.iter().filter_map(|list| Some((list.size?, list.first))) {
            bins.resize_with(bins.len().max(index(size) + 1), Bin::default);
            bins[index(size)].first = first;
        }
        Self { target, bins, is_mangled: is_mangled(target, lists), mapped: 0..0 }
    }

    /// Notes `chunk` if it can be in a fastbin, and says whether it did. `word` is its block's first.
    #[inline]
    pub fn take(&mut self, chunk: u64, size: u64, word: u64) -> bool {
        let next = if self.is_mangled { word ^ ((chunk + HEADER) >> 12) } else { word };
        if next & !(ADDRESS_BITS - 15) != 0 {
            return false;
        }
        let Some(bin) = self.bins.get_mut(index(size)).filter(|bin| bin.first != 0) else {
            return false;
        };
        if next != 0 && !self.mapped.contains(&next) {
            match self.target.mapping_at(ProcessAddress(next)).filter(|it| it.writable) {
                Some(mapping) => self.mapped = span(mapping),
                None => return false,
            }
        }
        bin.notes.push((chunk, next));
        true
    }

    /// Each noted chunk, its size, and whether it is in a fastbin. `None` if a list leaves the notes
    /// or loops, which takes a slower walk to explain.
    pub fn resolve(&mut self) -> Option<impl Iterator<Item = (u64, u64, bool)> + use<>> {
        self.bins.iter_mut().try_for_each(Bin::follow)?;
        let bins = std::mem::take(&mut self.bins).into_iter().zip((MIN_CHUNK..).step_by(16));
        Some(bins.flat_map(|(bin, size)| {
            bin.notes.into_iter().map(move |(chunk, next)| (chunk, size, next == FOLLOWED))
        }))
    }
}

impl Bin {
    fn follow(&mut self) -> Option<()> {
        self.notes.sort_by_key(|&(chunk, _)| chunk);
        let (mut next, mut place) = (self.first, 0_usize);
        while next != 0 {
            // Chunks are often freed in order.
            let is_next = |&place: &usize| self.notes.get(place).is_some_and(|it| it.0 == next);
            let neighbour = [place.wrapping_sub(1), place + 1].into_iter().find(is_next);
            place = neighbour.or_else(|| self.notes.binary_search_by_key(&next, |it| it.0).ok())?;
            next = std::mem::replace(&mut self.notes[place].1, FOLLOWED);
        }
        Some(())
    }
}
