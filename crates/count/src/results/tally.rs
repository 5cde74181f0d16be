//! Counts, added up.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use unspool_count_protocol::{Costs, Counts, Event, FunctionId, Location};

#[derive(Clone, Copy, Default)]
pub struct Calls {
    pub count: u64,
    pub inclusive: Costs,
}

impl std::ops::AddAssign for Calls {
    fn add_assign(&mut self, other: Self) {
        add(&mut self.count, other.count);
        add_all(&mut self.inclusive, other.inclusive);
    }
}

/// A tally for each thread by its number, or one for all.
pub type Threads = BTreeMap<u32, Tally>;

#[derive(Default)]
pub struct Tally {
    pub own: FxHashMap<(Location, Event), u64>,
    /// The sum of those.
    pub total: Costs,
    pub calls: FxHashMap<(Location, FunctionId), Calls>,
    /// Own costs, by the index of a path's parent and by its last function. Parents come first.
    pub paths: IndexMap<(Option<usize>, FunctionId), Costs, FxBuildHasher>,
}

impl Tally {
    pub fn add(&mut self, counts: Counts) {
        for (location, event, count) in counts.own {
            self.add_own(location, event, count);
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
            add_all(entry.or_default(), path.own);
        }
    }

    /// Adds the call graph of `other`, without its paths.
    pub fn add_graph(&mut self, other: &Self) {
        self.own.reserve(other.own.len().saturating_sub(self.own.len()));
        for (&(location, event), &count) in &other.own {
            self.add_own(location, event, count);
        }
        for (&edge, &calls) in &other.calls {
            *self.calls.entry(edge).or_default() += calls;
        }
    }

    fn add_own(&mut self, location: Location, event: Event, count: u64) {
        add(self.own.entry((location, event)).or_default(), count);
        add(&mut self.total[event], count);
    }
}

/// The counters lie in the counted program's own memory, where a stray write can reach them.
pub fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}

pub fn add_all(total: &mut Costs, more: Costs) {
    total.0.iter_mut().zip(more.0).for_each(|(total, more)| add(total, more));
}
