//! One recording, from its delay to its profile.

use std::os::fd::BorrowedFd;
use std::process::{Child, Command};
use std::time::{Duration, Instant, SystemTime};

use unspool_profile::Profile;
use unspool_sample::{Losses, Sampler, Scope, now};
use unspool_symbols::Symbolizer;

use crate::generated::GeneratedCode;
use crate::{Collectors, Error, Sheet, Stacks, naming};

/// Samples are fetched at least this often.
const ROUND: Duration = Duration::from_millis(100);
const FRUGAL_ROUND: Duration = Duration::from_millis(500);
/// How long collectors have to fetch their last reports.
const MAX_FLUSH: Duration = Duration::from_secs(5);

/// When to sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct Schedule {
    /// How long to wait first.
    pub delay: Duration,
    /// How long to sample after that, if not to the end.
    pub duration: Option<Duration>,
}

/// How a recording stands.
#[derive(Clone, Copy, Debug, Default)]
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
pub struct Recording<'a> {
    sampler: Box<dyn Sampler>,
    collectors: &'a mut Collectors,
    schedule: Schedule,
    /// When it was given its targets.
    created: Instant,
    /// When sampling began, on the sampler's clock.
    started: Option<u64>,
    /// When the last interval ended.
    last_end: Option<u64>,
    stacks: Stacks,
    /// What earlier intervals had.
    earlier: Progress,
    earlier_losses: Losses,
}

impl<'a> Recording<'a> {
    /// Records with a sampler that was opened with the options of `collectors`, and has no targets yet.
    pub fn new(
        sampler: Box<dyn Sampler>,
        collectors: &'a mut Collectors,
        schedule: Schedule,
    ) -> Self {
        let mut stacks = Stacks::default();
        stacks.generated = GeneratedCode::new(collectors.options().frugal);
        Self {
            sampler,
            collectors,
            schedule,
            created: Instant::now(),
            started: None,
            last_end: None,
            stacks,
            earlier: Progress::default(),
            earlier_losses: Losses::default(),
        }
    }

    /// Starts `command`, and records it.
    pub fn launch(&mut self, mut command: Command) -> Result<Child, Error> {
        for collector in &mut self.collectors.all {
            collector.prepare(&mut command, &mut *self.sampler)?;
        }
        let child = self.sampler.launch(command, self.schedule.delay.is_zero())?;
        self.created = Instant::now();
        Ok(child)
    }

    /// Records what is running already.
    pub fn attach(&mut self, scope: &Scope) -> Result<(), Error> {
        self.sampler.attach(scope)?;
        for collector in &mut self.collectors.all {
            collector.attach(scope, &mut *self.sampler)?;
        }
        self.created = Instant::now();
        Ok(())
    }

