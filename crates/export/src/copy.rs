//! Copying some of a profile's samples into another, with only the frames that they use.

use rustc_hash::FxHashMap;
use unspool_profile::{Frame, FrameId, Metric, Profile, StackId, Unit, label};

/// A profile being filled from `source`.
pub struct Extract<'a> {
    source: &'a Profile,
    pub profile: Profile,
    frames: FxHashMap<FrameId, FrameId>,
}

impl<'a> Extract<'a> {
    /// An empty profile for the same stretch of time as `source`.
    pub fn new(source: &'a Profile, metrics: impl Into<Vec<Metric>>) -> Self {
        let mut profile = Profile::new(metrics);
        (profile.start, profile.duration) = (source.start, source.duration);
        profile.period = source.period;
        Self { source, profile, frames: FxHashMap::default() }
    }

    /// Copies one of the source's stacks.
    pub fn stack(&mut self, stack: StackId) -> StackId {
        let frames: Vec<_> = self.source.stack(stack).iter().map(|&id| self.frame(id)).collect();
        self.profile.add_stack(frames, None)
    }

    fn frame(&mut self, id: FrameId) -> FrameId {
        *self.frames.entry(id).or_insert_with(|| {
            let frame = self.source.frame(id);
            let module = frame.module.map(|id| {
                let module = self.source.module(id);
                self.profile.add_module(&module.path, module.build_id.as_deref())
            });
            self.profile.add_frame(Frame { module, ..frame })
        })
    }
}

/// A profile of one of `source`'s metrics, as a server takes it, unless that has no cost.
pub fn only_metric(source: &Profile, metric: usize) -> Option<Profile> {
    let mut extract = Extract::new(source, [source.metrics()[metric].clone()]);
    if source.metrics()[metric].unit != Unit::Samples {
        extract.profile.period = None;
    }
    for sample in source.samples().filter(|sample| sample.values[metric] != 0) {
        // The metric's name says as much as this label.
        let labels = source.labels(sample.labels).filter(|label| label.0 != label::MEMORY);
        let (labels, stack) = (extract.profile.add_labels(labels), extract.stack(sample.stack));
        extract.profile.add_sample(stack, labels, &[sample.values[metric]]);
    }
    Some(extract.profile).filter(|profile| profile.samples().len() > 0)
}
