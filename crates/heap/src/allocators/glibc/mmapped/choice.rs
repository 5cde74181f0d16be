//! Choosing, among all that looks like an mmapped chunk, the chunks that add up to glibc's totals.
//!
//! That is a knapsack problem. It is solved by going through the candidates in order of address, and
//! keeping the best way to reach each count and size so far. Where there are too many of those, the
//! ones with the lowest scores are dropped.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Totals;
use super::headers::Chunk;

/// About how many partial choices are looked at in all, which bounds time and memory.
const EFFORT: usize = 1 << 21;
const NARROWEST: usize = 4;
const WIDEST: usize = 1 << 14;

/// A choice among the candidates below some address.
#[derive(Clone, Copy, Default)]
struct Partial {
    totals: Totals,
    score: i64,
    /// Whether another with the same totals has the same score.
    is_tied: bool,
    /// The last candidate that it takes, as an index into the steps.
    last: Option<usize>,
}

struct Step {
    candidate: usize,
    previous: Option<usize>,
}

/// The indices of the best chunks that do not overlap, and whether another choice is as good.
/// If none adds up to `expected`, it is the best that stays below. With `overcounts`, the expected
/// size may be too high.
pub fn choose(
    candidates: &[Chunk],
    scores: &[i64],
    expected: Option<Totals>,
    overcounts: bool,
) -> (Vec<usize>, bool) {
    let limit = expected.unwrap_or(Totals { count: u64::MAX, bytes: u64::MAX });
    let width = (EFFORT / candidates.len().max(1)).clamp(NARROWEST, WIDEST);
    let (mut ready, mut steps) = (vec![Partial::default()], Vec::new());
    // Those that can take no further candidate below an address.
    let mut waiting = BTreeMap::<u64, Vec<Partial>>::new();
    for (candidate, (chunk, score)) in candidates.iter().zip(scores).enumerate() {
        while let Some(entry) = waiting.first_entry().filter(|it| *it.key() <= chunk.mapping.start)
        {
            ready.extend(entry.remove());
        }
        merge_equals(&mut ready);
        if ready.len() > width {
            ready.sort_by_key(|it| Reverse((it.totals == limit, it.score)));
            ready.truncate(width);
        }
        let longer = ready.iter().filter_map(|shorter| {
            let Totals { count, bytes } = shorter.totals;
            let totals = Totals { count: count + 1, bytes: bytes + chunk.mapped() };
            (totals.count <= limit.count && totals.bytes <= limit.bytes).then(|| {
                steps.push(Step { candidate, previous: shorter.last });
                let (score, last) = (shorter.score + score, Some(steps.len() - 1));
                Partial { totals, score, last, ..*shorter }
            })
        });
        waiting.entry(chunk.mapping.end).or_default().extend(longer);
    }
    ready.extend(waiting.into_values().flatten());
    merge_equals(&mut ready);
    let rank = |it: &Partial| {
        let has_count = it.totals.count == limit.count;
        // What glibc counts too much is 16 bytes at a time, and so most often below a page.
        let has_size = limit.bytes - it.totals.bytes < 4096;
        (has_count && has_size, has_count && overcounts, it.score)
    };
    let best = ready.iter().copied().max_by_key(rank).unwrap_or_default();
    let is_tied = best.is_tied || ready.iter().filter(|it| rank(it) == rank(&best)).count() > 1;
    let taken = std::iter::successors(best.last, |&step| steps[step].previous);
    let mut chosen: Vec<_> = taken.map(|step| steps[step].candidate).collect();
    chosen.reverse();
    (chosen, is_tied)
}

/// Keeps the best of those that have the same totals.
fn merge_equals(partials: &mut Vec<Partial>) {
    partials.sort_by_key(|it| (it.totals, Reverse(it.score)));
    partials.dedup_by(|other, best| {
        let is_equal = other.totals == best.totals;
        best.is_tied |= is_equal && other.score == best.score;
        is_equal
    });
}
