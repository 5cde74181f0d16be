//! What lies at each address of a process's generated code, within a limit on memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use unspool_binary::ProcessAddress;

/// How much memory the index of one file may take, and what must stay in it regardless.
pub struct Allowance {
    /// The limit.
    pub bytes: usize,
    /// The addresses that will be looked up.
    pub wanted: BTreeSet<ProcessAddress>,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { bytes: 512 << 20, wanted: BTreeSet::new() }
    }
}

/// Ranges that do not overlap. So forgetting one can leave an address without a name, but never
/// uncovers an older, wrong one.
pub(super) struct Ranges<T> {
    /// The end and the value, by the start.
    by_start: BTreeMap<u64, (u64, T)>,
    /// How many were left when some were last forgotten.
    pub survivors: Option<usize>,
}

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self { by_start: BTreeMap::new(), survivors: None }
    }
}

impl<T: Copy> Ranges<T> {
    /// A tree's nodes may be half empty.
    const ENTRY_BYTES: usize = 2 * size_of::<(u64, u64, T)>();

    pub fn bytes(&self) -> usize {
        self.by_start.len() * Self::ENTRY_BYTES
    }

    pub fn get(&self, address: u64) -> Option<&T> {
        let (_, (end, value)) = self.by_start.range(..=address).next_back()?;
        (address < *end).then_some(value)
    }

    /// The values of those that share an address with `range`.
    pub fn overlapping(&self, Range { start, end }: Range<u64>) -> impl Iterator<Item = &T> {
        let below = self.by_start.range(..end).rev().map(|(_, entry)| entry);
        below.take_while(move |(old_end, _)| *old_end > start).map(|(_, value)| value)
    }

    /// The values of those that start in `range`.
    pub fn starting_in(&mut self, range: Range<u64>) -> impl Iterator<Item = &mut T> {
        self.by_start.range_mut(range).map(|(_, (_, value))| value)
    }

    /// Puts `value` over whatever was there.
    pub fn insert(&mut self, Range { start, end }: Range<u64>, value: T) {
        while let Some((&old_start, &(old_end, old))) = self.by_start.range(..end).next_back()
            && old_end > start
        {
            self.by_start.remove(&old_start);
            if old_start < start {
                self.by_start.insert(old_start, (start, old));
            }
            if old_end > end {
                self.by_start.insert(end, (old_end, old));
            }
        }
        self.by_start.insert(start, (end, value));
    }

    /// If they take more than `bytes`, forgets down to half of that, but none that is `wanted`.
    pub fn shrink(&mut self, bytes: usize, wanted: &BTreeSet<ProcessAddress>) {
        let room = bytes / Self::ENTRY_BYTES;
        // The wanted ones alone may be over the limit, and are not searched again for each new one.
        if self.by_start.len() <= room.max(self.survivors.unwrap_or(0).min(wanted.len()) * 2) {
            return;
        }
        let mut excess = self.by_start.len() - room / 2;
        self.by_start.retain(|&start, &mut (end, _)| {
            let is_wanted = || wanted.range(ProcessAddress(start)..ProcessAddress(end)).next();
            let stays = excess == 0 || is_wanted().is_some();
            excess -= usize::from(!stays);
            stays
        });
        self.survivors = Some(self.by_start.len());
    }
}
