//! Blocks that nothing reaches.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::census::Block;
use crate::graph::mark::{Mark, Marks};
use crate::types::TypeId;
use crate::usage::Tally;

/// Lost blocks of one type and size.
#[derive(Debug, Default)]
pub struct Leak {
    pub type_id: Option<TypeId>,
    pub size: u64,
    pub addresses: Vec<u64>,
    /// How many of them only other lost blocks point to. One block of a cycle counts as direct.
    pub indirect: u64,
    /// How many of the direct ones lead back to themselves.
    pub cycles: u64,
    /// How many are not lost if what look like malloc's stale links are the program's pointers.
    pub doubtful: u64,
}

impl Leak {
    pub fn tally(&self) -> Tally {
        let blocks = self.addresses.len() as u64;
        Tally { blocks, bytes: self.size * blocks }
    }
}

/// The leaks among `blocks`. The largest group comes first.
pub fn group(blocks: &[Block], Marks { marks, generous }: &Marks) -> Vec<Leak> {
    let mut groups: FxHashMap<_, Leak> = FxHashMap::default();
    for (place, &mark) in marks.iter().enumerate().filter(|(_, mark)| **mark != Mark::Reached) {
        let block = &blocks[place];
        let (type_id, size) = (block.type_id(), block.size());
        let new = || Leak { type_id, size, ..Leak::default() };
        let leak = groups.entry((type_id, size)).or_insert_with(new);
        leak.addresses.push(block.address);
        leak.indirect += u64::from(mark == Mark::Indirect);
        leak.cycles += u64::from(mark == Mark::Cycle);
        leak.doubtful += u64::from(generous.get(place) == Some(&Mark::Reached));
    }
    let mut leaks: Vec<_> = groups.into_values().collect();
    leaks.sort_by_key(|leak| (Reverse(leak.tally().bytes), leak.addresses[0]));
    leaks
}
