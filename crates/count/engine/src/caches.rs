//! Simulated caches. Each set evicts the line that was used least recently, and a write fills a line
//! as a read does. This is Callgrind's model, so the two tools find the same misses.

use alloc::boxed::Box;
use alloc::vec;
use core::cell::Cell;

use unspool_count_protocol::{Geometry, Hierarchy};

/// One cache. It holds the numbers of lines, where zero, whose page is never mapped, means none.
pub struct Cache {
    geometry: Geometry,
    newest: Box<[Cell<u64>]>,
    /// The other lines of each set, from newer to older.
    older: Box<[u64]>,
}

impl Cache {
    fn new(geometry: Geometry) -> Self {
        let (sets, ways) = (geometry.sets as usize, geometry.ways as usize);
        let (newest, older) = (vec![Cell::new(0); sets].into(), vec![0; sets * (ways - 1)].into());
        Self { geometry, newest, older }
    }

    /// Its shape.
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// The line of each set that was used last. Using it again changes nothing, so generated code
    /// looks here first, and asks for the simulation only if it finds another line.
    pub fn newest(&self) -> &[Cell<u64>] {
        &self.newest
    }

    /// Uses the lines that hold `size` bytes at `address`, and says whether all were there.
    #[inline(always)]
    fn holds(&mut self, address: u64, size: u64) -> bool {
        let bits = self.geometry.line.trailing_zeros();
        let (mut line, last) = (address >> bits, address.saturating_add(size - 1) >> bits);
        let mut has_all = self.holds_line(line);
        while line < last {
            line += 1;
            has_all &= self.holds_line(line);
        }
        has_all
    }

    #[inline(always)]
    fn holds_line(&mut self, line: u64) -> bool {
        let (set, others) =
            (line as usize & (self.newest.len() - 1), self.geometry.ways as usize - 1);
        // Each line moves back by one way, until the one that is displaced is the line itself.
        let mut displaced = self.newest[set].replace(line);
        for way in &mut self.older[set * others..][..others] {
            if displaced == line {
                break;
            }
            core::mem::swap(way, &mut displaced);
        }
        displaced == line
    }
}

/// The caches of a process.
pub struct Caches {
    /// The first level for instructions.
    pub i1: Cache,
    /// The first level for data.
    pub d1: Cache,
    /// The last level, which sees what misses either.
    pub ll: Cache,
}

impl Caches {
    /// Empty caches.
    pub fn new(Hierarchy { i1, d1, ll }: Hierarchy) -> Self {
        Self { i1: Cache::new(i1), d1: Cache::new(d1), ll: Cache::new(ll) }
    }

    /// Empties them, in place.
    pub fn clear(&mut self) {
        for cache in [&mut self.i1, &mut self.d1, &mut self.ll] {
            cache.newest.fill(Cell::new(0));
            cache.older.fill(0);
        }
    }

    /// How many levels an access to one or more bytes misses. One that spans lines misses a level
    /// once at most, and then asks the next level for all of its bytes.
    #[inline(always)]
    pub fn misses(&mut self, is_data: bool, address: u64, size: u64) -> usize {
        let first = if is_data { &mut self.d1 } else { &mut self.i1 };
        if first.holds(address, size) { 0 } else { 2 - usize::from(self.ll.holds(address, size)) }
    }
}