    /// Records for a moment, or until one of `interruptions` is readable. Returns whether there
    /// is more to record: time is not up, and some target still runs.
    pub fn advance(&mut self, interruptions: &[BorrowedFd<'_>]) -> Result<bool, Error> {
        let delay_left = self.schedule.delay.saturating_sub(self.created.elapsed());
        if self.started.is_none() && delay_left.is_zero() {
            let time = *self.started.insert(self.sampler.start()?);
            self.collectors.all.iter_mut().for_each(|collector| collector.start(time));
            tracing::debug!("sampling has begun");
        }
        self.wait(
            if self.started.is_none() { delay_left } else { self.time_left() },
            interruptions,
        );
        let is_behind = self.collect();
        Ok(!self.time_left().is_zero() && (is_behind || self.sampler.any_running()))
    }

    /// Whether some process that is being followed is known to run still.
    pub fn has_targets(&mut self) -> bool {
        // While records are waiting, an exit may be among them.
        !self.collect() && self.sampler.any_running()
    }

    /// How it stands.
    pub fn progress(&self) -> Progress {
        let (samples, complete) = (
            self.earlier.samples + self.stacks.sampling.walks,
            self.earlier.complete + self.stacks.complete,
        );
        Progress {
            elapsed: self.elapsed(),
            samples,
            complete,
            lost: self.sampler.losses().samples(self.collectors.options()),
        }
    }

    /// The profile of all that has happened since the last one. Frees what is no longer needed.
    pub fn take_interval(&mut self, symbolizer: &mut Symbolizer) -> Profile {
        let end = now();
        self.collect();
        self.earlier = self.progress();
        let (losses, mut next) =
            (self.sampler.losses().since(&self.earlier_losses), Stacks::default());
        for collector in &mut self.collectors.all {
            collector.carry_over(end, &losses, &self.stacks, &mut next);
        }
        let profile = self.profile(end, symbolizer);
        next.generated = std::mem::take(&mut self.stacks.generated);
        next.generated.trim();
        self.stacks = next;
        symbolizer.end_interval();
        self.sampler.trim();
        unspool_sample::return_free_memory();
        profile
    }

    /// Stops sampling, lets go of the targets, and names the frames.
    pub fn finish(mut self, symbolizer: &mut Symbolizer) -> Profile {
        self.flush();
        let end = now();
        self.sampler.stop();
        while self.collect() {}
        self.profile(end, symbolizer)
    }

    fn flush(&mut self) {
        let deadline = Instant::now() + MAX_FLUSH;
        while self.collectors.all.iter_mut().map(|it| it.flush()).filter(|&needs| needs).count() > 0
            && Instant::now() < deadline
        {
            self.wait(ROUND, &[]);
            self.collect();
        }
    }

    fn profile(&mut self, end: u64, symbolizer: &mut Symbolizer) -> Profile {
        let start = self.last_end.replace(end).or(self.started).unwrap_or(end);
        let mut profile = Profile::new(self.collectors.metrics());
        profile.start = Some(SystemTime::now() - Duration::from_nanos(now() - start));
        profile.duration = Some(Duration::from_nanos(end - start));
        profile.sampling = Some(self.stacks.sampling);
        if self.started.is_none() {
            profile.notes.push("the recording ended during its delay".to_owned());
        }
        let losses = self.sampler.losses();
        let (cpu_time, earlier) =
            (self.sampler.cpu_time(), std::mem::replace(&mut self.earlier_losses, losses));
        self.stacks.generated.refresh();
        let mut sheet = Sheet {
            names: naming::name_frames(&self.stacks, &*self.sampler, symbolizer, &mut profile),
            profile: &mut profile,
            span: start..end,
            losses: losses.since(&earlier),
            cpu_time,
            first_metric: 0,
            stacks: &self.stacks,
            plain_labels: Default::default(),
        };
        for collector in &mut self.collectors.all {
            collector.write(&mut sheet);
            sheet.first_metric += collector.metrics().len();
        }
        profile
    }

    fn wait(&mut self, limit: Duration, interruptions: &[BorrowedFd<'_>]) {
        let collectors = &self.collectors.all;
        let round = match self.collectors.options().frugal {
            _ if collectors.iter().any(|collector| collector.is_waiting()) => Duration::ZERO,
            true => FRUGAL_ROUND,
            false => ROUND,
        };
        let own = collectors.iter().flat_map(|collector| collector.wakers());
        let wakers: Vec<_> = own.chain(interruptions.iter().copied()).collect();
        self.sampler.wait(limit.min(round), &wakers);
    }

    fn collect(&mut self) -> bool {
        let has_more =
            self.sampler.collect(&mut |report| self.collectors.add(report, &mut self.stacks));
        self.collectors.all.iter_mut().for_each(|collector| collector.serve(&mut *self.sampler));
        has_more
    }

    fn elapsed(&self) -> Option<Duration> {
        self.started.map(|start| Duration::from_nanos(now() - start))
    }

    fn time_left(&self) -> Duration {
        let duration = self.schedule.duration.unwrap_or(Duration::MAX);
        duration.saturating_sub(self.elapsed().unwrap_or_default())
    }
}
