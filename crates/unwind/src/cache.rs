//! What has been read about functions, for as long as their memory is not reused.

use rustc_hash::FxHashMap;

/// Functions by identity and stamp. It forgets those that have long gone unused.
pub struct FunctionCache<T> {
    recent: FxHashMap<(u64, u64), T>,
    older: FxHashMap<(u64, u64), T>,
    weigh: fn(&T) -> usize,
    /// The weight of `recent`, and the most that a generation holds.
    weight: usize,
    limit: usize,
}

/// How many functions each of the two generations holds, unless they are weighed.
const GENERATION: usize = 8192;

impl<T> Default for FunctionCache<T> {
    fn default() -> Self {
        Self::within(2 * GENERATION, |_| 1)
    }
}

impl<T> FunctionCache<T> {
    /// One for functions that differ much in size. Their weights add up to about `total` at most.
    pub fn within(total: usize, weigh: fn(&T) -> usize) -> Self {
        let (recent, older) = Default::default();
        Self { recent, older, weigh, weight: 0, limit: total / 2 }
    }

    /// The function with this identity and stamp. `read` must check the stamp after it has read.
    pub fn get_or_read(
        &mut self,
        function: u64,
        stamp: u64,
        read: impl FnOnce() -> Option<T>,
    ) -> Option<&T> {
        let key = (function, stamp);
        if !self.recent.contains_key(&key) {
            let value = self.older.remove(&key).or_else(read)?;
            if self.weight >= self.limit {
                (self.older, self.weight) = (std::mem::take(&mut self.recent), 0);
            }
            self.weight += (self.weigh)(&value);
            self.recent.insert(key, value);
        }
        self.recent.get(&key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_what_is_in_use_and_stays_bounded() {
        let mut cache = FunctionCache::default();
        cache.get_or_read(1, 0, || Some("hot"));
        for stamp in 1..5 * GENERATION as u64 {
            assert_eq!(cache.get_or_read(1, stamp, || Some("reused")), Some(&"reused"));
            assert_eq!(cache.get_or_read(1, 0, || None), Some(&"hot"));
        }
        assert!(cache.recent.len() + cache.older.len() <= 2 * GENERATION);
    }
}
