//! Functions that get worse with the feature `regressed`, and one that does not.

use std::hint::black_box;

const IS_REGRESSED: bool = cfg!(feature = "regressed");

pub fn fibonacci(n: u64) -> u64 {
    if n < 2 { n } else { fibonacci(n - 1) + fibonacci(n - 2) }
}

/// It comes to run more instructions.
pub fn distinct(mut numbers: Vec<u32>) -> usize {
    numbers.sort_unstable();
    if IS_REGRESSED {
        numbers.sort_unstable_by_key(|number| number.reverse_bits());
    }
    numbers.dedup();
    numbers.len()
}

/// It comes to walk a square by its columns, with the same instructions and more misses.
pub fn sum(square: &[u32], side: usize) -> u32 {
    let (outer, inner) = black_box(if IS_REGRESSED { (1, side) } else { (side, 1) });
    let cells = (0..side).flat_map(|a| (0..side).map(move |b| a * outer + b * inner));
    cells.map(|index| black_box(square[index])).sum()
}

/// Its other thread comes to do more.
#[inline(never)]
pub fn in_thread() -> u64 {
    fibonacci(black_box(if IS_REGRESSED { 24 } else { 22 }))
}
