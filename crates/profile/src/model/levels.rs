//! How a quantity rose and fell, in bounded space.

use std::ops::Range;
use std::time::Duration;

const FINEST: Duration = Duration::from_millis(1);
const MAX_STRETCHES: usize = 2048;

/// The highest value in each stretch of time. The stretches double in width as they fill.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Levels {
    pub(crate) width: Duration,
    pub(crate) highest: Vec<u64>,
    current: u64,
}

impl Default for Levels {
    fn default() -> Self {
        Self::from_parts(FINEST, Vec::new())
    }
}

impl Levels {
    pub(crate) fn from_parts(width: Duration, highest: Vec<u64>) -> Self {
        Self { width: width.max(Duration::from_nanos(1)), highest, current: 0 }
    }

    /// Says that the quantity is `value` from `time` on. A time that is out of order counts as the latest.
    pub fn set(&mut self, time: Duration, value: u64) {
        while self.stretch(time) >= MAX_STRETCHES {
            self.width *= 2;
            self.highest =
                self.highest.chunks(2).map(|pair| pair[0].max(pair[pair.len() - 1])).collect();
        }
        let length = self.highest.len().max(self.stretch(time) + 1);
        self.highest.resize(length, self.current);
        self.highest[length - 1] = self.highest[length - 1].max(value);
        self.current = value;
    }

    /// The highest value in each stretch.
    pub fn highest(&self) -> &[u64] {
        &self.highest
    }

    /// The stretches that overlap `range`.
    pub(crate) fn during(&self, range: &Range<Duration>) -> Self {
        let last = self.stretch(range.end.saturating_sub(Duration::from_nanos(1)));
        let kept = self.highest.iter().take(last.saturating_add(1)).skip(self.stretch(range.start));
        Self::from_parts(self.width, kept.copied().collect())
    }

    fn stretch(&self, time: Duration) -> usize {
        (time.as_nanos() / self.width.as_nanos()).try_into().unwrap_or(usize::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_stays_bounded_and_keeps_its_spike_and_its_plateau() {
        let mut levels = Levels::default();
        for (milliseconds, value) in [(0, 1), (5, 900), (6, 2), (43_200_000, 7), (86_400_000, 7)] {
            levels.set(Duration::from_millis(milliseconds), value);
        }
        let mut values = levels.highest().to_vec();
        assert!(values.len() <= MAX_STRETCHES);
        values.dedup();
        assert_eq!(values, [900, 2, 7]);
    }
}
