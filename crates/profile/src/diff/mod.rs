//! What grew and what shrank between two profiles.

mod checkouts;
mod identity;
mod namesakes;
mod scale;
mod write;

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

pub(crate) use identity::stable_name;
pub use scale::Basis;
use scale::Scale;

use crate::analysis::Functions;
use crate::model::IndexMap;
use crate::{Frame, FrameId, Kind, Metric, Profile, Unit};

/// A change within this many standard deviations is put down to sampling.
const NOISE_DEVIATIONS: f64 = 3.0;

/// The metrics of [`Diff::profile`].
pub(crate) const BEFORE: usize = 0;
pub(crate) const AFTER: usize = 1;
const CHANGE: usize = 2;

/// Why two profiles cannot be compared.
#[derive(Debug, thiserror::Error)]
pub enum DiffError {
    /// They measure different things.
    #[error("the first is in {0} and the second in {1}")]
    Units(Unit, Unit),
    /// A comparison by the second was asked for, and cannot be made.
    #[error("they do not both say how long they lasted")]
    NoDuration,
    /// The scaled values do not fit.
    #[error("their weights are too large")]
    Overflow,
}

/// One cost in both profiles, made comparable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Change {
    /// The cost in the first.
    pub before: i64,
    /// The cost in the second.
    pub after: i64,
    /// Whether chance in sampling could explain the difference.
    pub is_noise: bool,
}

impl Change {
    /// How much it grew.
    pub fn delta(&self) -> i64 {
        self.after.saturating_sub(self.before)
    }

    /// How much it grew, as a percentage of what it was. Infinite for something new.
    pub fn percent(&self) -> f64 {
        if self.delta() == 0 { 0.0 } else { 100.0 * self.delta() as f64 / self.before.abs() as f64 }
    }
}

/// How one function changed.
#[derive(Clone, Debug)]
pub struct FunctionChange {
    /// Its name, without line or hash.
    pub name: String,
    /// Its own cost.
    pub own: Change,
    /// Its cost with all that it calls.
    pub total: Change,
    /// Whether a call graph leaves these costs open.
    pub is_estimate: bool,
}

/// Two profiles on one scale.
#[derive(Clone, Debug)]
pub struct Diff {
    /// The stacks of both, with the metrics `before`, `after` and `change`.
    pub profile: Profile,
    /// How much of the metric one sample of each side stands for, if they are sampled.
    pub(crate) sample_sizes: Option<[f64; 2]>,
    /// The name here of each function of each side.
    names: [Vec<String>; 2],
}

impl Diff {
    /// Compares two profiles in the metrics given with them, or else in one that both have.
    pub fn new(
        before: (&Profile, Option<usize>),
        after: (&Profile, Option<usize>),
        basis: Option<Basis>,
    ) -> Result<Self, DiffError> {
        let profiles = [before.0, after.0];
        let metrics =
            before.1.zip(after.1).map_or_else(|| Self::shared_metric(profiles), Into::into);
        let Scale { metric, sides, sample_sizes, notes } = Scale::new(profiles, metrics, basis)?;
        let named = |name: &str| Metric { name: name.to_owned(), ..metric.clone() };
        let mut profile = Profile::new(["before", "after", "change"].map(named));
        profile.default_metric = AFTER;
        profile.notes = notes;
        let functions = [before.0, after.0].map(Functions::of);
        let builds = &stripped_builds(before.0) & &stripped_builds(after.0);
        let names = namesakes::names(
            &[0, 1].map(|side| stable_functions(profiles[side], &functions[side], &builds)),
        );
        for (side, source) in [(BEFORE, before.0), (AFTER, after.0)] {
            let values = |values: &[i64]| {
                let value = sides[side].apply(values);
                if side == BEFORE {
                    vec![value, 0, value.saturating_neg()]
                } else {
                    vec![0, value, value]
                }
            };
            profile.absorb(source, stable_frames(&functions[side], &names[side]), values);
            let new_notes: Vec<_> =
                source.notes.iter().filter(|n| !profile.notes.contains(n)).cloned().collect();
            profile.notes.extend(new_notes);
        }
        if profile.sums_fit() {
            Ok(Self { profile, sample_sizes, names })
        } else {
            Err(DiffError::Overflow)
        }
    }

