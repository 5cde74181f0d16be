//! Finding the block that an address lies in, without a search through all of them.

use crate::census::Block;
use crate::ranges::Span;

/// A new region starts where two blocks start further apart than this.
const GAP: u64 = 4 << 20;
/// A region is cut into equal parts, of which each has about this many blocks.
const BLOCKS_PER_PART: u64 = 4;

pub struct Index<'a> {
    blocks: &'a [Block],
    bounds: Span,
    regions: Vec<Region>,
    /// For each part of each region, and for each region's end: how many blocks start before it.
    before: Vec<u32>,
}

struct Region {
    start: u64,
    /// The size of its parts is two to this power.
    shift: u32,
    /// Where its first part and its last one are in `before`.
    first: usize,
    last: usize,
}

impl<'a> Index<'a> {
    /// `blocks` are in order of address.
    pub fn new(blocks: &'a [Block]) -> Self {
        let (mut regions, mut before, mut count) = (Vec::new(), Vec::new(), 0);
        for own in blocks.chunk_by(|last, next| next.address - last.address <= GAP) {
            let (start, first) = (own[0].address, before.len());
            let length = own[own.len() - 1].address - start;
            let shift = (length / own.len() as u64 * BLOCKS_PER_PART).max(16).ilog2() + 1;
            for block in own {
                before.resize(
                    before.len().max(first + ((block.address - start) >> shift) as usize + 1),
                    count,
                );
                count += 1;
            }
            regions.push(Region { start, shift, first, last: before.len() - 1 });
            before.push(count);
        }
        let ends = blocks.first().zip(blocks.last());
        let bounds = ends.map_or(0..0, |(first, last)| first.address..last.span().end + 1);
        Self { blocks, bounds, regions, before }
    }

    /// The place of the block that contains `address`.
    #[inline]
    pub fn find(&self, address: u64) -> Option<usize> {
        if !self.bounds.contains(&address) {
            return None;
        }
        let region = &self.regions[self.regions.partition_point(|it| it.start <= address) - 1];
        let part =
            (region.first + ((address - region.start) >> region.shift) as usize).min(region.last);
        let (low, high) = (self.before[part] as usize, self.before[part + 1] as usize);
        let place = low + self.blocks[low..high].partition_point(|it| it.address <= address) - 1;
        self.blocks[place].contains(address).then_some(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_search() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let (mut blocks, mut next) = (Vec::new(), 4096);
            for _ in 0..random.usize(..200) {
                let mut length = || random.u64(..1 << 30) >> random.u32(4..40).min(30);
                let (gap, size) = (length(), length());
                blocks.push(Block::new(next + gap, size, None));
                next += gap + size.max(1);
            }
            let index = Index::new(&blocks);
            let ends = blocks.iter().flat_map(|block| [block.address, block.span().end]);
            for address in ends.flat_map(|end| [end - 1, end, end + 1]).chain([0, u64::MAX]) {
                assert_eq!(index.find(address), blocks.iter().position(|it| it.contains(address)));
            }
        }
    }
}
