//! A row of slots of one size, which is how most allocators keep small blocks.

use super::Walk;
use crate::usage::ProblemKind;

/// Slots smaller than this are read all at once. Of larger ones, only the first words are needed.
const SMALL: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    Used,
    Free,
    Cached,
}

pub struct Slab {
    start: u64,
    size: u64,
    slots: Vec<Slot>,
}

impl Slab {
    /// `count` slots of `size` bytes, which are in use until they are found not to be.
    pub fn new(walk: &mut Walk, start: u64, size: u64, count: u64) -> Self {
        if size < SMALL {
            walk.window.cover(&(start..start + size * count));
        }
        Self { start, size, slots: vec![Slot::Used; count as usize] }
    }

    pub fn set_free(&mut self, index: usize) {
        self.slots[index] = Slot::Free;
    }

    /// Takes the slots that any of the `sorted` addresses lie in as cached.
    pub fn subtract(&mut self, sorted: &[u64]) {
        for address in &sorted[sorted.partition_point(|&address| address < self.start)..] {
            match self.slots.get_mut(((address - self.start) / self.size) as usize) {
                Some(slot @ Slot::Used) => *slot = Slot::Cached,
                Some(_) => {}
                None => break,
            }
        }
    }

    /// Follows a list whose links are the first words of its slots, and sets each to `state`.
    /// `decode` turns a link into an address. Returns the list's length, unless it is corrupt.
    #[inline]
    pub fn follow(
        &mut self,
        walk: &mut Walk,
        first: u64,
        state: Slot,
        decode: impl Fn(u64) -> u64,
    ) -> Option<u64> {
        let (mut from, mut next, mut length) = (self.start, first, 0);
        while next != 0 {
            let offset = next.wrapping_sub(self.start);
            let slot = self.slots.get_mut((offset / self.size) as usize);
            let Some(slot) = slot.filter(|_| offset.is_multiple_of(self.size)) else {
                let message = format!(
                    "a list of free blocks is corrupt: {from:#x} links to {next:#x}; any later \
                     blocks in it count as in use"
                );
                walk.report(ProblemKind::CorruptList, from, message);
                return None;
            };
            if std::mem::replace(slot, state) != Slot::Used {
                let message = format!(
                    "a list of free blocks loops at the block at {from:#x}, as after a double free"
                );
                walk.report(ProblemKind::LoopingList, from, message);
                return None;
            }
            let Some(link) = walk.window.word(next) else {
                let message = format!(
                    "the free block at {next:#x} cannot be read; any later blocks in its list \
                     count as in use"
                );
                walk.report(ProblemKind::Unreadable, next, message);
                return None;
            };
            (from, next, length) = (next, decode(link), length + 1);
        }
        Some(length)
    }

    /// Checks the allocator's own count of slots that are `used` against its lists of `free` ones.
    pub fn check(&self, walk: &mut Walk, free: Option<u64>, used: u64) {
        let (start, count) = (self.start, self.slots.len() as u64);
        if let Some(left) = free.map(|free| count - free).filter(|&left| left != used) {
            let message = format!(
                "it counts {used} blocks in use from {start:#x} on, but its lists leave {left}, \
                 as after a write to a freed block"
            );
            walk.report(ProblemKind::CorruptList, start, message);
        }
    }

    /// Counts all its slots.
    pub fn finish(self, walk: &mut Walk) {
        let size = self.size;
        self.finish_with(walk, |_, _| size);
    }

    /// The same, where `usable` tells the size of the block in a slot.
    #[inline]
    pub fn finish_with(self, walk: &mut Walk, usable: impl Fn(&mut Walk, u64) -> u64) {
        let (mut free, mut cached) = (0, 0);
        for (index, slot) in (0..).zip(self.slots) {
            match slot {
                Slot::Used => {
                    let block = self.start + index * self.size;
                    let size = usable(walk, block);
                    walk.in_use(block, size);
                }
                Slot::Free => free += 1,
                Slot::Cached => cached += 1,
            }
        }
        walk.free(free, self.size);
        walk.cached(cached, self.size);
    }
}
