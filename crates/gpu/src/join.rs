//! Gives each execution to its launch, whichever comes first, in bounded memory.
//!
//! A launch is kept after it has matched, since a graph's kernels all share its correlation ID.

use std::collections::BTreeMap;

/// What became of an execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match<L> {
    Launch(L),
    /// Its launch has made way for newer ones.
    Forgotten,
    /// No launch came.
    None,
}

pub struct Join<L, E> {
    /// By correlation IDs that have been widened, so that they do not wrap.
    launches: BTreeMap<u64, L>,
    waiting: BTreeMap<(u64, u64), E>,
    /// Tells apart those that wait for one launch.
    serial: u64,
    /// How many of each are kept.
    capacity: usize,
    newest: Option<u64>,
    forgotten_up_to: u64,
}

/// Threads race from taking an ID to reporting it. An ID further back than this is one far ahead.
const MAX_LATENESS: u32 = 1 << 28;
/// Beyond this distance, a launch would be taken for the one that next has its ID.
const MAX_AGE: u64 = 1 << 31;

impl<L: Copy, E> Join<L, E> {
    pub fn new(capacity: usize) -> Self {
        let (launches, waiting) = Default::default();
        Self { launches, waiting, serial: 0, capacity, newest: None, forgotten_up_to: 0 }
    }

    pub fn add_launch(&mut self, id: u32, launch: L, mut settle: impl FnMut(Match<L>, E)) {
        let id = self.widen(id, MAX_LATENESS);
        let newest = *self.newest.insert(self.newest.map_or(id, |newest| newest.max(id)));
        self.launches.insert(id, launch);
        while let Some((&oldest, _)) = self.launches.first_key_value()
            && (self.launches.len() > self.capacity || newest - oldest >= MAX_AGE)
        {
            self.launches.pop_first();
            self.forgotten_up_to = self.forgotten_up_to.max(oldest);
        }
        for (_, execution) in self.waiting.extract_if((id, 0)..(id + 1, 0), |_, _| true) {
            settle(Match::Launch(launch), execution);
        }
    }

    pub fn add_execution(&mut self, id: u32, execution: E, mut settle: impl FnMut(Match<L>, E)) {
        let id = self.widen(id, MAX_AGE as u32);
        if let Some(&launch) = self.launches.get(&id) {
            return settle(Match::Launch(launch), execution);
        } else if id <= self.forgotten_up_to {
            return settle(Match::Forgotten, execution);
        }
        self.serial += 1;
        self.waiting.insert((id, self.serial), execution);
        if self.waiting.len() > self.capacity
            && let Some((_, oldest)) = self.waiting.pop_first()
        {
            settle(Match::None, oldest);
        }
    }

    /// The executions whose launches never came.
    pub fn into_unmatched(self) -> impl Iterator<Item = E> {
        self.waiting.into_values()
    }

    /// The ID that ends in `id`, and is less than `lateness` behind the newest or else ahead of it.
    fn widen(&mut self, id: u32, lateness: u32) -> u64 {
        let newest = *self.newest.get_or_insert(1 << 32 | u64::from(id));
        match (newest as u32).wrapping_sub(id) {
            behind if behind < lateness => newest - u64::from(behind),
            behind => newest + u64::from(behind.wrapping_neg()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Each event is whether it is a launch, and its true ID. Gives each execution's fate.
    fn fates(capacity: usize, events: &[(bool, u64)]) -> Vec<(u64, Match<u64>)> {
        let (mut join, mut fates) = (Join::new(capacity), Vec::new());
        for &(is_launch, id) in events {
            let settle = |found, execution| fates.push((execution, found));
            match is_launch {
                true => join.add_launch(id as u32, id, settle),
                false => join.add_execution(id as u32, id, settle),
            }
            assert!(join.launches.len() <= capacity && join.waiting.len() <= capacity);
        }
        fates.extend(join.into_unmatched().map(|execution| (execution, Match::None)));
        fates
    }

    fn events() -> impl Strategy<Value = Vec<(bool, u64)>> {
        let each = |(executions, index): (usize, u64)| {
            let id = (1 << 32) - 100 + index * 5;
            std::iter::repeat_n((false, id), executions).chain([(true, id)])
        };
        prop::collection::vec(0..4usize, 1..40)
            .prop_map(move |counts| counts.into_iter().zip(0..).flat_map(each).collect())
            .prop_shuffle()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), ..Default::default() })]

        #[test]
        fn gpu_work_finds_its_launch_in_any_order_across_a_wrap(events in events()) {
            let fates = fates(200, &events);
            prop_assert_eq!(fates.len(), events.iter().filter(|event| !event.0).count());
            prop_assert!(fates.iter().all(|&(id, found)| found == Match::Launch(id)));
        }

        #[test]
        fn a_full_join_settles_all_gpu_work_and_none_wrongly(events in events()) {
            let fates = fates(3, &events);
            prop_assert_eq!(fates.len(), events.iter().filter(|event| !event.0).count());
            let is_wrong = |&(id, found): &_| matches!(found, Match::Launch(other) if other != id);
            prop_assert!(!fates.iter().any(is_wrong));
        }
    }

    #[test]
    fn a_gpu_id_that_comes_round_again_is_another_launch() {
        let (far, again) = (7 + (3 << 30), 7 + (1 << 32));
        let events = [(true, 7), (true, far), (false, again), (false, far), (true, again)];
        assert_eq!(fates(9, &events), [(far, Match::Launch(far)), (again, Match::Launch(again))]);
    }

    #[test]
    fn a_gpu_launch_is_forgotten_before_its_id_comes_round() {
        let mut join = Join::<(), ()>::new(9);
        [7, 1 << 30, 3 << 30].into_iter().for_each(|id| join.add_launch(id, (), |_, ()| {}));
        assert_eq!(join.launches.len(), 1);
    }

    #[test]
    fn as_much_gpu_work_waits_as_there_is_room_for() {
        let events = [(false, 1), (false, 2), (true, 1), (true, 2)];
        assert_eq!(fates(2, &events), [(1, Match::Launch(1)), (2, Match::Launch(2))]);
    }

    #[test]
    fn unjoined_gpu_work_says_whether_its_launch_was_forgotten() {
        let events = [(true, 1), (true, 2), (true, 4), (false, 1), (false, 3)];
        assert_eq!(fates(2, &events), [(1, Match::Forgotten), (3, Match::None)]);
    }
}
