//! `mi_page_t`, as far as all versions agree.

use crate::allocators::Walk;
use crate::allocators::slab::{Slab, Slot};
use crate::usage::ProblemKind;

pub struct Page {
    /// Where its record is.
    pub record: u64,
    /// Where its first block is.
    pub start: u64,
    pub block_size: u64,
    /// How many blocks it has room for, and how many of them have ever been in a list.
    pub reserved: u64,
    pub capacity: u64,
    /// How many are in use, or have been freed by other threads.
    pub used: u64,
    /// The first blocks of `free` and `local_free`.
    pub free: [u64; 2],
    /// The first block of those that other threads have freed.
    pub thread_free: u64,
    pub keys: Keys,
    /// Whether an address inside one of its blocks has been handed out.
    pub has_aligned: bool,
}

/// What secure and debugging builds encode the links of a list with.
#[derive(Clone, Copy)]
pub struct Keys(pub Option<[u64; 2]>);

impl Keys {
    /// The two `words`, if they can be keys. Those are random, and so are no addresses.
    pub fn among(words: [u64; 2]) -> Self {
        Self(words.iter().any(|word| word >> 48 != 0).then_some(words))
    }

    /// The block that `link` leads to. An encoded list ends with the address of its `owner`.
    #[inline]
    pub fn decode(self, link: u64, owner: u64) -> u64 {
        let Some([first, second]) = self.0 else { return link };
        let address = link.wrapping_sub(first).rotate_right(first as u32) ^ second;
        if address == owner { 0 } else { address }
    }
}

impl Page {
    /// Whether its counts and the starts of its lists are possible.
    pub fn is_sound(&self) -> bool {
        (8..1 << 40).contains(&self.block_size)
            && self.used <= self.capacity
            && self.capacity <= self.reserved
            && self.free.iter().chain([&self.thread_free]).all(|&first| self.can_link_to(first))
    }

    fn can_link_to(&self, block: u64) -> bool {
        let offset = block.wrapping_sub(self.start);
        block == 0
            || (offset < self.capacity * self.block_size && offset.is_multiple_of(self.block_size))
    }

    /// Counts its blocks. `delayed` are those that wait in a heap's own list, in order.
    pub fn count(&self, walk: &mut Walk, delayed: &[u64]) {
        let mut slab = Slab::new(walk, self.start, self.block_size, self.capacity);
        let decode = |link| self.keys.decode(link, self.record);
        let [free, local] = self.free.map(|first| slab.follow(walk, first, Slot::Free, decode));
        slab.check(walk, free.zip(local).map(|(free, local)| free + local), self.used);
        slab.follow(walk, self.thread_free, Slot::Cached, decode);
        slab.subtract(delayed);
        match self.keys.0 {
            Some(keys) => slab.finish_with(walk, |walk, block| self.usable(walk, keys, block)),
            None => slab.finish(walk),
        }
        if self.has_aligned {
            walk.usage.padded.push(self.start..self.start + self.capacity * self.block_size);
        }
    }

    /// A build with keys may end each block with a canary, and with how many bytes before it are unused.
    fn usable(&self, walk: &mut Walk, [first, second]: [u64; 2], block: u64) -> u64 {
        let canary = (block ^ second).rotate_left(first as u32).wrapping_add(first);
        let padding = walk.window.word(block + self.block_size - 8);
        // Later versions clear the canary's lowest byte.
        let padding = padding.filter(|padding| (padding ^ canary) as u32 >> 8 == 0);
        padding
            .and_then(|it| (self.block_size - 8).checked_sub(it >> 32))
            .unwrap_or(self.block_size)
    }
}

pub fn report_corrupt(walk: &mut Walk, record: u64) {
    let message = format!("the page record at {record:#x} is corrupt; its blocks are left out");
    walk.report(ProblemKind::CorruptArena, record, message);
}
