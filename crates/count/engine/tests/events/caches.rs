//! The simulated caches, against a model that keeps the time of each line's last use.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use unspool_count_engine::Caches;
use unspool_count_protocol::{Geometry, Hierarchy};

struct Model {
    geometry: Geometry,
    used: BTreeMap<u64, usize>,
    now: usize,
}

impl Model {
    /// A line is there if fewer lines of its set than there are ways have been used since.
    fn misses(&mut self, address: u64, size: u64) -> bool {
        let Geometry { sets, ways, line } = self.geometry;
        let lines = address / u64::from(line)..=(address + size - 1) / u64::from(line);
        let missed = lines.filter(|&line| {
            self.now += 1;
            let Some(last) = self.used.insert(line, self.now) else { return true };
            let is_rival =
                |other: u64| other != line && other.abs_diff(line).is_multiple_of(sets.into());
            self.used.iter().filter(|&(&it, &when)| is_rival(it) && when > last).count()
                >= ways as usize
        });
        missed.count() > 0
    }
}

fn geometry() -> impl Strategy<Value = Geometry> {
    (0..4_u32, 1..6_u32, 4..7_u32).prop_map(|(sets, ways, line)| Geometry {
        sets: 1 << sets,
        ways,
        line: 1 << line,
    })
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_line_used_least_recently_goes(
        (i1, d1, ll) in (geometry(), geometry(), geometry()),
        accesses in prop::collection::vec((any::<bool>(), 4096..5000_u64, 1..=32_u64), 0..200),
    ) {
        let mut caches = Caches::new(Hierarchy { i1, d1, ll });
        let mut models = [i1, d1, ll].map(|geometry| Model { geometry, used: BTreeMap::new(), now: 0 });
        for &(is_data, address, size) in &accesses {
            let levels = [usize::from(is_data), 2].into_iter();
            let expected = levels.take_while(|&level| models[level].misses(address, size)).count();
            prop_assert_eq!(caches.misses(is_data, address, size), expected);
        }
        for &(is_data, address, size) in accesses.iter().rev().take(3) {
            caches.clear();
            prop_assert_eq!(caches.misses(is_data, address, size), 2);
        }
    }
}
