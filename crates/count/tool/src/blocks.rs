//! A counter for each run of instructions that is entered at its start and left at its end.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::Cell;

use unspool_count_protocol::Location;

/// Counters lie together, since generated code touches one in every block.
const COUNTERS_IN_CHUNK: usize = 4096;

/// More than the bytes in any block: VEX takes up to 100 instructions, of up to 19 bytes.
const LONGEST_BLOCK: i64 = 2048;

/// A block's first instruction, and the length of each.
type Key = (Location, Box<[u8]>);

/// A block keeps its counter when Valgrind discards its translation and makes it again.
#[derive(Default)]
pub struct Blocks {
    counters: BTreeMap<Key, &'static Cell<u64>>,
    spare: &'static [Cell<u64>],
}

impl Blocks {
    pub fn counter(&mut self, start: Location, lengths: &[u8]) -> &'static Cell<u64> {
        self.counters.entry((start, lengths.into())).or_insert_with(|| {
            if self.spare.is_empty() {
                self.spare = alloc::vec![Cell::new(0); COUNTERS_IN_CHUNK].leak();
            }
            let (counter, rest) = (&self.spare[0], &self.spare[1..]);
            self.spare = rest;
            counter
        })
    }

    /// The instruction `at` has faulted, in a block that was counted whole on entry. Takes it and
    /// those after it back, and returns how many they are.
    ///
    /// Blocks that hold the same instruction end at the same branch, so any of them will do.
    pub fn take_back(&mut self, at: Location) -> u64 {
        let nearby = (at.plus(-LONGEST_BLOCK), Box::default())..(at.plus(1), Box::default());
        let found = self.counters.range(nearby).rev().find_map(|((start, lengths), &counter)| {
            let done = instructions(*start, lengths).position(|location| location == at)?;
            (counter.get() > 0).then(|| (*start, lengths.clone(), done, counter))
        });
        let Some((start, lengths, done, whole)) = found else { return 0 };
        whole.update(|count| count - 1);
        self.counter(start, &lengths[..done]).update(|count| count + 1);
        (lengths.len() - done) as u64
    }

    /// Adds each instruction's count to `counts`, and starts again from zero.
    pub fn take(&mut self, counts: &mut Vec<(Location, u64)>) {
        for ((start, lengths), counter) in &self.counters {
            if counter.get() > 0 {
                let count = counter.take();
                counts.extend(instructions(*start, lengths).map(|location| (location, count)));
            }
        }
    }
}

fn instructions(start: Location, lengths: &[u8]) -> impl Iterator<Item = Location> {
    lengths.iter().scan(start, |next, &length| {
        let location = *next;
        *next = location.plus(length.into());
        Some(location)
    })
}
