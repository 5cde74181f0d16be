//! The files whose names are at hand, and which of them a long run lets go.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use unspool_binary::{Binary, DebugSearch, patience};

use crate::FileSymbols;

/// For how long a file stays open without being asked about.
const IDLE_TIME: Duration = Duration::from_secs(60);
/// How much memory all files may keep from one interval to the next.
const BUDGET_BYTES: usize = 32 << 20;

pub struct Shelf {
    search: Arc<DebugSearch>,
    dwarf_limit: u64,
    /// By where the `Elf` lies in memory. Each entry keeps its own alive, so no key is reused.
    files: FxHashMap<usize, Entry>,
    /// How many hung calls had returned at the end of the last interval.
    recoveries: u64,
}

struct Entry {
    symbols: FileSymbols,
    /// When the last interval ended in which it was asked about, unless that is this one.
    idle_since: Option<Instant>,
}

impl Shelf {
    pub fn new(search: Arc<DebugSearch>, dwarf_limit: u64) -> Self {
        Self { search, dwarf_limit, files: FxHashMap::default(), recoveries: 0 }
    }

    /// The names in `binary`. All that share its `Arc<Elf>` share them.
    pub fn take_out(&mut self, binary: &Binary) -> &mut FileSymbols {
        let entry = self.files.entry(Arc::as_ptr(&binary.elf).addr()).or_insert_with(|| Entry {
            symbols: FileSymbols::with_limit(binary.clone(), self.search.clone(), self.dwarf_limit),
            idle_since: None,
        });
        entry.idle_since = None;
        &mut entry.symbols
    }

    /// Ends an interval.
    pub fn tidy(&mut self, now: Instant) {
        // Any file's debug information may have been on a file system that had hung.
        let recoveries = patience::recoveries();
        if std::mem::replace(&mut self.recoveries, recoveries) != recoveries {
            self.files.clear();
        }
        self.shrink_to(BUDGET_BYTES);
        self.files.retain(|_, entry| {
            if entry.idle_since.is_none() {
                entry.symbols.release_pages();
            }
            now - *entry.idle_since.get_or_insert(now) < IDLE_TIME
        });
    }

    /// The longest idle files go first. One that is in use would only be read again at once, so it
    /// gives up its DWARF instead, for as long as it stays in use.
    fn shrink_to(&mut self, budget: usize) {
        let total = |entry: &Entry| entry.symbols.footprint().total();
        while self.files.values().map(total).sum::<usize>() > budget {
            let cost = |(_, entry): &(&usize, &mut Entry)| {
                let size = entry.symbols.footprint();
                (entry.idle_since.map(Reverse), size.dwarf, size.total())
            };
            let Some((&key, entry)) = self.files.iter_mut().max_by_key(cost) else { return };
            if entry.idle_since.is_none() && entry.symbols.footprint().dwarf > 0 {
                let binary = entry.symbols.binary().clone();
                entry.symbols = FileSymbols::with_limit(binary, self.search.clone(), 0);
            } else {
                self.files.remove(&key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use unspool_testkit::Scratch;

    use super::*;

    /// Whether the first instruction of `main` has a line.
    fn has_line(shelf: &mut Shelf, binary: &Binary) -> bool {
        let symbols = shelf.take_out(binary);
        let (address, _) = symbols.find("main").unwrap();
        let frame = symbols.lookup(address).pop().unwrap();
        assert_eq!(frame.function.as_deref(), Some("main"));
        frame.line.is_some()
    }

    #[test]
    fn idle_files_go_first_and_then_the_dwarf_of_those_in_use() {
        let scratch = Scratch::new();
        scratch.build("gcc -g -O1 -pthread $W/shapes.c -o shapes");
        let [idle, busy] = [(); 2].map(|()| Binary::open(scratch.path("shapes"), None).unwrap());
        assert!(!has_line(&mut Shelf::new(Arc::default(), 100), &busy));

        let mut shelf = Shelf::new(Arc::default(), u64::MAX);
        assert!(has_line(&mut shelf, &idle));
        let now = Instant::now();
        shelf.tidy(now);
        assert!(has_line(&mut shelf, &busy));
        let size = shelf.take_out(&busy).footprint();
        shelf.shrink_to(size.total());
        assert!(Arc::strong_count(&idle.elf) == 1 && has_line(&mut shelf, &busy));
        shelf.shrink_to(size.symbols);
        assert!(!has_line(&mut shelf, &busy));

        shelf.tidy(now);
        shelf.tidy(now + IDLE_TIME);
        assert_eq!(Arc::strong_count(&busy.elf), 1);
    }
}
