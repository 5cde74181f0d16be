//! When samples happened, in bounded space.

use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Levels;

const FINEST_NANOSECONDS: u64 = 1_000_000;
const MAX_BUCKETS: u64 = 8192;
const MAX_CELLS: usize = 200_000;
/// Fewer buckets would tell nothing, and with so many distinct samples they would save little.
const MIN_BUCKETS: u64 = 128;

/// The weight of each sample in each stretch of time. The stretches double in width as it fills.
///
/// A sample is any small index that the caller chooses, and [`Timeline::renumber`] turns such
/// indices into a profile's. Weights are in the profile's default metric.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timeline {
    /// The bytes that all stacks together had in use, in a profile of allocations.
    pub memory: Option<Levels>,
    width: u64,
    last_bucket: u64,
    cells: FxHashMap<(u32, u32), u64>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self::with_width(Duration::from_nanos(FINEST_NANOSECONDS))
    }
}

impl Timeline {
    pub(crate) fn with_width(width: Duration) -> Self {
        Self {
            memory: None,
            width: nanoseconds(width).max(1),
            last_bucket: 0,
            cells: FxHashMap::default(),
        }
    }

    /// Adds `weight` to `sample` at `time` since the profile's start. Any order will do.
    pub fn add(&mut self, time: Duration, sample: usize, weight: u64) {
        let time = nanoseconds(time);
        self.make_room(time);
        self.add_to_bucket(time / self.width, sample, weight);
    }

    /// Spreads `weight` evenly over `span`, as for a wait or a GPU kernel.
    pub fn add_span(&mut self, span: Range<Duration>, sample: usize, weight: u64) {
        let (start, end) = (nanoseconds(span.start), nanoseconds(span.end));
        if end <= start {
            return self.add(span.start, sample, weight);
        }
        self.make_room(end - 1);
        let mut given = 0;
        for bucket in start / self.width..=(end - 1) / self.width {
            let elapsed = (bucket + 1).saturating_mul(self.width).min(end) - start;
            let due = (u128::from(weight) * u128::from(elapsed) / u128::from(end - start)) as u64;
            self.add_to_bucket(bucket, sample, due - given);
            given = due;
        }
    }

    /// Gives each sample a new index, or drops it. Several may get the same one.
    pub fn renumber(&self, mut new_index: impl FnMut(usize) -> Option<usize>) -> Self {
        let mut timeline = Self { memory: self.memory.clone(), ..Self::with_width(self.width()) };
        for (&(bucket, sample), &weight) in &self.cells {
            if let Some(sample) = new_index(sample as usize) {
                timeline.add_to_bucket(bucket.into(), sample, weight);
            }
        }
        timeline
    }

    /// The length of one bucket.
    pub fn width(&self) -> Duration {
        Duration::from_nanos(self.width)
    }

    /// Each bucket's number, a sample, and its weight there, sorted.
    pub fn cells(&self) -> Vec<(u32, usize, u64)> {
        let cell = |(&(bucket, sample), &weight)| (bucket, sample as usize, weight);
        let mut cells: Vec<(u32, usize, u64)> = self.cells.iter().map(cell).collect();
        cells.sort_unstable();
        cells
    }

    /// Where the last bucket with any weight ends.
    pub fn end(&self) -> Duration {
        self.start_of(self.last_bucket as u32 + 1)
    }

    /// Where a bucket starts.
    pub(crate) fn start_of(&self, bucket: u32) -> Duration {
        Duration::from_nanos(self.width.saturating_mul(bucket.into()))
    }

    fn add_to_bucket(&mut self, bucket: u64, sample: usize, weight: u64) {
        if weight != 0 {
            self.last_bucket = self.last_bucket.max(bucket);
            let sum = self.cells.entry((bucket as u32, sample as u32)).or_default();
            *sum = sum.saturating_add(weight);
        }
    }

    fn make_room(&mut self, time: u64) {
        while time / self.width >= MAX_BUCKETS
            || (self.cells.len() > MAX_CELLS && self.last_bucket >= MIN_BUCKETS)
        {
            let finer = std::mem::replace(self, Self::with_width(self.width() * 2));
            self.memory = finer.memory;
            for ((bucket, sample), weight) in finer.cells {
                self.add_to_bucket((bucket / 2).into(), sample as usize, weight);
            }
        }
    }
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_stays_bounded_and_loses_no_weight() {
        let mut timeline = Timeline::default();
        for step in 0..400_000 {
            timeline.add(Duration::from_millis(step * 216), step as usize % 997, 1);
        }
        let cells = timeline.cells();
        assert!(cells.len() <= MAX_CELLS + 1, "{} cells", cells.len());
        assert_eq!(cells.iter().map(|cell| cell.2).sum::<u64>(), 400_000);
        assert!(timeline.width() < Duration::from_secs(86_400 / MIN_BUCKETS));
    }

    #[test]
    fn a_span_is_shared_out_exactly() {
        let mut timeline = Timeline::default();
        timeline.add_span(Duration::from_micros(500)..Duration::from_micros(2250), 9, 1750);
        assert_eq!(timeline.cells(), [(0, 9, 500), (1, 9, 1000), (2, 9, 250)]);
    }

    #[test]
    fn renumbering_joins_and_drops() {
        let mut timeline = Timeline::default();
        (0..3).for_each(|sample| timeline.add(Duration::ZERO, sample, 1));
        assert_eq!(timeline.renumber(|old| (old < 2).then_some(5)).cells(), [(0, 5, 2)]);
    }
}
