//! A counter for each run of instructions that is entered at its start and left at its end.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::Cell;

use unspool_count_engine::Shelf;
use unspool_count_protocol::{Costs, Event, Location};

/// Counters lie together, since generated code touches one in every block.
const COUNTERS_IN_CHUNK: usize = 4096;

/// More than the bytes in any block: VEX takes up to 100 instructions, of up to 19 bytes.
const LONGEST_BLOCK: i64 = 2048;

/// `struct instruction` in `shim.h`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Instruction {
    length: u8,
    reads: u8,
    writes: u8,
}

impl Instruction {
    /// What it causes each time that it runs.
    fn events(self) -> impl Iterator<Item = (Event, u64)> {
        let all = [(Event::Ir, 1), (Event::Dr, self.reads.into()), (Event::Dw, self.writes.into())];
        all.into_iter().filter(|&(_, count)| count > 0)
    }
}

/// Where a block starts, and what it holds.
type Key = (Location, Box<[Instruction]>);

/// A block keeps its counter when Valgrind discards its translation and makes it again.
#[derive(Default)]
pub struct Blocks {
    counters: BTreeMap<Key, &'static Cell<u64>>,
    chunks: Vec<&'static [Cell<u64>]>,
}

impl Blocks {
    pub fn counter(&mut self, start: Location, block: &[Instruction]) -> &'static Cell<u64> {
        let next = self.counters.len();
        self.counters.entry((start, block.into())).or_insert_with(|| {
            if next.is_multiple_of(COUNTERS_IN_CHUNK) {
                let near = crate::state::near_counters().get(next..next + COUNTERS_IN_CHUNK);
                let far = || &*alloc::vec![Cell::new(0); COUNTERS_IN_CHUNK].leak();
                self.chunks.push(near.unwrap_or_else(far));
            }
            &self.chunks[next / COUNTERS_IN_CHUNK][next % COUNTERS_IN_CHUNK]
        })
    }

    /// The instruction `at` has faulted, in a block that was counted whole on entry. Takes it and
    /// those after it back, and returns what they had been charged.
    ///
    /// Blocks that hold the same instruction end at the same branch, so any of them will do.
    pub fn take_back(&mut self, at: Location) -> Costs {
        let nearby = (at.plus(-LONGEST_BLOCK), Box::default())..(at.plus(1), Box::default());
        let found = self.counters.range(nearby).rev().find_map(|((start, block), &counter)| {
            let done = located(*start, block).position(|(location, _)| location == at)?;
            (counter.get() > 0).then(|| (*start, block.clone(), done, counter))
        });
        let mut undone = Costs::ZERO;
        let Some((start, block, done, whole)) = found else { return undone };
        whole.update(|count| count - 1);
        self.counter(start, &block[..done]).update(|count| count + 1);
        for (event, count) in block[done..].iter().flat_map(|it| it.events()) {
            undone[event] += count;
        }
        undone
    }

    /// Moves all counts to `shelf`. Most are zero, and those are passed over many at a time.
    pub fn shelve(&self, shelf: &mut Shelf<u64>) {
        for group in self.chunks.iter().flat_map(|&chunk| chunk.as_chunks::<32>().0) {
            if group.iter().fold(0, |any, counter| any | counter.get()) != 0 {
                group.iter().for_each(|counter| shelf.put(counter));
            }
        }
    }

    /// Adds each instruction's counts to `own`, and starts again from zero.
    pub fn take(&mut self, own: &mut Vec<(Location, Event, u64)>) {
        for ((start, block), counter) in self.counters.iter().filter(|(_, it)| it.get() > 0) {
            let runs = counter.take();
            for (at, instruction) in located(*start, block) {
                own.extend(instruction.events().map(|(event, count)| (at, event, count * runs)));
            }
        }
    }
}

fn located(
    start: Location,
    block: &[Instruction],
) -> impl Iterator<Item = (Location, Instruction)> {
    block.iter().scan(start, |next, &instruction| {
        let location = *next;
        *next = location.plus(instruction.length.into());
        Some((location, instruction))
    })
}
