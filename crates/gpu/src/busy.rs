//! How long a device was doing anything at all. Its streams overlap, and report in any order.

use std::collections::BTreeMap;
use std::ops::Range;

const MAX_SPANS: usize = 1 << 16;

/// The union of spans of time. It is exact unless one comes more than [`MAX_SPANS`] late.
#[derive(Default)]
pub struct Busy {
    /// The start and the end of each recent span. No two touch.
    spans: BTreeMap<u64, u64>,
    /// The time that older spans lay in, and how much of that they filled.
    past: Range<u64>,
    past_busy: u64,
}

impl Busy {
    pub fn add(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start < self.past.end {
            // What is this late is taken to have overlapped as little as it can have.
            self.past.start = self.past.start.min(start);
            let room = self.past.end - self.past.start - self.past_busy;
            self.past_busy += room.min(end.min(self.past.end) - start);
            start = self.past.end;
        }
        if start >= end {
            return;
        }
        while let Some((&from, &to)) = self.spans.range(..=end).next_back()
            && to >= start
        {
            self.spans.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.spans.insert(start, end);
        if self.spans.len() > MAX_SPANS
            && let Some((from, to)) = self.spans.pop_first()
        {
            self.past = if self.past.is_empty() { from } else { self.past.start }..to;
            self.past_busy += to - from;
        }
    }

    pub fn total(&self) -> u64 {
        self.past_busy + self.spans.iter().map(|(start, end)| end - start).sum::<u64>()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), ..Default::default() })]

        #[test]
        fn a_gpu_is_busy_once_however_many_streams_run(
            spans in prop::collection::vec((0..300u64, 0..20u64), 0..40),
        ) {
            let mut busy = Busy::default();
            spans.iter().for_each(|&(start, length)| busy.add(start..start + length));
            let is_busy = |time: &u64| spans.iter().any(|&(at, n)| (at..at + n).contains(time));
            prop_assert_eq!(busy.total(), (0..320).filter(is_busy).count() as u64);
        }
    }

    #[test]
    fn a_long_run_on_a_gpu_takes_bounded_memory() {
        let (mut busy, count) = (Busy::default(), MAX_SPANS as u64 + 500);
        (0..count).for_each(|index| busy.add(index * 10 + 50..index * 10 + 53));
        busy.add(64..66);
        assert_eq!((busy.total(), busy.spans.len()), (count * 3 + 2, MAX_SPANS));
        busy.add(50..count * 10 + 50);
        assert_eq!(busy.total(), count * 10);
    }
}
