//! Putting two profiles on one scale, whatever their rates and durations.

use std::time::Duration;

use super::DiffError;
use crate::{Metric, Profile, Unit, text};

/// What is compared when two recordings differ in length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// All the cost of each, as for two runs of one job.
    Run,
    /// The cost in equal times, as for two looks at a service.
    Second,
}

/// Where one profile has the compared metric, and what to multiply it by.
#[derive(Clone, Copy)]
pub struct Side {
    metric: usize,
    factor: f64,
}

impl Side {
    pub fn apply(self, values: &[i64]) -> i64 {
        match values[self.metric] {
            // A float would round an exact count.
            value if self.factor == 1.0 => value,
            value => (value as f64 * self.factor).round() as i64,
        }
    }
}

pub struct Scale {
    pub metric: Metric,
    pub sides: [Side; 2],
    pub sample_sizes: Option<[f64; 2]>,
    /// What was allowed for.
    pub notes: Vec<String>,
}

impl Scale {
    pub fn new(
        profiles: [&Profile; 2],
        indices: [usize; 2],
        basis: Option<Basis>,
    ) -> Result<Self, DiffError> {
        let metrics = [0, 1].map(|side| &profiles[side].metrics()[indices[side]]);
        if metrics[0].unit != metrics[1].unit {
            return Err(DiffError::Units(metrics[0].unit.clone(), metrics[1].unit.clone()));
        }
        let mut notes = Vec::new();
        if metrics[0].name != metrics[1].name {
            notes.push(format!(
                "The first measures {}, and the second {}.",
                metrics[0].name, metrics[1].name
            ));
        }
        let decimals = metrics[0].decimals.max(metrics[1].decimals);
        let mut metric = Metric { decimals, ..metrics[1].clone() };
        let mut factors = metrics.map(|own| 10_f64.powi((decimals - own.decimals) as i32));

        let durations = durations(profiles, &metric, basis)?;
        // Samples that are scaled become time, which has no fractions to lose.
        if let (Unit::Samples, Some(first), Some(second)) =
            (&metric.unit, period(profiles[0], &metric), period(profiles[1], &metric))
            && (first != second || durations.is_some())
        {
            metric = Metric::cpu();
            factors =
                [0, 1].map(|side| metrics[side].in_units(1) * nanoseconds([first, second][side]));
            if first != second {
                let [first, second] = [first, second].map(|period| 1.0 / period.as_secs_f64());
                notes.push(format!(
                    "Sampled at {first:.0} Hz and at {second:.0} Hz, so compared as CPU time."
                ));
            }
        }
        if let Some([first, second]) = durations.map(|both| both.map(nanoseconds)) {
            if metric.decimals == 0 && metric.unit.nanoseconds().is_none() {
                (metric.decimals, factors) = (2, factors.map(|factor| factor * 100.0));
            }
            factors[0] *= second / first;
            let [first, second] = [first, second].map(text::nanoseconds);
            notes.push(format!(
                "The first lasted {first}, and is scaled to the second's {second}. `--per run` compares them unscaled."
            ));
        } else if let [Some(first), Some(second)] = profiles.map(|profile| profile.duration)
            && basis.is_none()
            && first != second
            && !profiles.iter().all(|profile| profile.is_a_run())
        {
            let [first, second] = [first, second].map(|time| text::nanoseconds(nanoseconds(time)));
            notes.push(format!(
                "The first lasted {first} and the second {second}, and they are compared whole. `--per second` scales the first."
            ));
        }
        for (which, profile) in ["first", "second"].into_iter().zip(profiles) {
            let early = profile.ending.filter(|ending| ending.is_early());
            notes.extend(early.map(|ending| format!("In the {which}, {ending}.")));
        }
        let size = |side: usize| Some(sample_size(profiles[side], metrics[side])? * factors[side]);
        Ok(Self {
            metric,
            sides: [0, 1].map(|side| Side { metric: indices[side], factor: factors[side] }),
            sample_sizes: size(0).zip(size(1)).map(Into::into),
            notes,
        })
    }
}

/// The durations to allow for, if any. Unless asked, that is done only for two stretches of longer
/// runs. Otherwise a longer duration may be the very growth that is looked for, or a busy machine.
fn durations(
    profiles: [&Profile; 2],
    metric: &Metric,
    basis: Option<Basis>,
) -> Result<Option<[Duration; 2]>, DiffError> {
    let [first, second] = profiles.map(|profile| profile.duration.filter(|d| !d.is_zero()));
    let both = first.zip(second).map(<[Duration; 2]>::from);
    let accrues = metric.unit == Unit::Samples || metric.unit.nanoseconds().is_some();
    let both = match basis {
        Some(Basis::Second) => Some(both.ok_or(DiffError::NoDuration)?),
        None if accrues && profiles.iter().all(|profile| profile.is_a_stretch()) => both,
        Some(Basis::Run) | None => None,
    };
    Ok(both.filter(|[first, second]| first != second))
}

/// What one sample adds to `metric`, if that is known to come from sampling.
fn sample_size(profile: &Profile, metric: &Metric) -> Option<f64> {
    match metric.unit {
        _ if metric.decimals > 0 => None,
        Unit::Samples => Some(1.0),
        _ => Some(nanoseconds(period(profile, metric)?) / metric.unit.nanoseconds()? as f64),
    }
}

/// The profile's period, which says nothing about what was measured on a GPU.
fn period(profile: &Profile, metric: &Metric) -> Option<Duration> {
    profile.period.filter(|_| !metric.name.starts_with("gpu"))
}

fn nanoseconds(time: Duration) -> f64 {
    time.as_nanos() as f64
}
