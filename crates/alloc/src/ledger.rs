//! What each stack has allocated, and how much of that was in use at the peak.

use std::time::Duration;

use unspool_profile::{Levels, Timeline};
use unspool_record::StackIndex;

use crate::holdings::Block;

/// Each stack has a sample for each of these, so that each has times of its own on the timeline.
#[derive(Clone, Copy)]
pub enum Fate {
    /// Memory that has been freed, at the time of its allocation.
    Freed,
    /// Memory that is still in use, likewise.
    InUse,
    /// What was in use at the peak, at that moment.
    AtPeak,
}

impl Fate {
    pub const ALL: [Self; 3] = [Self::Freed, Self::InUse, Self::AtPeak];

    pub fn name(self) -> &'static str {
        ["freed", "in use", "at peak"][self as usize]
    }

    /// The number by which the timeline knows this sample of a stack.
    pub fn key(self, stack: StackIndex) -> usize {
        stack * Self::ALL.len() + self as usize
    }
}

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub objects: f64,
    pub bytes: u64,
}

impl Amount {
    fn add(&mut self, block: &Block) {
        self.objects += block.objects();
        self.bytes = self.bytes.saturating_add(block.bytes());
    }
}

#[derive(Clone, Copy, Default)]
pub struct Row {
    /// What it has allocated in this interval and has freed, and what it has not freed.
    pub freed: Amount,
    pub kept: Amount,
    /// What it has not freed, whenever that was allocated.
    pub in_use: Amount,
    /// The bytes that its running programs have now.
    live: u64,
    /// `live` at the peak with the number `peak_number`. If there has been a higher peak since, `live`
    /// has not changed after that, so no peak has to visit the rows.
    at_peak: u64,
    peak_number: u64,
}

#[derive(Default)]
pub struct Ledger {
    /// When the interval began.
    pub start: u64,
    pub rows: Vec<Row>,
    live: u64,
    peak: u64,
    peak_time: u64,
    peak_number: u64,
    /// By [`Fate::key`]. A recording in intervals has none.
    pub timeline: Option<Timeline>,
    levels: Levels,
}

impl Ledger {
    pub fn new(start: u64, has_timeline: bool) -> Self {
        Self { start, timeline: has_timeline.then(Timeline::default), ..Self::default() }
    }

    /// Adds a block to what is in use now.
    pub fn raise(&mut self, block: &Block, time: u64) {
        self.change(block, time, u64::saturating_add);
        if self.live > self.peak {
            (self.peak, self.peak_time) = (self.live, time);
            self.peak_number += 1;
        }
    }

    /// Takes a block from what is in use now. [`Self::close`] then says what has become of it.
    pub fn lower(&mut self, block: &Block, time: u64) {
        self.change(block, time, u64::saturating_sub);
    }

    /// Counts a block for good, as freed or as in use at the end.
    pub fn close(&mut self, block: &Block, is_freed: bool) {
        let (is_new, born) = (block.born >= self.start, self.since_start(block.born));
        let row = self.row(block.stack);
        if !is_freed {
            row.in_use.add(block);
        }
        if is_new {
            if is_freed { &mut row.freed } else { &mut row.kept }.add(block);
            let key = if is_freed { Fate::Freed } else { Fate::InUse }.key(block.stack);
            self.timeline
                .iter_mut()
                .for_each(|timeline| timeline.add(born, key, block.bytes().max(1)));
        }
    }

    /// Ends the interval at `time`. Returns each stack's bytes at the peak.
    pub fn finish(&mut self, time: u64) -> Vec<u64> {
        let peaks: Vec<_> = (0..self.rows.len()).map(|stack| self.row(stack).at_peak).collect();
        self.levels.set(self.since_start(time), self.live);
        let peak_time = self.since_start(self.peak_time);
        if let Some(timeline) = &mut self.timeline {
            for (stack, &bytes) in peaks.iter().enumerate() {
                timeline.add(peak_time, Fate::AtPeak.key(stack), bytes);
            }
            timeline.memory = Some(std::mem::take(&mut self.levels));
        }
        peaks
    }

    fn change(&mut self, block: &Block, time: u64, apply: fn(u64, u64) -> u64) {
        let row = self.row(block.stack);
        row.live = apply(row.live, block.bytes());
        self.live = apply(self.live, block.bytes());
        self.levels.set(self.since_start(time), self.live);
    }

    fn row(&mut self, stack: StackIndex) -> &mut Row {
        self.rows.resize(self.rows.len().max(stack + 1), Row::default());
        let row = &mut self.rows[stack];
        if row.peak_number != self.peak_number {
            (row.at_peak, row.peak_number) = (row.live, self.peak_number);
        }
        row
    }

    fn since_start(&self, time: u64) -> Duration {
        Duration::from_nanos(time.saturating_sub(self.start))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_peak_is_a_copy_of_the_first_highest_moment(
            steps in prop::collection::vec((0..4usize, 1..100u64, any::<Option<prop::sample::Index>>()), 0..60),
        ) {
            let (mut ledger, mut blocks) = (Ledger::new(0, true), Vec::<Block>::new());
            let mut highest = [0; 4];
            for (stack, size, victim) in steps {
                match victim.filter(|_| !blocks.is_empty()) {
                    Some(victim) => ledger.lower(&blocks.remove(victim.index(blocks.len())), 0),
                    None => {
                        blocks.push(Block::sampled(stack, 0, size, 1));
                        ledger.raise(&blocks[blocks.len() - 1], 0);
                    }
                }
                let mut now = [0; 4];
                blocks.iter().for_each(|block| now[block.stack] += block.size);
                if now.iter().sum::<u64>() > highest.iter().sum() {
                    highest = now;
                }
            }
            let mut peaks = ledger.finish(0);
            peaks.resize(4, 0);
            prop_assert_eq!(peaks, highest);
        }
    }
}
