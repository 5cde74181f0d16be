//! From samples of perf's events to a profile, whose metrics are known only at the end.

use std::time::Duration;

use crate::input::Budget;
use crate::model::{IndexMap, IndexSet};
use crate::{FrameId, LabelsId, Metric, Profile, ReadError, StackId, Timeline, Unit};

/// One sample, whose frames and labels have been added to [`EventProfile::profile`].
pub struct EventSample<'a> {
    /// The event's name as perf prints it, such as `cycles:u`.
    pub event: &'a str,
    /// How many events the sample stands for.
    pub period: Option<u64>,
    /// When it was taken, in nanoseconds. Samples come in order of time.
    pub time: Option<u64>,
    /// Its frames, root first.
    pub frames: &'a [FrameId],
    /// Why they do not reach their root.
    pub incomplete: Option<&'a str>,
    /// Its thread.
    pub labels: LabelsId,
}

/// A profile in the making. It gets the metric `samples`, and one for each event.
pub struct EventProfile {
    /// Takes frames, modules, labels and notes. Its own metrics and samples are replaced.
    pub profile: Profile,
    events: IndexSet<String>,
    /// The number of samples and the sum of their periods, by stack, labels and event.
    sums: IndexMap<(StackId, LabelsId, usize), [i64; 2]>,
    /// The first two distinct periods.
    periods: IndexSet<Option<u64>>,
    /// By the indices of `sums`.
    timeline: Timeline,
    times: Option<(u64, u64)>,
    budget: Budget,
}

impl EventProfile {
    /// Its stacks may take `limit` bytes.
    pub fn new(limit: u64) -> Self {
        let (events, sums, periods, timeline, times) = Default::default();
        let (profile, budget) = (Profile::new([Metric::samples()]), Budget::new(limit));
        Self { profile, events, sums, periods, timeline, times, budget }
    }

    /// Adds a sample.
    pub fn add(&mut self, sample: &EventSample<'_>) -> Result<(), ReadError> {
        let known = self.events.get_index_of(sample.event);
        let event = known.unwrap_or_else(|| self.events.insert_full(sample.event.to_owned()).0);
        let stack = self.profile.add_stack(sample.frames.iter().copied(), sample.incomplete);
        let count = self.sums.len();
        let entry = self.sums.entry((stack, sample.labels, event));
        let (index, period) = (entry.index(), sample.period.unwrap_or(1));
        let [samples, events] = entry.or_default();
        *samples += 1;
        *events = events.saturating_add_unsigned(period);
        if index == count {
            self.budget.keep(sample.frames)?;
        }
        if self.periods.len() < 2 {
            self.periods.insert(sample.period);
        }
        if let Some(time) = sample.time {
            let (first, last) = self.times.get_or_insert((time, time));
            *last = time.max(*last);
            let weight = if is_clock(sample.event) { 1 } else { period };
            self.timeline.add(Duration::from_nanos(time.saturating_sub(*first)), index, weight);
        }
        Ok(())
    }

    /// The profile of all the samples.
    pub fn finish(mut self) -> Result<Profile, ReadError> {
        let has_periods = !self.periods.contains(&None);
        let is_sole = self.events.len() == 1;
        let is_sole_clock = is_sole && is_clock(&self.events[0]);
        let metric = |event: &String| match has_periods && is_clock(event) {
            true if is_sole => Metric::cpu(),
            true => Metric::new(short_name(event, &self.events), Unit::Nanoseconds),
            false => Metric::new(short_name(event, &self.events), Unit::Count),
        };
        let events = self.events.iter().filter(|_| has_periods || !is_sole);
        self.budget.spend::<i64>(events.clone().count().saturating_mul(self.sums.len()))?;
        let metrics = Vec::from_iter([Metric::samples()].into_iter().chain(events.map(metric)));
        let (mut profile, width) = (self.profile, metrics.len());
        profile.restart(metrics);
        let add = |(&(stack, labels, event), &[samples, events]): (&(_, _, usize), &[i64; 2])| {
            let mut values = vec![0; width];
            values[0] = samples;
            values.iter_mut().skip(1 + event).take(1).for_each(|value| *value = events);
            profile.add_sample(stack, labels, &values)
        };
        let indices = Vec::from_iter(self.sums.iter().map(add));
        // Other events than a clock have a period of their own in each sample.
        profile.default_metric = usize::from(width > 1 && !is_sole_clock);
        if let (true, &[Some(period @ 1..)]) = (is_sole_clock, &Vec::from_iter(self.periods)[..]) {
            profile.period = Some(Duration::from_nanos(period));
        }
        if let Some((first, last)) = self.times.filter(|(first, last)| first < last) {
            profile.duration = Some(Duration::from_nanos(last - first));
            profile.timeline = Some(self.timeline.renumber(|old| Some(indices[old])));
        }
        if profile.sums_fit() { Ok(profile) } else { Err(ReadError::Overflow) }
    }
}

fn is_clock(event: &str) -> bool {
    event.starts_with("cpu-clock") || event.starts_with("task-clock")
}

/// `cycles` for `cycles:ppp`, unless another of `all` has that name too.
fn short_name<'a>(event: &'a str, all: &IndexSet<String>) -> &'a str {
    fn plain(event: &str) -> &str {
        let is_modifier = |letters: &str| letters.chars().all(|it| "ukhIGHpPSDWeb".contains(it));
        event.rsplit_once(':').filter(|(_, end)| is_modifier(end)).map_or(event, |(name, _)| name)
    }
    let rivals = all.iter().take(256).filter(|other| plain(other) == plain(event));
    if rivals.count() == 1 && all.len() <= 256 { plain(event) } else { event }
}
