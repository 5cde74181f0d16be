//! Fuzzing: copies of a sound input with parts of it overwritten.

use std::cell::RefCell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// What bounds checks and casts get wrong.
const EDGES: &[u64] = &[0, 1, 0x1000, u32::MAX as u64, 1 << 48, 1 << 63, u64::MAX];

/// How many times their usual number of cases fuzzers try: `$UNSPOOL_FUZZ`, or else one.
pub fn fuzz_factor() -> u32 {
    std::env::var("UNSPOOL_FUZZ").map_or(1, |it| it.parse().expect("UNSPOOL_FUZZ is a number"))
}

/// Calls `check` with `cases` copies of `sound`, each with a few stretches overwritten, and some cut
/// short. A failure is shrunk to its fewest edits.
#[track_caller]
pub fn damaged(sound: &[u8], cases: u32, check: impl FnMut(Vec<u8>)) {
    let check = RefCell::new(check);
    // Padding is seldom read.
    let is_used = |&at: &usize| sound[at.saturating_sub(7)..].iter().take(15).any(|&it| it != 0);
    let places: Vec<_> = (0..sound.len()).filter(is_used).collect();
    // Bytes from elsewhere in it are the separators of a text, and the offsets of a table.
    let words = |from: Index| sound[*from.get(&places)..].iter().copied().take(8).collect();
    let number = prop_oneof![3 => select(EDGES), 1 => 0..256u64, 1 => any::<u64>()];
    let edit = (any::<Index>(), prop::option::weighted(0.7, number), any::<Index>(), 1..=8usize);
    let (cases, rng_seed) = (cases * fuzz_factor(), RngSeed::Fixed(1));
    let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
    let damage = (vec(edit, 1..24), prop::option::weighted(0.125, any::<Index>()));
    let result = TestRunner::new(config).run(&damage, |(edits, end)| {
        let mut bytes = sound.to_vec();
        for (at, number, from, width) in edits {
            let new: Vec<_> = number.map_or_else(|| words(from), |it| it.to_le_bytes().into());
            bytes[*at.get(&places)..]
                .iter_mut()
                .take(width)
                .zip(new)
                .for_each(|(old, new)| *old = new);
        }
        bytes.truncate(end.map_or(sound.len(), |end| end.index(sound.len())));
        check.borrow_mut()(bytes);
        Ok(())
    });
    result.unwrap();
}

/// [`damaged`], for a parser that takes a string.
#[track_caller]
pub fn damaged_text(sound: &str, cases: u32, mut check: impl FnMut(&str)) {
    damaged(sound.as_bytes(), cases, |bytes| check(&String::from_utf8_lossy(&bytes)));
}
