//! Where a collector writes its results.

use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_profile::{FrameId, LabelsId, Profile, StackId, Thread, Timeline, label};
use unspool_sample::{Identity, Losses};
use unspool_unwind::Reason;

use crate::stacks::{RawFrame, RawStack, RawThread, StackIndex, Stacks};

/// A profile whose frames have their names, and in which one collector has some metrics.
pub struct Sheet<'a> {
    /// The profile.
    pub profile: &'a mut Profile,
    /// The time that it covers, on the sampler's clock.
    pub span: Range<u64>,
    /// What was lost in that time.
    pub losses: Losses,
    /// See [`unspool_sample::Sampler::cpu_time`].
    pub cpu_time: Option<Duration>,
    pub(crate) first_metric: usize,
    pub(crate) stacks: &'a Stacks,
    /// What each raw frame is in the profile.
    pub(crate) names: Vec<Vec<FrameId>>,
    /// The labels of the threads that have been asked for without any others.
    pub(crate) plain_labels: FxHashMap<usize, LabelsId>,
}

impl Sheet<'_> {
    /// A stack's frames, root first.
    pub fn frames(&self, stack: StackIndex) -> Vec<FrameId> {
        let frames = &self.stacks.stacks[stack].frames;
        let is_script = |&frame: &u32| {
            matches!(self.stacks.frames.get_index(frame as usize), Some((RawFrame::Script(_), _)))
        };
        let named = |(depth, &frame): (usize, &u32)| {
            // Script frames stand in for the calls that were inlined into their interpreter.
            let runs_script = frames.get(depth + 1).is_some_and(is_script);
            self.names[frame as usize].iter().take(if runs_script { 1 } else { usize::MAX })
        };
        frames.iter().enumerate().flat_map(named).copied().collect()
    }

    /// Why a stack is incomplete, if it is.
    pub fn reason(&self, stack: StackIndex) -> Option<&'static str> {
        self.stacks.stacks[stack].end.reason().map(Reason::name)
    }

    /// Adds the labels of a stack's thread, those that its program gave it, and `others`.
    pub fn labels(&mut self, stack: StackIndex, others: &[(&str, &str)]) -> LabelsId {
        let RawStack { thread, labels, .. } = self.stacks.stacks[stack];
        let own = labels.iter().flat_map(|&set| &self.stacks.label_sets[set as usize]);
        let own: Vec<_> =
            own.map(|(key, value)| (label::key_from_program(key), value.as_str())).collect();
        let all: Vec<_> =
            own.iter().map(|(key, value)| (&**key, *value)).chain(others.iter().copied()).collect();
        let mut add = || add_thread(self.profile, &self.stacks.threads[thread], &all);
        if all.is_empty() { *self.plain_labels.entry(thread).or_insert_with(add) } else { add() }
    }

    /// Adds `values` to the collector's metrics, from its `metric` on. Returns the sample's index.
    pub fn add(
        &mut self,
        stack: StackId,
        labels: LabelsId,
        metric: usize,
        values: &[u64],
    ) -> usize {
        let mut all = vec![0; self.profile.metrics().len()];
        for (slot, &value) in all[self.first_metric + metric..].iter_mut().zip(values) {
            *slot = value.try_into().unwrap_or(i64::MAX);
        }
        self.profile.add_sample(stack, labels, &all)
    }

    /// Whether the collector is the first, whose first metric is shown unless another takes the lead.
    pub fn is_first(&self) -> bool {
        self.first_metric == 0
    }

    /// Makes the collector's `metric` the one that is shown first. A profile has one timeline, which
    /// is that metric's.
    pub fn lead_with(&mut self, metric: usize, timeline: Option<Timeline>) {
        self.profile.default_metric = self.first_metric + metric;
        self.profile.timeline = timeline;
    }

    /// Adds to the lost samples that the summary shows.
    pub fn count_lost(&mut self, samples: u64) {
        self.profile.sampling.get_or_insert_default().lost += samples;
    }
}

fn add_thread(profile: &mut Profile, thread: &RawThread, others: &[(&str, &str)]) -> LabelsId {
    let RawThread { pid, tid, process, name, identity } = thread;
    let own = identity.iter().flat_map(|identity| labels_of(identity));
    profile.add_thread(
        Thread { pid: *pid, tid: *tid, process, name },
        own.chain(others.iter().copied()),
    )
}

fn labels_of(identity: &Identity) -> impl Iterator<Item = (&str, &str)> {
    let labels = [
        (label::EXECUTABLE, identity.executable.as_ref()),
        (label::UNIT, identity.unit.as_ref()),
        (label::CONTAINER, identity.container.as_ref()),
        (label::POD, identity.pod.as_ref()),
        (label::SERVICE, Some(&identity.service)),
    ];
    labels.into_iter().filter_map(|(key, value)| Some((key, value?.as_str())))
}
