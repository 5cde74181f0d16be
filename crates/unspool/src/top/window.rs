//! The last few intervals, as one profile.

use std::collections::VecDeque;
use std::time::Duration;

use unspool_profile::{MergeError, Profile};

/// More would cost more to add up than to record.
const MAX_INTERVALS: u32 = 600;

pub struct Window {
    title: String,
    capacity: usize,
    intervals: VecDeque<Profile>,
}

impl Window {
    pub fn new(title: String, length: Duration, interval: Duration) -> Self {
        let capacity = (length.div_duration_f64(interval).round() as u32).clamp(1, MAX_INTERVALS);
        Self { title, capacity: capacity as usize, intervals: VecDeque::new() }
    }

    /// Adds the latest interval, and returns the sum of those in the window.
    pub fn add(&mut self, mut latest: Profile) -> Result<Profile, MergeError> {
        // Memory in use is a state, and does not add up over time.
        let capacity = if latest.metrics().iter().any(|it| it.is_of_allocations()) {
            1
        } else {
            self.capacity
        };
        latest.title.clone_from(&self.title);
        self.intervals.push_front(latest);
        self.intervals.truncate(capacity);
        let mut sum = Profile::merge(self.intervals.make_contiguous())?;
        sum.notes = self.notes();
        Ok(sum)
    }

    /// Each note once. Of those that differ only in their figures, it is the latest.
    fn notes(&self) -> Vec<String> {
        let subject = |note: &str| {
            let start = note.split(", ").next().unwrap_or_default();
            start.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',').to_owned()
        };
        let mut kept = Vec::<(&String, bool)>::new();
        for interval in &self.intervals {
            let of_later = kept.len();
            for note in &interval.notes {
                match kept[..of_later].iter_mut().find(|it| subject(it.0) == subject(note)) {
                    Some((later, varies)) => *varies |= *later != note,
                    None => kept.push((note, false)),
                }
            }
        }
        let prefix = |varies| if varies { "in one interval, " } else { "" };
        kept.into_iter().map(|(note, varies)| format!("{}{note}", prefix(varies))).collect()
    }
}
