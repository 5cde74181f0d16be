//! Checking the doubly linked lists of free chunks.

use super::arena::{Arena, BINS};
use super::{HEADER, Heap};
use crate::ranges::Ranges;
use crate::reader::Reader;
use crate::usage::{Problem, ProblemKind};

/// A checksum that is zero if every forward link has its backward link. It is gathered while the
/// chunks go by, which spares a sound heap millions of scattered reads.
#[derive(Default)]
pub struct Links(u64);

impl Links {
    #[inline]
    pub fn add(&mut self, chunk: u64, [forward, backward]: [u64; 2]) {
        let edge = |from: u64, to: u64| {
            let product = u128::from(from ^ 0x9e37_79b9_7f4a_7c15) * u128::from(to ^ (1 << 63));
            product as u64 ^ (product >> 64) as u64
        };
        self.0 = self.0.wrapping_add(edge(chunk, forward)).wrapping_sub(edge(backward, chunk));
    }

    /// Adds the heads of the bins, and follows them only if the sum is wrong.
    pub fn check(mut self, reader: &Reader, arena: &Arena, heap: &mut Heap) {
        let heads = (0..BINS).map(|bin| arena.address + arena.layout.bins() + bin * 16 - HEADER);
        for head in heads.clone() {
            self.add(head, [16, 24].map(|link| reader.word(head + link).unwrap_or(0)));
        }
        if self.0 == 0 {
            return;
        }
        heap.problems.extend(heads.filter_map(|head| follow(reader, &heap.holes, head)));
        // If all else is sound, a wrong size has hidden one of their chunks or made one up.
        if heap.problems.is_empty() && heap.first_hole().is_none() {
            let at = arena.address;
            let message = format!(
                "the free chunks of the arena at {at:#x} are not those in its lists, as after an \
                 overflow into a size"
            );
            heap.problems.push(ProblemKind::CorruptArena.at(at, message));
        }
    }
}

/// A chunk has one backward link, so a loop shows as a link that is not returned.
fn follow(reader: &Reader, holes: &Ranges, head: u64) -> Option<Problem> {
    let mut chunk = head;
    loop {
        let (block, next) = (chunk + HEADER, reader.word(chunk + HEADER)?);
        if holes.around(next.wrapping_add(24)).is_some() {
            return None;
        }
        if reader.pointer(block).and_then(|next| reader.word(next + 24)) != Some(chunk) {
            let message = format!(
                "a list of free chunks is corrupt: {block:#x} links to {next:#x}, which does not \
                 link back"
            );
            return Some(ProblemKind::CorruptList.at(block, message));
        }
        chunk = Some(next).filter(|&next| next != head)?;
    }
}
