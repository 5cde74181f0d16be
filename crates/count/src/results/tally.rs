//! Counts, added up.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use unspool_count_protocol::{Counts, FunctionId, Location};

#[derive(Clone, Copy, Default)]
pub struct Calls {
    pub count: u64,
    pub inclusive: u64,
}

impl std::ops::AddAssign for Calls {
    fn add_assign(&mut self, other: Self) {
        add(&mut self.count, other.count);
        add(&mut self.inclusive, other.inclusive);
    }
}

#[derive(Default)]
pub struct Tally {
    pub instructions: FxHashMap<Location, u64>,
    pub calls: FxHashMap<(Location, FunctionId), Calls>,
    /// Own costs, by the index of a path's parent and by its last function. Parents come first.
    pub paths: IndexMap<(Option<usize>, FunctionId), u64, FxBuildHasher>,
}

impl Tally {
    pub fn add(&mut self, counts: Counts) {
        for (location, count) in counts.instructions {
            add(self.instructions.entry(location).or_default(), count);
        }
        for call in counts.calls {
            let calls = Calls { count: call.count, inclusive: call.inclusive };
            *self.calls.entry((call.site, call.callee)).or_default() += calls;
        }
        let mut indices = Vec::with_capacity(counts.paths.len());
        for path in counts.paths {
            let parent = path.parent.and_then(|parent| indices.get(parent as usize).copied());
            let entry = self.paths.entry((parent, path.function));
            indices.push(entry.index());
            add(entry.or_default(), path.own);
        }
    }

    /// Adds the call graph of `other`, without its paths.
    pub fn add_graph(&mut self, other: &Self) {
        for (&location, &count) in &other.instructions {
            add(self.instructions.entry(location).or_default(), count);
        }
        for (&edge, &calls) in &other.calls {
            *self.calls.entry(edge).or_default() += calls;
        }
    }

    pub fn total(&self) -> u64 {
        self.instructions.values().fold(0, |total, &count| total.saturating_add(count))
    }
}

/// The counters lie in the counted program's own memory, where a stray write can reach them.
pub fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}