    /// The index in each profile of the default metric of either, if the other has it too.
    pub fn shared_metric([before, after]: [&Profile; 2]) -> [usize; 2] {
        let [first, second] = [before.default_metric, after.default_metric];
        (before.counterpart(&after.metrics()[second]).map(|first| [first, second]))
            .or_else(|| after.counterpart(&before.metrics()[first]).map(|second| [first, second]))
            .unwrap_or([first, second])
    }

    /// Marks the functions that [`crate::Estimates::marked`] gives for the first (0) or the second
    /// (1) profile.
    pub fn mark_estimates(&mut self, side: usize, functions: impl Iterator<Item = usize>) {
        self.profile.estimated.extend(functions.map(|function| self.names[side][function].clone()));
    }

    /// The unit and precision of every cost.
    pub fn metric(&self) -> &Metric {
        &self.profile.metrics()[AFTER]
    }

    /// The change in the whole.
    pub fn total(&self) -> Change {
        self.change(self.profile.total(BEFORE), self.profile.total(AFTER))
    }

    /// The functions that changed: by their own cost or their total, largest change first,
    /// and those within noise last.
    pub fn functions(&self, by_total: bool) -> Vec<FunctionChange> {
        let mut costs = IndexMap::<String, [(i64, i64); 2]>::default();
        for side in [BEFORE, AFTER] {
            for function in self.profile.top(side).functions {
                costs.entry(function.name).or_default()[side] = (function.own, function.total);
            }
        }
        let mut functions: Vec<_> =
            (costs.into_iter().filter(|(_, [before, after])| before != after))
                .map(|(name, [before, after])| FunctionChange {
                    is_estimate: self.profile.estimated.contains(&name),
                    name,
                    own: self.change(before.0, after.0),
                    total: self.change(before.1, after.1),
                })
                .collect();
        functions.sort_by_cached_key(|FunctionChange { name, own, total, .. }| {
            let (first, second) = if by_total { (total, own) } else { (own, total) };
            let size = |change: &Change| change.delta().unsigned_abs();
            let clear = |change: &Change| if change.is_noise { 0 } else { size(change) };
            (Reverse((clear(first), clear(second), size(first), size(second))), name.clone())
        });
        functions
    }

    /// Compares any two costs. Counts of samples vary as Poisson's distribution does, with a variance
    /// equal to the count.
    pub fn change(&self, before: i64, after: i64) -> Change {
        let is_noise = self.sample_sizes.is_some_and(|[size_before, size_after]| {
            let (before, after) = (before as f64, after as f64);
            let variance = before.abs() * size_before + after.abs() * size_after;
            before != after && (after - before).abs() <= NOISE_DEVIATIONS * variance.sqrt()
        });
        Change { before, after, is_noise }
    }
}

/// The build IDs of the files whose unnamed functions are called after their first addresses.
fn stripped_builds(profile: &Profile) -> FxHashSet<&str> {
    let build = |id| {
        let Frame { function, module, .. } = profile.frame(id);
        let module = profile.module(module?);
        module.has_stand_in(function?).then_some(module.build_id.as_deref()?)
    };
    profile.frame_ids().filter_map(build).collect()
}

/// An address is as good as a name in the `shared_builds`, which both profiles have.
fn stable_functions<'a>(
    source: &Profile,
    functions: &Functions<'a>,
    shared_builds: &FxHashSet<&str>,
) -> Vec<namesakes::Function<'a>> {
    let function = |(index, (_, id))| {
        let (frame, name) = (source.frame(id), functions.plain_name(index));
        let keeps_address = frame.module.map(|id| source.module(id)).is_some_and(|module| {
            module.has_stand_in(&name)
                && module.build_id.as_deref().is_some_and(|id| shared_builds.contains(id))
        });
        namesakes::Function {
            name: if keeps_address { name } else { stable_name(&name) },
            origin: functions.origin(index),
            is_script: frame.kind.is_script(),
        }
    };
    functions.iter().enumerate().map(function).collect()
}

/// Replaces each frame by one that has only its function's stable name.
fn stable_frames(
    functions: &Functions,
    names: &[String],
) -> impl FnMut(&mut Profile, FrameId, Frame<'_>) -> Vec<FrameId> {
    move |profile, id, frame| {
        let name = &*names[functions.of_frame(id)];
        let name = name.strip_suffix("_[k]").filter(|_| frame.kind == Kind::Kernel).unwrap_or(name);
        vec![profile.add_frame(Frame { kind: frame.kind, ..Frame::named(name) })]
    }
}
