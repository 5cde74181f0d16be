//! Adding profiles together.

use std::time::{Duration, SystemTime};

use crate::{Ending, Frame, Metric, Profile, Sampling, Timeline, Unit};

/// Why profiles cannot be added together.
#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    /// The profile at this index has no metric in common with those before it.
    #[error("it is in {unit}, and the profiles before it are in {expected}")]
    Units {
        /// Which profile.
        index: usize,
        /// Its unit.
        unit: Unit,
        /// Theirs.
        expected: Unit,
    },
    /// The sum does not fit.
    #[error("the weights add up to more than {}", i64::MAX - 1)]
    Overflow,
}

/// Where a profile has a metric, and what to multiply it by.
type Source = (usize, i64);

impl Profile {
    /// Adds up the metrics that all of `profiles` have. There must be at least one profile.
    /// Samples taken at different rates are added as CPU time.
    pub fn merge(profiles: &[Self]) -> Result<Self, MergeError> {
        let first = &profiles[0];
        let mut periods = profiles.iter().filter_map(|profile| profile.period);
        let rates_differ =
            periods.next().is_some_and(|period| periods.any(|other| other != period));
        let (metrics, default) = common_metrics(profiles, rates_differ)?;

        let mut sum = Self::new(metrics.clone());
        sum.default_metric = default;
        sum.title = if profiles.iter().all(|p| p.title == first.title) {
            first.title.clone()
        } else {
            String::new()
        };
        sum.period = first.period.filter(|_| profiles.iter().all(|p| p.period == first.period));
        sum.whole_run = profiles.iter().all(|profile| profile.whole_run);
        sum.ending = Ending::of_all(profiles.iter().map(|profile| profile.ending));
        sum.start = profiles.iter().map(|profile| profile.start).min().flatten();
        sum.duration = covered(profiles);
        sum.sampling = profiles.iter().filter_map(|p| p.sampling).reduce(|a, b| Sampling {
            lost: a.lost.saturating_add(b.lost),
            walks: a.walks.saturating_add(b.walks),
            walks_in_kernel: a.walks_in_kernel.saturating_add(b.walks_in_kernel),
        });
        let widths: Option<Vec<_>> =
            profiles.iter().map(|p| Some(p.timeline.as_ref()?.width())).collect();
        sum.timeline = widths.and_then(|widths| widths.into_iter().max()).map(Timeline::with_width);

        for profile in profiles {
            let sources: Vec<_> =
                metrics.iter().filter_map(|metric| source(profile, metric)).collect();
            let values = |values: &[i64]| {
                sources.iter().map(|&(i, by)| values[i].saturating_mul(by)).collect()
            };
            let copy = |sum: &mut Self, _, frame: Frame<'_>| vec![sum.add_frame(frame)];
            let indices = sum.absorb(profile, copy, values);
            sum.absorb_timeline(profile, &indices, sources[default]);
            for note in &profile.notes {
                if !sum.notes.contains(note) {
                    sum.notes.push(note.clone());
                }
            }
        }
        if sum.sums_fit() { Ok(sum) } else { Err(MergeError::Overflow) }
    }

    /// Places the timeline of `other` by its start time, with weights in this profile's metric.
    fn absorb_timeline(&mut self, other: &Self, indices: &[usize], (metric, factor): Source) {
        let (Some(sum), Some(timeline)) = (&mut self.timeline, &other.timeline) else { return };
        let offset =
            other.start.zip(self.start).and_then(|(own, first)| own.duration_since(first).ok());
        let cells = timeline.cells();
        let weights: f64 = cells.iter().map(|cell| cell.2 as f64).sum();
        let scale = other.size(metric) as f64 * factor as f64 / weights;
        for (bucket, sample, weight) in cells {
            let time = timeline.start_of(bucket) + offset.unwrap_or_default();
            sum.add(time, indices[sample], ((weight as f64 * scale).round() as u64).max(1));
        }
    }
}

/// The metrics that every profile has, and which of them is the default.
fn common_metrics(
    profiles: &[Profile],
    rates_differ: bool,
) -> Result<(Vec<Metric>, usize), MergeError> {
    let mut metrics = profiles[0].metrics().to_vec();
    let default = metrics[profiles[0].default_metric].clone();
    if rates_differ && profiles.iter().all(|profile| source(profile, &Metric::cpu()).is_some()) {
        metrics = vec![Metric::cpu()];
    } else if rates_differ {
        tracing::warn!("the profiles were sampled at different rates, and are added as they are");
    }
    for (index, profile) in profiles.iter().enumerate() {
        metrics.retain(|metric| source(profile, metric).is_some());
        if metrics.is_empty() {
            let unit = profile.metrics()[profile.default_metric].unit.clone();
            return Err(MergeError::Units { index, unit, expected: default.unit });
        }
        for metric in &mut metrics {
            let decimals = profile.counterpart(metric).map(|own| profile.metrics()[own].decimals);
            metric.decimals = metric.decimals.max(decimals.unwrap_or(0));
        }
    }
    let default = metrics.iter().position(|metric| metric.name == default.name).unwrap_or(0);
    Ok((metrics, default))
}

fn source(profile: &Profile, metric: &Metric) -> Option<Source> {
    if let Some(index) = profile.counterpart(metric) {
        let missing = metric.decimals.saturating_sub(profile.metrics()[index].decimals);
        return Some((index, 10_i64.pow(missing)));
    }
    let period = profile
        .period
        .filter(|_| *metric == Metric::cpu() && profile.metrics() == [Metric::samples()]);
    Some((0, period?.as_nanos().try_into().ok()?))
}

impl Profile {
    /// The index of the metric with this name and unit. A lone metric needs only the unit.
    pub(crate) fn counterpart(&self, metric: &Metric) -> Option<usize> {
        let alone = self.metrics().len() == 1;
        self.metrics()
            .iter()
            .position(|own| own.unit == metric.unit && (alone || own.name == metric.name))
    }
}

/// The time during which any of the profiles was being recorded.
fn covered(profiles: &[Profile]) -> Option<Duration> {
    let spans = profiles.iter().map(|profile| Some((profile.start, profile.duration?)));
    let mut spans: Vec<_> = spans.collect::<Option<_>>()?;
    spans.sort_unstable();
    let (mut covered, mut reached) = (Duration::ZERO, None::<SystemTime>);
    for (start, duration) in spans {
        let overlap =
            reached.zip(start).and_then(|(reached, start)| reached.duration_since(start).ok());
        covered = covered.saturating_add(duration.saturating_sub(overlap.unwrap_or_default()));
        reached = reached.max(start.and_then(|start| start.checked_add(duration)));
    }
    Some(covered)
}
