//! How much of a profile reached its threads' roots.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::Profile;

/// One metric, split by whether stacks are complete. A negative cost counts by its size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Completeness {
    /// The cost of complete stacks.
    pub complete: i64,
    /// The cost of all stacks.
    pub total: i64,
    /// The cost of the others by reason, largest first.
    pub reasons: Vec<(String, i64)>,
}

impl Profile {
    /// Splits a metric by whether stacks are complete.
    pub fn completeness(&self, metric: usize) -> Completeness {
        let mut reasons = BTreeMap::<&str, i64>::new();
        for sample in self.samples().filter(|sample| sample.values[metric] != 0) {
            if let Some(reason) = self.incomplete_reason(sample.stack) {
                *reasons.entry(reason).or_default() += sample.values[metric].abs();
            }
        }
        let total = self.samples().map(|it| it.values[metric].abs()).fold(0, i64::saturating_add);
        let complete = total - reasons.values().sum::<i64>();
        let mut reasons: Vec<_> =
            reasons.into_iter().map(|(r, cost)| (r.to_owned(), cost)).collect();
        reasons.sort_by_key(|reason| Reverse(reason.1));
        Completeness { complete, total, reasons }
    }
}
