//! The sampled memory that one process has in use.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use unspool_record::StackIndex;

/// One sampled allocation, or what is left of it.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub stack: StackIndex,
    /// When it was allocated.
    pub born: u64,
    pub size: u64,
    /// How many allocations like it the sample stands for: the inverse of its chance.
    pub scale: f64,
    /// Of the pieces of a mapping, only one counts as an object.
    pub is_object: bool,
}

impl Block {
    /// A sample of a Poisson process over the bytes, whose mean gap is `interval`.
    pub fn sampled(stack: StackIndex, born: u64, size: u64, interval: u32) -> Self {
        let chance =
            if interval > 1 { -(size.max(1) as f64 / -f64::from(interval)).exp_m1() } else { 1.0 };
        Self { stack, born, size, scale: 1.0 / chance, is_object: true }
    }

    pub fn bytes(&self) -> u64 {
        (self.size as f64 * self.scale).round() as u64
    }

    pub fn objects(&self) -> f64 {
        if self.is_object { self.scale } else { 0.0 }
    }
}

#[derive(Default)]
pub struct Holdings {
    /// By their keys.
    pub blocks: FxHashMap<u64, Block>,
    /// By their addresses. They do not overlap.
    pub mappings: BTreeMap<u64, Block>,
}

/// What unmapping did to one mapping.
pub struct Cut {
    pub whole: Block,
    pub gone: Block,
    /// The pieces before and after the range.
    pub rest: Vec<Block>,
}

impl Holdings {
    /// Takes `length` bytes from `start` out of the mappings.
    pub fn unmap(&mut self, start: u64, length: u64) -> Vec<Cut> {
        let end = start.saturating_add(length);
        let below = self.mappings.range(..end).rev();
        let touched = below.take_while(|(at, block)| at.saturating_add(block.size) > start);
        let touched: Vec<_> = touched.map(|(&at, &block)| (at, block)).collect();
        let cut = |(at, whole): (u64, Block)| {
            self.mappings.remove(&at);
            let (mut gone, mut rest) = (whole, Vec::new());
            let sides = [
                (at, start.saturating_sub(at)),
                (end, at.saturating_add(whole.size).saturating_sub(end)),
            ];
            for (at, size) in sides.into_iter().filter(|side| side.1 > 0) {
                let piece = Block { size, is_object: std::mem::take(&mut gone.is_object), ..whole };
                gone.size -= size;
                self.mappings.insert(at, piece);
                rest.push(piece);
            }
            Cut { whole, gone, rest }
        };
        touched.into_iter().map(cut).collect()
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Block> {
        self.blocks.values_mut().chain(self.mappings.values_mut())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_mappings_are_those_of_a_table_of_bytes(
            steps in prop::collection::vec((any::<bool>(), 0..48u64, 1..16u64), 0..40),
        ) {
            let (mut holdings, mut owners) = (Holdings::default(), [None; 64]);
            for (stack, (maps, start, length)) in steps.into_iter().enumerate() {
                let range = &mut owners[start as usize..(start + length) as usize];
                let gone: u64 = holdings.unmap(start, length).iter().map(|cut| cut.gone.size).sum();
                prop_assert_eq!(gone as usize, range.iter().flatten().count());
                range.fill(maps.then_some(stack));
                if maps {
                    holdings.mappings.insert(start, Block::sampled(stack, 0, length, 1));
                }
            }
            let mut found = [None; 64];
            for (&at, block) in &holdings.mappings {
                found[at as usize..(at + block.size) as usize].fill(Some(block.stack));
            }
            prop_assert_eq!(found, owners);
        }
    }
}
