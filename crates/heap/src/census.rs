//! What is gathered from the blocks in use, whichever allocator they come from.

use crate::ranges::Span;
use crate::types::{TypeId, Types};
use crate::usage::{Sizes, Tally};
use crate::window::Head;

const SIZE_BITS: u32 = 40;

/// A block that the program holds. A heap can have many millions, so it takes only two words.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// What `malloc` returned.
    pub address: u64,
    /// Its size, and above that its type's number plus one.
    rest: u64,
}

impl Block {
    pub fn new(address: u64, size: u64, type_id: Option<TypeId>) -> Self {
        let number = type_id.map_or(0, |TypeId(id)| u64::from(id) + 1);
        Self { address, rest: size.min((1 << SIZE_BITS) - 1) | number << SIZE_BITS }
    }

    /// What `malloc_usable_size` would return.
    #[inline]
    pub fn size(&self) -> u64 {
        self.rest & ((1 << SIZE_BITS) - 1)
    }

    #[inline]
    pub fn type_id(&self) -> Option<TypeId> {
        ((self.rest >> SIZE_BITS) as u32).checked_sub(1).map(TypeId)
    }

    #[inline]
    pub fn span(&self) -> Span {
        self.address..self.address + self.size()
    }

    /// Whether a pointer to `address` keeps it. Even a block of no bytes has an address.
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size().max(1)
    }
}

/// Blocks in use, and their totals by type.
#[derive(Debug, Default)]
pub struct Found {
    /// A summary keeps none.
    pub blocks: Vec<Block>,
    /// By [`TypeId`].
    pub by_type: Vec<Tally>,
    /// The blocks of no known type, by the power of two that their size rounds up to.
    pub untyped: Sizes,
}

impl Found {
    pub fn merge(&mut self, mut other: Self) {
        if other.blocks.len() > self.blocks.len() {
            std::mem::swap(&mut self.blocks, &mut other.blocks);
        }
        self.blocks.append(&mut other.blocks);
        self.by_type.resize(self.by_type.len().max(other.by_type.len()), Tally::default());
        self.by_type.iter_mut().zip(other.by_type).for_each(|(own, tally)| *own += tally);
        self.untyped.merge(&other.untyped);
    }
}

/// Gives each block its type, and counts it.
pub struct Census<'a> {
    pub types: Types<'a>,
    pub keeps_blocks: bool,
}

impl Census<'_> {
    #[inline(always)]
    pub fn add(&mut self, found: &mut Found, address: u64, size: u64, head: &Head) {
        let type_id = self.types.of(size, head);
        match type_id {
            Some(TypeId(id)) => {
                if found.by_type.len() <= id as usize {
                    found.by_type.resize(id as usize + 1, Tally::default());
                }
                found.by_type[id as usize].count(size);
            }
            None => found.untyped.of(size).in_use.count(size),
        }
        if self.keeps_blocks {
            found.blocks.push(Block::new(address, size, type_id));
        }
    }
}
