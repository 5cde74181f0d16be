//! Where each function of a jitdump file lay, and when.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::ranges::{Allowance, Ranges};

const MAX_CODE_BYTES: u64 = 1 << 32;
/// What a recent placement takes, with its entries in both indices.
const RECENT_BYTES: usize = 256;

/// A function, for the time that it stayed at one address.
#[derive(Clone, Copy)]
pub struct Placement {
    pub start: u64,
    pub size: u64,
    pub loaded: u64,
    /// `u64::MAX` if it has not moved.
    pub moved_away: u64,
    /// The number by which the log refers to the function.
    pub index: u64,
    /// The file offsets of the records with its name and with its lines. 0 is none.
    pub name_at: u64,
    pub lines_at: u64,
}

/// Recent placements keep their whole history. Of settled ones, only the last at each address is
/// known, so that memory follows the code that exists, and not all that ever did.
#[derive(Default)]
pub struct Placements {
    /// In the order of the log.
    recent: Vec<Placement>,
    /// Those by the bit length of their size, then by start. Within one size class, those that
    /// cover an address start near it.
    by_address: BTreeMap<u32, BTreeMap<u64, Vec<usize>>>,
    by_index: FxHashMap<u64, usize>,
    settled: Ranges<Placement>,
}

impl Placements {
    pub fn bytes(&self) -> usize {
        self.recent.len() * RECENT_BYTES + self.settled.bytes()
    }

    pub fn has_forgotten(&self) -> bool {
        self.settled.survivors.is_some()
    }

    pub fn add(&mut self, placement: Placement) {
        if (1..=MAX_CODE_BYTES).contains(&placement.size) && placement.start < !MAX_CODE_BYTES {
            let starts = self.by_address.entry(placement.size.ilog2() + 1).or_default();
            starts.entry(placement.start).or_default().push(self.recent.len());
            self.by_index.insert(placement.index, self.recent.len());
            self.recent.push(placement);
        }
    }

    /// Notes that function number `index` went `from` one address `to` another at `time`.
    pub fn move_to(&mut self, index: u64, from: u64, to: u64, time: u64) -> Option<()> {
        let old = match self.by_index.get(&index) {
            Some(&position) => {
                self.recent[position].moved_away = time;
                self.recent[position]
            }
            None => {
                let old = *self.settled.get(from).filter(|old| old.index == index)?;
                let pieces = self.settled.starting_in(old.start..old.start + old.size);
                pieces.filter(|it| it.index == index).for_each(|it| it.moved_away = time);
                old
            }
        };
        self.add(Placement { start: to, loaded: time, moved_away: u64::MAX, ..old });
        Some(())
    }

    /// What covered `address` at `time`.
    pub fn at(&self, address: u64, time: u64) -> Option<&Placement> {
        let latest = self.near(address).filter_map(|uses| {
            let before = uses.partition_point(|&position| self.recent[position].loaded <= time);
            uses[..before].iter().rev().find(|&&position| self.recent[position].covers(address))
        });
        let recent = latest.max().map(|&position| &self.recent[position]);
        let placement = recent.or_else(|| self.settled.get(address))?;
        let has_left = placement.moved_away <= time && placement.moved_away != u64::MAX;
        (placement.loaded <= time && !has_left).then_some(placement)
    }

    /// What covered `address`, if nothing else ever did. None may have been settled.
    pub fn only_one_at(&self, address: u64) -> Option<&Placement> {
        let near = self.near(address).flatten().map(|&position| &self.recent[position]);
        let mut uses = near.filter(|placement| placement.covers(address));
        uses.next().filter(|_| uses.next().is_none())
    }

    /// Forgets what was overwritten before `time`.
    pub fn settle_until(&mut self, time: u64) {
        self.settle(self.recent.iter().take_while(|placement| placement.loaded <= time).count());
    }

    /// Gives half of the allowance to recent placements, and half to settled ones.
    pub fn shrink(&mut self, allowance: &Allowance) {
        if self.recent.len() * RECENT_BYTES > allowance.bytes / 2 {
            self.settle(self.recent.len() - allowance.bytes / 4 / RECENT_BYTES);
        }
        self.settled.shrink(allowance.bytes / 2, &allowance.wanted);
    }

    fn settle(&mut self, count: usize) {
        let all = std::mem::take(&mut self.recent);
        (self.by_address, self.by_index) = Default::default();
        all[..count]
            .iter()
            .for_each(|&old| self.settled.insert(old.start..old.start + old.size, old));
        all[count..].iter().for_each(|&placement| self.add(placement));
    }

    fn near(&self, address: u64) -> impl Iterator<Item = &Vec<usize>> {
        self.by_address.iter().flat_map(move |(&bits, starts)| {
            starts.range(address.saturating_sub(1 << bits)..=address).map(|(_, uses)| uses)
        })
    }
}

impl Placement {
    fn covers(&self, address: u64) -> bool {
        address - self.start < self.size
    }
}
