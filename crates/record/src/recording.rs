//! One recording, from its delay to its profile.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant, SystemTime};

use unspool_profile::Profile;
use unspool_sample::{Error, Sampler};
use unspool_symbols::Symbolizer;

use crate::aggregate::Aggregate;
use crate::naming;

/// Samples are fetched at least this often.
const ROUND: Duration = Duration::from_millis(100);

/// When to sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct Schedule {
    /// How long to wait first.
    pub delay: Duration,
    /// How long to sample after that, if not to the end.
    pub duration: Option<Duration>,
}

/// How a recording stands.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// How long it has sampled, unless it is still in its delay.
    pub elapsed: Option<Duration>,
    /// The samples so far.
    pub samples: u64,
    /// How many of them have complete stacks.
    pub complete: u64,
    /// The samples lost so far.
    pub lost: u64,
}

/// A recording under way.
pub struct Recording {
    sampler: Sampler,
    schedule: Schedule,
    created: Instant,
    /// When sampling began, on the sampler's clock.
    started: Option<u64>,
    raw: Aggregate,
}

impl Recording {
    /// Records with a sampler that has its targets.
    pub fn new(sampler: Sampler, schedule: Schedule) -> Self {
        Self {
            sampler,
            schedule,
            created: Instant::now(),
            started: None,
            raw: Aggregate::default(),
        }
    }

    /// Records for a moment, or until one of `interruptions` is readable. Returns whether there
    /// is more to record: time is not up, and some target still runs.
    pub fn advance(&mut self, interruptions: &[BorrowedFd<'_>]) -> Result<bool, Error> {
        let delay_left = self.schedule.delay.saturating_sub(self.created.elapsed());
        if self.started.is_none() && delay_left.is_zero() {
            self.started = Some(self.sampler.start()?);
            tracing::debug!("sampling has begun");
        }
        let limit = if self.started.is_none() { delay_left } else { self.time_left() };
        self.sampler.wait(limit.min(ROUND), interruptions);
        let is_behind = self.collect();
        Ok(!self.time_left().is_zero() && (is_behind || self.sampler.any_running()))
    }

    /// How it stands.
    pub fn progress(&self) -> Progress {
        let (samples, complete) = (self.raw.sampling.walks, self.raw.complete);
        Progress { elapsed: self.elapsed(), samples, complete, lost: self.sampler.lost() }
    }

    /// Stops sampling, lets go of the targets, and names the frames.
    pub fn finish(mut self, symbolizer: &mut Symbolizer) -> Profile {
        let elapsed = self.elapsed().unwrap_or_default();
        let mut profile = Profile::sampled(self.sampler.period());
        (profile.start, profile.duration) = (Some(SystemTime::now() - elapsed), Some(elapsed));
        self.sampler.stop();
        while self.collect() {}
        self.raw.sampling.lost = self.sampler.lost();
        drop(self.sampler);
        naming::add_samples(self.raw, symbolizer, &mut profile);
        profile
    }

    fn collect(&mut self) -> bool {
        let start = self.started.unwrap_or_default();
        self.sampler.collect(&mut |sample| self.raw.add(&sample, start))
    }

    fn elapsed(&self) -> Option<Duration> {
        self.started.map(|start| Duration::from_nanos(Sampler::now() - start))
    }

    fn time_left(&self) -> Duration {
        let duration = self.schedule.duration.unwrap_or(Duration::MAX);
        duration.saturating_sub(self.elapsed().unwrap_or_default())
    }
}
