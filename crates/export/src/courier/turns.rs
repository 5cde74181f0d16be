//! Which profile goes next, when some have been set aside.
//!
//! An answer such as 401 or 500 does not tell whether the fault lies with the server or with the
//! profile. So that profile is set aside, and the newest one is tried. If that fails too, the server
//! is at fault, and only new profiles are tried until it takes one. Then all the others go again.
//!
//! A profile that fails although the server takes others waits for twice as many each time. So an
//! outage loses nothing, and one bad profile holds up nothing.

use std::collections::BTreeMap;
use std::ops::RangeFrom;

/// By then the server has taken about 4,000 other profiles.
const MAX_STRIKES: u32 = 12;

/// Profiles are known by their serial numbers in the queue, which rise as they arrive.
#[derive(Default)]
pub struct Turns {
    /// How many profiles the server has taken.
    taken: u64,
    /// How many have failed since the last of those.
    failures: u32,
    /// While the server is at fault, profiles before this one wait.
    first_new: u64,
    set_aside: BTreeMap<u64, SetAside>,
}

struct SetAside {
    /// How often it has failed while the server worked.
    strikes: u32,
    /// The value of `taken` at which it goes again.
    due: u64,
}

impl Turns {
    /// The next of the profiles in `queue`, which gives them oldest first.
    pub fn next(&mut self, queue: impl DoubleEndedIterator<Item = u64> + Clone) -> Option<u64> {
        // The queue drops its oldest when it is full.
        self.set_aside = self.set_aside.split_off(&queue.clone().next().unwrap_or(u64::MAX));
        let is_due = |serial: &u64| {
            *serial >= self.first_new
                && self.set_aside.get(serial).is_none_or(|it| it.due <= self.taken)
        };
        let mut due = queue.filter(is_due);
        if self.failures == 0 { due.next() } else { due.next_back() }
    }

    /// Whether the last profile that was tried has failed.
    pub fn is_in_doubt(&self) -> bool {
        self.failures > 0
    }

    /// Whether a failure of this profile would be held against it.
    pub fn is_suspect(&self, serial: u64) -> bool {
        self.failures == 0 && self.set_aside.contains_key(&serial)
    }

    /// Sets a profile aside, unless it is time to give it up. `later` are those that had yet to
    /// arrive when it was chosen.
    pub fn fail(&mut self, serial: u64, later: RangeFrom<u64>) -> Fate {
        let is_suspect = self.is_suspect(serial);
        self.failures = self.failures.saturating_add(1);
        if self.failures > 1 {
            self.first_new = later.start;
        }
        let entry = self.set_aside.entry(serial).or_insert(SetAside { strikes: 0, due: 0 });
        entry.strikes += u32::from(is_suspect);
        entry.due = self.taken + (1 << entry.strikes);
        if entry.strikes < MAX_STRIKES { Fate::SetAside } else { Fate::GivenUp }
    }

    /// Notes that a profile has left the queue.
    pub fn settle(&mut self, serial: u64, was_taken: bool) {
        self.set_aside.remove(&serial);
        if was_taken {
            (self.taken, self.failures, self.first_new) = (self.taken + 1, 0, 0);
        }
    }
}

#[derive(PartialEq, Eq)]
pub enum Fate {
    SetAside,
    GivenUp,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds `count` profiles one by one to a `backlog`, and sends what is due after each. Returns
    /// those that were tried, and those left in the queue.
    fn run(backlog: u64, count: u64, takes: impl Fn(u64, u64) -> bool) -> (Vec<u64>, Vec<u64>) {
        let (mut turns, mut tried) = (Turns::default(), Vec::new());
        let mut queue: Vec<_> = (0..backlog).collect();
        for newest in backlog..backlog + count {
            queue.push(newest);
            while let Some(serial) = turns.next(queue.iter().copied()) {
                tried.push(serial);
                let is_taken = takes(newest, serial);
                if is_taken || turns.fail(serial, newest + 1..) == Fate::GivenUp {
                    turns.settle(serial, is_taken);
                    queue.retain(|&other| other != serial);
                }
            }
        }
        (tried, queue)
    }

    #[test]
    fn in_an_outage_only_new_profiles_are_tried_and_none_is_lost() {
        let (tried, left) = run(3, 4, |newest, _| newest >= 6);
        assert_eq!((tried, left), (vec![0, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5], vec![]));
    }

    #[test]
    fn a_bad_profile_is_tried_ever_more_seldom_and_at_last_given_up() {
        assert_eq!(run(100, 1, |_, serial| serial != 0).1, [0]);
        let (tried, left) = run(0, 5000, |_, serial| serial != 0);
        assert_eq!((tried.len(), left), (5000 + MAX_STRIKES as usize, vec![]));
    }
}
