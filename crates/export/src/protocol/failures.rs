//! Which series of a request have failed.
//!
//! Pyroscope stores each series by itself, so a request that fails has often been kept in part.
//! Only its message tells which part, over OTLP as in its own API:
//!
//! ```text
//! 2 errors: push series with index 3 and id … failed: resource_exhausted: …; push series with …
//! ```

use std::collections::BTreeMap;

const OPENING: &str = "push series with index ";

/// The series that an answer names, by their position in the request. With each, whether the server
/// calls it invalid. If there are none, the answer is about the whole request.
#[derive(Default, Debug, PartialEq)]
pub struct Failures(BTreeMap<usize, bool>);

impl Failures {
    pub fn named_in(message: &str) -> Self {
        let mut sections = message.split(OPENING);
        let before = sections.next().unwrap_or_default();
        let failures = sections.filter_map(|section| {
            let (position, why) = section.split_once(" and id ")?;
            Some((position.parse().ok()?, why.contains("invalid_argument")))
        });
        let failures: BTreeMap<_, _> = failures.collect();
        let count = before.strip_suffix(" errors: ").map(|text| text.rsplit([' ', '"']).next());
        let count = count.flatten().and_then(|count| count.parse().ok()).unwrap_or(0);
        // In a message that a proxy has cut short, silence does not mean that a series was kept.
        Self(if failures.len() < count { BTreeMap::new() } else { failures })
    }

    /// Whether they can be about a request of `count` series.
    pub fn fit(&self, count: usize) -> bool {
        self.0.last_key_value().is_some_and(|(&last, _)| last < count)
    }

    pub fn is_only_the_first(&self) -> bool {
        self.0.keys().eq(&[0])
    }

    pub fn has(&self, position: usize) -> bool {
        self.0.contains_key(&position)
    }

    /// Whether a series in a refused request may yet be accepted. One invalid series decides the
    /// status, though the others may only have met the rate limit.
    pub fn is_passing(&self, position: usize) -> bool {
        self.0.get(&position) == Some(&false) && self.0.values().any(|&is_invalid| is_invalid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MESSAGE: &str = "{\"code\":\"invalid_argument\",\"message\":\"2 errors: \
        push series with index 3 and id  failed: resource_exhausted: push rate limit; \
        push series with index 1 and id  failed: invalid_argument: too old\"}";

    #[test]
    fn only_a_whole_list_is_believed() {
        let failures = Failures::named_in(MESSAGE);
        assert_eq!(failures, Failures([(1, true), (3, false)].into()));
        assert!(failures.fit(4) && !failures.fit(3));
        assert_eq!([1, 2, 3].map(|position| failures.is_passing(position)), [false, false, true]);
        assert!(!Failures::named_in(&MESSAGE[..130]).fit(4));
    }

    #[test]
    fn a_damaged_message_names_no_more_than_it_lists() {
        unspool_testkit::damaged_text(MESSAGE, 2000, |text| {
            assert!(Failures::named_in(text).0.len() <= text.matches(OPENING).count());
        });
    }
}
