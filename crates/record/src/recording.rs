//! One recording, from its delay to its profile.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant, SystemTime};

use unspool_gpu::Gpu;
use unspool_profile::{Profile, Timeline, text};
use unspool_sample::{Error, Losses, Mode, Options, Sampler, now};
use unspool_symbols::Symbolizer;

use crate::aggregate::Aggregate;
use crate::generated::GeneratedCode;
use crate::{gpu, naming};

/// Samples are fetched at least this often.
const ROUND: Duration = Duration::from_millis(100);
const FRUGAL_ROUND: Duration = Duration::from_millis(500);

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
pub struct Recording {
    sampler: Box<dyn Sampler>,
    options: Options,
    schedule: Schedule,
    created: Instant,
    /// When sampling began, on the sampler's clock.
    started: Option<u64>,
    raw: Aggregate,
    gpu: Option<Gpu>,
    /// What earlier intervals had.
    earlier: Progress,
    earlier_losses: Losses,
    /// The nanoseconds on a CPU that the profiles so far hold.
    counted: u64,
}

impl Recording {
    /// Records with a sampler that has its targets.
    pub fn new(sampler: Box<dyn Sampler>, options: Options, schedule: Schedule) -> Self {
        let unit = if options.mode == Mode::Cpu { options.period.as_nanos() as u64 } else { 1000 };
        let timeline = (!options.frugal).then(Timeline::default);
        let generated = GeneratedCode::new(options.frugal);
        let raw = Aggregate { unit, timeline, generated, ..Aggregate::default() };
        let (created, (earlier, earlier_losses)) = (Instant::now(), Default::default());
        Self {
            sampler,
            options,
            schedule,
            created,
            started: None,
            raw,
            gpu: None,
            earlier,
            earlier_losses,
            counted: 0,
        }
    }

    /// Records GPU work too, if there is a `gpu`. Such a recording is not cut into intervals.
    pub fn with_gpu(self, gpu: Option<Gpu>) -> Self {
        Self { gpu, ..self }
    }

    /// Records for a moment, or until one of `interruptions` is readable. Returns whether there
    /// is more to record: time is not up, and some target still runs.
    pub fn advance(&mut self, interruptions: &[BorrowedFd<'_>]) -> Result<bool, Error> {
        let delay_left = self.schedule.delay.saturating_sub(self.created.elapsed());
        if self.started.is_none() && delay_left.is_zero() {
            self.raw.start = *self.started.insert(self.sampler.start()?);
            self.gpu.iter_mut().for_each(|gpu| gpu.start(self.raw.start));
            tracing::debug!("sampling has begun");
        }
        let limit = if self.started.is_none() { delay_left } else { self.time_left() };
        let limit = limit.min(if self.options.frugal { FRUGAL_ROUND } else { ROUND });
        match &self.gpu {
            Some(gpu) => gpu::wait(gpu, &mut *self.sampler, limit, interruptions),
            None => self.sampler.wait(limit, interruptions),
        }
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
            self.earlier.samples + self.raw.sampling.walks,
            self.earlier.complete + self.raw.complete,
        );
        Progress { elapsed: self.elapsed(), samples, complete, lost: self.sampler.losses().samples }
    }

    /// The profile of all that has happened since the last one. Frees what is no longer needed.
    pub fn take_interval(&mut self, symbolizer: &mut Symbolizer) -> Profile {
        let end = now();
        self.collect();
        let has_losses = self.sampler.losses().samples > self.earlier_losses.samples;
        self.earlier = self.progress();
        let mut next = self.raw.split(end, has_losses);
        let profile = self.profile(end, symbolizer);
        next.generated = std::mem::take(&mut self.raw.generated);
        next.generated.trim();
        self.raw = next;
        symbolizer.end_interval();
        self.sampler.trim();
        profile
    }

    /// Stops sampling, lets go of the targets, and names the frames.
    pub fn finish(mut self, symbolizer: &mut Symbolizer) -> Profile {
        self.gpu.iter_mut().for_each(|gpu| gpu::flush(gpu, &mut *self.sampler, &mut self.raw));
        let end = now();
        self.sampler.stop();
        while self.collect() {}
        self.profile(end, symbolizer)
    }

    fn profile(&mut self, end: u64, symbolizer: &mut Symbolizer) -> Profile {
        let Options { mode, period, min_wait, .. } = self.options;
        let start = if self.started.is_some() { self.raw.start } else { end };
        let mut profile = Profile::new(naming::metrics(mode, self.gpu.as_ref()));
        profile.period = (mode == Mode::Cpu).then_some(period);
        profile.start = Some(SystemTime::now() - Duration::from_nanos(now() - start));
        profile.duration = Some(Duration::from_nanos(end - start));
        let losses = self.sampler.losses();
        let earlier = std::mem::replace(&mut self.earlier_losses, losses);
        self.raw.sampling.lost = losses.samples - earlier.samples;
        if let Some(used) = self.sampler.cpu_time() {
            self.counted += self.raw.running_time() + self.raw.sampling.lost * self.raw.unit;
            let missing = (used.as_nanos() as u64).saturating_sub(self.counted);
            self.counted += self.raw.add_unsampled(missing, start..end);
        }
        if self.started.is_none() {
            profile.notes.push("the recording ended during its delay".to_owned());
        }
        if !min_wait.is_zero() {
            let [limit, sum] = [min_wait, losses.short_waits - earlier.short_waits]
                .map(|time| text::nanoseconds(time.as_nanos() as f64));
            profile.notes.push(format!("waits under {limit} are left out, {sum} in all"));
        }
        let names =
            naming::add_samples(&mut self.raw, mode, &*self.sampler, symbolizer, &mut profile);
        if let Some(gpu) = &mut self.gpu {
            gpu.finish(&mut profile, &gpu::Launches { raw: &self.raw, names });
        }
        profile
    }

    fn collect(&mut self) -> bool {
        match &mut self.gpu {
            Some(gpu) => gpu::collect(gpu, &mut *self.sampler, &mut self.raw),
            None => self.sampler.collect(&mut |report| self.raw.add(report)),
        }
    }

    fn elapsed(&self) -> Option<Duration> {
        self.started.map(|start| Duration::from_nanos(now() - start))
    }

    fn time_left(&self) -> Duration {
        let duration = self.schedule.duration.unwrap_or(Duration::MAX);
        duration.saturating_sub(self.elapsed().unwrap_or_default())
    }
}
