//! Keeping some of a profile: by function, by label, or by time.

use std::ops::Range;
use std::time::Duration;

use crate::{FrameId, Profile, Sample, Timeline};

impl Profile {
    /// For each sample, whether its stack has any of `frames`.
    pub fn matching(&self, frames: impl IntoIterator<Item = FrameId>) -> Vec<bool> {
        let mut is_match = vec![false; self.frame_ids().len()];
        frames.into_iter().for_each(|frame| is_match[frame.index()] = true);
        let has_match =
            |is_match: &[bool], stack| self.stack(stack).iter().any(|it| is_match[it.index()]);
        for frame in self.frame_ids() {
            is_match[frame.index()] |=
                self.stands_for(frame).is_some_and(|it| has_match(&is_match, it));
        }
        self.samples().map(|sample| has_match(&is_match, sample.stack)).collect()
    }

    /// Keeps the samples for which `keep`, given the index, is true.
    pub fn retain(&mut self, keep: impl Fn(usize) -> bool) {
        self.scale_samples(|index, sample| keep(index).then(|| sample.values.to_vec()));
    }

    /// Keeps the buckets of the timeline that overlap `range`, and returns the time that they cover.
    /// That becomes the profile's whole duration. Without a timeline there, nothing changes.
    pub fn keep_time(&mut self, range: Range<Duration>) -> Option<Range<Duration>> {
        let timeline = self.timeline.as_ref()?;
        let end = self.end()?;
        if range.start >= end {
            return None;
        }
        let width = timeline.width().as_nanos();
        let first = u32::try_from(range.start.as_nanos() / width).ok()?;
        let last = range.end.min(end).as_nanos().div_ceil(width).try_into().unwrap_or(u32::MAX);
        let covered = timeline.start_of(first)..timeline.start_of(last).min(end);

        let mut kept = Timeline::with_width(timeline.width());
        kept.memory = timeline.memory.as_ref().map(|memory| memory.during(&covered));
        let mut shares = vec![(0.0, 0.0); self.samples().len()];
        for (bucket, sample, weight) in timeline.cells() {
            shares[sample].1 += weight as f64;
            if (first..last).contains(&bucket) {
                shares[sample].0 += weight as f64;
                kept.add(timeline.start_of(bucket - first), sample, weight);
            }
        }
        self.timeline = Some(kept);
        self.scale_samples(|index, sample| {
            let (inside, all) = shares[index];
            let share = |&value: &i64| (value as f64 * (inside / all)).round() as i64;
            (inside > 0.0).then(|| sample.values.iter().map(share).collect())
        });
        self.start = self.start.and_then(|start| start.checked_add(covered.start));
        self.duration = Some(covered.end.saturating_sub(covered.start));
        self.whole_run = false;
        Some(covered)
    }

    /// Where the timeline ends, if there is one. It is longer than the duration if it has gaps.
    pub fn end(&self) -> Option<Duration> {
        let timeline = self.timeline.as_ref()?;
        let last_bucket = timeline.end().saturating_sub(timeline.width());
        Some(self.duration.filter(|&duration| duration > last_bucket).unwrap_or(timeline.end()))
    }

    fn scale_samples(&mut self, values: impl Fn(usize, Sample<'_>) -> Option<Vec<i64>>) {
        let kept = |(index, sample): (usize, Sample<'_>)| {
            Some((sample.stack, sample.labels, values(index, sample)?))
        };
        let kept: Vec<_> = self.samples().enumerate().map(kept).collect();
        self.restart(self.metrics().to_vec());
        let indices: Vec<_> = (kept.into_iter())
            .map(|kept| kept.map(|(stack, labels, values)| self.add_sample(stack, labels, &values)))
            .collect();
        self.timeline =
            self.timeline.as_ref().map(|timeline| timeline.renumber(|old| indices[old]));
    }
}
