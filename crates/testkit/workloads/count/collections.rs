//! Generic code, closures and a caught panic, the same in every run.
//!
//! It compares no strings: what `memcmp` costs depends on where the heap has put them.

use std::collections::BTreeMap;

#[inline(never)]
fn index(round: u64) -> usize {
    let mut words = BTreeMap::new();
    for number in 0..4000_u64 {
        let key = number * 2_654_435_761 % (1021 + round);
        *words.entry(key).or_insert(0) += format!("{key:x}").len();
    }
    let mut counts: Vec<_> = words.into_iter().collect();
    counts.sort_by_key(|(word, count)| (*count, word % 7));
    counts.len()
}

fn main() {
    let total: usize = (0..20).map(index).sum();
    let unwound = std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(total)));
    println!("{total} {}", unwound.is_err());
}
